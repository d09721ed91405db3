"""A `Program` evaluated at many draws, from NumPy to NumPy.

Work goes through JAX in blocks of a fixed size, so new numbers of draws or rows compile nothing.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.float64 import float64
from pgm_bandits.engines.sampling.latents import Centring
from pgm_bandits.engines.sampling.program import Program, pad
from pgm_bandits.evidence.rows import Rows

_BLOCK_VALUES = 2**20
_ROW_BLOCK = 128  # against a block of draws
_CHECK_BLOCK = 1024  # against one


class Batches:
    """``z`` is ``(S, D)``, in standard coordinates."""

    def __init__(self, program: Program) -> None:
        self.program = program
        n_actions = program.structure.n_actions
        self._block = int(np.clip(_BLOCK_VALUES // max(program.size, n_actions), 1, 200))

        def expected(z: Any, context: Any) -> Any:
            return jax.vmap(program.expected, (None, 0, None))(z, jnp.arange(n_actions), context)

        def likelihood(z: Any, rows: Rows) -> Any:
            terms = jax.vmap(lambda row: program.terms(z, row).likelihood)(rows)
            return jnp.where(rows.weight > 0, rows.weight * terms, 0.0).sum()

        self._expected = over_draws(expected)
        self._likelihood = over_draws(likelihood)
        self._frames = over_draws(program.frames)
        self._sites = over_draws(lambda z, _: program.sites(z))
        self._forward = over_draws(lambda seed, _: program.run_forward(seed))
        self._prior = jax.jit(lambda z: program.log_joint(z, None))
        self._formula = jax.jit(jax.vmap(lambda z, row: program.terms(z, row).formula, (None, 0)))
        self._reward = jax.jit(program.draw_reward)

    def map(self, function: Callable[..., Any], values: Any, shared: Any = None) -> Any:
        """Apply a function from `over_draws` to any number of values."""
        count = len(values)
        block = 1 if count == 1 else self._block
        if not count:
            values = np.zeros((1, *values.shape[1:]), values.dtype)
        parts = []
        with float64():
            for first in range(0, len(values), block):
                index = np.minimum(np.arange(first, first + block), len(values) - 1)
                parts.append(jax.tree.map(np.asarray, function(values[index], shared)))
        return jax.tree.map(lambda *blocks: np.concatenate(blocks)[:count], *parts)

    def expected_or_nan(self, z: Floats, context: Floats) -> Floats:
        """``(S, K)``, with NaN where the model gives no expected reward."""
        return self.map(self._expected, z, np.array(context))[0]

    def expected(self, z: Floats, context: Floats) -> Floats:
        """``(S, K)``. A context at which every value is NaN is an error."""
        table = self.expected_or_nan(z, context)
        if context.size and table.size and np.isnan(table).all():
            raise ValueError(
                f"the model gives no expected reward, only NaN, at the context {context.tolist()}; "
                "pass values that its functions accept"
            )
        return table

    def has_mean(self, z: Floats) -> bool:
        """Whether every action's reward has a finite mean, at some draw and context."""
        contexts = (np.full_like(self.program.example.context, x) for x in (0.5, 1.0, 30.0, -1.0))
        return any(self.map(self._expected, z, x)[1].any(axis=0).all() for x in contexts)

    def hopeless(self, z: Floats, rows: Rows) -> Ints:
        """The indices of the rows whose likelihood can be computed at none of these points."""
        suspects = np.arange(rows.size)
        with float64():
            for point in z:
                is_bad = np.ones(len(suspects), bool)
                for first in range(0, len(suspects), _CHECK_BLOCK):
                    block = rows.take(suspects[first : first + _CHECK_BLOCK])
                    values = np.asarray(self._formula(point, pad(block, _CHECK_BLOCK)))
                    is_bad[first : first + block.size] = ~np.isfinite(values[: block.size])
                suspects = suspects[is_bad]
        return suspects

    def log_likelihood(self, z: Floats, rows: Rows) -> Floats:
        """``(S,)``, up to a constant."""
        rows = self.program.single_trials(rows)
        block = 1 if rows.size == 1 else _ROW_BLOCK
        total = np.zeros(len(z))
        for first in range(0, rows.size, block):
            total += self.map(self._likelihood, z, pad(rows.take(slice(first, None)), block))
        return np.where(np.isnan(total), -np.inf, total)

    def log_prior(self, z: Floats) -> float:
        """At one ``(D,)`` point."""
        with float64():
            return float(self._prior(z.copy()))

    def frames(self, u: Floats, centring: Centring | None = None) -> tuple[Floats, Floats, Floats]:
        """`Program.frames`, each ``(S, D)``."""
        size = self.program.size
        return self.map(self._frames, u, centring or Centring(np.zeros(size), np.ones(size)))

    def sites(self, z: Floats) -> dict[str, Floats]:
        """`Program.sites`, each ``(S, ...)``."""
        return self.map(self._sites, z)

    def forward(self, n: int, rng: np.random.Generator) -> Floats:
        """``n`` runs of the model or, if it cannot be run, points scattered about the origin."""
        if not self.program.can_run_forward:
            return rng.uniform(-2, 2, (n, self.program.size))
        return self.map(self._forward, rng.integers(2**63, size=max(n, 2)))[:n]

    def reward(self, z: Floats, action: int, context: Floats, rng: np.random.Generator) -> float:
        """One trial's reward, at one ``(D,)`` point."""
        with float64():
            return float(self._reward(z, np.int64(action), np.array(context), rng.integers(2**63)))


def over_draws(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Compile ``function(draw, shared)`` for a block of draws, as `Batches.map` wants it."""
    return jax.jit(jax.vmap(function, (0, None)))
