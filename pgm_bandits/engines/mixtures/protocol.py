"""What a fit and a player ask of an engine whose result is a mixture of Gaussians."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats
from pgm_bandits.engines.backends.protocol import Backend, Gaussian
from pgm_bandits.engines.mixtures.mixture import Fitted, Mixture
from pgm_bandits.engines.protocol import Engine
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.modelling.structure import GaussianTerms, GaussianTree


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


class Method(Engine):
    """The part of `MixtureEngine` that its fits and players call back."""

    round_factor = 1.0  # the work of a round, over that of its Gaussian alone

    @property
    def latent(self) -> GaussianTree | GaussianTerms:
        assert self.structure.latent is not None
        return self.structure.latent

    @property
    @abstractmethod
    def backend(self) -> Backend: ...

    def factors(self, u: Floats) -> Floats:
        """At one value of the scales, ``(H,)``."""
        scales = self.latent.scales
        return scales.law.evaluate(u[None])[1][0] if scales else np.ones(1)

    @abstractmethod
    def mixture(self, evidence: Evidence, previous: Mixture | None, size: int = 0) -> Mixture:
        """A finished fit of ``size`` draws or, given the ``previous`` one, a cheap running one."""

    @abstractmethod
    def posterior_mixture(self, evidence: Evidence, previous: Mixture | None, size: int) -> Mixture:
        """`mixture`, for evidence that is not empty. A ``size`` of 0 leaves that to the engine."""

    @abstractmethod
    def builder(self, evidence: Evidence, start: Fitted | None, is_settled: bool) -> Builder:
        """``start`` holds potentials to fit from, or to take as they are if ``is_settled``."""

    def log_evidence(self, evidence: Evidence, component: Component) -> float | None:
        """With fixed scales, where the one component determines it."""
        return None
