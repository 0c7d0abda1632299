"""Cleaning and splitting, against injected defects and a direct comparison of the texts."""

import csv
import random
from itertools import combinations

import pytest

from fairseq_cwr import InputError
from fairseq_cwr.cli import main
from fairseq_cwr.corpus.cleaning import clean_corpus
from fairseq_cwr.corpus.parallel import read_pairs, write_pairs
from fairseq_cwr.corpus.prepare_files import check_and_clean
from fairseq_cwr.corpus.synthetic import SyntheticLanguage
from fairseq_cwr.textfile import write_lines
from tests.corpus.test_prepare import decode_split, read_files
from tests.support.commands import run_command

_LANGUAGE = SyntheticLanguage(1)
PAIRS = list(dict.fromkeys(tuple(_LANGUAGE.generate_sentence()) for _ in range(300)))
DEFECTS = {
    "empty": (" ", "nothing"),
    "copied source": ("Not translated.", "not  translated ."),
    "duplicate": (PAIRS[0][0].upper(), PAIRS[0][1]),
    "length ratio": ("ja.", 'a "much" longer sentence, ' * 5 + "indeed"),
}


def collect_letters(pairs):
    return {"".join(filter(str.isalnum, text.lower())) for pair in pairs for text in pair}


def assert_no_shared_text(splits):
    for first, second in combinations(splits.values(), 2):
        assert not collect_letters(first) & collect_letters(second)


def write_tsv(path, pairs):
    write_lines(path, map("\t".join, pairs))
    return path


def run_prepare(output_directory, *flags):
    return main(["prepare", "-s", "xx", "-t", "en", f"--out={output_directory}", *map(str, flags)])


def test_clean_corpus_removes_exactly_the_injected_defects():
    corpus = clean_corpus({"train": [*PAIRS, *DEFECTS.values()], "valid": [], "test": []})
    assert corpus.splits["train"] == PAIRS
    assert corpus.removed_pairs == [
        (number, reason, *pair)
        for number, (reason, pair) in enumerate(DEFECTS.items(), start=len(PAIRS) + 1)
    ]


def test_length_ratio_is_relative_to_the_corpus():
    pairs = [(chr(0x4E00 + n) * (5 + n), f"word{n} " * (5 + n)) for n in range(30)]
    outlier = "长" * 60, "as long as its source " * 3
    corpus = clean_corpus({"train": [*pairs, outlier], "valid": [], "test": []})
    assert corpus.splits["train"] == pairs


@pytest.mark.parametrize("given_splits", [(), ("valid",), ("test",)])
def test_held_out_text_is_absent_from_train_in_any_case_or_punctuation(given_splits):
    pairs = [*PAIRS]
    for index, (source, target) in enumerate(PAIRS):
        if index % 3 == 0:
            pairs.append((f"«{source.upper()[:-1]}!»", f"{target} {index}"))
        elif index % 3 == 1:
            pairs.append((target.replace(" ", ", "), f"{source} {index}"))
    given = {split: [*PAIRS[:9], PAIRS[0], DEFECTS["empty"]] for split in given_splits}

    corpus = clean_corpus({"train": pairs, **given})

    assert_no_shared_text(corpus.splits)
    assert all(corpus.splits[split] == given[split] for split in given)
    outputs = [pair for split in corpus.splits.keys() - given for pair in corpus.splits[split]]
    assert sorted(outputs + [pair[2:] for pair in corpus.removed_pairs]) == sorted(pairs)


def test_split_is_independent_of_order_and_direction():
    expected = clean_corpus({"train": PAIRS}).splits
    reversed_pairs = [pair[::-1] for pair in random.Random(1).sample(PAIRS, len(PAIRS))]
    for split, pairs in clean_corpus({"train": reversed_pairs}).splits.items():
        assert {pair[::-1] for pair in pairs} == set(expected[split])


@pytest.mark.parametrize(("count", "expected"), [(10, 1), (500, 50), (1500, 100), (4000, 200)])
def test_held_out_size_depends_on_the_corpus_size(count, expected):
    splits = clean_corpus({"train": [(f"a{n}", f"b{n}") for n in range(count)]}).splits
    assert list(map(len, splits.values())) == [count - 2 * expected, expected, expected]


def test_frequent_text_stays_in_train():
    pairs = [(f"a{n}", "yes" if n % 2 else f"b{n}") for n in range(200)]
    assert not clean_corpus({"train": pairs}).removed_pairs


@pytest.mark.parametrize(
    "pairs", [PAIRS[:9], [("a", "")] * 50, [(f"a{n}", "b") for n in range(50)]]
)
def test_clean_corpus_rejects_too_few_distinct_texts(pairs):
    with pytest.raises(InputError, match="too few distinct texts"):
        clean_corpus({"train": pairs})


