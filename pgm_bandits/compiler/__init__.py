"""Reads a NumPyro model, and proves what it can about it.

`analysis.analyse` runs the steps: `graph`, `contract`, `linear`, then `tree` or `terms`.
`crosscheck` compares the result with the model itself.
"""
