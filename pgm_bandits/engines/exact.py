"""The "exact" engine: Gaussian rewards on a Gaussian tree, by the recursion of HierTS."""

import math
from typing import cast

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints
from pgm_bandits.engines.mixtures.components import (
    Component,
    Prior,
    ScalarComponent,
    VectorComponent,
)
from pgm_bandits.engines.mixtures.engine import FIXED, TreeEngine
from pgm_bandits.engines.mixtures.mixture import Mixture
from pgm_bandits.evidence.moments import Moments
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.modelling.structure import by_action


class ExactScalar(ScalarComponent):
    """An action's rewards act as one observation: their mean, with precision ``n / σ²``."""

    def __init__(self, prior: Prior, evidence: Moments) -> None:
        super().__init__(prior)
        self._noise = np.broadcast_to(action_noise(prior), len(self.offset))
        self._set(evidence, evidence.observed())

    def _set(self, evidence: Moments, actions: Ints) -> None:
        weight, mean, _ = evidence.centred(actions, self.offset[actions])
        self.kernel.set_leaves(actions, weight / self._noise[actions] ** 2, mean)

    def observe(self, evidence: Evidence, rows: Rows) -> None:
        self._set(cast(Moments, evidence), np.unique(rows.action))

    def observe_one(self, evidence: Evidence, row: Row) -> None:
        action = row.action
        weight, mean = evidence.centred_one(action, self.offset.item(action))  # type: ignore[attr-defined]
        self.kernel.set_leaf(action, weight / self._noise.item(action) ** 2, mean)

    def log_predictive(self, row: Row) -> float:
        mean, variance = self.kernel.leaf_moments(row.action)
        miss = row.reward - self.offset.item(row.action) - mean
        return _log_predictive(miss, variance, self._noise.item(row.action), row.weight)

    def log_evidence(self, evidence: Evidence) -> float:
        moments = cast(Moments, evidence)
        observed = moments.observed()
        weight, _, squares = moments.centred(observed, 0.0)
        noise = self._noise[observed]
        within = math.fsum(squares / noise**2) / 2
        return self.kernel.log_evidence() - within - _log_normaliser(weight, noise)


class ExactVector(VectorComponent):
    """Each row, divided by its noise, is rotated into its leaf's square-root information."""

    def __init__(self, prior: Prior, evidence: Evidence) -> None:
        super().__init__(prior)
        self.observe(evidence, evidence.rows())

    def observe(self, evidence: Evidence, rows: Rows) -> None:
        if rows.size:
            self.kernel.add_rows(rows.action, *whiten(self.prior, rows))

    def observe_one(self, evidence: Evidence, row: Row) -> None:
        features, offset, noise = self.terms(row)
        scale = math.sqrt(row.weight) / noise
        self.kernel.add_row(row.action, features * scale, (row.reward - offset) * scale)

    def log_predictive(self, row: Row) -> float:
        features, offset, noise = self.terms(row)
        mean, variance = self.kernel.leaf_moments(row.action, features)
        return _log_predictive(row.reward - offset - mean, variance, noise, row.weight)

    def log_evidence(self, evidence: Evidence) -> float:
        rows = evidence.rows()
        if not rows.size:
            return 0.0
        noise = row_noise(self.prior, rows.action, rows.context)
        return self.kernel.log_evidence() - _log_normaliser(rows.weight, noise)


def action_noise(prior: Prior) -> Floats:
    """The reward's sd in a model without context: ``(K,)``, or ``(1,)`` if all share it."""
    action = np.arange(len(prior.tree.leaf))
    noise = row_noise(prior, action, np.empty((len(action), 0)))
    return noise[:1].copy() if (noise == noise[0]).all() else noise


def row_noise(prior: Prior, action: Ints, context: Floats) -> Floats:
    return prior.tree.design.noise(action, context) * by_action(prior.noise, action)


def whiten(prior: Prior, rows: Rows) -> tuple[Floats, Floats]:
    """Features and centred rewards, scaled so that every row has noise 1 and weight 1."""
    design = prior.tree.design
    scale = np.sqrt(rows.weight) / row_noise(prior, rows.action, rows.context)
    target = rows.reward - design.offset(rows.action, rows.context)
    return design.features(rows.context) * scale[:, None], target * scale


def _log_normaliser(weight: Floats, noise: Floats) -> float:
    return math.fsum(weight * np.log(math.sqrt(2 * math.pi) * noise))


def _log_predictive(miss: float, variance: float, noise: float, weight: float) -> float:
    precision = weight / (noise * noise)
    widening = 1 + precision * variance
    return -weight * math.log(noise) - (math.log(widening) + precision * miss * miss / widening) / 2


class ExactEngine(TreeEngine):
    name = "exact"
    is_exact = True

    def component(self, evidence: Evidence, prior: Prior, sites: Arrays | None) -> Component:
        if isinstance(evidence, Moments):
            return ExactScalar(prior, evidence)
        return ExactVector(prior, evidence)

    def mixture(self, evidence: Evidence, previous: Mixture | None) -> Mixture:
        return Mixture(FIXED[None], np.ones(1))
