"""`fairseq-cwr preview`."""

import re

import pytest

from fairseq_cwr.cli import main
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.textfile import read_lines, write_lines


def test_preview_marks_exactly_the_changes_of_each_method(data_bin, raw_corpus, capsys):
    flags = ["--lines", "7", "--perturb-rate", "0.6", "--perturb-alpha", "0.01"]
    assert main(["preview", str(data_bin), *flags]) == 0
    title, *lines = capsys.readouterr().out.splitlines()
    rows = {method: pieces for method, *pieces in map(str.split, lines)}

    assert title == "Line 7"
    assert rows.pop("typo")
    assert list(rows) == ["none", "sr", "wd", "utr", "lm", "wr", "wr-l", "cwr", "cwr-l"]
    clean, resegmented = rows.pop("none"), rows.pop("sr")
    sentence = read_lines(raw_corpus / "train.xx")[6]
    assert "".join(clean).replace("▁", " ").strip() == sentence
    assert resegmented != clean
    assert "".join(piece.strip("[]") for piece in resegmented) == "".join(clean)
    for row in rows.values():
        is_marked = [piece.startswith("[") for piece in row]
        assert any(is_marked)
        assert is_marked == [new.strip("[]") != old for new, old in zip(row, clean, strict=True)]


def test_chain_marks_new_and_zeroed_pieces(data_bin, capsys):
    flags = "--perturb-method=sr", "--perturb-method=sr+wd", "--perturb-alpha=0.01"
    assert main(["preview", str(data_bin), "--lines=7", "--perturb-rate=0.5", *flags]) == 0
    sampled, chained = (line.split()[1:] for line in capsys.readouterr().out.splitlines()[2:])
    kept = [(new, old) for new, old in zip(chained, sampled, strict=True) if new != "[∅]"]
    assert 0 < len(kept) < len(sampled)
    assert all(new == old for new, old in kept)
    assert any(new.startswith("[") for new, _ in kept)


def test_candidates_are_sorted_by_probability_and_sum_to_one(data_bin, capsys):
    piece = max(DataBin(data_bin).pieces["en"], key=lambda piece: len(piece) * ("ll" in piece))
    assert main(["preview", str(data_bin), "--piece", piece, "-s", "en", "--top", "99"]) == 0
    percentages = {
        piece: float(percentage)
        for percentage, piece in re.findall(r"([\d.]+)%  (.+)", capsys.readouterr().out)
    }
    assert set(piece) <= percentages.keys()
    assert list(percentages.values()) == sorted(percentages.values(), reverse=True)
    assert sum(percentages.values()) == pytest.approx(100, abs=0.01)


@pytest.mark.parametrize("method", ["none", "sr", "wd", "utr", "lm", "wr", "wr-l", "cwr", "cwr-l"])
@pytest.mark.parametrize(
    "flag",
    [
        "--seed=2",
        "--epoch=2",
        "--perturb-rate=0.9",
        "--perturb-alpha=0.01",
        "--perturb-candidates=lattice",
        "--perturb-subwords=words",
        "--perturb-protect=▁ .",
    ],
)
def test_flag_changes_the_output_or_is_rejected(data_bin, capsys, method, flag):
    args = [
        "preview",
        str(data_bin),
        f"--perturb-method={method}",
        "--lines",
        *map(str, range(1, 99)),
    ]
    assert main(args) == 0
    baseline = capsys.readouterr().out
    status = main([*args, flag])
    output, error = capsys.readouterr()
    assert f"{flag.partition('=')[0]} has no effect" in error if status else output != baseline


def test_preview_reads_labelled_data(raw_corpus, tmp_path, capsys):
    lines = read_lines(raw_corpus / "train.en")
    write_lines(tmp_path / "a.tsv", ["text\tlabel", *(f"{t}\t{len(t) % 2}" for t in lines)])
    splits = [*(f"--{s}={tmp_path / 'a.tsv'}" for s in ("train", "valid")), "--allow-overlap"]
    assert main(["prepare-labelled", *splits, "--vocab-size=330", f"--out={tmp_path / 'out'}"]) == 0
    capsys.readouterr()
    flags = "--lines=2", "--perturb-method=cwr-l", "--perturb-rate=1"
    assert main(["preview", str(tmp_path / "out"), *flags]) == 0
    _, clean, noisy = capsys.readouterr().out.splitlines()
    assert "".join(clean.split()[1:]).replace("▁", " ").strip() == lines[1]
    assert "[" in noisy


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--lines", "126"], "Line 126 is out of range: the training data has lines 1 to 125"),
        (["--piece", "zebra"], "'zebra' is not a piece of the source's dictionary"),
        (["--perturb-rate", "2"], "between 0 and 1"),
        (["--perturb-method", "wr+sr"], "a chain is sr, bpe-dropout or typo, then +"),
        (["--perturb-method", "cwrl"], "Unknown --perturb-method 'cwrl'"),
        (["--top", "30"], "--top has no effect without --piece"),
        (["--piece", "a", "--perturb-rate", "0.2"], "--perturb-rate has no effect with --piece"),
        (["--piece", "a", "--perturb-method", "wd"], "--piece has no effect on wd"),
        (["--perturb-method", "wr", "--perturb-alpha", "0.5"], "--perturb-alpha has no effect on"),
    ],
)
def test_preview_rejects_invalid_flags(data_bin, capsys, flags, message):
    assert main(["preview", str(data_bin), *flags]) == 1
    assert message in capsys.readouterr().err
