"""A posterior held as draws: what the ``"nuts"`` and ``"svi"`` engines share.

Between refits, new rewards count through importance weights on the draws.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints, Stream
from pgm_bandits.base.errors import ModelError, RowError, StateFileError
from pgm_bandits.engines.mixtures.mixture import effective_size
from pgm_bandits.engines.protocol import Chains, Diagnostics, Engine, Fit, Outlook, Player, World
from pgm_bandits.engines.sampling.batches import Batches
from pgm_bandits.engines.sampling.program import Program, pad
from pgm_bandits.engines.sampling.reading import ReadsDraws
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.gaussian.choice import Choice, leaders
from pgm_bandits.gaussian.random import uniform
from pgm_bandits.modelling.structure import Structure

CHAINS = 4
ONLINE_DRAWS = 400  # after a refit; a larger ``draws`` than the default raises it in proportion
_DEFAULT_DRAWS = 4000
_DEFAULT_VALUES = 2 * 10**7  # large models keep fewer draws, to stay within this many numbers
_SIMULATED = 100  # rewards behind an estimate of the noise
_WORN_OUT = 0.1  # the share of effective draws at which a refit is due


class Draws(NamedTuple):
    """What a fit produces."""

    z: Floats  # (S, D), chain after chain
    diagnostics: Diagnostics
    stats: Arrays  # each (chains, draws)
    memory: Floats  # what the next refit starts from, beside the draws
    more: Callable[[int, np.random.Generator], Floats] | None = None  # if new draws are cheap


class Earlier(NamedTuple):
    """What a refit knows of the fit before it."""

    z: Floats
    memory: Floats
    effective: float  # how many draws the reweighted ones are still worth


class DrawsEngine(Engine):
    """An engine that runs the user's own model."""

    runs_model = True

    def __init__(self, structure: Structure, seed: int, draws: int | None = None) -> None:
        super().__init__(structure, seed, draws)
        self.program = Program(structure)
        self.batches = Batches(self.program)
        affordable = _DEFAULT_VALUES // max(self.program.size, structure.n_actions)
        wanted = draws or int(np.clip(affordable, ONLINE_DRAWS, _DEFAULT_DRAWS))
        self._finished_draws = -(-wanted // CHAINS) * CHAINS
        self.online_draws = min(wanted, max(ONLINE_DRAWS, wanted * ONLINE_DRAWS // _DEFAULT_DRAWS))
        if structure.context_dim or structure.reward.family.keeps == "rows":
            self.check_rows = self._check_rows
        if not self.batches.has_mean(self._landmarks(20)):
            reward = structure.reward
            raise ModelError(
                f"The reward at site {reward.site!r} ({reward.distribution}) has no finite mean, "
                "so no action is best. For heavy tails, use a StudentT with df above 1."
            )

    def _check_rows(self, rows: Rows) -> None:
        counted = np.flatnonzero((rows.weight > 0) & (rows.trials > 0))
        probes = rows.take(counted)
        if self.structure.reward.family.keeps != "rows":  # only the context is in doubt
            probes = probes._replace(reward=np.ones(probes.size), trials=np.ones(probes.size))
        far = np.outer([3.3, -3.3, 30.3, -30.3], np.ones(self.program.size))
        if (
            bad := counted[self.batches.hopeless(np.vstack([self._landmarks(3), far]), probes)]
        ).size:
            row = rows.row(bad[0])
            where = f" at the context {row.context.tolist()}" if row.context.size else ""
            raise RowError(
                int(bad[0]),
                f"the model's {self.structure.reward.distribution} has no finite log density for a "
                f"reward of {row.reward:g}{where}; drop the row, or use a model that allows it",
            )

    @abstractmethod
    def infer(
        self, rows: Rows | None, count: int, rng: np.random.Generator, earlier: Earlier | None
    ) -> Draws:
        """About ``count`` draws, given padded rows. ``earlier`` is set for an online refit."""

    def draw(self, evidence: Evidence, count: int, seed: int, earlier: Earlier | None) -> Draws:
        rng = np.random.default_rng(seed)
        rows = self.program.single_trials(evidence.rows())
        if rows.size:
            return self.infer(pad(rows, _padded_size(rows.size)), count, rng, earlier)
        if not self.program.forward_is_prior:
            return self.infer(None, count, rng, earlier)
        forward = self.batches.forward
        return Draws(forward(count, rng), Diagnostics({"draws": count}), {}, np.empty(0), forward)

    def fit(self, evidence: Evidence) -> Fit:
        return DrawsFit(self, self.draw(evidence, self._finished_draws, self.seed, None), evidence)

    def refresh(self, evidence: Evidence, state: Arrays) -> Fit:
        z, weight = state["draws"], np.exp(state["log_weights"] - state["log_weights"].max())
        z = z[np.random.default_rng(self.seed).choice(len(z), len(z), p=weight / weight.sum())]
        return DrawsFit(self, Draws(z, Diagnostics(), {}, state["memory"]), evidence)

    def resume(self, evidence: Evidence, state: Arrays) -> Player:
        z, log_weights = state["draws"], state["log_weights"]
        if z.shape != (len(log_weights), self.program.size):
            raise StateFileError("The saved draws are not of this model. Pass the original model.")
        diagnostics = Diagnostics.from_state(state)
        player = DrawsPlayer(self, Draws(z, diagnostics, {}, state["memory"]), int(state["seed"]))
        player.reweight(log_weights)
        player.pending, player.is_lost = int(state["pending"]), bool(state["is_lost"])
        return player

    def fingerprint(self) -> Floats:
        z, example = self._landmarks(2), self.program.example
        context = example.context + 0.3 * np.sin(np.arange(example.context.size))
        expected = self.batches.expected_or_nan(z, context)
        mixture = 2 + np.sin(np.arange(self.structure.n_actions))
        likelihood = self.batches.log_likelihood(z, Row(*example).as_rows())  # type: ignore[arg-type]
        prior = [self.batches.log_prior(point) for point in z]
        values = np.concatenate([expected @ mixture, likelihood, prior])
        return np.where(np.isfinite(values), values, 0.0)

    def _landmarks(self, n: int) -> Floats:
        """Fixed, irregular points."""
        return np.sin(np.outer(1.0 + np.arange(n), 1.0 + np.arange(self.program.size)))


def _padded_size(rows: int) -> int:
    """Few sizes while compiling is the main cost, and less padding once the rows are."""
    size = 256
    while size < rows:
        size *= 4 if size < 4096 else 2
    return size


class DrawsFit(ReadsDraws):
    """Equally weighted draws."""

    @property
    def draws(self) -> Draws:
        return self._draws

    @cached_property
    def _table(self) -> Floats:
        """Expected rewards of a model without context."""
        return self._batches.expected(self._draws.z, np.empty(0))

    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        table = self._batches.expected(self._draws.z, context) if context.size else self._table
        return table.mean(axis=0), table.std(axis=0)

    def _pick(self, n: int, rng: np.random.Generator) -> Floats:
        """New draws if there is a source of them, else stored ones, repeated only if need be."""
        z, more = self._draws.z, self._draws.more
        return more(n, rng) if more else z[rng.choice(len(z), n, replace=n > len(z))]

    def sample(self, n: int, context: Floats, rng: np.random.Generator) -> Floats:
        return self._batches.expected(self._pick(n, rng), context)

    def sample_sites(self, n: int, rng: np.random.Generator) -> dict[str, Floats]:
        return self._batches.sites(self._pick(n, rng))

    def chains(self, rng: np.random.Generator, rows: Rows | None = None) -> Chains:
        def split(values: Floats) -> Floats:
            return values.reshape(CHAINS, len(values) // CHAINS, *values.shape[1:]).copy()

        sites = {name: split(v) for name, v in self._batches.sites(self._draws.z).items()}
        expected = None if self._engine.structure.context_dim else split(self._table)
        stats = {name: v.copy() for name, v in self._draws.stats.items()}
        return Chains(sites, expected, stats, rows and self._replicas(self._z, rows, rng, True))

    def world(self, rng: np.random.Generator) -> World:
        z, batches = self._pick(1, rng), self._batches
        table = None if self._engine.structure.context_dim else batches.expected(z, np.empty(0))
        return World(
            lambda context: (batches.expected(z, context) if table is None else table)[0],
            lambda action, context, rng: batches.reward(z[0], action, context, rng),
        )

    def player(self, phase: float = 0.5) -> Player:
        z = self._draws.z
        kept = np.linspace(0, len(z) - 1, min(len(z), 2 * self._engine.online_draws)).astype(int)
        return DrawsPlayer(self._engine, self._draws._replace(z=z[kept]), _after(self._engine.seed))


def _after(seed: int) -> int:
    """The seed of the next refit."""
    return int(np.random.default_rng([seed, 1]).integers(2**63))


class DrawsPlayer(Player):
    """Thompson sampling from weighted draws."""

    def __init__(self, engine: DrawsEngine, draws: Draws, seed: int) -> None:
        self._engine, self._batches, self._draws, self._seed = engine, engine.batches, draws, seed
        self.is_lost = False  # whether some reward was impossible under every draw
        self.reweight(np.zeros(len(draws.z)))

    def reweight(self, log_weights: Floats) -> None:
        log_weights = log_weights - log_weights.max()
        weights = np.exp(log_weights)
        self._log_weights, self._cumulative = log_weights, weights.cumsum()
        self._weight = weights / self._cumulative[-1]
        self._effective = effective_size(weights)
        self._mean: tuple[Floats, Floats] | None = None  # a table, and its mean under these weights

    @cached_property
    def _table(self) -> Floats:
        return self._batches.expected(self._draws.z, np.empty(0))

    def _pick(self, stream: Stream) -> int:
        point = uniform(stream) * self._cumulative[-1]
        return int(self._cumulative[:-1].searchsorted(point, side="right"))

    def _expected(self, context: Floats) -> Floats:
        """Every draw's expected rewards, ``(S, K)``."""
        return self._batches.expected(self._draws.z, context) if context.size else self._table

    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        if not context.size or choice.temperature != 1:
            return self._top_of(self._expected(context), 1, k, choice, stream)
        advanced = stream.copy()  # a context that is refused must leave the stream alone
        values = self._batches.expected(self._draws.z[[self._pick(advanced)]], context)[0]
        stream[:] = advanced
        return leaders(values, k, choice, stream)[None]

    def top_many(self, k: int, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        if contexts.size and (len(contexts) < 20 or (contexts != contexts[0]).any()):
            return np.concatenate([self.top(k, context, choice, stream) for context in contexts])
        return self._top_of(self._expected(contexts[0]), len(contexts), k, choice, stream)

    def _top_of(self, table: Floats, n: int, k: int, choice: Choice, stream: Stream) -> Ints:
        tempered = self._tempering(table, choice.temperature)
        picks = (tempered(self._pick(stream)) for _ in range(n))
        return np.array([leaders(values, k, choice, stream) for values in picks])

    def _tempering(self, table: Floats, temperature: float) -> Callable[[int], Floats]:
        """A function that gives one draw of the table, drawn in toward the mean."""
        if temperature == 1:
            return lambda pick: table[pick].copy()
        if self._mean is None or self._mean[0] is not table:
            self._mean = table, self._weight @ table
        mean = self._mean[1]
        return lambda pick: mean + temperature * (table[pick] - mean)

    def draw(self, context: Floats, temperature: float, rng: np.random.Generator) -> Floats:
        pick = rng.choice(len(self._weight), p=self._weight)
        if context.size and temperature == 1:
            return self._batches.expected(self._draws.z[[pick]], context)[0]
        return self._tempering(self._expected(context), temperature)(pick)

    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        table = self._expected(context)
        mean = self._weight @ table
        return mean, np.sqrt(self._weight @ (table - mean) ** 2)

    def quantile(self, level: float, context: Floats) -> Floats:
        table = self._expected(context)
        return np.quantile(table, level, axis=0, weights=self._weight, method="inverted_cdf")

    def outlook(self, context: Floats) -> Outlook:
        """The noise is the scatter of a few simulated rewards, pooled over the actions."""
        rng, z = np.random.default_rng(0), self._draws.z[self._weight.argmax()]
        expected = self._batches.expected(z[None], context)[0]
        action = rng.integers(len(expected), size=_SIMULATED).tolist()
        misses = [self._batches.reward(z, a, context, rng) - expected[a] for a in action]
        noise = np.full(len(expected), np.sqrt(np.mean(np.square(misses))))
        return Outlook(*self.moments(context), noise)

    def observe(self, evidence: Evidence, rows: Rows) -> None:
        self._weigh(self._batches.log_likelihood(self._draws.z, rows), rows.size)

    def revise(self, evidence: Evidence, rows: Rows, reward: Floats) -> None:
        both = rows, rows._replace(reward=reward)
        old, new = (self._batches.log_likelihood(self._draws.z, each) for each in both)
        self._weigh(np.where(np.isfinite(old), new, -np.inf) - np.nan_to_num(old), rows.size)

    def _weigh(self, log_likelihood: Floats, n_rows: int) -> None:
        log_weights = self._log_weights + log_likelihood
        if np.isfinite(log_weights.max()):
            self.reweight(log_weights)
        else:
            self.is_lost = True
        self.pending += n_rows

    def is_degenerate(self) -> bool:
        return self.is_lost or self._effective < max(_WORN_OUT * len(self._draws.z), 1.5)

    def refit(self, evidence: Evidence) -> Player:
        engine = self._engine
        earlier = Earlier(self._draws.z, self._draws.memory, 0 if self.is_lost else self._effective)
        draws = engine.draw(evidence, engine.online_draws, self._seed, earlier)
        return DrawsPlayer(engine, draws, _after(self._seed))

    def diagnostics(self) -> Diagnostics:
        found = self._draws.diagnostics
        return Diagnostics({**found.figures, "effective_draws": self._effective}, found.problems)

    def state(self) -> Arrays:
        return {
            "draws": self._draws.z,
            "memory": self._draws.memory,
            "log_weights": self._log_weights,
            "seed": np.array(self._seed),
            "pending": np.array(self.pending),
            "is_lost": np.array(self.is_lost),
            **self._draws.diagnostics.state(),
        }
