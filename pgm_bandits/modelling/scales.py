"""A model's unknown scales, as functions of their unconstrained vector ``u``, ``(H,)``.

The scales reach the Gaussian part through a few *factors*: each loading, and each action's noise,
is a constant times one of them. Their *law* gives the factors and the prior density of ``u``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pgm_bandits.base.arrays import Floats, Ints

# By the names of JAX's primitives. The first argument is NumPy or jax.numpy, and a truth is 0 or 1.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": lambda _, a, b: a + b,
    "sub": lambda _, a, b: a - b,
    "mul": lambda _, a, b: a * b,
    "div": lambda _, a, b: a / b,
    "neg": lambda _, a: -a,
    "pow": lambda _, a, b: a**b,
    "square": lambda _, a: a * a,
    "abs": lambda xp, a: xp.abs(a),
    "sign": lambda xp, a: xp.sign(a),
    "exp": lambda xp, a: xp.exp(a),
    "expm1": lambda xp, a: xp.expm1(a),
    "log": lambda xp, a: xp.log(a),
    "log1p": lambda xp, a: xp.log1p(a),
    "sqrt": lambda xp, a: xp.sqrt(a),
    "rsqrt": lambda xp, a: 1 / xp.sqrt(a),
    "tanh": lambda xp, a: xp.tanh(a),
    "logistic": lambda xp, a: xp.exp(-xp.logaddexp(0.0, -a)),
    "max": lambda xp, a, b: xp.maximum(a, b),
    "min": lambda xp, a, b: xp.minimum(a, b),
    "is_finite": lambda xp, a: 1.0 * xp.isfinite(a),
    "eq": lambda _, a, b: 1.0 * (a == b),
    "ne": lambda _, a, b: 1.0 * (a != b),
    "lt": lambda _, a, b: 1.0 * (a < b),
    "le": lambda _, a, b: 1.0 * (a <= b),
    "gt": lambda _, a, b: 1.0 * (a > b),
    "ge": lambda _, a, b: 1.0 * (a >= b),
    "select_n": lambda xp, which, a, b: xp.where(which != 0, b, a),
}


class Law(Protocol):
    """The prior of ``u``, and what follows from ``u``."""

    @property
    def tape(self) -> "Tape | None":
        """The same law as plain data, or None if it runs the model's own operations."""

    def evaluate(self, u: Floats) -> tuple[Floats, Floats]:
        """``(S, H)`` -> the log densities ``(S,)``, Jacobian included, and factors ``(S, J)``."""

    def differentiable(self, u: Any) -> tuple[Any, Any]:
        """The same for one ``(H,)`` point, in JAX. Call it inside ``float64()``."""

    def reported(self, u: Floats) -> dict[str, Floats]:
        """``(S, H)`` -> the ``(S,)`` values that people read, by names such as ``scale[1]``."""

    def draw(self, seed: int, n: int) -> Floats | None:
        """``(n, H)`` draws from the prior, or None if the law has only its density."""


@dataclass(frozen=True)
class Tape:
    """A law as a list of arithmetic steps on numbered values, so that it needs no JAX.

    The first ``H`` values are ``u``, the next are the ``constants``, and each step adds one more.
    """

    constants: tuple[float, ...]
    steps: tuple[tuple[Any, ...], ...]  # the name of an operation, then its operands' numbers
    log_prior: int
    factors: tuple[int, ...]
    names: dict[str, int]

    @property
    def tape(self) -> "Tape":
        return self

    def _run(self, xp: Any, u: Any) -> list[Any]:
        values = [*u, *map(np.float64, self.constants)]
        with np.errstate(all="ignore"):
            for name, *operands in self.steps:
                values.append(OPERATIONS[name](xp, *[values[i] for i in operands]))
        return values

    def evaluate(self, u: Floats) -> tuple[Floats, Floats]:
        values, out = self._run(np, u.T.copy()), np.empty((1 + len(self.factors), len(u)))
        for row, i in zip(out, (self.log_prior, *self.factors), strict=True):
            row[:] = values[i]
        return out[0], out[1:].T

    def differentiable(self, u: Any) -> tuple[Any, Any]:
        import jax.numpy as jnp

        values = self._run(jnp, u)
        return values[self.log_prior], jnp.stack([values[i] for i in self.factors])

    def reported(self, u: Floats) -> dict[str, Floats]:
        values = self._run(np, u.T)
        return {name: values[i] for name, i in self.names.items()}

    def draw(self, seed: int, n: int) -> None:
        return None


@dataclass(frozen=True)
class Scales:
    """The unknown scales, and where their factors go."""

    law: Law
    sizes: dict[str, int]  # each site's number of entries in u, in order
    is_log: NDArray[np.bool_]  # (H,): whether the entry is the log of a positive value
    kind: Ints  # shaped like the loadings: the factor that multiplies each
    noise: Floats  # (K,) or (1,): with its factor, multiplies the design's noise
    noise_kind: Ints  # (K,) or (1,)
    own_kind: Ints  # the factors that are the family's own parameters
