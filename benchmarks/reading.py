"""Measure reading, checking, cleaning and splitting a large corpus in each input format.

The corpus joins two halves of random pairs of PREFIX, and has 1% each of duplicates, empty
targets and copied sources.

python -m benchmarks.reading PREFIX -s de -t en [--pairs 1000000] [--formats tsv parquet]
"""

import argparse
import csv
import gzip
import json
import random
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path
from xml.sax.saxutils import escape

from benchmarks.measurement import measure_process, print_table
from fairseq_cwr.corpus.parallel import Pair, read_pairs

FORMATS = ("tsv", "csv.gz", "jsonl", "parquet", "tmx", "zip")

_MEASURED_CODE = """
import sys
from pathlib import Path
from fairseq_cwr.corpus.pair_files import read_pair_file
from fairseq_cwr.corpus.prepare_files import check_and_clean
path, *languages = sys.argv[1:]
pairs = list(read_pair_file(path, tuple(languages)).pairs)
corpus, _ = check_and_clean({"train": pairs}, tuple(languages), ["misaligned", "swapped"])
corpus.write_removed_pairs(Path(path + ".removed"), languages)
"""


def generate_pairs(seed_pairs: list[Pair], pair_count: int) -> Iterator[Pair]:
    """Yield `pair_count` nearly all distinct pairs, with the mean length of `seed_pairs`."""
    generator = random.Random(1)
    pair = seed_pairs[0]
    for index in range(pair_count):
        if index % 100:  # Otherwise, repeat the previous pair.
            first, second = generator.sample(seed_pairs, 2)
            source, target = (
                f"{start[: len(start) // 2]} {end[len(end) // 2 :]}".replace("\t", " ")
                for start, end in zip(first, second, strict=True)
            )
            pair = source, {1: "", 2: source}.get(index % 100, target)
        yield pair


def write_corpus(path: Path, pairs: Iterable[Pair], languages: tuple[str, str]) -> None:
    """Write `pairs` in the format of the suffix of `path`, without holding them in memory."""
    records = ({"translation": dict(zip(languages, pair, strict=True))} for pair in pairs)
    if path.suffix == ".parquet":
        import pyarrow
        from pyarrow import parquet

        fields = [(language, pyarrow.string()) for language in languages]
        schema = pyarrow.schema([("translation", pyarrow.struct(fields))])
        with parquet.ParquetWriter(path, schema) as writer:
            for batch in batched(records, 20_000):
                writer.write_table(pyarrow.Table.from_pylist(list(batch), schema))
    elif path.suffix == ".zip":
        paths = [path.with_suffix(f".{language}") for language in languages]
        with paths[0].open("w") as source_stream, paths[1].open("w") as target_stream:
            for source, target in pairs:
                print(source, file=source_stream)
                print(target, file=target_stream)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for member in paths:
                archive.write(member, member.name)
    elif path.suffix == ".gz":
        with gzip.open(path, "wt", compresslevel=1, newline="") as stream:
            csv.writer(stream).writerows(pairs)
    else:
        with path.open("w") as stream:
            if path.suffix == ".tsv":
                stream.writelines(f"{source}\t{target}\n" for source, target in pairs)
            elif path.suffix == ".jsonl":
                stream.writelines(f"{json.dumps(record)}\n" for record in records)
            else:
                stream.write("<tmx><body>\n")
                for pair in pairs:
                    variants = (
                        f'<tuv xml:lang="{language}"><seg>{escape(text)}</seg></tuv>'
                        for language, text in zip(languages, pair, strict=True)
                    )
                    stream.write(f"<tu>{''.join(variants)}</tu>\n")
                stream.write("</body></tmx>\n")


def main() -> None:
    """Print the CPU time and the peak memory of one process for each format."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix")
    parser.add_argument("-s", dest="source", required=True)
    parser.add_argument("-t", dest="target", required=True)
    parser.add_argument("--pairs", type=int, default=1_000_000)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    args = parser.parse_args()
    languages = args.source, args.target
    seed_pairs, rows = list(read_pairs(args.prefix, *languages)), []
    for suffix in args.formats:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, f"corpus.{suffix}")
            write_corpus(path, generate_pairs(seed_pairs, args.pairs), languages)
            usage = measure_process([sys.executable, "-c", _MEASURED_CODE, path, *languages])
            rows.append([suffix, *(f"{x:.0f}" for x in (path.stat().st_size / 2**20, *usage))])
    print_table(["Format", "File, MB", "Wall, s", "CPU, s", "Peak, MB"], rows)


if __name__ == "__main__":
    main()
