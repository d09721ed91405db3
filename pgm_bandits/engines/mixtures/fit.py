"""A finished mixture of Gaussians, read as a posterior."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.engines.mixtures.component import Component
from pgm_bandits.engines.mixtures.mixture import Mixture
from pgm_bandits.engines.mixtures.player import MixturePlayer
from pgm_bandits.engines.protocol import Chains, Fit, Learned, Player, World
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.families.skew import bend_draws
from pgm_bandits.families.table import NORMAL
from pgm_bandits.gaussian.trees import TreeGaussian
from pgm_bandits.modelling.topology import average_below

if TYPE_CHECKING:
    from pgm_bandits.engines.mixtures.engine import MixtureEngine

# Budgets, in numbers of values.
_DRAWN_AT_ONCE = 2**22
_EXPORTED = 2**24  # draws for ArviZ are thinned to fit in this
# And in work.
_KEPT = 3e8  # as many built components are kept as cost this, which is about their bytes too
_AVERAGED = 1.5e8  # moments are averaged over as many components as cost this, within these bounds
_FEWEST_AVERAGED, _MOST_AVERAGED = 16, 256
_DEAR = 7e8  # where the fewest would cost more, two for each scale must do
_DETAILED = 3e9  # draws of the sites come from as many values of the scales as cost this

_CHAINS, _DRAWS = 4, 1_000  # for ArviZ

_ONE_TRIAL: Any = np.float64(1.0)

Watch = Callable[[Ints, Component, Any], None]  # of what `MixtureFit._draws` yields
Cumulants = tuple[Floats, Floats, Floats]  # the mean, variance and skew of η, offset included


class MixtureFit(Fit):
    """``p(θ | data) = Σ_s weight_s p(θ | data, u_s)``. Each Gaussian is built when it is needed."""

    def __init__(self, engine: "MixtureEngine", evidence: Evidence, mixture: Mixture) -> None:
        self._engine, self._evidence, self._mixture = engine, evidence, mixture
        self._latent, self._design = engine.latent, engine.latent.design
        self._family = engine.family
        self._builder = builder = engine.builder(
            evidence, mixture.potentials, not self._latent.scales
        )
        kept = lru_cache(max(1, int(_KEPT / builder.work)))
        self._built = kept(lambda u: builder.build(engine.factors(np.frombuffer(u))))
        fewest = max(_FEWEST_AVERAGED, 9 * min(mixture.u.shape[1], 7))  # as `Mixture.thin` likes
        self._n_averaged = int(np.clip(_AVERAGED / builder.work, fewest, _MOST_AVERAGED))
        self.diagnostics = mixture.diagnostics
        self._last_moments: tuple[bytes, Floats, Floats] | None = None
        self._detailed: Mixture | None = None

    def _component(self, u: Floats) -> Component:
        return self._built(u.tobytes())

    def _thinned(self, most: int = _MOST_AVERAGED) -> tuple[Floats, Floats]:
        """The values of the scales that stand for all in moments and draws, and their weights."""
        mixture, n = self._mixture, min(most, self._n_averaged)
        is_dear = n * self._builder.work > _DEAR and 1 < 2 * mixture.u.shape[1] + 1 < n
        chosen, weight = mixture.condense() if is_dear else mixture.thin(n)
        return mixture.u[chosen], weight

    def components(self, most: int = _MOST_AVERAGED) -> Iterator[tuple[float, Component]]:
        """The weighted Gaussians behind `moments`, or fewer. Each is built as it is reached."""
        u, weight = self._thinned(most)
        return zip(weight.tolist(), map(self._component, u), strict=True)

    def player(self, phase: float = 0.5) -> Player:
        return MixturePlayer.start(
            self._engine, self._evidence, self._mixture, phase, self._builder
        )

    def learned(self) -> Learned:
        return self._mixture.learned(self._latent.scales)

    def log_evidence(self) -> float | None:
        if self._mixture.log_evidence is None and self._latent.scales is None:
            return self._engine.log_evidence(self._evidence, self._component(np.empty(0)))
        if self._latent.scales and self._evidence.at_full_strength() is not self._evidence:
            return self._engine.posterior_mixture(self._evidence, None, 0).log_evidence
        return self._mixture.log_evidence

    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        last = self._last_moments  # mean and std are usually asked for together
        if last is None or last[0] != context.tobytes():
            found = self.average(lambda component: self.of_actions(component, context))
            last = self._last_moments = (context.tobytes(), *found)
        return last[1].copy(), last[2].copy()

    def node_moments(self, context: Floats) -> tuple[Floats, Floats] | None:
        """A category takes the average offset and gain of its actions."""
        if (tree := self._engine.structure.tree) is None:
            return None
        offset = average_below(tree, self._design.offsets(context))
        gain = average_below(tree, tree.gain)

        def of_nodes(component: Component) -> Cumulants:
            assert isinstance(component.gaussian, TreeGaussian)
            mean, variance = component.gaussian.node_moments(context)
            skew = self._skew(component, context, np.arange(len(mean)), gain)
            return offset + gain * mean, gain**2 * variance, skew

        return self.average(of_nodes)

    def of_actions(self, component: Component, context: Floats) -> Cumulants:
        (mean, variance), tree = component.gaussian.moments(context), self._engine.structure.tree
        skew = self._skew(component, context, tree.leaf, tree.gain) if tree else np.zeros(len(mean))
        return self._design.offsets(context) + mean, variance, skew

    def _skew(self, component: Component, context: Floats, nodes: Ints, gain: Floats) -> Floats:
        if (skew := component.skew(context)) is None:
            return np.zeros(len(nodes))
        return np.clip(np.sign(gain) * skew[nodes], -2.0, self._family.link.most_skew)

    def average(self, moments: Callable[[Component], Cumulants]) -> tuple[Floats, Floats]:
        """The mixture's mean and sd on the reward's scale, by the law of total variance."""
        mean: Any = 0.0
        variance, mass = 0.0, 0.0
        for u, weight in zip(*self._thinned(), strict=True):
            component = self._component(u)
            m, v = self._family.moments(*moments(component), self.own(component))
            mass += weight
            share, step = weight / mass, m - mean
            mean = mean + share * step
            variance = (1 - share) * (variance + share * step * step) + share * v
        return mean, np.sqrt(variance)

    def _draws(
        self, u: Floats, picks: Ints, rng: np.random.Generator
    ) -> Iterator[tuple[Ints, Component, Any]]:
        """A draw at ``u[pick]`` for each pick, in groups: their positions, component and draws."""
        order = np.argsort(picks, kind="stable")
        chosen, starts = np.unique(picks[order], return_index=True)
        step = max(1, _DRAWN_AT_ONCE // self._engine.solver.size)
        for i, positions in zip(chosen.tolist(), np.split(order, starts[1:]), strict=False):
            component = self._component(u[i])
            for start in range(0, len(positions), step):
                group = positions[start : start + step]
                yield group, component, component.gaussian.sample(len(group), rng)

    def own(self, component: Component) -> Floats:
        return self._latent.own_at(component.factors)

    def _expected(self, component: Component, draws: Any, context: Floats) -> Floats:
        """The expected rewards, ``(n, K)``."""
        return self._family.expected(self._eta(component, draws, context), self.own(component))

    def _eta(self, component: Component, draws: Any, context: Floats) -> Floats:
        eta = self._design.offsets(context) + component.gaussian.values(draws, context)
        if component.skew(context) is not None:
            bend_draws(eta, *self.of_actions(component, context))
        return eta

    def sample(self, n: int, context: Floats, rng: np.random.Generator) -> Floats:
        expected, (u, weight) = np.empty((n, self._engine.structure.n_actions)), self._thinned()
        for positions, component, draws in self._draws(u, rng.choice(len(u), n, p=weight), rng):
            expected[positions] = self._expected(component, draws, context)
        return expected

    def _in_detail(self) -> Mixture:
        """The scales' own intervals need more draws than a fit does, so add some if cheap."""
        engine, mixture = self._engine, self._mixture
        size = int(min(_CHAINS * _DRAWS, _DETAILED / self._builder.work))
        if mixture.log_density is None or engine.draws or size < 2 * len(mixture.u):
            return mixture
        self._detailed = self._detailed or engine.mixture(self._evidence, None, size)
        return self._detailed

    def _sites(
        self,
        u: Floats,
        picks: Ints,
        rng: np.random.Generator,
        context: Floats | None = None,
        watch: Watch | None = None,
    ) -> tuple[dict[str, Floats], Floats | None]:
        """The model's sites, and, given a context, the same draws' expected rewards."""
        eps = np.empty((len(picks), self._latent.n_columns))
        shape = len(picks), self._engine.structure.n_actions
        expected = None if context is None else np.empty(shape)
        for positions, component, draws in self._draws(u, picks, rng):
            eps[positions] = component.gaussian.columns(draws, rng)
            if watch:
                watch(positions, component, draws)
            if expected is not None and context is not None:
                expected[positions] = self._expected(component, draws, context)
        assert self._latent.site_values is not None  # Posterior says why, before it asks
        return self._latent.site_values(eps, u[picks]), expected

    def sample_sites(self, n: int, rng: np.random.Generator) -> dict[str, Floats]:
        mixture = self._in_detail()
        return self._sites(mixture.u, rng.choice(len(mixture.u), n, p=mixture.weight), rng)[0]

    def chains(self, rng: np.random.Generator, watch: Watch | None = None, more: int = 0) -> Chains:
        """``watch`` sees every draw, and keeps ``more`` values of each."""
        mixture = self._in_detail()
        stats = mixture.stats
        picks: Any
        if stats:
            picks = np.arange(len(mixture.u)).reshape(stats["lp"].shape)
        else:
            # A value's repeats stay together, so that ArviZ sees what the weights are worth.
            order, n = rng.permutation(len(mixture.u)), _CHAINS * _DRAWS
            n = (
                n
                if mixture.log_density is None
                else _CHAINS * -(-(self._engine.draws or n) // _CHAINS)
            )
            places = np.cumsum(mixture.weight[order])[:-1].searchsorted((np.arange(n) + 0.5) / n)
            picks = order[places].reshape(_CHAINS, -1)
        if mixture.log_density is not None:
            stats = {"lp": mixture.log_density[picks], "diverging": np.zeros(picks.shape, bool)}
        values = picks.size * (self._engine.solver.size + more)
        stride = min(-(-values // _EXPORTED), max(1, picks.shape[1] // 4))
        picks, context = (
            picks[:, ::stride],
            None if self._engine.structure.context_dim else np.empty(0),
        )
        sites, expected = self._sites(mixture.u, picks.ravel(), rng, context, watch)
        return Chains(
            {name: site.reshape(picks.shape + site.shape[1:]) for name, site in sites.items()},
            None if expected is None else expected.reshape(*picks.shape, -1),
            {name: values[:, ::stride] for name, values in stats.items()},
        )

    def world(self, rng: np.random.Generator) -> World:
        mixture, action = self._mixture, np.arange(self._engine.structure.n_actions)
        pick = rng.choice(len(mixture.u), 1, p=mixture.weight)
        _, component, draws = next(self._draws(mixture.u, pick, rng))

        @lru_cache(maxsize=1)  # a round asks more than once with one context
        def truth(key: bytes) -> tuple[Floats, Floats, Floats]:
            context = np.frombuffer(key)
            eta = self._eta(component, draws, context)[0]
            own = self._engine.own(component.factors, action, context)
            return self._family.expected(eta, own), eta, own

        def reward(action: int, context: Floats, rng: np.random.Generator) -> float:
            _, eta, own = truth(context.tobytes())
            own = own[action] if self._family is NORMAL else own
            return float(self._family.draw(eta[action], _ONE_TRIAL, own, rng))

        return World(lambda context: truth(context.tobytes())[0], reward)
