"""The README's commands, the examples in `--help`, and the manual's links."""

import argparse
import importlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from fairseq_cwr.cli import COMMANDS, main
from fairseq_cwr.corpus.synthetic import write_synthetic_corpus
from fairseq_cwr.textfile import read_lines, write_lines

REPOSITORY = Path(__file__).parents[1]
PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *REPOSITORY.glob("docs/*.md")]

#: Shell functions that run the real commands, with a small model and one update. Such a model's
#: output is unrelated to the reference, which `compare` accepts only with --force.
SHORT_RUN_PRELUDE = """
set -eu
SHORT="--max-update 1 --max-tokens 200 --num-workers 0 --encoder-layers 1 --decoder-layers 1
    --encoder-embed-dim 16 --decoder-embed-dim 16"
fairseq-train() { command fairseq-train "$@" $SHORT --cpu --log-format json; }
fairseq-cwr() {
    case $1 in
        train) command fairseq-cwr "$@" --cpu -- $SHORT --packed false ;;
        compare) command fairseq-cwr "$@" --force ;;
        *) command fairseq-cwr "$@" ;;
    esac
}
"""


@pytest.mark.e2e
def test_readme_commands_train_translate_and_compare(tmp_path):
    write_synthetic_corpus(tmp_path, {"train": 300, "valid": 10, "test": 4})
    for path in list(tmp_path.glob("*.xx")):
        path.rename(path.with_suffix(".de"))
    pairs = zip(read_lines(tmp_path / "train.de"), read_lines(tmp_path / "train.en"), strict=True)
    write_lines(tmp_path / "corpus.tsv", map("\t".join, pairs))
    blocks = re.findall(r"```sh\n(.*?)```", PAGES[0].read_text("utf-8"), re.DOTALL)
    script = "".join(block for block in blocks if not block.startswith("make "))

    result = subprocess.run(
        ["bash", "-c", SHORT_RUN_PRELUDE + script],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        check=False,
    )

    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    assert len(read_lines(tmp_path / "run.en")) == 4
    baseline, noisy, recipe = re.findall(r"\| train \| (\{.*)", result.stdout)
    assert "src_changed" in noisy
    assert "src_changed" not in baseline
    assert "divergence" in recipe
    assert "ema_decay" in recipe
    table_rows = re.findall(r"^(\w+)\.en +\d", result.stdout, re.MULTILINE)
    assert table_rows == ["baseline", "noisy", "recipe"]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_ends_with_example_that_command_accepts(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    example = capsys.readouterr().out.partition("\nexample:\n")[2].replace("\\\n", "")
    parser = argparse.ArgumentParser(allow_abbrev=False)
    importlib.import_module(f"fairseq_cwr.cli.{name.replace('-', '_')}").add_arguments(parser)
    assert example
    for line in example.splitlines():
        program, command, *args = shlex.split(re.split(r" [<>|] ", line)[0], comments=True)
        assert (program, command) == ("fairseq-cwr", name)
        parser.parse_args(args)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_relative_links_resolve():
    broken_links = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {link}")
    assert broken_links == []
