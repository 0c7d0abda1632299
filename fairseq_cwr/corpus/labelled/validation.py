"""Validate the labels of labelled splits, and their overlap with the training split."""

from collections import Counter
from collections.abc import Sequence

from fairseq_cwr.corpus.labelled.examples import Example, LabelledSplits
from fairseq_cwr.corpus.splits import compute_text_key
from fairseq_cwr.errors import InputError

#: A fraction of a split's texts. CPED, a dialogue corpus with many short utterances, has 9.5%.
_MAX_OVERLAP_FRACTION = 0.2
#: Beyond this many classes, the label column must have at least two rows a class on average.
_MAX_UNCHECKED_CLASS_COUNT = 10


def count_overlap(splits: LabelledSplits, allow_overlap: bool) -> dict[str, int]:
    """Return how many texts of valid and of test are in train.

    Raise `InputError` if that is a large fraction, unless `allow_overlap` is set.
    """
    train_keys = {compute_text_key(example.text) for example in splits["train"]} - {""}
    counts = {}
    for split, examples in splits.items():
        if split == "train":
            continue
        shared = [example for example in examples if compute_text_key(example.text) in train_keys]
        counts[split] = len(shared)
        if len(shared) > _MAX_OVERLAP_FRACTION * len(examples) and not allow_overlap:
            raise InputError(
                f"{shared[0].origin} is the first of {len(shared):,} {split} texts, out of "
                f"{len(examples):,}, that are also in train: remove them from train, or pass "
                "--allow-overlap."
            )
    return counts


def find_classes(splits: LabelledSplits, keep_lone_labels: bool = False) -> list[str]:
    """Return the sorted training labels, after validating the labels of every split.

    Every example needs a label, unless it is in a test split that has no labels at all.
    """
    train_examples = splits["train"]
    classes = sorted({example.label for example in train_examples})
    classes_by_folded_label = {label.casefold(): label for label in classes}
    for split, examples in splits.items():
        if split == "test" and not any(example.label for example in examples):
            continue
        for _, label, origin, _ in examples:
            if not label:
                raise InputError(f"{origin} has no label.")
            expected = classes_by_folded_label.get(label.casefold())
            if expected is None:
                raise InputError(f"{origin} has the label {label!r}, which no training row has.")
            if expected != label:
                raise InputError(
                    f"{origin} has the label {label!r}, which differs from {expected!r} only in "
                    "case: use one form."
                )
    if len(classes) < 2:
        raise InputError(f"Training data needs at least 2 distinct labels, got 1 ({classes[0]!r}).")
    if len(classes) > max(_MAX_UNCHECKED_CLASS_COUNT, len(train_examples) / 2):
        raise InputError(
            f"The {len(train_examples)} training rows have {len(classes)} distinct labels, such as "
            f"{classes[0][:40]!r}: check --label-column."
        )
    if not keep_lone_labels:
        _reject_singleton_labels(train_examples)
    return classes


def _reject_singleton_labels(examples: Sequence[Example]) -> None:
    """Raise `InputError` for a label that occurs once: usually a header, a total or a typo."""
    counts = Counter(example.label for example in examples)
    for _, label, origin, _ in examples:
        if counts[label] == 1:
            raise InputError(
                f"{origin} is the only training row labelled {label!r}: correct it, pass --header "
                "if it names the columns, or pass --keep-lone-labels."
            )
