"""Hold out the splits that a corpus lacks, without leaving their texts in the training split."""

import random
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from fairseq_cwr.corpus.parallel import Pair
from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import normalize_unicode

SPLITS = ("train", "valid", "test")

#: A held-out split gets one in this many training examples.
_FOLD_COUNT = 10


def compute_text_key(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, spacing or Unicode form."""
    return "".join(normalize_unicode(text).casefold().split())


def remove_overlap(pairs: Iterable[Pair], held_out: Iterable[Pair]) -> list[Pair]:
    """Return the `pairs` that share neither their source nor their target with `held_out`."""
    keys = {key for pair in held_out for key in enumerate(map(compute_text_key, pair))}
    return [pair for pair in pairs if keys.isdisjoint(enumerate(map(compute_text_key, pair)))]


def assign_stratified_splits(
    texts: Sequence[str], labels: Sequence[str], existing_splits: Collection[str], seed: int
) -> list[str]:
    """Return the split of each training row, with a tenth in each split that does not exist.

    Every class is divided in those proportions, subject to two constraints: equal texts stay in
    one split, and train keeps more than half of each label's rows.
    """
    missing_splits = find_missing_splits(existing_splits)
    total_counts = Counter(labels)
    train_counts, split_sizes = total_counts.copy(), Counter[str]()
    assignments = ["train"] * len(texts)
    row_count = 0
    for rows in _shuffle_duplicate_groups(texts, labels, seed):
        row_count += len(rows)
        group_counts = Counter(labels[row] for row in rows)
        if any(
            2 * (train_counts[label] - count) <= total_counts[label]
            for label, count in group_counts.items()
        ):
            continue
        for index, split in enumerate(missing_splits, start=1):
            quota = (row_count + len(missing_splits) - index) // _FOLD_COUNT
            if split_sizes[split] + len(rows) <= quota:
                split_sizes[split] += len(rows)
                train_counts -= group_counts
                for row in rows:
                    assignments[row] = split
                break
    if len(split_sizes) < len(missing_splits):
        raise InputError(
            f"The {len(texts)} examples have too few distinct texts to hold out a tenth: add "
            "examples, or pass --valid."
        )
    return assignments


def find_missing_splits(existing_splits: Collection[str]) -> list[str]:
    """Return the names in `SPLITS` that are not in `existing_splits`."""
    return [split for split in SPLITS if split not in existing_splits]


def _shuffle_duplicate_groups(
    texts: Sequence[str], labels: Sequence[str], seed: int
) -> list[list[int]]:
    """Return the row indices of each distinct text, sorted by label and shuffled within a label."""
    groups: dict[str, list[int]] = {}
    for row, text in enumerate(texts):
        groups.setdefault(compute_text_key(text), []).append(row)
    # Unlike `shuffle`, `random` is guaranteed to give the same sequence in every Python version.
    generator = random.Random(seed)
    return sorted(groups.values(), key=lambda rows: (labels[rows[0]], generator.random()))
