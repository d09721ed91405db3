"""A model's unknown scales, as functions of their unconstrained vector ``u``, ``(H,)``.

The scales reach the Gaussian part through a few *factors*: each loading, and each action's noise,
is a constant times one of them. Their *law* gives the factors and the prior density of ``u``.
A few scales are *shared*. There may also be any number of *local* ones, as heavy tails have.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pgm_bandits.base.arrays import Floats, Ints

_lgamma = np.vectorize(lambda a: math.lgamma(a) if 0 < a < 1e300 else math.nan, otypes=[float])

# By the names of JAX's primitives. A truth is 0 or 1.
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "exp", "expm1", "log", "log1p", "sign")},
    **{name: getattr(np, name) for name in ("add", "sqrt", "square", "tanh")},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "lgamma": _lgamma,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "logistic": lambda a: np.exp(-np.logaddexp(0.0, -a)),
    "is_finite": lambda a: 1.0 * np.isfinite(a),
    "eq": lambda a, b: 1.0 * (a == b),
    "ne": lambda a, b: 1.0 * (a != b),
    "lt": lambda a, b: 1.0 * (a < b),
    "le": lambda a, b: 1.0 * (a <= b),
    "gt": lambda a, b: 1.0 * (a > b),
    "ge": lambda a, b: 1.0 * (a >= b),
    "select_n": lambda which, a, b: np.where(which != 0, b, a),
}


class Law(Protocol):
    """The prior of ``u``, and what follows from ``u``."""

    @property
    def tape(self) -> "Tape | None":
        """The shared scales' law as plain data, or None if it runs the model's own operations."""

    def evaluate(self, u: Floats) -> tuple[Floats, Floats]:
        """``(S, H)`` -> the log densities ``(S,)``, Jacobian included, and factors ``(S, J)``."""

    def reported(self, u: Floats) -> dict[str, Floats]:
        """``(S, H)`` -> the ``(S,)`` values that people read, by names such as ``scale[1]``."""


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

    def run(self, inputs: Sequence[Any] | Floats) -> list[Any]:
        """Every value, for inputs that broadcast together."""
        values = [*inputs, *self.constants]
        with np.errstate(all="ignore"):
            for name, *operands in self.steps:
                values.append(OPERATIONS[name](*[values[i] for i in operands]))
        return values

    def evaluate(self, u: Floats) -> tuple[Floats, Floats]:
        values, out = self.run(u.T.copy()), np.empty((1 + len(self.factors), len(u)))
        for row, i in zip(out, (self.log_prior, *self.factors), strict=True):
            row[:] = values[i]
        return out[0], out[1:].T

    def reported(self, u: Floats) -> dict[str, Floats]:
        values = self.run(u.T)
        return {name: values[i] for name, i in self.names.items()}


class Block(NamedTuple):
    """Local scales that have one law, and are independent given the shared ones.

    The tape's inputs are the shared scales, if it `is_coupled`, and then one local entry ``v`` of
    ``u``. Its one factor is that scale's value ``λ``.
    """

    start: int
    stop: int
    tape: Tape
    is_coupled: bool

    def evaluate(self, shared: Floats, v: Floats) -> tuple[Floats, Floats]:
        """Each ``v``'s log density, and its ``λ``. The last axis of ``shared`` is the chains'."""
        values = self.tape.run([*shared, v] if self.is_coupled else [v])
        log_prior, scale = values[self.tape.log_prior], values[self.tape.factors[0]]
        return log_prior, scale if np.shape(scale) == v.shape else scale + np.zeros(v.shape)


@dataclass(frozen=True)
class LocalLaw:
    """Shared scales, and ``L`` local ones, each of which multiplies whole columns or noises.

    The first factors are each a local ``λ`` times a shared factor. The shared ones follow.
    """

    shared: Law
    blocks: tuple[Block, ...]
    places: Ints  # (H,): where in u the local scales are, block by block, and then the shared ones
    source: Ints  # for each of the first factors: its local scale ...
    times: Ints  # ... and its shared factor

    @property
    def tape(self) -> Tape | None:
        return self.shared.tape

    @property
    def n_local(self) -> int:
        return self.blocks[-1].stop if self.blocks else 0

    def joined(self, factors: Floats, scale: Floats) -> Floats:
        """All the factors, ``(J, S)``, from the shared ones and each ``λ``, ``(L, S)``."""
        whole = factors.take(np.append(self.times, np.arange(len(factors))), axis=0)
        whole[: len(self.source)] *= scale.take(self.source, axis=0)
        return whole

    def evaluate(self, u: Floats) -> tuple[Floats, Floats]:
        v, shared = np.split(u.T[self.places], [self.n_local])
        log_prior, factors = self.shared.evaluate(shared.T)
        for block in self.blocks:
            rows = slice(block.start, block.stop)
            terms, v[rows] = block.evaluate(shared, v[rows])
            log_prior = log_prior + terms.sum(axis=0)
        return log_prior, self.joined(factors.T, v).T

    def reported(self, u: Floats) -> dict[str, Floats]:
        return self.shared.reported(u[:, self.places[self.n_local :]])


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

    @property
    def parts(self) -> LocalLaw:
        """The law, as its shared and its local scales. There may be none of either."""
        if isinstance(self.law, LocalLaw):
            return self.law
        return LocalLaw(self.law, (), np.arange(len(self.is_log)), *np.empty((2, 0), np.int32))
