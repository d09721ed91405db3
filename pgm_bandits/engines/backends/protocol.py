"""What the engines ask of a solver. Values of ``η`` here are less their offsets."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints, Stream
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.solver import Solver
from pgm_bandits.modelling.structure import Design, Structure

_OFFSETS_AT_ONCE = 2**22  # bounds the memory of a batch of requests with per-action offsets
CALL_WORK = 10_000.0  # of a round's Python alone, in the units of ``gaussian/solver.py``


class Potentials(NamedTuple):
    """``n`` rows, each of which multiplies in ``exp(-precision (target - η)² / 2)``."""

    action: Ints
    context: Floats
    precision: Floats
    target: Floats


class Gaussian(ABC):
    """The posterior of the Gaussian part, at one value of the scales.

    For one row, ``x`` is the design's features of its context.
    """

    @abstractmethod
    def add(self, potentials: Potentials) -> None:
        """Multiply them in. Where the backend `replaces`, each action's earlier one goes."""

    @abstractmethod
    def add_one(
        self, action: int, context: Floats, x: Floats, precision: float, target: float
    ) -> None:
        """`add` for one row, at the cost of its path alone."""

    @abstractmethod
    def moments_one(self, action: int, context: Floats, x: Floats) -> tuple[float, float]:
        """The mean and variance of one row's ``η``."""

    @abstractmethod
    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        """The same for ``n`` rows."""

    @abstractmethod
    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        """The same for every action at one context."""

    @abstractmethod
    def log_evidence(self) -> float:
        """The log of the prior expectation of the potentials' product."""

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator, temperature: float = 1.0) -> Any:
        """``n`` joint draws, in a form that only `values` and `columns` read."""

    @abstractmethod
    def values(self, draws: Any, context: Floats) -> Floats:
        """Every action's ``η`` under each draw, ``(n, K)``."""

    @abstractmethod
    def row_values(self, draws: Any, action: Ints, context: Floats) -> Floats:
        """The same for ``m`` rows, ``(n, m)``."""

    @abstractmethod
    def columns(self, draws: Any, rng: np.random.Generator) -> Floats:
        """The same draws' standard normal columns, ``(n, E)``."""

    @abstractmethod
    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        """As `Player.top`. Offsets count here."""

    @abstractmethod
    def top_many(self, k: int, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        """As `Player.top_many`."""

    @property
    def round_work(self) -> float:
        """Of one choice and one row."""
        return CALL_WORK

    def state(self) -> Arrays:
        """What another with the same potentials needs, to make the same choices from a stream."""
        return {}

    def restore(self, state: Arrays) -> None:  # noqa: B027
        """Take up another's `state`."""


class Backend(ABC):
    """One solver, bound to one compiled model."""

    description: ClassVar[str]
    replaces: ClassVar[bool] = False  # whether each action has one potential, which can be replaced
    row_work: float = 0.0  # of each potential, when a `Gaussian` is made without a solver
    size: int  # the numbers in one joint draw

    def __init__(self, structure: Structure) -> None:
        self.structure = structure

    @property
    @abstractmethod
    def work(self) -> float:
        """Of making a `Gaussian`, apart from its potentials."""

    @abstractmethod
    def solver(self, action: Ints, context: Floats) -> Solver:
        """For fitting these rows. Where the backend `replaces`, their actions are distinct."""

    @abstractmethod
    def gaussian(self, factors: Floats, potentials: Potentials, solver: Any = None) -> Gaussian:
        """``solver`` is that of the potentials' rows, if it is at hand."""

    @abstractmethod
    def properties(self, factors: Floats) -> list[Floats]:
        """For a fingerprint: properties of the prior that no spelling can change."""


def requests(design: Design, contexts: Floats) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Batches of contexts, with their features and their offsets, ``(n, K)`` or ``(n, 1)``."""
    step = max(1, _OFFSETS_AT_ONCE // len(design.offsets(contexts[0])))
    for start in range(0, len(contexts), step):
        batch = contexts[start : start + step]
        if (batch == batch[0]).all():  # as when estimating propensities
            offsets = np.tile(design.offsets(batch[0]), (len(batch), 1))
        else:
            offsets = np.array([design.offsets(context) for context in batch])
        yield batch, design.features(batch), offsets
