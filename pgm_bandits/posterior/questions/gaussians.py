"""Reading a mixture of Gaussians: the "exact", "marginal" and "ep" engines, on any solver."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import numpy as np
from scipy.special import ndtr, ndtri

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.progress import progress
from pgm_bandits.engines.mixtures.component import Component
from pgm_bandits.engines.mixtures.engine import MixtureEngine
from pgm_bandits.engines.mixtures.fit import Cumulants, MixtureFit
from pgm_bandits.engines.protocol import Chains
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.families.links import IDENTITY
from pgm_bandits.families.skew import bend_draws
from pgm_bandits.gaussian.choice import ANY, Choice, Values
from pgm_bandits.gaussian.random import new_stream
from pgm_bandits.modelling.structure import GaussianTree
from pgm_bandits.posterior.inference import Inference
from pgm_bandits.posterior.questions.newcomers import Newcomer, on_terms, on_tree
from pgm_bandits.posterior.questions.protocol import (
    BLOCK_VALUES,
    ENOUGH_DRAWS,
    TAIL,
    Contest,
    Part,
    Reader,
    Replicas,
    Tally,
    pooled,
)

_CONTEST_VALUES, _FEWEST_FOR_LOSS = 5e7, 400  # drawn in full; beyond that only winners are found
_SOME, _FEW, _MANY = 48, 8, 256  # components: for a sum over rows, for few draws, and at most
_CLOSE = 0.1  # in sds; components this near each other give a quantile to a hundredth of one
_BISECTIONS, _UNBENDINGS = 12, 5


class GaussianReader(Reader):
    """Uses each Gaussian's exact moments where it can, and draws only for the rest."""

    def __init__(self, inference: Inference) -> None:
        super().__init__(inference)
        self._fit, engine = (
            cast(MixtureFit, inference.fit),
            cast(MixtureEngine, inference.compiled.engine),
        )
        self._latent, self._design = engine.latent, engine.latent.design
        self._size, self._family = engine.solver.size, self.structure.reward.family
        self._engine, self._link = engine, self._family.link

    def _of_rows(self, component: Component, action: Ints, context: Floats) -> Cumulants:
        if not context.size:
            mean, variance, skew = self._fit.of_actions(component, np.empty(0))
            return mean[action], variance[action], skew[action]
        mean, variance = component.gaussian.row_moments(action, context)
        return self._design.offset(action, context) + mean, variance, np.zeros(len(action))

    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        return self._fit.average(lambda component: self._of_rows(component, action, context))

    def newcomer_moments(
        self, newcomer: Newcomer, context: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        latent, shape = self._latent, (len(context), len(newcomer.examples))
        if isinstance(latent, GaussianTree):
            moments = on_tree(newcomer, latent, context)
        else:
            moments = on_terms(newcomer, latent, context)
        offset = self._design.offset(*newcomer.rows(context))

        def of_examples(component: Component) -> Cumulants:
            mean, variance = moments(component.gaussian, component.factors)
            return offset + mean.ravel(), variance.ravel(), np.zeros(mean.size)

        mean, sd = (x.reshape(shape).T for x in self._fit.average(of_examples))
        mean, variance = pooled(np.full(len(mean), 1 / len(mean)), mean, sd**2)
        return mean, np.sqrt(variance)

    def affordable(self, values: float, fewest: int) -> int:
        return int(np.clip(values / self._size, fewest, ENOUGH_DRAWS))

    def _shares(self, n: int) -> Iterator[tuple[float, Component, int]]:
        """``n`` draws, dealt to the components by weight."""
        below = 0.0
        for weight, component in self._fit.components(_FEW if n < _MANY else _MANY):
            count, below = round(n * (below + weight)) - round(n * below), below + weight
            yield weight, component, count

    def _blocks(
        self, component: Component, n: int, rng: np.random.Generator, width: int = 0
    ) -> Iterator[Any]:
        step = max(1, BLOCK_VALUES // max(self._size, width))
        return (component.gaussian.sample(min(step, n - i), rng) for i in range(0, n, step))

    def _etas(
        self, component: Component, n: int, context: Floats, rng: np.random.Generator,
        moments: Cumulants | None = None,
    ) -> Iterator[Floats]:  # fmt: skip
        is_skewed = n > 0 and component.skew(context) is not None
        for draws in self._blocks(component, n, rng):
            eta = component.gaussian.values(draws, context)
            eta += self._design.offsets(context)
            if is_skewed:
                bend_draws(eta, *(moments := moments or self._fit.of_actions(component, context)))
            yield eta

    def draws(self, n: int, context: Floats, rng: np.random.Generator) -> Iterator[Part]:
        def mean(component: Component) -> Floats:
            return self._family.moments(
                *self._fit.of_actions(component, context), self._fit.own(component)
            )[0]

        for weight, component, count in self._shares(n):
            blocks = map(
                partial(self._family.expected, own=self._fit.own(component)),
                self._etas(component, count, context, rng),
            )
            yield Part(weight, partial(mean, component), blocks)

    def contest(self, context: Floats, rng: np.random.Generator) -> Contest:
        """One pass over the components, since a large model keeps few of them built."""
        n_actions, n = self.structure.n_actions, self.affordable(_CONTEST_VALUES, _FEWEST_FOR_LOSS)
        tally, (mean, wins) = Tally(n_actions), np.zeros((2, n_actions))
        weights, sds, ends = [], [], []
        with progress("Finding the best", 100, unit="%") as bar:
            for weight, component in self._fit.components():
                moments, count, tops = (
                    self._fit.of_actions(component, context),
                    math.ceil(n * weight),
                    [],
                )
                own = self._fit.own(component)
                mean += weight * self._family.moments(*moments, own)[0]
                weights.append(weight)
                # The family's own parameters move the reward too, so undo only the link.
                z = ndtri([[TAIL], [1 - TAIL]])
                ends.append(self._link.inverse(self._family.expected(_at(moments, z), own)))
                sds.append(np.diff(ends[-1], axis=0)[0] / np.ptp(z))
                for eta in self._etas(component, count, context, rng, moments):
                    tops.append(eta.max(axis=1))
                    tally.add(self._family.expected(eta, own), weight / count)
                if n < ENOUGH_DRAWS:
                    so_far = tally.wins / tally.wins.sum(), n * sum(weights)
                    count = math.ceil(weight * _draws_needed(*so_far))
                    level = float(np.median(np.concatenate(tops)))
                    choice = self._skewed(moments, level)._replace(available=_contenders(moments))
                    contexts = np.broadcast_to(context, (count, len(context)))
                    stream = new_stream(int(rng.integers(2**63)))
                    winners = component.gaussian.top_many(1, contexts, choice, stream)
                    wins += np.bincount(winners[:, 0], minlength=n_actions) * (weight / count)
                bar.update(round(100 * weight))
        low, high = (
            self._link.expected(_quantile(np.array(weights), np.array(side), np.array(sds), level))
            for side, level in zip(zip(*ends, strict=True), (TAIL, 1 - TAIL), strict=True)
        )
        chance, loss = tally.result(mean)
        return Contest(mean, low, high, wins / wins.sum() if wins.any() else chance, loss)

    def _skewed(self, moments: Cumulants, level: float) -> Choice:
        """Values that give each Gaussian its skewed law's chance of reaching the winning level."""
        mean, variance, skew = moments
        if not skew.any() or self._link.code in (IDENTITY, None):
            return ANY
        sd, z, bent = np.sqrt(variance), np.zeros(len(mean)), mean
        for _ in range(_UNBENDINGS):  # towards the z at which the skewed law reaches it
            z = (z + (level - bent) / (sd + 1e-150)).clip(-3.0, 5.0)
            bent = _at(moments, z[None])[0]
        ratio = self._link.expected(bent) / self._link.expected(mean + z * sd).clip(1e-300)
        return Choice(values=Values(ratio, self._link.code))

    def log_predictive(self, rows: Rows) -> Floats:
        total: Any = np.full(rows.size, -np.inf)
        for weight, component in self._fit.components(_SOME):
            mean, variance, _ = self._of_rows(component, rows.action, rows.context)
            own = self._engine.own(component.factors, rows.action, rows.context)
            log_density = self._family.log_predictive(mean, variance, rows.reward, rows.trials, own)
            total = np.logaddexp(total, math.log(weight) + log_density)
        return total

    def _replicas(
        self, component: Component, draws: Any, rows: Rows, rng: np.random.Generator, scored: bool
    ) -> Replicas:
        eta = component.gaussian.row_values(draws, rows.action, rows.context)
        eta = np.ascontiguousarray(eta + self._design.offset(rows.action, rows.context))
        if not rows.context.size and component.skew(np.empty(0)) is not None:
            bend_draws(eta, *self._of_rows(component, rows.action, rows.context))
        family, own = self._family, self._engine.own(component.factors, rows.action, rows.context)
        return Replicas(
            family.expected(eta, own),
            family.draw(eta, rows.trials, own, rng),
            family.log_density(eta, rows.reward, rows.trials, own) if scored else None,
        )

    def replicas(self, rows: Rows, n: int, rng: np.random.Generator) -> Iterator[Replicas]:
        for _, component, count in self._shares(n):
            for draws in self._blocks(component, count, rng, rows.size):
                yield self._replicas(component, draws, rows, rng, scored=False)

    def chains(self, rows: Rows, rng: np.random.Generator) -> tuple[Chains, Replicas]:
        places, parts = [], []

        def watch(positions: Ints, component: Component, draws: Any) -> None:
            places.append(positions)
            parts.append(self._replicas(component, draws, rows, rng, scored=True))

        chains, order = self._fit.chains(rng, watch, rows.size), np.argsort(np.concatenate(places))
        return chains, Replicas._make(np.concatenate(x)[order] for x in zip(*parts, strict=True))


def _draws_needed(chance: Floats, draws: float) -> float:
    """For chances that ``draws`` put at these. One far from a half needs fewer."""
    doubt = np.minimum(chance, 1 - chance).max()
    doubt = min(doubt + 2 * math.sqrt(doubt / draws) + 3 / draws, 0.5)
    return ENOUGH_DRAWS * max(4 * doubt * (1 - doubt), 0.2)


def _contenders(moments: Cumulants) -> Ints | None:
    """The actions that might win, if they are few. The others share a chance of 1e-4."""
    mean, sd = moments[0], np.sqrt(moments[1])
    codes = np.flatnonzero(mean - ndtri(5e-5 / len(mean)) * sd >= (mean - 4 * sd).max())
    return codes if 20 * len(codes) < len(mean) else None


def _at(moments: Cumulants, z: Floats) -> Floats:
    """Each action's ``η`` at the quantiles of these standard normal values, ``(S, K)``."""
    eta = moments[0] + z * np.sqrt(moments[1])
    bend_draws(eta, *moments)
    return eta


def _quantile(weight: Floats, own: Floats, sd: Floats, level: float) -> Floats:
    """A mixture's, ``(K,)``, from its components' ``own``, ``(C, K)``, among which it lies."""
    sd, z = sd + 1e-150, ndtri(level)
    found = weight @ (own / sd) / (weight @ (1 / sd))  # right to first order in their differences
    is_rough = weight @ ((found - own) / sd) ** 2 > _CLOSE**2
    own, sd = own[:, is_rough], sd[:, is_rough]
    low, high = own.min(axis=0), own.max(axis=0)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_below = weight @ ndtr(z + (middle - own) / sd) < level
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    found[is_rough] = (low + high) / 2
    return found
