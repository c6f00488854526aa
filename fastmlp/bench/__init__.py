"""Measuring speed and memory. `python -m fastmlp bench` and `benchmarks/` both build on this."""
