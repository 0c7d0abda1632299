"""Measure the start-up hook's overhead in a Python process that does not import fairseq.

python -m benchmarks.startup
"""

import statistics
import subprocess
import sys
import sysconfig

from benchmarks.measurement import print_table

SAMPLE_COUNT = 51
_SCRIPT = """
import os, sys, time
sys.path.append(sys.argv[1])
start = time.perf_counter()
import _fairseq_cwr_startup
_fairseq_cwr_startup.install_finder()
install_end = time.perf_counter()
for _ in range(1000):
    sys.meta_path[0].find_spec("numpy.linalg")
print(install_end - start, time.perf_counter() - install_end)
"""


def measure_milliseconds() -> list[float]:
    """Return the time to install the hook in a new interpreter, and for 1,000 module lookups."""
    command = [sys.executable, "-S", "-c", _SCRIPT, sysconfig.get_path("purelib")]
    return [1000 * float(seconds) for seconds in subprocess.check_output(command).split()]


def main() -> None:
    """Print the median times."""
    columns = zip(*(measure_milliseconds() for _ in range(SAMPLE_COUNT)), strict=True)
    medians = [f"{statistics.median(column):.2f}" for column in columns]
    print_table(["Start-up, ms", "1,000 other imports, ms"], [medians])


if __name__ == "__main__":
    main()
