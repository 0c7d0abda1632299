"""Packed batches hold the sentences and the token noise of unpacked training."""

import copy

import pytest

from tests.support.in_process import iterate_epochs, setup_task
from tests.support.packed import get_packed_batches

INPUT_NAMES = ("src_tokens", "prev_output_tokens")


def read_packed_views(batches):
    """Map (sentence, view, input name) to the tokens and their zero mask."""
    sentences = {}
    for batch in batches:
        for name, planes in zip(INPUT_NAMES, batch["packed"], strict=False):
            for view, (tokens, _, segments, is_zeroed) in enumerate(planes.unbind(1)):
                for segment, index in enumerate(batch["id"].tolist(), 1):
                    cells = segments == segment
                    assert (index, view, name) not in sentences
                    sentences[index, view, name] = tokens[cells].tolist(), is_zeroed[cells].tolist()
    return sentences


def read_padded_views(batches, view_kinds):
    sentences = {}
    for batch in batches:
        for view, kind in enumerate(view_kinds):
            noise = batch if kind == "noisy" else batch.get("first_view", {})
            for name in INPUT_NAMES:
                tokens = noise.get("noisy", {}).get(name, batch["net_input"][name])
                is_zeroed = noise.get("zeroed", {}).get(name, tokens < 0).long()
                for index, row, mask in zip(batch["id"].tolist(), tokens, is_zeroed, strict=True):
                    sentences[index, view, name] = row[row != 1].tolist(), mask[row != 1].tolist()
    return sentences


@pytest.mark.parametrize(
    ("flags", "view_kinds"),
    [
        *(
            (f"--perturb-method {name} --perturb-target-rate 0.1", ["noisy"])
            for name in ("wr", "wr-l", "cwr", "cwr-l", "lm", "utr", "wd")
        ),
        ("--perturb-method sr --consistency-weight 1", ["first", "noisy"]),
        ("--perturb-method sr+wd --perturb-target-alpha 0.3 --bidirectional-updates 5", ["noisy"]),
        ("--perturb-method sr+lm --consistency-weight 1 --perturb-both-views", ["first", "noisy"]),
        (
            "--perturb-method wr --embed-noise rpn --embed-noise-steps 2",
            ["first", "noisy", "noisy"],
        ),
        ("--perturb-method wr --embed-noise sapn --embed-noise-only", ["noisy"]),
    ],
)
def test_packed_views_equal_unpacked_views(data_bin, flags, view_kinds):
    packed_task, padded_task = (setup_task(data_bin, f"{flags} {x}")[0] for x in ("--packed", ""))
    for epoch, padded_batches in enumerate(iterate_epochs(padded_task, max_tokens=400), 1):
        actual = read_packed_views(get_packed_batches(packed_task, epoch))
        assert actual == read_padded_views(padded_batches, view_kinds)


def test_packed_dataset_keeps_sentences_longer_than_max_tokens(data_bin):
    task = setup_task(data_bin, "--packed --max-tokens 8")[0]
    batches = get_packed_batches(task)
    assert sorted(index for batch in batches for index in batch["id"].tolist()) == list(range(125))
    assert len({batch["packed"].shape for batch in batches}) > 1
    target_lengths = task.dataset(task.get_clean_split_name("train")).tgt_sizes
    assert sum(int((batch["packed"].labels != 1).sum()) for batch in batches) == sum(target_lengths)


def test_packed_dataset_composes_new_batches_in_each_epoch(data_bin):
    task = setup_task(data_bin, "--packed")[0]
    first, second, repeated = (
        {frozenset(batch["id"].tolist()) for batch in get_packed_batches(task, epoch)}
        for epoch in (1, 2, 1)
    )
    assert first == repeated
    assert not first & second


def test_packed_dataset_skips_pairs_beyond_position_limit_of_model(data_bin):
    task, args = setup_task(data_bin, "--packed --perturb-method none --encoder-learned-pos")
    model_args = copy.copy(args)
    model_args.max_source_positions = 12
    task.begin_training(task.build_model(model_args), task.build_criterion(args))
    task.load_dataset("train", combine=True)
    iterator = task.get_batch_iterator(
        task.dataset("train"), max_positions=1024, ignore_invalid_inputs=True
    )
    indices = sorted(index for batch in iterator.next_epoch_itr() for index in batch["id"].tolist())
    source_lengths = task.dataset(task.get_clean_split_name("train")).src_sizes
    assert 0 < len(indices) < len(source_lengths)
    assert indices == (source_lengths <= 12).nonzero()[0].tolist()
