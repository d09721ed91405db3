"""Playing agents against a known truth, to measure their regret."""

from pgm_bandits.simulation.result import Simulation
from pgm_bandits.simulation.study import simulate

__all__ = ["Simulation", "simulate"]
