"""The "ep" engine: expectation propagation for clicks and counts on a Gaussian tree."""

from pgm_bandits.engines.ep.engine import EpEngine

__all__ = ["EpEngine"]