@pytest.mark.e2e
def test_prepare_cleans_and_splits_one_file_with_default_flags(tmp_path):
    write_tsv(tmp_path / "a.tsv", [("xx", "English"), *PAIRS, *DEFECTS.values()])
    command = "fairseq-cwr prepare --train a.tsv -s xx -t en --out bin"
    output = run_command(command, cwd=tmp_path).stdout

    assert "xx from column 1 (xx), en from column 2 (English), header in line 1" in output
    assert "bin/removed.tsv: 1 empty, 1 copied source, 1 duplicate, 1 length ratio" in output
    with (tmp_path / "bin/removed.tsv").open(newline="") as stream:
        rows = list(csv.DictReader(stream, delimiter="\t"))
    assert {row["reason"]: row["en"] for row in rows} == {k: v[1] for k, v in DEFECTS.items()}
    splits = {
        split: list(
            zip(*(decode_split(tmp_path / "bin", split, x) for x in ("xx", "en")), strict=True)
        )
        for split in ("train", "valid", "test")
    }
    assert_no_shared_text(splits)
    assert sorted(pair for pairs in splits.values() for pair in pairs) == sorted(PAIRS)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tsv", "bin"]


def test_prepare_on_separate_tables_equals_prepare_on_prefixes(raw_corpus, data_bin, tmp_path):
    flags = []
    for split in ("train", "valid", "test"):
        pairs = read_pairs(raw_corpus / split, "en", "xx")
        flags += [f"--{split}", write_tsv(tmp_path / f"{split}.tsv", pairs)]
    assert run_prepare(tmp_path / "out", *flags, "--columns=2,1", "--vocab-size=420") == 0
    assert read_files(tmp_path / "out") == read_files(data_bin)


def test_prepare_with_valid_removes_pairs_only_with_clean(tmp_path):
    train_pairs, valid_pairs = [*PAIRS[19:], *DEFECTS.values()], [*PAIRS[:20], PAIRS[1]]
    write_pairs(tmp_path / "train", "xx", "en", train_pairs)
    flags = "--train", tmp_path / "train", "--valid", write_tsv(tmp_path / "v.tsv", valid_pairs)
    flags += ("--allow-overlap",)

    assert run_prepare(tmp_path / "kept", *flags) == 0
    assert len(decode_split(tmp_path / "kept", "train", "en")) == len(train_pairs)
    assert not {"removed.tsv", "test.en"} & read_files(tmp_path / "kept").keys()

    assert run_prepare(tmp_path / "cleaned", *flags, "--clean") == 0
    assert list(read_pairs(tmp_path / "cleaned/valid", "xx", "en")) == valid_pairs
    assert PAIRS[19][1] not in decode_split(tmp_path / "cleaned", "train", "en")
    assert decode_split(tmp_path / "cleaned", "test", "en")


def test_prepare_reports_misalignment_in_the_input_line_numbers(tmp_path, capsys):
    sources, targets = zip(*PAIRS, strict=True)
    path = write_tsv(tmp_path / "a.tsv", zip(sources, targets[1:], strict=False))
    assert run_prepare(tmp_path / "out", "--train", path) == 1
    assert "line 2 of train.xx matches line 1 of train.en" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]


def test_length_ratio_outliers_are_not_a_misalignment(tmp_path, capsys):
    pairs = [(s, t if n % 5 else f"{t} " * 9) for n, (s, t) in enumerate(PAIRS[:250], start=1)]
    assert run_prepare(tmp_path / "out", "--train", write_tsv(tmp_path / "a.tsv", pairs)) == 0
    output = capsys.readouterr().out
    assert "50 length ratio" in output
    assert "misaligned" not in output


def test_outliers_of_a_misaligned_range_remain_evidence():
    generator = random.Random(1)
    lengths = [int(generator.lognormvariate(4, 0.8)) + 5 for _ in range(1001)]
    shifted_lengths = lengths[:500] + lengths[501:]
    pairs = [
        (f"{n}" + "a" * lengths[n], f"{n}" + "b" * length)
        for n, length in enumerate(shifted_lengths)
    ]
    with pytest.raises(InputError, match="misaligned from about line"):
        check_and_clean({"train": pairs}, ("xx", "yy"))


def test_prepare_cleans_a_partly_translated_table(tmp_path, capsys):
    pairs = [(source, target * (n % 3 > 0)) for n, (source, target) in enumerate(PAIRS[:240])]
    assert run_prepare(tmp_path / "out", "--train", write_tsv(tmp_path / "a.tsv", pairs)) == 0
    assert "80 empty" in capsys.readouterr().out


def test_prepare_rejects_columns_without_a_table(raw_corpus, tmp_path, capsys):
    assert run_prepare(tmp_path / "out", "--train", raw_corpus / "train", "--columns=2,1") == 1
    assert "have no effect" in capsys.readouterr().err
