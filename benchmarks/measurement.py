"""Timing, memory measurement and table output for the benchmarks."""

import os
import resource
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate


class ProcessUsage(NamedTuple):
    """The resource usage of a finished process."""

    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.wall_seconds:.1f} s, {self.peak_megabytes:.0f} MB"


def measure_min_seconds(
    functions: Mapping[str, Callable[[], object]], round_count: int
) -> dict[str, float]:
    """Return each function's minimum time. Calls are interleaved, so load affects all equally."""
    min_seconds = dict.fromkeys(functions, float("inf"))
    for _ in range(round_count):
        for name, function in functions.items():
            start = time.perf_counter()
            function()
            min_seconds[name] = min(min_seconds[name], time.perf_counter() - start)
    return min_seconds


def measure_process(command: Sequence[object], stdin: Path | None = None) -> ProcessUsage:
    """Run `command` with its output discarded. Raise `CalledProcessError` if it fails."""
    start = time.perf_counter()
    with (stdin or Path(os.devnull)).open("rb") as input_file:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=input_file,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return ProcessUsage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def get_peak_megabytes() -> float:
    """Return the peak resident memory of the current process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    print(tabulate(rows, header, tablefmt="github", disable_numparse=True), flush=True)
