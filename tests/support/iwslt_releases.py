"""Build synthetic TED talks in the file layouts of the IWSLT releases."""

import io
import tarfile
from xml.sax.saxutils import escape

from fairseq_cwr.cli import main
from fairseq_cwr.corpus.synthetic import SyntheticLanguage

DE_EN_TESTS = ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012")


def format_tagged_talks(*talks):
    return "".join(
        f"<url>u</url>\n <keywords>a, b</keywords>\n<speaker>S</speaker>\n<talkid>{n}</talkid>\n"
        + "".join(f"{line}\n" for line in lines)
        + '<reviewer></reviewer>\n<translator href="t">T</translator>\n'
        for n, lines in enumerate(talks, start=1)
    )


def format_xml_talks(*talks):
    docs = "".join(
        f'<doc docid="{n}">\n<title>Title</title>\n'
        + "".join(f'<seg id="{i}"> {escape(line)} </seg>\n' for i, line in enumerate(lines, 1))
        + "</doc>\n"
        for n, lines in enumerate(talks, start=1)
    )
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<mteval>\n<srcset>\n{docs}</srcset></mteval>\n'


def build_de_en_files(pairs=None):
    language = SyntheticLanguage(1)
    sentences = [language.generate_sentence() for _ in range(140)]
    # Padding lets the synthetic source pass the filter on length ratios.
    padded = [(f"{de} {' '.join(en.split()[:-3])}", en) for de, en in sentences]
    files = {}
    for side, name in enumerate(("de", "en")):
        files[f"de-en/train.tags.de-en.{name}"] = format_tagged_talks(
            [pair[side] for pair in pairs or padded[5:]]
        )
        for test, pair in zip(DE_EN_TESTS, padded, strict=False):
            files[f"de-en/IWSLT14.{test}.de-en.{name}.xml"] = format_xml_talks([pair[side]])
    return files


def build_zh_en_files():
    files = {}
    for name, (train, valid, test) in {
        "zh": (["你好。", "", "谢谢。"], "早。", "再见。"),
        "en": (["Hello.", "Lost.", "Thanks."], "Morning.", "Bye & bye."),
    }.items():
        files[f"zh-en/train.tags.zh-en.{name}"] = format_tagged_talks(train)
        files[f"zh-en/IWSLT15.TED.dev2010.zh-en.{name}.xml"] = format_xml_talks([valid])
        files[f"zh-en/IWSLT15.TED.tst2013.zh-en.{name}.xml"] = format_xml_talks([test])
    return files


def build_tgz(files):
    """Return a gzipped tar archive. A value of `files` is text, bytes or a `TarInfo`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, contents in files.items():
            if isinstance(contents, tarfile.TarInfo):
                tar.addfile(contents)
                continue
            data = contents.encode() if isinstance(contents, str) else contents
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")
    return directory


def fetch_text(corpus, out, *options):
    return main(["recipe", corpus, "--text-only", "--out", str(out), *map(str, options)])
