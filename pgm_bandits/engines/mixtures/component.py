"""One Gaussian of a mixture, and what makes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from pgm_bandits.base.arrays import Arrays, Floats
from pgm_bandits.engines.mixtures.mixture import Fitted
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.gaussian.protocol import Gaussian


class Component(ABC):
    """One Gaussian of a mixture, with the rule by which it learns (the paper's Algorithm 2)."""

    is_outrun = False  # whether rows came that only a refit can follow

    def __init__(self, gaussian: Gaussian, factors: Floats) -> None:
        self.gaussian, self.factors = gaussian, factors

    @abstractmethod
    def observe(self, evidence: Evidence, rows: Rows) -> None:
        """As `Player.observe`."""

    @abstractmethod
    def observe_one(self, evidence: Evidence, row: Row) -> None: ...

    @abstractmethod
    def revise(self, evidence: Evidence, rows: Rows, reward: Floats) -> None:
        """As `Player.revise`."""

    def potentials(self) -> Fitted | None:
        """A copy of what it has fitted, for another component to start from."""
        return None

    def skew(self, context: Floats) -> Floats | None:
        """Of each node's value, ``(M,)``, where the Gaussian is known to leave some out."""
        return None

    def state(self) -> Arrays:
        """What else it needs to go on as it would have."""
        return {}

    def restore(self, state: Arrays) -> None:  # noqa: B027
        """Take up another's `state`."""


class Builder(NamedTuple):
    """Makes components for some evidence."""

    build: Callable[[Floats], Component]  # from the scales' factors
    work: float  # of each
