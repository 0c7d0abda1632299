"""Support for the tests that need a CUDA device."""

import pytest
import torch

from tests.support.commands import run_command

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")


def train_on_gpu(command):
    """Run a command from `build_train_command` on one GPU."""
    args = [arg.replace("--cpu", "") if type(arg) is str else arg for arg in command]
    result = run_command(*args, "--distributed-world-size 1")
    assert "CUDA enviroments" in result.stdout  # The typo is fairseq's.
    return result
