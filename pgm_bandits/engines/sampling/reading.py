"""Reading draws of the user's own model: the "nuts" and "svi" engines."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.errors import warn
from pgm_bandits.base.float64 import float64
from pgm_bandits.engines.answers import (
    BLOCK_VALUES,
    ENOUGH_DRAWS,
    Part,
    Replicas,
)
from pgm_bandits.engines.newcomers import Newcomer
from pgm_bandits.engines.protocol import Fit
from pgm_bandits.engines.sampling.batches import over_draws
from pgm_bandits.engines.sampling.program import Program, pad
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Rows

if TYPE_CHECKING:
    from pgm_bandits.engines.sampling.draws import Draws, DrawsEngine

_ROW_BLOCK = 128
_MOST_RUNS = 5  # of the sampler, to reach twice `ENOUGH_DRAWS`, as a chain's are not independent


class _Compiled(NamedTuple):
    """The first three map a block of draws and a block of rows to ``(S, n)``."""

    expected: Callable[..., Any]
    log_density: Callable[..., Any]
    reward: Callable[..., Any]
    renewed: Callable[..., Any]
    pull: Callable[..., Any]


@lru_cache(maxsize=4)
def _compiled(program: Program) -> _Compiled:
    def expected(z: Any, rows: Rows) -> Any:
        return jax.vmap(program.expected, (None, 0, 0))(z, rows.action, rows.context)[0]

    def log_density(z: Any, rows: Rows) -> Any:
        return jax.vmap(lambda row: program.terms(z, row).likelihood)(rows)

    # A draw's seed rides along as its last entry.
    def reward(z: Any, shared: tuple[Rows, Any]) -> Any:
        rows, seeds = shared[0], shared[1] + z[-1].astype(int)
        draw = jax.vmap(program.draw_reward, (None, 0, 0, 0, 0))
        return draw(z[:-1], rows.action, rows.context, seeds, rows.trials).astype(float)

    def renewed(z: Any, is_fresh: Any) -> Any:
        return program.renewed(z[:-1], is_fresh, z[-1].astype(int))

    pull = jax.jit(jax.grad(lambda z, rows: rows.weight @ expected(z, rows)))
    tables = over_draws(expected), over_draws(log_density), over_draws(reward)
    return _Compiled(*tables, over_draws(renewed), pull)


class ReadsDraws(Fit):
    """The part of `DrawsFit` that answers questions, by running the model itself on its draws."""

    def __init__(self, engine: "DrawsEngine", draws: "Draws", evidence: Evidence) -> None:
        self._engine, self._batches, self._draws = engine, engine.batches, draws
        self._evidence, self._z, self._longer = evidence, draws.z, draws.z[:0]
        self._family = engine.structure.reward.family
        self.diagnostics = draws.diagnostics

    @property
    def _jax(self) -> _Compiled:
        return _compiled(self._engine.program)

    def _some(self, n: int) -> Floats:
        return self._z[:: max(1, len(self._z) // n)]

    def _over_rows(
        self, function: Callable[..., Any], z: Floats, rows: Rows, rng: Any = None
    ) -> Floats:
        """``(S, n)``. With ``rng``, the function takes seeds."""
        z, parts = z if rng is None else _seeded(z, rng), [np.empty((len(z), 0))]
        for block in _blocks(rows, _ROW_BLOCK):
            shared: Any = pad(block, _ROW_BLOCK)
            if rng is not None:
                shared = shared, rng.integers(2**50, size=_ROW_BLOCK)
            parts.append(self._batches.map(function, z, shared)[:, : block.size])
        return np.hstack(parts)

    def _moments(self, z: Floats, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        ones = np.ones(len(action))
        tables = (
            self._over_rows(self._jax.expected, z, block)
            for block in _blocks(Rows(action, ones, context, ones, ones), _ROW_BLOCK)
        )
        mean, sd = np.hstack([(table.mean(axis=0), table.std(axis=0)) for table in tables])
        return mean, sd

    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        return self._moments(self._z, action, context)

    def newcomer_moments(
        self, newcomer: Newcomer, context: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        program, action = self._engine.program, np.arange(self._engine.structure.n_actions)
        if not program.can_run_forward:
            raise ValueError("under= draws a new action from the prior, so it needs a proper one")

        def reach(actions: np.ndarray) -> np.ndarray:
            """Read off the gradient of a random sum of the actions' expected rewards."""
            ones, weight = np.ones(len(action)), actions * rng.uniform(1, 2, len(action))
            with float64():
                probes = (
                    Rows(action, ones, np.tile(x, (len(ones), 1)), weight, ones) for x in context
                )
                return np.any([self._jax.pull(self._z[0], rows) != 0 for rows in probes], axis=0)

        is_fresh = newcomer.fresh(reach, program.layout.shapes.values())
        z = self._batches.map(self._jax.renewed, _seeded(self._z, rng), is_fresh)
        return self._moments(z, *newcomer.rows(context))

    def _enough(self, rng: np.random.Generator) -> Floats:
        """New draws where they are cheap, and else further runs of the sampler."""
        if (more := self._draws.more) is not None:
            return more(max(len(self._z), min(ENOUGH_DRAWS, 2**25 // self._z.shape[1])), rng)
        if not len(self._longer):
            runs = min(_MOST_RUNS, -(-2 * ENOUGH_DRAWS // len(self._z)))
            seeds, draw = rng.integers(2**63, size=runs - 1).tolist(), self._engine.draw
            others = (draw(self._evidence, len(self._z), seed, None).z for seed in seeds)
            self._longer = np.concatenate([self._z, *others])
        return self._longer

    def parts(self, n: int, context: Floats, rng: np.random.Generator) -> Iterator[Part]:
        yield Part(1.0, lambda: self.moments(context)[0], self._expected(context, rng))

    def _expected(self, context: Floats, rng: np.random.Generator) -> Iterator[Floats]:
        if len(z := self._enough(rng)) < 10_000:
            warn(
                f"With {len(z):,} draws a chance has a standard error of up to "
                f"{0.5 / len(z) ** 0.5:.2g}; for 0.005, compile with draws={ENOUGH_DRAWS}."
            )
        step = max(1, BLOCK_VALUES // self._engine.structure.n_actions)
        return (self._batches.expected(z[i : i + step], context) for i in range(0, len(z), step))

    def _log_density(self, z: Floats, rows: Rows) -> Floats:
        if self._family.keeps != "totals":  # which a Bernoulli model takes too
            return self._over_rows(self._jax.log_density, z, rows)
        eta = self._family.link.inverse(self._over_rows(self._jax.expected, z, rows))
        return self._family.log_density(eta, rows.reward, rows.trials, np.empty(0))

    def _replicas(self, z: Floats, rows: Rows, rng: np.random.Generator, scored: bool) -> Replicas:
        mean = self._over_rows(self._jax.expected, z, rows)
        if self._family.keeps == "totals":
            reward = self._family.draw(
                self._family.link.inverse(mean), rows.trials, np.empty(0), rng
            )
        else:
            reward = self._over_rows(self._jax.reward, z, rows, rng)
        return Replicas(mean, reward, self._log_density(z, rows) if scored else None)

    def replicas(
        self, rows: Rows, n: int, rng: np.random.Generator, scored: bool = False
    ) -> Iterator[Replicas]:
        yield self._replicas(self._some(n), rows, rng, scored)


def _seeded(z: Floats, rng: np.random.Generator) -> Floats:
    return np.column_stack([z, rng.integers(2**50, size=len(z))])


def _blocks(rows: Rows, size: int) -> Iterator[Rows]:
    return (rows.take(slice(start, start + size)) for start in range(0, rows.size, size))
