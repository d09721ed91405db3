"""Reads a NumPyro model, and proves what it can about it.

`analyse` traces the model into a graph (`tracing`), checks the contract (`contract`, `ranges`),
finds the reward's predictor (`rewards`), and tries to prove that it is a Gaussian tree (`tree`).
"""

from pgm_bandits.compiler.analysis import analyse

__all__ = ["analyse"]
