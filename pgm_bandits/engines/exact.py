"""The "exact" engine: Gaussian rewards are potentials as they stand, as in HierTS."""

import math
from functools import cache, cached_property
from typing import cast

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.engines.mixtures.component import Builder, Component
from pgm_bandits.engines.mixtures.engine import MixtureEngine
from pgm_bandits.engines.mixtures.mixture import Fitted, Mixture
from pgm_bandits.evidence.moments import Moments
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.families.table import NORMAL
from pgm_bandits.gaussian.protocol import Batch, Gaussian, Potentials, Solver
from pgm_bandits.gaussian.scalar.tree import ScalarTree
from pgm_bandits.modelling.structure import Design, Latent, by_action

_FAINT = 1e-14  # of a row's precision: enough to carry a shift, and too little to be seen


class Pooled:
    """The evidence as rows, in units of the noise's known part. A cell acts as its mean."""

    def __init__(self, solver: Solver, design: Design, evidence: Evidence) -> None:
        self._solver = solver
        if isinstance(evidence, Moments):
            cells = evidence.observed()
            self.action, self.context = rows = evidence.keys(cells)
            self.weight, self.target, squares = evidence.centred(cells, design.offset(*rows))
        else:
            self.action, reward, self.context, self.weight, _ = evidence.rows()
            self.target, squares = reward - design.offset(self.action, self.context), np.zeros(1)
        self.known_noise = design.noise(self.action, self.context)
        self.precision = self.weight / self.known_noise**2
        self.squares = squares / self.known_noise**2  # about the cell's mean

    @cached_property
    def batch(self) -> Batch:
        return self._solver.batch(self.action, self.context)

    def potentials(self, noise: Floats) -> Potentials:
        """``noise`` is each action's factor, ``(K,)`` or ``(1,)``."""
        precision = self.precision / by_action(noise, self.action) ** 2
        return Potentials(self.action, self.context, precision, self.target)

    def log_rest(self, noise: Floats, with_squares: bool = True) -> float:
        """The log likelihood that the potentials leave out."""
        noise = by_action(noise, self.action)
        normaliser = self.weight * np.log(math.sqrt(2 * math.pi) * self.known_noise * noise)
        return -float(np.sum(normaliser + with_squares * self.squares / (2 * noise**2)))


class ExactByAction(Component):
    """An action's rewards act as one observation: their mean, with precision ``n / σ²``."""

    def __init__(
        self, gaussian: Gaussian, factors: Floats, latent: Latent, offset: Floats, noise: Floats
    ) -> None:
        super().__init__(gaussian, factors, latent, NORMAL)
        self._offset, self._noise = offset, noise  # (K,)
        self._set_leaf = cast(ScalarTree, gaussian).set_leaf

    def observe(self, evidence: Evidence, rows: Rows) -> None:
        action = np.unique(rows.action)
        weight, mean, _ = cast(Moments, evidence).centred(action, self._offset[action])
        self.gaussian.add(
            Potentials(*evidence.keys(action), weight / self._noise[action] ** 2, mean)
        )

    def observe_one(self, evidence: Evidence, row: Row) -> None:
        action = row.action
        weight, mean = evidence.centred_one(action, self._offset.item(action))  # type: ignore[attr-defined]
        self._set_leaf(action, weight / self._noise.item(action) ** 2, mean)

    def revise(self, evidence: Evidence, rows: Rows, reward: Floats) -> None:
        self.observe(evidence, rows)


class ExactByRow(Component):
    """Each row is multiplied in as it comes."""

    def __init__(self, gaussian: Gaussian, factors: Floats, latent: Latent) -> None:
        super().__init__(gaussian, factors, latent, NORMAL)
        self._noise = latent.noise_at(factors)

    def _precision(self, rows: Rows) -> Floats:
        return rows.weight / self.own_of(rows.action, rows.context) ** 2

    def observe(self, evidence: Evidence, rows: Rows) -> None:
        target = rows.reward - self._design.offset(rows.action, rows.context)
        self.gaussian.add(Potentials(rows.action, rows.context, self._precision(rows), target))

    def observe_one(self, evidence: Evidence, row: Row) -> None:
        action, reward, context, weight, _ = row
        x, offset, noise = self._design.row(action, context)
        noise *= self._noise.item(action % len(self._noise))
        self.gaussian.add_one(action, context, x, weight / noise**2, reward - offset)

    def revise(self, evidence: Evidence, rows: Rows, reward: Floats) -> None:
        """A new reward multiplies the likelihood by ``exp(precision (new - old) η)``."""
        precision, target = _FAINT * self._precision(rows), (reward - rows.reward) / _FAINT
        self.gaussian.add(Potentials(rows.action, rows.context, precision, target))


class ExactEngine(MixtureEngine):
    """For Gaussian rewards and known scales: a mixture of one Gaussian, which needs no refit."""

    name = "exact"
    is_exact = True

    def pooled(self, evidence: Evidence) -> Pooled:
        return Pooled(self.solver, self.latent.design, evidence)

    def posterior_mixture(self, evidence: Evidence, previous: Mixture | None, size: int) -> Mixture:
        return Mixture()

    def builder(self, evidence: Evidence, start: Fitted | None, is_settled: bool) -> Builder:
        solver, latent = self.solver, self.latent
        pooled = cache(lambda: self.pooled(evidence))  # a fit may never be read
        # The sparse batch is made now, so that a factor that would be too large is refused now.
        batch = None if self.structure.tree and not self.structure.clock else pooled().batch

        def build(factors: Floats) -> Component:
            noise = latent.noise_at(factors)
            gaussian = solver.gaussian(factors, pooled().potentials(noise), batch)
            if not solver.replaces:
                return ExactByRow(gaussian, factors, latent)
            offset, known = self._by_action
            return ExactByAction(
                gaussian, factors, latent, offset, np.broadcast_to(known * noise, len(offset))
            )

        rows_work = batch.work if batch else solver.row_work * min(evidence.size, evidence.n_cells)
        return Builder(build, solver.work + rows_work, getattr(batch, "room", 0.0))

    def component(self, gaussian: Gaussian, factors: Floats) -> Component:
        return ExactByRow(gaussian, factors, self.latent)

    @cached_property
    def _by_action(self) -> tuple[Floats, Floats]:
        """Without context: the offsets, ``(K,)``, and the known noise, ``(K,)`` or ``(1,)``."""
        action: Ints = np.arange(self.structure.n_actions)
        noise = self.latent.design.noise(action, np.empty((len(action), 0)))
        offset = np.broadcast_to(self.latent.design.offsets(np.empty(0)), len(action))
        return offset, noise[:1].copy() if (noise == noise[0]).all() else noise

    def log_evidence(self, evidence: Evidence, component: Component) -> float:
        return component.gaussian.log_evidence() + self.pooled(evidence).log_rest(np.ones(1))
