"""What the engines ask of a solver. ``scalar``, ``vector`` and ``sparse`` each provide all of it.

A `Solver` belongs to one compiled model. To fit, it gives a `Batch`, which conditions on one set of
rows again and again. To answer and to choose, it gives a `Gaussian`, which also takes more rows.

Values of ``η`` here are less their offsets. A row's *potential* is
``exp(-precision (target - η)² / 2)``, and the *log evidence* is the log of the prior expectation of
the potentials' product. ``factors`` are those of ``modelling/scales.py``. *Work* is counted, in
rough nanoseconds, so that no clock sways a result.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints, Stream
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.random import normals
from pgm_bandits.modelling.structure import Design, Structure

_OFFSETS_AT_ONCE = 2**22  # bounds the memory of a batch of requests with per-action offsets
CALL_WORK = 10_000.0  # of a round's Python alone


class Potentials(NamedTuple):
    """``n`` rows, each with its potential."""

    action: Ints
    context: Floats
    precision: Floats
    target: Floats


class Batch(Protocol):
    """A fixed set of ``n`` rows, at whatever scales and potentials a fit tries."""

    work: float  # of one log evidence

    def log_evidences(
        self, factors: Floats, precision: Floats, target: Floats, noise_kind: Ints
    ) -> Floats:
        """For ``(S, J)`` factors, ``(S,)``. A row's precision is divided by its factor squared."""

    def marginals(
        self, factors: Floats, precision: Floats, target: Floats
    ) -> tuple[Floats, Floats, float]:
        """For ``(J,)`` factors: each row's posterior mean and variance, and the log evidence."""


class Gaussian(ABC):
    """The posterior of the Gaussian part, at one value of the scales.

    For one row, ``x`` is the design's features of its context. What only reads may be shared
    between threads. In a choice, ties are broken uniformly at random.

    A clock has one kind that is only read, and one that only learns and chooses. Each leaves out
    the other's methods.
    """

    noise_shape: tuple[int, ...]  # of the standard normal values behind one draw
    round_work = CALL_WORK  # of one choice and one row
    replaces = False  # as its solver's

    def add(self, potentials: Potentials) -> None:
        """Multiply them in. Where the solver `replaces`, each action's earlier one goes."""
        raise NotImplementedError

    def add_one(
        self, action: int, context: Floats, x: Floats, precision: float, target: float
    ) -> None:
        """`add` for one row, at the cost of its path alone."""
        raise NotImplementedError

    def moments_one(self, action: int, context: Floats, x: Floats) -> tuple[float, float]:
        """The mean and variance of one row's ``η``."""
        raise NotImplementedError

    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        """The same for ``n`` rows."""
        raise NotImplementedError

    @abstractmethod
    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        """The same for every action at one context."""

    def log_evidence(self) -> float:
        """The log of the prior expectation of the potentials' product."""
        raise NotImplementedError

    @abstractmethod
    def draw(self, noise: Floats) -> Floats:
        """Joint draws, affine in the ``(n, *noise_shape)`` noise, for the next three to read."""

    def sample(self, n: int, rng: np.random.Generator, temperature: float = 1.0) -> Floats:
        """`draw`, with every sd multiplied by ``temperature``."""
        noise = np.empty((n, *self.noise_shape))
        normals(rng.integers(2**63, dtype=np.uint64), float(temperature), noise.reshape(-1))
        return self.draw(noise)

    @abstractmethod
    def values(self, draws: Floats, context: Floats) -> Floats:
        """Every action's ``η`` under each draw, ``(n, K)``."""

    def row_values(self, draws: Floats, action: Ints, context: Floats) -> Floats:
        """The same for ``m`` rows, ``(n, m)``."""
        raise NotImplementedError

    def columns(self, draws: Floats, rng: np.random.Generator) -> Floats:
        """The same draws' standard normal columns, ``(n, E)``."""
        raise NotImplementedError

    @abstractmethod
    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        """As `Player.top`. Offsets count here."""

    @abstractmethod
    def top_many(self, k: int, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        """As `Player.top_many`, on all cores."""

    def state(self) -> Arrays:
        """What another with the same potentials needs, to make the same choices from a stream."""
        return {}

    def restore(self, state: Arrays) -> None:  # noqa: B027
        """Take up another's `state`."""


class Solver(ABC):
    """One way to solve the Gaussian part of one compiled model."""

    description: ClassVar[str]
    replaces: ClassVar[bool] = False  # whether each action has one potential, which can be replaced
    size: int  # the numbers in one joint draw
    work: float  # of making a `Gaussian`, apart from its potentials
    row_work: float = 0.0  # of each potential, when a `Gaussian` is made without a batch

    @abstractmethod
    def __init__(self, structure: Structure) -> None: ...

    @abstractmethod
    def batch(self, action: Ints, context: Floats) -> Batch:
        """Where the solver `replaces`, the rows' actions must be distinct."""

    @abstractmethod
    def gaussian(self, factors: Floats, potentials: Potentials, batch: Any = None) -> Gaussian:
        """``batch`` is that of the potentials' rows, if it is at hand."""


def requests(
    design: Design, contexts: Floats, width: int = 0
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Batches of contexts, with their features and their offsets, ``(n, K)`` or ``(n, 1)``.

    ``width`` is for a caller that adds offsets of its own.
    """
    step = max(1, _OFFSETS_AT_ONCE // (width or len(design.offsets(contexts[0]))))
    for start in range(0, len(contexts), step):
        batch = contexts[start : start + step]
        if (batch == batch[0]).all():  # as when estimating propensities
            offsets = np.tile(design.offsets(batch[0]), (len(batch), 1))
        else:
            offsets = np.array([design.offsets(context) for context in batch])
        yield batch, design.features(batch), offsets
