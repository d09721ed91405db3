"""What every engine provides.

An `Engine` belongs to a compiled model. It turns evidence into a `Fit`, the immutable result
behind a ``Posterior``. A fit starts a `Player`, the mutable running state behind a ``HierTS``.
Everything here speaks in action codes, and a context is ``(p,)``, empty for models without one.
With a clock, a row's or a question's context ends in its period. A player has a period of its own.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints, Stream
from pgm_bandits.base.progress import announce_compiling
from pgm_bandits.engines.answers import ENOUGH_DRAWS, TAIL, Contest, Part, Replicas, Tally
from pgm_bandits.engines.newcomers import Newcomer
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.families.links import IDENTITY
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.modelling.structure import Structure

_KEPT_VALUES, _FEWEST_KEPT = 2**23, 400  # of draws that are kept whole, for their quantiles
_FEW_DRAWS = 1_000  # enough for a sum over many rows


@dataclass(frozen=True)
class Diagnostics:
    """How good a fit is. The caller shows the figures and turns the problems into warnings."""

    figures: dict[str, float] = field(default_factory=dict)  # by snake_case name
    problems: tuple[str, ...] = ()  # whole sentences, each with a remedy

    def state(self) -> Arrays:
        return {
            "figure_names": np.array(list(self.figures), str),
            "figures": np.array(list(self.figures.values()), float),
            "problems": np.array(self.problems, str),
        }

    @classmethod
    def from_state(cls, state: Arrays) -> "Diagnostics":
        figures = zip(state["figure_names"].tolist(), state["figures"].tolist(), strict=True)
        return cls(dict(figures), tuple(state["problems"].tolist()))


Learned = dict[str, tuple[float, float, float]]  # by name: the median, and a 90% interval


class Chains(NamedTuple):
    """Draws for ArviZ. Every array starts with the axes ``(chain, draw)``."""

    sites: dict[str, Floats]
    expected: Floats | None  # the same draws' expected rewards; None for a contextual model
    stats: Arrays  # the sampler's statistics, under ArviZ's names
    replicas: Replicas | None = None  # of any rows that were given, chain after chain


class World(NamedTuple):
    """One draw of the truth, to simulate against."""

    expected: Callable[[Floats], Floats]  # context -> (K,)
    reward: Callable[[int, Floats, np.random.Generator], float]  # of one trial
    drifts: bool = False  # its contexts then end in a period, counted from 0, which must not fall


class Outlook(NamedTuple):
    """Each action, ``(K,)``, on the scale where a temperature acts: before the ``link``, if any."""

    mean: Floats
    sd: Floats
    noise: Floats  # about the sd with which one reward measures it
    link: int | None = IDENTITY
    move: float = 0.0  # with a clock, the sd of an action's passing moves ...
    lasts: float = math.inf  # ... and the periods in which one fades
    is_skewed: bool = False  # whether draws of the expected reward have a long upper tail


class Player(ABC):
    """A running posterior that learns, and offers a policy what it needs to choose."""

    pending: int = 0  # rows seen since the last refit; stays 0 where no refit is ever needed
    block: float = math.inf  # the decisions that it should serve before `redraw`
    is_behind = False  # whether that cannot wait

    def turn_to(self, period: float) -> None:  # noqa: B027
        """With a clock: the next `redraw` or `refit` is to serve this period."""

    @abstractmethod
    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        """The best ``k`` under one joint draw, best first, as ``(1, k)``.

        ``k`` is at most the number allowed. Equal streams give equal draws, whatever the context.
        """

    @abstractmethod
    def top_many(self, k: int, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        """The same for each of ``(n, p)`` contexts, under independent draws: ``(n, k)``."""

    def decide(
        self, k: int, slate: Ints | None, contexts: Floats, choice: Choice, stream: Stream
    ) -> tuple[Ints, Floats] | None:
        """A ``slate``, or a new one, and its chances, if there is a quicker way than to count."""
        return None

    @abstractmethod
    def draw(self, context: Floats, temperature: float, rng: np.random.Generator) -> Floats:
        """One joint draw of the expected rewards, ``(K,)``, its spread times ``temperature``."""

    @abstractmethod
    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        """The mean and sd of each action's expected reward, both ``(K,)``."""

    @abstractmethod
    def quantile(self, level: float, context: Floats) -> Floats:
        """This quantile of each action's expected reward, ``(K,)``."""

    @abstractmethod
    def outlook(self, context: Floats) -> Outlook:
        """What is known of each action, and how much one more reward would tell."""

    @abstractmethod
    def observe(self, evidence: Evidence, rows: Rows) -> None:
        """Learn cheaply from ``rows``, which ``evidence`` already holds."""

    def observe_one(self, evidence: Evidence, row: Row) -> None:
        self.observe(evidence, row.as_rows())

    @abstractmethod
    def revise(self, evidence: Evidence, rows: Rows, reward: Floats) -> None:
        """Follow cheaply the evidence, in which ``rows`` already have this new ``reward``."""

    def cadence(self, fitted_rows: int) -> int:
        """How many rows may be pending before a refit, unless the user sets that."""
        return max(50, fitted_rows // 4)

    def is_degenerate(self) -> bool:
        """Whether the running approximation has worn out, so that a refit cannot wait."""
        return False

    @abstractmethod
    def refit(self, evidence: Evidence) -> "Player":
        """A new player fitted to all the evidence. This one is untouched, even on failure.

        Another thread may go on using this one meanwhile, with evidence of its own.
        """

    def redraw(self, evidence: Evidence, phase: float | None = None) -> "Player":
        """As `refit`, but only to this fit's next draw of the scales, or the one at ``phase``."""
        return self.refit(evidence)

    def learned(self) -> Learned:
        """The unknown scales, as far as the engine tells them apart."""
        return {}

    def diagnostics(self) -> Diagnostics:
        return Diagnostics()

    @abstractmethod
    def state(self) -> Arrays:
        """What `Engine.resume` needs, beside the evidence, to go on with the same choices."""


class Fit(ABC):
    """A finished posterior. It owns the evidence that it was given, and never changes it."""

    diagnostics: Diagnostics = Diagnostics()
    # The numbers behind one joint draw, or 0 if there is a fixed stock of draws.
    size: int = 0

    @abstractmethod
    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        """The mean and sd of each action's expected reward, both ``(K,)``."""

    def node_moments(self, context: Floats) -> tuple[Floats, Floats] | None:
        """The same for each node of the tree, ``(M,)``, if the engine works on one."""
        return None

    @abstractmethod
    def sample(self, n: int, context: Floats, rng: np.random.Generator) -> Floats:
        """Joint draws of the expected rewards, ``(n, K)``."""

    @abstractmethod
    def sample_sites(self, n: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Joint draws of the model's latent and deterministic sites that are free of data."""

    @abstractmethod
    def chains(self, rng: np.random.Generator, rows: Rows | None = None) -> Chains:
        """Draws in the sampler's own order, so that ArviZ's diagnostics mean something."""

    @abstractmethod
    def parts(self, n: int, context: Floats, rng: np.random.Generator) -> Iterator[Part]:
        """About ``n`` joint draws of the expected rewards, in blocks that fit in memory."""

    @abstractmethod
    def replicas(
        self, rows: Rows, n: int, rng: np.random.Generator, scored: bool = False
    ) -> Iterator[Replicas]:
        """The rows under about ``n`` joint draws, in blocks."""

    @abstractmethod
    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        """The mean and sd of ``n`` rows' expected rewards."""

    @abstractmethod
    def newcomer_moments(
        self, newcomer: Newcomer, context: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """The same for the newcomer's `rows`, with what lies below its category drawn afresh."""

    # Any fit answers the rest from its draws. A mixture has closed forms, for large catalogues.

    def affordable(self, values: float, fewest: int) -> int:
        """How many joint draws to ask for, up to `ENOUGH_DRAWS`, on a budget of ``values``."""
        return int(np.clip(values / (self.size or 1e-9), fewest, ENOUGH_DRAWS))

    def contest(self, allowed: Ints, context: Floats, rng: np.random.Generator) -> Contest:
        """Which of the ``allowed`` actions is best."""
        tally, kept, room = Tally(len(allowed)), [], max(_KEPT_VALUES // len(allowed), _FEWEST_KEPT)
        for part in self.parts(ENOUGH_DRAWS, context, rng):
            for block in part.blocks:
                block = np.fmax(block[:, allowed], -np.finfo(float).max / 2**20)  # NaN comes last
                tally.add(block)
                kept.append(block[rng.random(len(block)) * ENOUGH_DRAWS < room])
        mean = self.moments(context)[0][allowed]
        low, high = np.quantile(np.concatenate(kept), [TAIL, 1 - TAIL], axis=0)
        return Contest(mean, low, high, *tally.result(mean))

    def log_predictive(self, rows: Rows) -> Floats:
        """The log density of each row's reward, taken as new: ``(n,)``."""
        found = [np.empty(0)]
        for start in range(0, rows.size, step := _KEPT_VALUES // _FEW_DRAWS):
            some, rng = rows.take(slice(start, start + step)), np.random.default_rng(0)
            blocks = self.replicas(some, _FEW_DRAWS, rng, scored=True)
            table = np.concatenate([np.asarray(block.log_density) for block in blocks])
            found.append(np.logaddexp.reduce(table) - math.log(len(table)))
        return np.concatenate(found)

    def factors(self, context: Floats) -> dict[str, Floats]:
        """What the expected reward is made of, for ``summary``: means by name, ``(K,)``."""
        return {}

    def log_evidence(self) -> float | None:
        return None

    @abstractmethod
    def world(self, rng: np.random.Generator) -> World:
        """One draw of the truth."""

    @abstractmethod
    def player(self, phase: float = 0.5) -> Player:
        """A new player that starts here and shares nothing mutable with this fit.

        ``phase``, from 0 to 1, picks its first draw of any unknown scales.
        """

    def learned(self) -> Learned:
        """The unknown scales, as far as the engine tells them apart."""
        return {}


class Engine(ABC):
    """One method of inference, bound to one compiled model. It keeps the compiled functions."""

    name: str  # its key in the table
    is_exact = False
    runs_model = False  # in JAX, where the others work on the structure that the compiler found
    # Set by an engine that runs the model itself: raises RowError for a row that is impossible
    # whatever the latent values, which would otherwise fail every later fit.
    check_rows: Callable[[Rows], None] | None = None

    def __init__(self, structure: Structure, seed: int, draws: int | None = None) -> None:
        announce_compiling()
        self.structure = structure
        self.seed = seed  # equal seeds and equal evidence give equal fits
        self.draws = draws  # in a finished Monte Carlo fit; None for the engine's default

    def describe(self, found: Diagnostics) -> str:
        """For ``explain``: what ran, beyond the table's description, to give what was ``found``."""
        return ""

    @abstractmethod
    def fit(self, evidence: Evidence) -> Fit:
        """Fit from scratch. Raises ``FitError`` if nothing usable comes out."""

    @abstractmethod
    def resume(self, evidence: Evidence, state: Arrays) -> Player:
        """Rebuild the player that gave ``state``."""

    def refresh(self, evidence: Evidence, state: Arrays) -> Fit:
        """A rougher `fit`, which takes whatever is slow to learn from a player's ``state``."""
        return self.fit(evidence)

    @abstractmethod
    def fingerprint(self) -> Floats:
        """A few values of the model at fixed points, to notice when a file meets another model.

        They are saved, and compared to a relative 1e-6, so they must not change between releases
        or versions of JAX.
        """
