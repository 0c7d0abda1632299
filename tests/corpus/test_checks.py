"""The corpus checks detect and locate defects that are injected into an aligned corpus."""

import random
import re

import numpy as np
import pytest

from fairseq_cwr.cli import main
from fairseq_cwr.corpus.checks.alignment import find_misalignments
from fairseq_cwr.corpus.checks.findings import check_corpus
from fairseq_cwr.corpus.parallel import read_pairs, write_pairs
from fairseq_cwr.corpus.synthetic import SyntheticLanguage
from fairseq_cwr.errors import InputError
from tests.support.real_data import DATA_DIRECTORY, requires_real_data

LANGUAGE = SyntheticLanguage(1)
PAIRS = list(dict.fromkeys(LANGUAGE.generate_sentence() for _ in range(1300)))
TRAIN, VALID, TEST = PAIRS[:1000], PAIRS[1000:1040], PAIRS[1040:1140]


def edit_target(pairs, edit):
    sources, targets = map(list, zip(*pairs, strict=True))
    return list(zip(sources, edit(targets), strict=True))


def swap_sides(pairs):
    return [(target, source) for source, target in pairs]


def get_reported_line(splits, languages=("xx", "en")):
    with pytest.raises(InputError, match="--allow-misaligned") as error:
        check_corpus(splits, languages)
    return int(re.search(r"from about line (\d+)", str(error.value))[1]), str(error.value)


@pytest.fixture
def prepare(tmp_path):
    def run_prepare(splits, *flags):
        splits = {"train": TRAIN, "valid": VALID, "test": TEST} | splits
        for split, pairs in splits.items():
            write_pairs(tmp_path / split, "xx", "en", pairs)
        args = [f"--{split}={tmp_path / split}" for split in splits]
        args += ["-s", "xx", "-t", "en", "--vocab-size=350", f"--out={tmp_path / 'out'}"]
        return main(["prepare", *args, *flags])

    return run_prepare


@pytest.mark.parametrize(
    ("splits", "check", "message"),
    [
        (
            {"train": edit_target(TRAIN, lambda lines: ["Title", *lines[:-1]])},
            "misaligned",
            r"train.xx and train.en are misaligned from about line [12] to the end \(line [12] of "
            r"train.xx matches line [23] of train.en\)",
        ),
        (
            {"test": edit_target(TEST, sorted)},
            "misaligned",
            "test.en are misaligned .* uncorrelated",
        ),
        (
            {"train": edit_target(TRAIN, lambda lines: lines[:600] + [""] * 400)},
            "misaligned",
            "400 of 1,000 lines are blank in only one of .* starting with line 601",
        ),
        (
            {"test": TEST[:70] + TRAIN[:30]},
            "overlap",
            "30 of 100 test pairs .* in train, .* line 71",
        ),
        (
            {"test": [(source.upper(), f"{target} too") for source, target in TRAIN[:50]]},
            "overlap",
            r"50 of 50 test pairs \(100.0% of the characters\)",
        ),
        ({"test": VALID}, "overlap", "40 of 40 test pairs .* in valid"),
        ({"valid": swap_sides(VALID)}, "swapped", "valid.xx and valid.en are swapped from line 1,"),
        (
            {"train": TRAIN[:800] + swap_sides(TRAIN[800:])},
            "swapped",
            "train.xx and train.en are swapped from line 801,",
        ),
        (
            {"train": swap_sides(TRAIN), "valid": swap_sides(VALID), "test": swap_sides(TEST)},
            "swapped",
            "train.xx appears to be in en",
        ),
        (
            {"valid": [(line, line) for _, line in VALID]},
            "identical",
            "identical in 40 of 40 lines",
        ),
    ],
)
def test_prepare_rejects_defect_unless_allowed(prepare, tmp_path, capsys, splits, check, message):
    assert prepare(splits) == 1
    assert re.search(f"{message}.* --allow-{check}", capsys.readouterr().err)
    assert not (tmp_path / "out").exists()
    assert prepare(splits, f"--allow-{check}") == 0
    assert re.search(message, capsys.readouterr().out)


def test_prepare_always_prints_overlap(prepare, capsys):
    assert prepare({"test": TEST + TRAIN[:2]}) == 0
    output = capsys.readouterr().out
    assert re.search("0 of 40 valid pairs .* in train", output)
    assert re.search("2 of 102 test pairs .* in train", output)


@pytest.mark.parametrize(("start", "shift"), [(137, 1), (500, 12), (930, 1)])
def test_check_corpus_locates_shift(start, shift):
    train = edit_target(TRAIN, lambda lines: lines[:start] + lines[start + shift :] + [""] * shift)
    line, message = get_reported_line({"train": train})
    assert abs(line - start - 1) <= shift + 3
    assert f"line {line} of train.xx matches line {line - shift} of train.en" in message


def test_short_misaligned_range_is_reported_without_an_error():
    train = edit_target(TRAIN, lambda lines: [*lines[:300], *lines[301:380], "", *lines[380:]])
    (finding,) = check_corpus({"train": train}, ("xx", "en"))
    assert re.search(
        r"from about line (29[6-9]|30[0-5]) to about line (3[5-9]\d|400)", finding.description
    )


@pytest.mark.parametrize(
    "train",
    [
        sorted(TRAIN, key=lambda pair: len(pair[0])),
        sorted(TRAIN, key=lambda pair: len(pair[1].split())),
        [(source.split()[-1], target.split()[1]) for source, target in TRAIN],
        [(" ".join(random.Random(1).sample(t.split(), 5)) + t[5:], t) for _, t in TRAIN],
    ],
    ids=["sorted by characters", "sorted by words", "word list", "one language"],
)
def test_unusual_aligned_corpus_passes(train):
    assert check_corpus({"train": train}, ("xx", "en")) == []


def test_short_sentences_with_weakly_correlated_lengths_pass_until_shuffled():
    # The log lengths of short Japanese-English sentences: deviation 0.26 and correlation 0.6.
    rng = np.random.default_rng(1)
    covariance = 0.26**2 * np.array([[1, 0.6], [0.6, 1]])
    source, target = np.exp(rng.multivariate_normal([3.3, 3.5], covariance, 20_000)).astype(int).T
    assert list(find_misalignments(source, target)) == []
    assert list(find_misalignments(source, rng.permutation(target))) == [
        pytest.approx((0, 20_000, None), abs=50)
    ]


REAL_CORPORA = [
    ("iwslt14-de-en", "de", "train.subset valid test"),
    ("iwslt15-en-vi", "vi", "train.10k tst2012 tst2013"),
    ("iwslt15-zh-en", "zh", "tst2010 dev2010 tst2011 tst2012 tst2013"),
    ("ted-zh-en-21k", "zh", "train"),
    ("multi30k", "de", "train val test_2016_flickr"),
]


@requires_real_data
@pytest.mark.parametrize(("directory", "language", "names"), REAL_CORPORA)
def test_real_corpus_passes_until_a_line_is_deleted(directory, language, names):
    train, *others = names.split()
    splits = {
        "train" if name == train else name: list(
            read_pairs(DATA_DIRECTORY / directory / name, language, "en")
        )
        for name in (train, *others)
    }
    assert not any(finding.fix for finding in check_corpus(splits, (language, "en")))
    shifted = edit_target(splits["train"][:1500], lambda lines: [*lines[:700], *lines[701:], ""])
    assert abs(get_reported_line({"train": shifted}, (language, "en"))[0] - 701) <= 5
