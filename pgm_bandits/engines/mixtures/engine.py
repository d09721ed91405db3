"""The steps that every engine on a Gaussian tree takes in the same way."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, unnest
from pgm_bandits.engines.mixtures.components import Component, Prior
from pgm_bandits.engines.mixtures.fingerprint import fingerprint, probe
from pgm_bandits.engines.mixtures.fit import TreeFit
from pgm_bandits.engines.mixtures.mixture import Mixture, MixturePlayer
from pgm_bandits.engines.protocol import Diagnostics, Engine, Player
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.modelling.structure import GaussianTree, Scales

FIXED = np.empty(0)  # the value of the unknown scales when there are none

_RUNNING_TREES = (4, 16)  # the fewest and the most
_RUNNING_ENTRIES = 2**22  # between those, as many trees as fit in this
_PRIOR_DRAWS = 1_000


class TreeEngine(Engine):
    """A subclass says how to find the mixture, and how to build one of its trees."""

    @abstractmethod
    def mixture(self, evidence: Evidence, previous: Mixture | None) -> Mixture:
        """A finished fit, or, given the ``previous`` one, a cheaper one to play on with."""

    @abstractmethod
    def component(self, evidence: Evidence, prior: Prior, sites: Arrays | None) -> Component: ...

    @cached_property
    def tree(self) -> GaussianTree:
        assert self.structure.tree is not None
        return self.structure.tree

    @cached_property
    def scales(self) -> Scales:
        assert self.tree.scales is not None
        return self.tree.scales

    @cached_property
    def _evaluate(self) -> Callable[[Floats], tuple[Floats, ...]]:
        """``u`` -> the loadings, the noise factors and the log prior, in NumPy."""
        import jax

        from pgm_bandits.base.float64 import float64

        scales = self.scales
        jitted: Any = jax.jit(lambda u: (scales.loading(u), scales.noise(u), scales.log_prior(u)))

        def evaluate(u: Floats) -> tuple[Floats, ...]:
            with float64():
                return tuple(np.array(result, np.float64) for result in jitted(u))

        return evaluate

    def weighed_prior(self, u: Floats) -> tuple[Prior, float]:
        """The tree at one value of the scales, and that value's log prior density."""
        if self.tree.scales is None:
            return Prior(self.tree, self.tree.loading, np.ones(1)), 0.0
        loading, noise, log_prior = self._evaluate(u)
        return Prior(self.tree, loading, noise), float(log_prior)

    def prior(self, u: Floats) -> Prior:
        return self.weighed_prior(u)[0]

    def prior_mixture(self) -> Mixture:
        """Independent draws of the scales, for when there is no evidence."""
        n = self.draws or _PRIOR_DRAWS
        return Mixture(self.scales.draw(self.seed, n), np.full(n, 1 / n), log_evidence=0.0)

    def fit_seed(self, evidence: Evidence, previous: Mixture | None) -> int:
        """A finished fit's seed ignores the number of rows, which batching can change."""
        key = [self.seed] if previous is None else [self.seed, evidence.size]
        return int(np.random.SeedSequence(key).generate_state(1)[0] >> 1)

    def _build(self, evidence: Evidence, mixture: Mixture, i: int) -> Component:
        sites = mixture.sites[i] if mixture.sites else None
        return self.component(evidence, self.prior(mixture.u[i]), sites)

    def fit(self, evidence: Evidence) -> TreeFit:
        mixture = self.mixture(evidence, None)
        return TreeFit(
            self.structure,
            evidence,
            mixture,
            lambda i: self._build(evidence, mixture, i),
            lambda: self._player(evidence, mixture),
        )

    def _refit(self, evidence: Evidence, previous: Mixture | None = None) -> Player:
        return self._player(evidence, self.mixture(evidence, previous))

    def _player(self, evidence: Evidence, mixture: Mixture) -> Player:
        if self.tree.scales is None:
            component = self._build(evidence, mixture, 0)
            component.fresh, component.report = self._refit, mixture.diagnostics
            return component
        entries = len(self.tree.parent) * self.tree.loading.shape[1] ** 2
        chosen, weight = mixture.thin(int(np.clip(_RUNNING_ENTRIES // entries, *_RUNNING_TREES)))
        components = [self._build(evidence, mixture, i) for i in chosen]
        return MixturePlayer(mixture, chosen, weight, components, self._refit)

    def resume(self, evidence: Evidence, state: Arrays) -> Player:
        def resumed(u: Floats, state: Arrays) -> Component:
            component = self.component(evidence, self.prior(u), unnest("sites", state) or None)
            component.fresh = self._refit
            component.restore(state)
            return component

        if self.tree.scales is None:
            return resumed(FIXED, state)
        source = Mixture(state["u"], state["weight"], Diagnostics.from_state(state))
        chosen = state["chosen"]
        trees = [resumed(source.u[j], unnest(f"tree{i}", state)) for i, j in enumerate(chosen)]
        player = MixturePlayer(source, chosen, state["first_weight"], trees, self._refit)
        player.restore(state)
        return player

    def fingerprint(self) -> Floats:
        u = FIXED if self.tree.scales is None else probe(len(self.scales.is_log)) - 0.5
        return fingerprint(self.structure, *self.weighed_prior(u))
