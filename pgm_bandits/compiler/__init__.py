"""Reads a NumPyro model, and proves what it can about it.

`analysis.analyse` runs the steps, each a folder: `graph`, `contract`, `linear`, then `tree`
or `terms`. `crosscheck` compares the result with the model itself.
"""
