"""Every noise flag, with every method, changes the gradient or is rejected."""

from dataclasses import fields
from functools import cache

import pytest
import torch

from fairseq_cwr import InputError
from fairseq_cwr.methods import TOKEN_METHODS
from fairseq_cwr.tasks.config import NoiseConfig
from tests.support.in_process import OPTIMIZER, build_training_objects

METHOD_FLAGS = [
    *(f"--perturb-method {name}" for name in TOKEN_METHODS),
    "--embed-noise rpn",
    "--embed-noise sapn --embed-noise-steps 2",
    "--freelb-steps 1",
    "--freelb-steps 2",
    "--freelb-steps 2 --embed-noise rpn",
    "--perturb-method none --consistency-weight 1",
    "--perturb-method sr+wd --consistency-weight 1",
]
#: For each flag that modifies a method: a value other than its default, and its default.
OPTION_VALUES = {
    "--perturb-rate": ("0.9", "0.2"),
    "--perturb-target-rate": ("0.9", None),
    "--perturb-candidates": ("lattice", "tokens"),
    "--perturb-alpha": ("0.01", "0.5"),
    "--perturb-sentencepiece-model": ("missing.model", None),
    "--perturb-target-alpha": ("0.01", None),
    "--perturb-merge-dropout": ("0.9", "0.1"),
    "--perturb-target-merge-dropout": ("0.9", None),
    "--perturb-bpe-codes": ("missing.codes", None),
    "--perturb-typo-rate": ("0.9", "0.1"),
    "--perturb-typo-alpha": ("0.01", None),
    "--perturb-both-views": ("", None),
    "--perturb-schedule": ("1:0.1", None),
    "--consistency-schedule": ("1:0.1", None),
    "--perturb-protect": ("'{pieces}'", None),
    "--perturb-subwords": ("subword-nmt", "sentencepiece"),
    "--embed-noise-rate": ("0.9", "0.3"),
    "--embed-noise-steps": ("3", "1"),
    "--embed-noise-only": ("", None),
    "--embed-noise-chained": ("", None),
    "--embed-noise-scope": ("sentence", "batch"),
    "--embed-noise-salt": ("one", "max"),
    "--embed-noise-target": ("", None),
    "--freelb-step-size": ("1", "1e-4"),
    "--freelb-init-range": ("1", "1e-2"),
    "--freelb-max-norm": ("0.001", None),
    "--consistency-form": ("one-way", "symmetric"),
}
SELECTOR_FLAGS = {"--perturb-method", "--embed-noise", "--freelb-steps", "--consistency-weight"}


@cache
def compute_gradient(data, flags):
    """Return the gradient of one step, or the message with which `flags` are rejected."""
    try:
        task, model, criterion, batch = build_training_objects(data, flags)
        task.begin_epoch(1, model)
        task.train_step(batch, model, criterion, OPTIMIZER, 0)
    except InputError as error:
        return str(error)
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def test_flag_table_covers_every_flag():
    flags = {"--" + field.name.replace("_", "-") for field in fields(NoiseConfig)}
    assert flags - {"---name", "--seed", "--train-subset"} == OPTION_VALUES.keys() | SELECTOR_FLAGS


@pytest.mark.parametrize("method", METHOD_FLAGS)
def test_each_flag_changes_gradient_or_is_rejected(data_bin, bpe_data_bin, method):
    if "bpe-dropout" in method:
        data_bin = bpe_data_bin
    pieces = (data_bin / "dict.xx.txt").read_text(encoding="utf-8").split()[::2]
    protected = " ".join(piece for piece in pieces if piece[0] == "▁" or piece.endswith("@@"))
    baseline = compute_gradient(data_bin, method)
    assert baseline.equal(compute_gradient(data_bin, f"{method} "))
    for flag, (value, default) in OPTION_VALUES.items():
        result = compute_gradient(data_bin, f"{method} {flag} {value.format(pieces=protected)}")
        if not isinstance(result, str):
            assert not result.equal(baseline), flag
        elif default and result.startswith(f"{flag} needs"):
            assert compute_gradient(data_bin, f"{method} {flag} {default}") == result
        else:
            assert flag in result or value in result
