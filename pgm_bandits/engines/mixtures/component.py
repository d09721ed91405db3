"""One Gaussian of a mixture, and what makes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints
from pgm_bandits.engines.answers import Replicas
from pgm_bandits.engines.mixtures.mixture import Fitted
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.families.family import Family
from pgm_bandits.families.skew import bend_draws
from pgm_bandits.families.table import NORMAL
from pgm_bandits.gaussian.protocol import Gaussian
from pgm_bandits.modelling.structure import GaussianTree, Latent, by_action

Cumulants = tuple[Floats, Floats, Floats]  # the mean, variance and skew of η, offset included


class Component(ABC):
    """One Gaussian of a mixture, with the rule by which it learns (the paper's Algorithm 2)."""

    is_outrun = False  # whether rows came that only a refit can follow

    def __init__(self, gaussian: Gaussian, factors: Floats, latent: Latent, family: Family) -> None:
        self.gaussian, self.factors, self.own = gaussian, factors, latent.own_at(factors)
        self._latent, self._design, self._family = latent, latent.design, family

    def own_of(self, action: Ints, context: Floats) -> Floats:
        """The family's ``own`` parameters, or each of these rows' noise if it is Gaussian."""
        if self._family is not NORMAL:
            return self.own
        known = self._design.noise(
            action, np.broadcast_to(context, (len(action), context.shape[-1]))
        )
        return known * by_action(self._latent.noise_at(self.factors), action)

    def cumulants(self, context: Floats) -> Cumulants:
        """Of each action's ``η``."""
        (mean, variance), tree = self.gaussian.moments(context), self._latent
        skew = self.skews(tree.leaf, tree.gain) if isinstance(tree, GaussianTree) else 0 * mean
        return self._design.offsets(context) + mean, variance, skew

    def row_cumulants(self, action: Ints, context: Floats) -> Cumulants:
        """The same for ``n`` rows."""
        if not context.size:
            mean, variance, skew = self.cumulants(np.empty(0))
            return mean[action], variance[action], skew[action]
        mean, variance = self.gaussian.row_moments(action, context)
        return self._design.offset(action, context) + mean, variance, np.zeros(len(action))

    def skews(self, nodes: Ints, gain: Floats) -> Floats:
        """Of these nodes' values times their gains, as far as the family's link can bear it."""
        if (skew := self.skew()) is None:
            return np.zeros(len(nodes))
        return np.clip(np.sign(gain) * skew[nodes], -2.0, self._family.link.most_skew)

    def predictors(self, draws: Floats, context: Floats, known: Cumulants | None = None) -> Floats:
        """Each action's ``η`` under the Gaussian's ``draws``, ``(S, K)``, with its skew."""
        eta = self.gaussian.values(draws, context)
        eta += self._design.offsets(context)
        if self.skew() is not None:
            bend_draws(eta, *(known or self.cumulants(context)))
        return eta

    def replicas(
        self, draws: Floats, rows: Rows, rng: np.random.Generator, scored: bool
    ) -> Replicas:
        """The rows under the Gaussian's ``draws``."""
        action, reward, context, _, trials = rows
        eta = self.gaussian.row_values(draws, action, context) + self._design.offset(
            action, context
        )
        eta, family, own = np.ascontiguousarray(eta), self._family, self.own_of(action, context)
        if self.skew() is not None:
            bend_draws(eta, *self.row_cumulants(action, context))
        density = family.log_density(eta, reward, trials, own) if scored else None
        return Replicas(family.expected(eta, own), family.draw(eta, trials, own, rng), density)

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

    def skew(self) -> Floats | None:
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
    room: float = 0.0  # the bytes of each, where those are far fewer than its work
