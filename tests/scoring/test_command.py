"""`fairseq-cwr compare`, from its arguments to its output."""

import gzip
import json
import re
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from sacrebleu import corpus_bleu

from fairseq_cwr.cli import main
from fairseq_cwr.textfile import write_lines
from tests.support.synthetic_outputs import BASELINE, BETTER, REFERENCE, SIMILAR

GENERATED = [f"D-{index}\t-0.5\t{line}" for index, line in enumerate(BETTER)][::-1]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rate=0.2").mkdir()
    contents = {"ref": REFERENCE, "base": BASELINE, "new": BETTER, "rate=0.2/new": SIMILAR}
    contents |= {"short": BASELINE[:-1], "long": [*BASELINE, ""], "empty": [], "blank": [""] * 120}
    for name, lines in (contents | {"generated": GENERATED}).items():
        write_lines(Path(name), lines)
    Path("latin").write_bytes(b"caf\xe9\n")


@pytest.fixture
def run_compare(capsys):
    def run_command(arguments):
        assert main(["compare", "--format=json", "--resamples=200", *arguments.split()]) == 0
        return json.loads(capsys.readouterr().out)

    return run_command


@pytest.mark.parametrize("name", ["ref", "base"])
def test_compare_ignores_trailing_blank_lines_and_decomposed_accents(run_compare, name):
    for path in map(Path, ["ref", "base"]):
        path.write_text(path.read_text().replace("1", "é"), encoding="utf-8")
    expected = run_compare("--ref ref base")
    text = unicodedata.normalize("NFD", Path(name).read_text(encoding="utf-8"))
    Path(name).write_text(f"{text}\n \n", encoding="utf-16")
    assert run_compare("--ref ref base") == expected


@pytest.mark.e2e
def test_compare_prints_table_and_plots_without_torch_or_fairseq():
    command = [sys.executable, "-X", "importtime", "-m", "fairseq_cwr", "compare"]
    for arguments, expected in (
        ("--ref ref base new --plot plot.png", f"{corpus_bleu(BETTER, [REFERENCE]).score:.2f}†"),
        ("--help", "--resamples"),
    ):
        process = subprocess.run([*command, *arguments.split()], capture_output=True, check=True)
        assert expected in process.stdout.decode()
        imported = set(re.findall(r"\| +(\w+)", process.stderr.decode()))
        assert "sacrebleu" in imported
        assert not imported & {"torch", "fairseq"}
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "names", "runs"),
    [
        ("./base new", ["base", "new"], [1, 1]),
        ("base base", ["base", "base (2)"], [1, 1]),
        ("new rate=0.2/new", ["new", "rate=0.2/new"], [1, 1]),
        ("a=base lr=1,b=2=new,rate=0.2/new", ["a", "lr=1,b=2"], [1, 2]),
    ],
)
def test_compare_derives_system_names(run_compare, arguments, names, runs):
    systems = run_compare(f"--ref ref {arguments}")["systems"]
    assert [system["name"] for system in systems] == names
    assert [len(system["bleu"]["runs"]) for system in systems] == runs


def test_compare_forwards_options(run_compare):
    result = run_compare(
        "-r ref -r base base new -m BLEU,chrf -m chrf++ --tokenize intl --lowercase "
        "--test randomisation --seed 5 --alpha 0.01"
    )
    assert list(result["signatures"]) == ["bleu", "chrf", "chrf++"]
    assert result["signatures"]["bleu"].startswith("nrefs:2|case:lc|eff:no|tok:intl")
    assert result["systems"][1]["chrf"]["test"] == "randomisation"
    assert (result["seed"], result["alpha"], result["resamples"]) == (5, 0.01, 200)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("windows", ("\ufeff" + "\r\n".join(BETTER)).encode()),
        ("separators", "\n".join(BETTER).replace(" ", "\u2028", 9).encode()),
        ("packed.gz", gzip.compress("\n".join(BETTER).encode())),
        ("log.gz", gzip.compress(("\ufeff" + "\r\n".join(GENERATED)).encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_compare_ignores_file_encoding_and_compression(run_compare, name, content):
    Path(name).write_bytes(content)
    assert run_compare(f"--ref ref base new={name}") == run_compare("--ref ref base new")


def test_force_turns_error_into_warning(capsys):
    write_lines(Path("lower"), map(str.lower, BASELINE))
    assert main(["compare", "--ref", "ref", "lower", "--format", "csv"]) == 1
    assert capsys.readouterr().err.startswith("fairseq-cwr: error: lower is lower-cased")
    assert main(["compare", "--ref", "ref", "lower", "--format", "csv", "--force"]) == 0
    captured = capsys.readouterr()
    assert captured.err.startswith("fairseq-cwr: warning: lower is lower-cased")
    assert len(captured.out.splitlines()) == 2


def test_compare_names_flags_in_errors_and_warnings(run_compare, capsys):
    write_lines(Path("lower"), map(str.lower, BASELINE))
    assert main(["compare", "--ref", "ref", "lower"]) == 1
    assert "ignore it with --lowercase. Pass --force to" in capsys.readouterr().err
    [warning] = run_compare("--ref ref lower --force")["warnings"]
    assert warning.endswith("ignore it with --lowercase.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("base short", "short has 119 lines but ref has 120."),
        ("base --ref short", "short has 119 lines but ref has 120."),
        ("base empty", "empty is empty"),
        ("base latin", "latin, line 1, is not UTF-8"),
        ("base --ref blank", "only blank lines"),
        ("base --ref generated", "raw reference"),
        ("base a=new,absent", "Cannot read absent"),
        ("base a=new,", "empty file name"),
        ("base new,base", "NAME=RUN1,RUN2"),
        ("a=base a=new", "Two systems are named a"),
        (
            "base a=new,base --test randomisation",
            "--test randomisation needs 1 run per system, got 2",
        ),
        ("base new --test mcnemar", "needs --metric accuracy"),
        ("base new --test mcnemar -m accuracy,mcc", "needs --metric accuracy alone"),
        ("base --test bootstrap", "needs at least 2 systems"),
        ("base new -m chrf --tokenize intl", "--tokenize intl needs --metric bleu"),
        ("base new -m mcc -l en-de", "--language en-de needs a metric for text"),
        ("base blank", "blank is blank from line 1 to line 120"),
        ("base new -m meteor", "Unknown metric 'meteor'"),
        ("base new -m bleu,mcc", "--metric must be all for text or all for labels"),
        ("base new -m mcc --lowercase", "--lowercase needs a metric for text"),
        ("base new --tokenize moses", "--tokenize must be one of"),
        ("base new --tokenize moses", "got 'moses'"),
        ("base new --resamples 0", "from 20"),
        ("base new --resamples 1000000000", "to 1,000,000"),
        ("base new --seed -1", "--seed"),
        ("base new --alpha nan", "--alpha"),
        ("base new --plot plot.txt", "must end in"),
        ("base --plot plot.png", "after the baseline"),
    ],
)
def test_compare_reports_invalid_input_in_one_line(capsys, arguments, message):
    assert main(["compare", "--ref", "ref", *arguments.split()]) == 1
    captured = capsys.readouterr()
    [line] = captured.err.splitlines()
    assert message in line
    assert not captured.out
