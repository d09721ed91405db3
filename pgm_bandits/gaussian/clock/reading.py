"""A clocked posterior, read at any time."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints, Stream
from pgm_bandits.base.cells import Cells
from pgm_bandits.base.jit import plain
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.clock.on_tree import Solved, sink
from pgm_bandits.gaussian.clock.present import PresentBeside, PresentTree
from pgm_bandits.gaussian.protocol import Gaussian, Potentials
from pgm_bandits.gaussian.scalar.tree import ScalarTree
from pgm_bandits.modelling.timed import WANDER_LASTS, Settings, Timeless

_AT_ONCE = 2**14  # rows, each of which takes a value for every period


class Lines(NamedTuple):
    """For ``m`` rows, ``η = gain static + shift + shared ξ + own ε``. Both noises are normal."""

    gain: Floats
    shift: Floats
    shared: Floats  # (m, T + 1)
    own: Floats


class Clocked(Gaussian):
    """A ``static`` Gaussian and its solved ``clock``. To learn or to choose, take its `present`.

    A draw is the static part's, flattened, then ``ξ``, and last a value that seeds each ``ε``.
    """

    def __init__(
        self, static: Gaussian, clock: Solved, n_actions: int, potentials: Potentials
    ) -> None:
        self.static, self.potentials = static, potentials
        self._clock, self._slots = clock, clock.chains.slots
        self._owner = np.full(n_actions, -1)
        self._owner[self._slots.action] = np.arange(len(self._slots.action))
        self._size = math.prod(static.noise_shape)
        self.noise_shape = (self._size + len(self._slots.times) + 2,)
        self._last: tuple[float, Lines] | None = None

    @abstractmethod
    def lines(self, action: Ints, times: Floats, when: Ints) -> Lines:
        """Each row's period is ``times[when]``."""

    @abstractmethod
    def present(self, period: float) -> PresentTree | PresentBeside:
        """The same posterior for one period, which takes that period's further rows."""

    def _by_action(self, values: Floats, action: Any = slice(None)) -> Floats:
        return np.append(values, 0.0)[self._owner[action]]

    def level(self, times: Floats) -> tuple[Floats, Floats]:
        """Its mean, and its loadings less those of its average, which the static part takes up."""
        levels, weight = self._clock.levels, self._slots.by_period(self._clock.pull).clip(0)
        mean, loadings = levels.at(times)
        return mean, loadings - weight @ levels.loadings / (weight.sum() + 1e-300)

    def _pieces(self, action: Ints, time: Floats) -> Iterator[tuple[slice, Lines]]:
        times, when = np.unique(time, return_inverse=True)
        for start in range(0, len(action), _AT_ONCE):
            piece = slice(start, start + _AT_ONCE)
            yield piece, self.lines(action[piece], times, when[piece])

    def _at(self, period: float) -> Lines:
        """Of every action. The last are kept, since draws come in many blocks."""
        if (last := self._last) is None or last[0] != period:
            action = np.arange(len(self._owner))
            last = self._last = period, self.lines(action, np.array([period]), 0 * action)
        return last[1]

    def _moments(
        self, action: Ints, time: Floats, static: tuple[Floats, Floats]
    ) -> tuple[Floats, Floats]:
        mean, variance = map(np.array, static)
        for piece, (gain, shift, shared, own) in self._pieces(action, time):
            shared = self._with_static(shared, gain, action[piece])
            mean[piece] = gain * mean[piece] + shift
            variance[piece] = gain**2 * variance[piece] + own**2 + (shared**2).sum(axis=1)
        return mean, variance

    def _with_static(self, shared: Floats, gain: Floats, action: Ints) -> Floats:
        """The loadings on ``ξ``, with those that the static part has."""
        return shared

    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        static = self.static.row_moments(action, context[:, :-1])
        return self._moments(action, context[:, -1], static)

    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        action = np.arange(len(self._owner))
        time = np.full(len(action), context[-1])
        return self._moments(action, time, self.static.moments(context[:-1]))

    def lasting(self, context: Floats) -> tuple[Floats, Floats]:
        """`moments` without the moves. The variance is a rough one."""
        (mean, variance), (level, loadings) = (
            self.static.moments(context[:-1]),
            self.level(context[-1:]),
        )
        return mean + level, variance + (loadings**2).sum()

    def future(
        self, draw: Floats, start: float, settings: Settings, rng: np.random.Generator
    ) -> Callable[[Floats], Floats]:
        """A world that goes on from one draw, as a function of contexts whose periods do not fall.

        Its period 0 is our period ``start``.
        """
        static, (mean, loadings) = self._static(draw), self._clock.levels.at(np.array([start]))
        level, moves, period = (mean + loadings @ draw[0, self._size : -1]).item(), np.empty(0), 0.0
        share = settings.wander**2 / (settings.wander**2 + settings.jump**2)
        slow = share * level + settings.jump * math.sqrt(share) * rng.standard_normal()

        def values(context: Floats) -> Floats:
            nonlocal slow, level, moves, period
            (lasting,) = self.static.values(static, context[:-1])
            if not len(moves):
                moves = self.values(draw, np.append(context[:-1], start))[0] - lasting - level
            if (gap := context[-1] - period) > 0:
                slow = _reverted(slow, settings.wander, gap / WANDER_LASTS, rng)
                moves = _reverted(moves, settings.move, gap / settings.lasts, rng)
                level, period = slow + settings.jump * rng.standard_normal(), context[-1]
            return lasting + moves + level

        return values

    def draw(self, noise: Floats) -> Floats:
        static = self.static.draw(noise[:, : self._size].reshape(-1, *self.static.noise_shape))
        return np.hstack([static.reshape(len(noise), -1), noise[:, self._size :]])

    def _static(self, draws: Floats) -> Floats:
        return plain(draws[:, : self._size]).reshape(-1, *self.static.noise_shape)

    def _valued(self, draws: Floats, static: Floats, lines: Lines, fresh: Floats) -> Floats:
        shared = draws[:, self._size : -1] @ lines.shared.T
        return lines.gain * static + lines.shift + shared + lines.own * fresh

    def values(self, draws: Floats, context: Floats) -> Floats:
        static = self.static.values(self._static(draws), context[:-1])
        return self._valued(draws, static, self._at(context[-1]), _fresh(draws, len(self._owner)))

    def row_values(self, draws: Floats, action: Ints, context: Floats) -> Floats:
        values = self.static.row_values(self._static(draws), action, context[:, :-1])
        slot = (slots := Cells(2)).add(np.c_[action, context[:, -1]])
        fresh = _fresh(draws, slots.count)[:, slot]
        for piece, lines in self._pieces(action, context[:, -1]):
            values[:, piece] = self._valued(draws, values[:, piece], lines, fresh[:, piece])
        return values

    def columns(self, draws: Floats, rng: np.random.Generator) -> Floats:
        return self.static.columns(self._static(draws), rng)

    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        return self.top_many(k, context[None], choice, stream)

    def top_many(self, k: int, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        return self.present(contexts[0, -1]).top_many(k, contexts[:, :-1], choice, stream)


def _reverted(value: Any, sd: float, lives: float, rng: np.random.Generator) -> Any:
    """An AR(1) process, so many of its lifetimes later."""
    fresh = rng.standard_normal(np.shape(value))
    return math.exp(-lives) * value + sd * math.sqrt(-math.expm1(-2 * lives)) * fresh


def _fresh(draws: Floats, size: int) -> Floats:
    """``(n, size)`` standard normal values, the same whenever these draws are read."""
    seed = draws[:1, -1].copy().view(np.uint64).tolist()
    return np.random.default_rng(seed).standard_normal((len(draws), size))


class OnTree(Clocked):
    """The exact posterior. ``static`` holds the lasting values, given the levels' mean."""

    static: ScalarTree

    @cached_property
    def _node_loadings(self) -> Floats:
        """``(M, T + 1)``: a higher level leaves less for the lasting values to explain."""
        tree, slots, clock = self.static.tree, self._slots, self._clock
        leaf, size = tree.leaf[slots.action], len(tree.parent)
        pulls, info = np.zeros((size, len(slots.times))), np.zeros(size)
        pulls[leaf[slots.owner], slots.period], info[leaf] = clock.pull, clock.lasting_precision
        sink(plain(tree.parent, np.int32), self.static.variances(), info, pulls)
        return pulls @ -clock.levels.loadings

    def _with_static(self, shared: Floats, gain: Floats, action: Ints) -> Floats:
        return shared + gain[:, None] * self._node_loadings[self.static.tree.leaf[action]]

    def draw(self, noise: Floats) -> Floats:
        draws = super().draw(noise)
        draws[:, : self._size] += noise[:, self._size : -1] @ self._node_loadings.T
        return draws

    def lines(self, action: Ints, times: Floats, when: Ints) -> Lines:
        clock, weights = self._clock, np.zeros((len(action), len(self._slots.times)))
        move, followed, variance = clock.chains.forecast(
            self._owner[action], times, when, clock.target, weights
        )
        level, loadings = clock.levels.at(times)
        shared = loadings[when] - weights @ clock.levels.loadings
        return Lines(1 - followed, level[when] + move, shared, np.sqrt(variance))

    def present(self, period: float) -> PresentTree:
        clock, times = self._clock, np.array([period])
        move, followed, variance = clock.chains.forecast(
            self._owner, times, 0 * self._owner, clock.target
        )
        level, loadings = self.level(times)
        return PresentTree(
            self.static,
            (self._by_action(clock.lasting_precision), self._by_action(clock.lasting_target)),
            (1 - followed, level + move, variance),
            float((loadings**2).sum()),
        )


class Beside(Clocked):
    """The approximate posterior of ``beside.py``, where ``known`` is explained."""

    def __init__(self, *whole: Any, known: Floats, design: Timeless) -> None:
        super().__init__(*whole)
        self._known, self._design = known, design

    def _moves(self, action: Ints, times: Floats, when: Ints) -> tuple[Floats, Floats]:
        """The mean and variance of each move, less the action's average one."""
        clock = self._clock
        move, followed, variance = clock.chains.forecast(
            self._owner[action], times, when, clock.target
        )
        by_owner = clock.lasting_mean, clock.lasting_variance, self._known
        average, spread, known = (self._by_action(x, action) for x in by_owner)
        return move - followed * average, (variance + (1 - followed) ** 2 * spread - known).clip(0)

    def lines(self, action: Ints, times: Floats, when: Ints) -> Lines:
        (move, variance), (level, loadings) = self._moves(action, times, when), self.level(times)
        return Lines(np.ones(len(action)), level[when] + move, loadings[when], np.sqrt(variance))

    def present(self, period: float) -> PresentBeside:
        action, times = np.arange(len(self._owner)), np.array([period])
        (level,), loadings = self.level(times)
        moves = self._moves(action, times, 0 * action)
        return PresentBeside(self.static, self._design, *moves, level, float((loadings**2).sum()))
