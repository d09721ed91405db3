"""Speed and memory through the public API, as ratios within one run: ``python -m benchmarks``."""
