"""Estimate how long training takes on this machine. A time limit corrects the estimate later."""

import time
from dataclasses import dataclass
from typing import Self

import torch

from fairseq_cwr.decoding.checkpoint import select_device

# The reference is one AVX2 core, on which a model with 1.17 million weights trains on 5,500
# target tokens per second, with one view and compiled kernels.
_REFERENCE_FLOPS = 83e9
_REFERENCE_WEIGHT_TOKENS_PER_SECOND = 1.17e6 * 5500
_REFERENCE_COMPILE_SECONDS = 50
#: Exporting, loading the export, scoring and writing the report.
_REFERENCE_EVALUATION_SECONDS = 6
#: The time of an uncompiled update, relative to a compiled one.
UNCOMPILED_COST = 1.4
#: Training scales less well with threads than the matrix product that measures the speed.
_SCALING_EXPONENT = 0.75
#: An H100 reaches several hundred. A time limit corrects the estimate during the warm-up.
_GPU_SPEED = 100
_PROBE_SECONDS = 0.5
_PROBE_SHAPE = 1024, 256


@dataclass(frozen=True)
class Machine:
    """The training device."""

    has_gpu: bool
    #: The matrix-product throughput of the CPU threads, relative to the reference core.
    cpu_speed: float

    @classmethod
    def detect(cls, *, cpu: bool, measure: bool) -> Self:
        """Return this machine. Without `measure` its speed is nominal, and so reproducible."""
        speed = _measure_flops() / _REFERENCE_FLOPS if measure else 1
        return cls(select_device(cpu) == "cuda", speed)

    @property
    def compile_seconds(self) -> float:
        """The time of a compilation that is not cached."""
        return _REFERENCE_COMPILE_SECONDS / min(self.cpu_speed, 1)

    @property
    def evaluation_seconds(self) -> float:
        """The time from a model's last update to its report, without translation."""
        return _REFERENCE_EVALUATION_SECONDS / min(self.cpu_speed, 1)

    def estimate_tokens_per_second(self, weight_count: int) -> float:
        """Return the training speed with one view and compiled kernels."""
        cpu_speed = min(self.cpu_speed, self.cpu_speed**_SCALING_EXPONENT)
        speed: float = _GPU_SPEED if self.has_gpu else cpu_speed
        return speed * _REFERENCE_WEIGHT_TOKENS_PER_SECOND / weight_count


def _measure_flops() -> float:
    """Return the floating-point operations per second of wall time, which includes any load."""
    row_count, width = _PROBE_SHAPE
    left, right = torch.ones(row_count, width), torch.ones(width, width)
    output = left @ right
    start, product_count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < _PROBE_SECONDS:
        torch.mm(left, right, out=output)
        product_count += 1
    return 2 * row_count * width * width * product_count / seconds
