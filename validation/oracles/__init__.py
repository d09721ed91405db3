"""Slow, plain answers to compare the library with. Nothing here imports it.

Both oracles take a `Problem`, and ``digits=`` to work in mpmath where float64 would fail them.
"""

from validation.oracles.appendix_a import appendix_a
from validation.oracles.dense import dense
from validation.oracles.problem import Problem, random_problem

__all__ = ["Problem", "appendix_a", "dense", "random_problem"]
