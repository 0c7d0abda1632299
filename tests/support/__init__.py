"""Code shared by the test modules and the benchmarks."""
