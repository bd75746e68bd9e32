"""Measure kernelface and its peers. `python -m benchmarks` writes docs/performance.md."""
