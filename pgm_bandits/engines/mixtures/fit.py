"""A finished mixture of Gaussians, read as a posterior."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.progress import steps
from pgm_bandits.engines.answers import BLOCK_VALUES, Contest, Part, Replicas
from pgm_bandits.engines.mixtures.component import Builder, Component, Cumulants
from pgm_bandits.engines.mixtures.mixture import Mixture
from pgm_bandits.engines.newcomers import Newcomer, on_terms, on_tree
from pgm_bandits.engines.protocol import Chains, Fit, Learned, Player, World
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.families.table import NORMAL
from pgm_bandits.gaussian.clock.reading import Clocked
from pgm_bandits.gaussian.trees import TreeGaussian
from pgm_bandits.modelling.structure import GaussianTree
from pgm_bandits.modelling.timed import settings_in
from pgm_bandits.modelling.topology import average_below

if TYPE_CHECKING:
    from pgm_bandits.engines.mixtures.engine import MixtureEngine

# Budgets, in numbers of values.
_EXPORTED = 2**24  # draws for ArviZ are thinned to fit in this
# And in work.
_KEPT = 3e8  # as many built components are kept as cost this, which is about their bytes too
_AVERAGED = 1.5e8  # moments are averaged over as many components as cost this, within these bounds
_FEWEST_AVERAGED, _MOST_AVERAGED = 16, 256
_CHAIN_AVERAGED, _MOST_OF_A_CHAIN = 3e9, 1024  # local scales leave far more to average over
_DEAR = 7e8  # where the fewest would cost more, two for each scale must do
_DETAILED = 3e9  # draws of the sites come from as many values of the scales as cost this

_SOME, _FEW = 48, 8  # components: for a sum over rows, and for few draws
_CHAINS, _DRAWS = 4, 1_000  # for ArviZ

_ONE_TRIAL: Any = np.float64(1.0)


def _build(engine: "MixtureEngine", builder: Builder, u: bytes) -> Component:
    with steps("Conditioning", 1, builder.work, "Fewer distinct contexts would make it short."):
        return builder.build(engine.factors(np.frombuffer(u)))


class MixtureFit(Fit):
    """``p(θ | data) = Σ_s weight_s p(θ | data, u_s)``. Each Gaussian is built when it is needed."""

    def __init__(self, engine: "MixtureEngine", evidence: Evidence, mixture: Mixture) -> None:
        self._engine, self._evidence, self._mixture = engine, evidence, mixture
        self._latent, self._design = engine.latent, engine.latent.design
        self._family, self.size = engine.family, engine.solver.size
        self._builder = builder = engine.builder(
            evidence, mixture.potentials, not self._latent.scales
        )
        kept = lru_cache(max(1, int(_KEPT / (builder.room or builder.work))))
        self._built = kept(partial(_build, engine, builder))
        fewest = max(_FEWEST_AVERAGED, 9 * min(mixture.u.shape[1], 7))  # as `Mixture.thin` likes
        self._n_averaged = int(np.clip(_AVERAGED / builder.work, fewest, _MOST_AVERAGED))
        if mixture.chain:
            self._n_averaged = int(np.clip(_CHAIN_AVERAGED / builder.work, 64, _MOST_OF_A_CHAIN))
        self.diagnostics = mixture.diagnostics
        self._last_moments: tuple[bytes, Floats, Floats] | None = None
        self._detailed: Mixture | None = None

    def _component(self, u: Floats) -> Component:
        return self._built(u.tobytes())

    def _thinned(self, most: int = _MOST_OF_A_CHAIN) -> tuple[Floats, Floats]:
        """The values of the scales that stand for all in moments and draws, and their weights."""
        mixture, n = self._mixture, min(most, self._n_averaged)
        is_dear = n * self._builder.work > _DEAR and 1 < 2 * mixture.u.shape[1] + 1 < n
        chosen, weight = mixture.condense() if is_dear and not mixture.chain else mixture.thin(n)
        return mixture.u[chosen], weight

    def components(self, most: int = _MOST_OF_A_CHAIN) -> Iterator[tuple[float, Component]]:
        """The weighted Gaussians behind `moments`, or fewer. Each is built as it is reached."""
        u, weight = self._thinned(most)
        return zip(weight.tolist(), map(self._component, u), strict=True)

    def player(self, phase: float = 0.5) -> Player:
        engine, mixture = self._engine, self._mixture.for_play(phase)
        return engine.player_kind(engine, self._evidence, mixture, self._builder, phase)

    def learned(self) -> Learned:
        return self._mixture.learned(self._latent.scales)

    def log_evidence(self) -> float | None:
        if self._mixture.log_evidence is None and self._latent.scales is None:
            return self._engine.log_evidence(self._evidence, self._component(np.empty(0)))
        is_faded = self._latent.scales and self._evidence.at_full_strength() is not self._evidence
        if is_faded and not self._mixture.chain:
            return self._engine.posterior_mixture(self._evidence, None, 0).log_evidence
        return self._mixture.log_evidence

    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        last = self._last_moments  # mean and std are usually asked for together
        if last is None or last[0] != context.tobytes():
            found = self._average(lambda component: component.cumulants(context))
            last = self._last_moments = (context.tobytes(), *found)
        return last[1].copy(), last[2].copy()

    def node_moments(self, context: Floats) -> tuple[Floats, Floats] | None:
        """A category takes the average offset and gain of its actions."""
        if (tree := self._engine.structure.tree) is None or self._engine.structure.clock:
            return None
        offset = average_below(tree, self._design.offsets(context))
        gain = average_below(tree, tree.gain)

        def of_nodes(component: Component) -> Cumulants:
            assert isinstance(component.gaussian, TreeGaussian)
            mean, variance = component.gaussian.node_moments(context)
            skew = component.skews(np.arange(len(mean)), gain)
            return offset + gain * mean, gain**2 * variance, skew

        return self._average(of_nodes)

    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        return self._average(lambda component: component.row_cumulants(action, context))

    def newcomer_moments(
        self, newcomer: Newcomer, context: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        latent, offset = self._latent, self._design.offset(*newcomer.rows(context))
        if self._engine.structure.clock:
            context, time = context[:, :-1], context[:, -1]
        if isinstance(latent, GaussianTree):
            moments = on_tree(newcomer, latent, context)
        else:
            moments = on_terms(newcomer, latent, context)

        fresh = (self._engine.renewed(u, rng) for u in self._thinned()[0])

        def of_examples(component: Component) -> Cumulants:
            gaussian, factors = component.gaussian, next(fresh)
            if not isinstance(gaussian, Clocked):
                mean, variance = moments(gaussian, factors)
            else:
                (mean, variance), level = moments(gaussian.static, factors), gaussian.level(time)
                moving = (level[1] ** 2).sum(axis=1) + settings_in(factors).move ** 2
                mean, variance = mean + level[0][:, None], variance + moving[:, None]
            return offset + mean.ravel(), variance.ravel(), np.zeros(mean.size)

        return self._average(of_examples)

    def factors(self, context: Floats) -> dict[str, Floats]:
        def lasting(component: Any) -> Cumulants:
            mean, variance = component.gaussian.lasting(context)
            return self._design.offsets(context) + mean, variance, 0 * mean

        return {"lasting": self._average(lasting)[0]} if self._engine.structure.clock else {}

    def log_predictive(self, rows: Rows) -> Floats:
        total: Any = np.full(rows.size, -np.inf)
        for weight, component in self.components(_SOME):
            mean, variance, _ = component.row_cumulants(rows.action, rows.context)
            own = component.own_of(rows.action, rows.context)
            log_density = self._family.log_predictive(mean, variance, rows.reward, rows.trials, own)
            total = np.logaddexp(total, math.log(weight) + log_density)
        return total

    def contest(self, allowed: Ints, context: Floats, rng: np.random.Generator) -> Contest:
        from pgm_bandits.engines.mixtures.contest import contest  # which imports SciPy

        return contest(self, self._family, allowed, context, rng)

    def _average(self, moments: Callable[[Component], Cumulants]) -> tuple[Floats, Floats]:
        """The mixture's mean and sd on the reward's scale, by the law of total variance."""
        mean: Any = 0.0
        variance, mass = 0.0, 0.0
        for u, weight in zip(*self._thinned(), strict=True):
            component = self._component(u)
            m, v = self._family.moments(*moments(component), component.own)
            mass += weight
            share, step = weight / mass, m - mean
            mean = mean + share * step
            variance = (1 - share) * (variance + share * step * step) + share * v
        return mean, np.sqrt(variance)

    def blocks(
        self, component: Component, n: int, rng: np.random.Generator, width: int = 0
    ) -> Iterator[Floats]:
        """``n`` draws of its Gaussian, a few at a time. Each is to be read as ``width`` values."""
        step = max(1, BLOCK_VALUES // max(self.size, width))
        return (component.gaussian.sample(min(step, n - i), rng) for i in range(0, n, step))

    def _shares(self, n: int) -> Iterator[tuple[float, Component, int]]:
        """``n`` draws, dealt to the components by weight."""
        below = 0.0
        for weight, component in self.components(_FEW if n < _MOST_AVERAGED else _MOST_AVERAGED):
            count, below = round(n * (below + weight)) - round(n * below), below + weight
            yield weight, component, count

    def _draws(
        self, u: Floats, picks: Ints, rng: np.random.Generator
    ) -> Iterator[tuple[Ints, Component, Floats]]:
        """A draw at ``u[pick]`` for each pick, in groups: their positions, component and draws."""
        order = np.argsort(picks, kind="stable")
        chosen, starts = np.unique(picks[order], return_index=True)
        for i, positions in zip(chosen.tolist(), np.split(order, starts[1:]), strict=False):
            for draws in self.blocks(component := self._component(u[i]), len(positions), rng):
                yield positions[: len(draws)], component, draws
                positions = positions[len(draws) :]

    def _expected(self, component: Component, context: Floats, draws: Floats) -> Floats:
        """The expected rewards, ``(n, K)``."""
        return self._family.expected(component.predictors(draws, context), component.own)

    def parts(self, n: int, context: Floats, rng: np.random.Generator) -> Iterator[Part]:
        def mean(component: Component) -> Floats:
            return self._family.moments(*component.cumulants(context), component.own)[0]

        for weight, component, count in self._shares(n):
            read = partial(self._expected, component, context)
            yield Part(
                weight, partial(mean, component), map(read, self.blocks(component, count, rng))
            )

    def replicas(
        self, rows: Rows, n: int, rng: np.random.Generator, scored: bool = False
    ) -> Iterator[Replicas]:
        for _, component, count in self._shares(n):
            for draws in self.blocks(component, count, rng, rows.size):
                yield component.replicas(draws, rows, rng, scored)

    def sample(self, n: int, context: Floats, rng: np.random.Generator) -> Floats:
        expected, (u, weight) = np.empty((n, self._engine.structure.n_actions)), self._thinned()
        for positions, component, draws in self._draws(u, rng.choice(len(u), n, p=weight), rng):
            expected[positions] = self._expected(component, context, draws)
        return expected

    def _in_detail(self) -> Mixture:
        """The scales' own intervals need more draws than a fit does, so add some if cheap."""
        engine, mixture = self._engine, self._mixture
        size = int(min(_CHAINS * _DRAWS, _DETAILED / self._builder.work))
        if mixture.log_density is None or engine.draws or size < 2 * len(mixture.u):
            return mixture
        self._detailed = self._detailed or engine.mixture(self._evidence, None, size)
        return self._detailed

    def _in_full(
        self, u: Floats, picks: Ints, rng: np.random.Generator, context: Floats | None = None,
        rows: Rows | None = None,
    ) -> tuple[dict[str, Floats], Floats | None, Replicas | None]:  # fmt: skip
        """The model's sites and, under the same draws, any context's and rows' rewards."""
        eps = np.empty((len(picks), self._latent.n_columns))
        expected = np.empty((len(picks), self._engine.structure.n_actions * (context is not None)))
        replicas = np.empty((3, len(picks), rows.size if rows else 0))
        for positions, component, draws in self._draws(u, picks, rng):
            eps[positions] = component.gaussian.columns(draws, rng)
            if rows:
                replicas[:, positions] = component.replicas(draws, rows, rng, scored=True)
            if context is not None:
                expected[positions] = self._expected(component, context, draws)
        assert self._latent.site_values is not None  # Posterior says why, before it asks
        sites = self._latent.site_values(eps, u[picks])
        return sites, None if context is None else expected, rows and Replicas(*replicas)

    def sample_sites(self, n: int, rng: np.random.Generator) -> dict[str, Floats]:
        mixture = self._in_detail()
        is_dear = min(n, len(mixture.u)) * self._builder.work > 4 * _DETAILED and not mixture.chain
        u, weight = self._thinned() if is_dear else (mixture.u, mixture.weight)
        return self._in_full(u, rng.choice(len(u), n, p=weight), rng)[0]

    def expected(self, eta: Floats) -> Floats:
        """At these values of ``η``, and the average of the family's own parameters."""
        mixture = self._mixture
        chosen, weight = mixture.thin(_SOME)
        own = [self._latent.own_at(self._engine.factors(u)) for u in mixture.u[chosen]]
        return self._family.expected(eta, weight @ np.array(own))

    def chains(self, rng: np.random.Generator, rows: Rows | None = None) -> Chains:
        mixture = self._in_detail()
        stats = mixture.stats
        picks: Any
        if stats:
            picks = np.arange(len(mixture.u)).reshape(stats["sweep"].shape)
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
        values = picks.size * (self.size + (rows.size if rows else 0))
        stride = min(-(-values // _EXPORTED), max(1, picks.shape[1] // 4))
        picks, periods = picks[:, ::stride], self._evidence.periods
        context = np.array([periods.latest + 1] if periods else [])
        asked = None if self._engine.structure.context_dim else context
        sites, expected, replicas = self._in_full(mixture.u, picks.ravel(), rng, asked, rows)
        return Chains(
            {name: site.reshape(picks.shape + site.shape[1:]) for name, site in sites.items()},
            None if expected is None else expected.reshape(*picks.shape, -1),
            {name: values[:, ::stride] for name, values in stats.items()},
            replicas,
        )

    def world(self, rng: np.random.Generator) -> World:
        mixture, action = self._mixture, np.arange(self._engine.structure.n_actions)
        pick = rng.choice(len(mixture.u), 1, p=mixture.weight)
        _, component, draws = next(self._draws(mixture.u, pick, rng))
        gaussian, periods = component.gaussian, self._evidence.periods
        if periods and isinstance(gaussian, Clocked):
            future = gaussian.future(draws, periods.latest + 1, settings_in(component.factors), rng)

        @lru_cache(maxsize=1)  # a round asks more than once with one context
        def truth(key: bytes) -> tuple[Floats, Floats, Floats]:
            context = np.frombuffer(key)
            if periods:
                eta = future(context) + self._design.offsets(context)
            else:
                eta = component.predictors(draws, context)[0]
            own = component.own_of(action, context)
            return self._family.expected(eta, own), eta, own

        def reward(action: int, context: Floats, rng: np.random.Generator) -> float:
            _, eta, own = truth(context.tobytes())
            own = own[action] if self._family is NORMAL else own
            return float(self._family.draw(eta[action], _ONE_TRIAL, own, rng))

        return World(lambda context: truth(context.tobytes())[0], reward, bool(periods))
