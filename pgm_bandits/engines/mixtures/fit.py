"""A finished mixture of trees, read as a posterior."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.engines.mixtures.components import Component
from pgm_bandits.engines.mixtures.links import LINKS
from pgm_bandits.engines.mixtures.mixture import Mixture
from pgm_bandits.engines.mixtures.noise import noise_given_nodes
from pgm_bandits.engines.mixtures.skew import bend_draws, spread_skew
from pgm_bandits.engines.protocol import Chains, Fit, Player, World
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.modelling.structure import Structure, by_action
from pgm_bandits.modelling.topology import average_below

# Budgets, in numbers of node entries.
_KEPT = 2**22  # as many built components are kept as fit in this
_AVERAGED = 2**25  # moments are averaged over as many components as fit in this
_DRAWN_AT_ONCE = 2**22
_EXPORTED = 2**24  # draws for ArviZ are thinned to fit in this

# Each new context costs a pass over every tree, and a few hundred already pin the results down.
_MOST_CONTEXTUAL_TREES = 256
_CHAINS, _DRAWS = 4, 1_000  # for ArviZ, where the draws are independent


class TreeFit(Fit):
    """``component(i)`` builds the mixture's ``i``-th tree, and ``player()`` a running copy."""

    def __init__(
        self,
        structure: Structure,
        evidence: Evidence,
        mixture: Mixture,
        component: Callable[[int], Component],
        player: Callable[[], Player],
    ) -> None:
        assert structure.tree is not None
        self._tree = tree = structure.tree
        self._has_context = structure.context_dim is not None
        self._is_skewed = bool(mixture.sites) and not self._has_context
        self._link = LINKS[structure.reward.family]
        self._evidence = evidence
        self._mixture = mixture
        self._player = player
        self._entries = len(tree.parent) * tree.loading.shape[1]
        kept = max(1, _KEPT // (self._entries * tree.loading.shape[1]))
        self._component = lru_cache(kept)(component)
        most = max(32, _AVERAGED // self._entries)
        self._thinned = mixture.thin(
            min(most, _MOST_CONTEXTUAL_TREES) if self._has_context else most
        )
        self.diagnostics = mixture.diagnostics
        self._last_moments: tuple[bytes, Floats, Floats] | None = None

    def player(self) -> Player:
        return self._player()

    def log_evidence(self) -> float | None:
        if self._mixture.log_evidence is None and self._tree.scales is None:
            return self._component(0).log_evidence(self._evidence)
        return self._mixture.log_evidence

    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        last = self._last_moments  # mean and std are usually asked for together
        if last is None or last[0] != context.tobytes():
            tree = self._tree
            found = self._average(context, tree.leaf, tree.design.offsets(context), tree.gain)
            last = self._last_moments = (context.tobytes(), *found)
        return last[1].copy(), last[2].copy()

    def node_moments(self, context: Floats) -> tuple[Floats, Floats]:
        """A category takes the average offset and gain of its actions."""
        tree = self._tree
        offset = average_below(tree, tree.design.offsets(context))
        gain = average_below(tree, tree.gain)
        return self._average(context, np.arange(len(tree.parent)), offset, gain)

    def _average(
        self, context: Floats, nodes: Ints, offset: Floats, gain: Floats
    ) -> tuple[Floats, Floats]:
        """The mixture's mean and sd at ``nodes``, by the law of total variance."""
        features = self._tree.design.features(context[None])[0]
        mean, variance, mass = np.zeros(len(nodes)), np.zeros(len(nodes)), 0.0
        chosen, weights = self._thinned
        for i, weight in zip(chosen.tolist(), weights, strict=True):
            m, v, skew = self._value_moments(i, self._component(i), features, nodes, gain)
            m, v = self._link.moments(offset + m, v, skew)
            mass += weight
            share, step = weight / mass, m - mean
            mean += share * step
            variance = (1 - share) * (variance + share * step * step) + share * v
        return mean, np.sqrt(variance)

    def _value_moments(
        self, i: int, component: Component, features: Floats, nodes: Ints, gain: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The mean, variance and skew of ``gain featuresᵀθ`` at ``nodes``, under one tree."""
        tree, (mean, variance) = self._tree, component.node_moments(features)
        skew = np.zeros(len(mean))
        if self._is_skewed and self._mixture.sites:
            action, own = self._mixture.sites[i]["action"], self._mixture.sites[i]["skew"]
            skew[tree.leaf[action]] = own * np.sign(by_action(tree.gain, action))
            skew = spread_skew(tree.parent, component.prior.factors()[:, 0, 0] ** 2, variance, skew)
        skew = np.clip(np.sign(gain) * skew[nodes], -2.0, self._link.most_skew)
        return gain * mean[nodes], gain**2 * variance[nodes], skew

    def _pick(self, n: int, rng: np.random.Generator) -> Ints:
        return rng.choice(len(self._mixture.weight), n, p=self._mixture.weight)

    def _draws(
        self, picks: Ints, rng: np.random.Generator
    ) -> Iterator[tuple[Ints, int, Component, Floats]]:
        """A draw of θ for each pick, in groups: their positions, the pick, its tree, and θ."""
        order = np.argsort(picks, kind="stable")
        chosen, starts = np.unique(picks[order], return_index=True)
        step = max(1, _DRAWN_AT_ONCE // self._entries)
        for i, positions in zip(chosen.tolist(), np.split(order, starts[1:]), strict=False):
            component = self._component(i)
            for start in range(0, len(positions), step):
                group = positions[start : start + step]
                yield group, i, component, component.draw(len(group), rng)

    def _expected(self, i: int, component: Component, leaves: Floats, context: Floats) -> Floats:
        """The expected rewards, ``(n, K)``, under draws of the leaves, ``(n, K, d)``."""
        tree = self._tree
        features = tree.design.features(context[None])[0]
        value = tree.gain * (leaves @ features)
        if self._is_skewed:
            bend_draws(value, *self._value_moments(i, component, features, tree.leaf, tree.gain))
        return self._link.expected(tree.design.offsets(context) + value)

    def sample(self, n: int, context: Floats, rng: np.random.Generator) -> Floats:
        expected = np.empty((n, len(self._tree.leaf)))
        chosen, weights = self._thinned
        for positions, i, component, theta in self._draws(rng.choice(chosen, n, p=weights), rng):
            expected[positions] = self._expected(i, component, theta[:, self._tree.leaf], context)
        return expected

    def _sites(
        self, picks: Ints, rng: np.random.Generator, context: Floats | None = None
    ) -> tuple[dict[str, Floats], Floats | None]:
        """The model's sites, and, given a context, the same draws' expected rewards."""
        tree = self._tree
        assert tree.site_values is not None  # Posterior says why, before it asks
        eps = np.empty((len(picks), len(tree.column_node)))
        expected = None if context is None else np.empty((len(picks), len(tree.leaf)))
        for positions, i, component, theta in self._draws(picks, rng):
            eps[positions] = noise_given_nodes(component.prior, theta, rng)
            if expected is not None and context is not None:
                expected[positions] = self._expected(i, component, theta[:, tree.leaf], context)
        return tree.site_values(eps, self._mixture.u[picks]), expected

    def sample_sites(self, n: int, rng: np.random.Generator) -> dict[str, Floats]:
        return self._sites(self._pick(n, rng), rng)[0]

    def chains(self, rng: np.random.Generator) -> Chains:
        stats = self._mixture.stats
        shape = next(iter(stats.values())).shape if stats else (_CHAINS, _DRAWS)
        n = shape[0] * shape[1]
        stride = min(-(-n * self._entries // _EXPORTED), max(1, shape[1] // 4))
        picks = (np.arange(n) if stats else self._pick(n, rng)).reshape(shape)[:, ::stride]
        context = None if self._has_context else np.empty(0)
        sites, expected = self._sites(picks.ravel(), rng, context)
        return Chains(
            {name: site.reshape(picks.shape + site.shape[1:]) for name, site in sites.items()},
            None if expected is None else expected.reshape(*picks.shape, -1),
            {name: values[:, ::stride] for name, values in stats.items()},
        )

    def world(self, rng: np.random.Generator) -> World:
        tree, action = self._tree, np.arange(len(self._tree.leaf))
        _, i, component, theta = next(self._draws(self._pick(1, rng), rng))
        leaves = theta[:, tree.leaf]

        @lru_cache(maxsize=1)  # a round asks more than once with one context
        def truth(key: bytes) -> tuple[Floats, Floats]:
            context = np.frombuffer(key)
            contexts = np.broadcast_to(context, (len(action), len(context)))
            noise = tree.design.noise(action, contexts) * component.prior.noise
            return self._expected(i, component, leaves, context)[0], noise

        def reward(action: int, context: Floats, rng: np.random.Generator) -> float:
            expected, noise = truth(context.tobytes())
            return self._link.draw(expected.item(action), noise.item(action), rng)

        return World(lambda context: truth(context.tobytes())[0], reward)
