"""How packed steps execute: their precision, their compilation and their CUDA graphs.

Compiled kernels are cached on disk. Another model size or row shape recompiles them; another
dropout rate, learning rate or consistency weight does not. Batches of longer rows run uncompiled.
"""

import ctypes
import logging
import platform
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fairseq_cwr.packed.layout import PackedBatch

logger = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
#: Inductor's options. An older torch lacks some of them.
_COMPILER_OPTIONS: dict[str, Any] = {
    # Kernels that are selected by timing would round differently from run to run.
    "deterministic": True,
    "size_asserts": False,
    "cpp.vec_exp_u20": True,
    "cpp.enable_floating_point_contract_flag": "fast",
}


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 matrices in hardware."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def retain_freed_memory() -> None:
    """Stop glibc from returning freed activations to the kernel, to be faulted in at each step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_MMAP_MAX, 0)


class Compiler:
    """Compiles functions for static shapes. After one failure, all of them run uncompiled."""

    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled

    def compile[**P, R](self, function: Callable[P, R]) -> Callable[P, R]:
        """Return a function that compiles `function` at its first call."""
        if not self._is_enabled:
            return function
        from torch._dynamo.exc import BackendCompilerFailed
        from torch._inductor import list_options

        options = {
            name: _COMPILER_OPTIONS[name] for name in _COMPILER_OPTIONS.keys() & list_options()
        }
        compiled = torch.compile(function, dynamic=False, options=options)

        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            if self._is_enabled:
                try:
                    return compiled(*args, **kwargs)
                except BackendCompilerFailed as error:
                    self._is_enabled = False
                    logger.warning(
                        "--packed runs uncompiled, because torch.compile failed. It needs a C++ "
                        "compiler and Python's headers. %s",
                        str(error).partition("\n")[0],
                    )
            return function(*args, **kwargs)

        return call


class GraphedStep:
    """Replays `step` as a CUDA graph, with one graph for each shape of batch.

    `step` adds to `gradient` and returns a tensor. It must not synchronize with the host, and the
    Python values that it reads must not change.
    """

    def __init__(self, step: Callable[[PackedBatch], Tensor], gradient: Tensor) -> None:
        self._step, self._gradient = step, gradient
        self._graphs: dict[Any, tuple[torch.cuda.CUDAGraph, PackedBatch, Tensor]] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()

    def __call__(self, batch: PackedBatch) -> Tensor:
        """Run the step on `batch`, which may be in host memory."""
        if batch.shape not in self._graphs:
            self._graphs[batch.shape] = self._capture(batch.to(self._gradient.device))
        graph, inputs, output = self._graphs[batch.shape]
        for buffer, tensor in zip(inputs, batch, strict=True):
            buffer.copy_(tensor, non_blocking=True)
        graph.replay()
        return output.clone()

    def _capture(self, inputs: PackedBatch) -> tuple[torch.cuda.CUDAGraph, PackedBatch, Tensor]:
        graph, gradient = torch.cuda.CUDAGraph(), self._gradient.clone()
        # A warm-up step compiles the kernels. Its random draws and its gradient are discarded.
        with torch.random.fork_rng([gradient.device]):
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step(inputs)
            with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                output = self._step(inputs)
        self._gradient.copy_(gradient)
        return graph, inputs, output
