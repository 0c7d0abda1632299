"""The noise in the batches of fairseq's own iterator."""

import functools
import gc
import multiprocessing
from typing import NamedTuple

import numpy as np
import pytest
import torch

from fairseq_cwr import Perturber, Vocabulary
from fairseq_cwr.cli import main
from tests.support.in_process import collect_sentences, iterate_epochs, setup_task

pytestmark = pytest.mark.e2e

FLAGS = {
    "cwr-l": "--perturb-rate 0.5 --perturb-target-rate 0.3",
    "sr": "--perturb-method sr --perturb-alpha 0.05",
}


class Reference(NamedTuple):
    flags: str
    #: For each epoch and input name, the noisy ids by sentence index.
    noise: list


def collect_noise(data, flags, **iterator_options):
    task, _ = setup_task(data, flags)
    return [
        {name: collect_sentences(batches, input_name=name) for name in batches[0]["changed"]}
        for batches in iterate_epochs(task, **iterator_options)
    ]


@pytest.fixture(scope="module", params=FLAGS)
def reference(request, data_bin):
    flags = FLAGS[request.param]
    return Reference(flags, collect_noise(data_bin, flags))


def test_each_epoch_has_all_sentences_with_new_noise(reference):
    first, second = (epoch["src_tokens"] for epoch in reference.noise)
    assert sorted(first) == sorted(second) == list(range(125))
    assert sum(first[index] != second[index] for index in first) > 110


@pytest.mark.parametrize(
    "iterator_options",
    [
        {"num_workers": 1, "data_buffer_size": 10},
        {"num_workers": 2},
        {"max_tokens": 77},
        {"required_batch_size_multiple": 8, "max_tokens": 999},
    ],
    ids=str,
)
def test_noise_is_independent_of_workers_and_batch_size(data_bin, reference, iterator_options):
    assert collect_noise(data_bin, reference.flags, **iterator_options) == reference.noise


def test_noise_is_equal_in_spawned_workers(data_bin, reference, monkeypatch):
    init_with_spawn = functools.partialmethod(
        torch.utils.data.DataLoader.__init__, multiprocessing_context="spawn"
    )
    monkeypatch.setattr(torch.utils.data.DataLoader, "__init__", init_with_spawn)
    assert collect_noise(data_bin, reference.flags, num_workers=1) == reference.noise


def test_noise_is_independent_of_rank_count(data_bin, reference):
    ranks = [
        collect_noise(data_bin, reference.flags, num_shards=2, shard_id=rank) for rank in (0, 1)
    ]
    for first, second, expected in zip(*ranks, reference.noise, strict=True):
        assert {name: first[name] | second[name] for name in expected} == expected


@pytest.mark.parametrize("method", ["wr", "wr-l", "cwr", "cwr-l", "lm", "utr"])
def test_task_noise_equals_python_api_on_each_side(data_bin, method):
    flags = f"--perturb-method {method} --perturb-rate 0.2 --perturb-target-rate 0.1 --seed 7"
    task, _ = setup_task(data_bin, flags)
    vocabulary = Vocabulary(task.source_dictionary.symbols, [0, 1, 2, 3], 1, 3)
    _, batches = iterate_epochs(task)
    for name, side, rate in ("src_tokens", "source", 0.2), ("prev_output_tokens", "target", 0.1):
        corpus = [task.dataset("train")[index][side] for index in range(125)]
        perturber = Perturber(method, vocabulary, corpus, rate, seed=7, side=side)
        for batch in batches:
            expected = perturber(batch["net_input"][name], epoch=2, sentence_ids=batch["id"])
            assert batch["noisy"][name].equal(expected)
    clean = {index: task.dataset("train")[index]["target"].tolist() for index in range(125)}
    assert (
        collect_sentences([{**batch, "labels": batch} for batch in batches], "labels", "target")
        == clean
    )


def test_preview_matches_training_noise(data_bin, reference, capsys):
    flags = [arg for arg in reference.flags.split() if arg not in ("--perturb-target-rate", "0.3")]
    flags += [] if "sr" in flags else ["--perturb-method", "cwr-l"]
    pieces = setup_task(data_bin)[0].source_dictionary.symbols
    capsys.readouterr()
    main(["preview", str(data_bin), "--lines", "100", "--epoch", "2", *flags])
    _, *previewed_pieces = capsys.readouterr().out.splitlines()[-1].split()
    training_ids = reference.noise[1]["src_tokens"][99][:-1]
    assert [piece.strip("[]") for piece in previewed_pieces] == [
        pieces[token] for token in training_ids
    ]


def test_protected_pieces_are_neither_replaced_nor_sampled(data_bin):
    task, _ = setup_task(data_bin, "--perturb-method lm --perturb-rate 1 --perturb-protect .")
    period_id = task.source_dictionary.index(".")
    for batch in next(iterate_epochs(task)):
        is_period = batch["net_input"]["src_tokens"] == period_id
        assert is_period.any()
        assert (batch["noisy"]["src_tokens"] == period_id).equal(is_period)


def test_sr_preserves_text_and_respects_length_limits(data_bin):
    task, _ = setup_task(data_bin, FLAGS["sr"])
    pieces, limit = np.array(task.source_dictionary.symbols), max(task.dataset("train").src_sizes)
    (unlimited,) = iterate_epochs(task, epoch_count=1)
    assert max(map(len, collect_sentences(unlimited).values())) > limit

    for batches in iterate_epochs(task, max_tokens=100, max_positions=(limit, 100)):
        clean, noisy = collect_sentences(batches, "net_input"), collect_sentences(batches)
        assert len(noisy) == 125
        assert all("".join(pieces[noisy[i]]) == "".join(pieces[clean[i]]) for i in clean)
        for view in (batch["noisy"] for batch in batches):
            assert view["src_tokens"].numel() <= 100
            assert view["src_tokens"].size(1) <= limit
            assert view["src_lengths"].equal(view["src_tokens"].ne(1).sum(1))


def test_overlong_sentences_are_skipped_with_one_warning(data_bin, caplog):
    task, _ = setup_task(data_bin)
    lengths = task.dataset("train").src_sizes
    limit = int(np.median(lengths))
    (batches,) = iterate_epochs(
        task, epoch_count=1, max_positions=(limit, 100), ignore_invalid_inputs=True
    )
    assert sorted(collect_sentences(batches)) == np.flatnonzero(lengths <= limit).tolist()
    assert caplog.text.count(f"{np.sum(lengths > limit)} samples have invalid sizes") == 1


def test_single_epoch_worker_exits_after_its_epoch(data_bin):
    task, _ = setup_task(data_bin, "--perturb-method sr")
    existing_children = set(multiprocessing.active_children())
    gc.disable()
    try:
        assert all(iterate_epochs(task, epoch_count=3, num_workers=1, data_buffer_size=10))
        assert len(set(multiprocessing.active_children()) - existing_children) <= 1
    finally:
        gc.enable()
