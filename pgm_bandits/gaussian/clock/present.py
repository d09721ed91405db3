"""A clocked posterior in one period, as an agent plays it.

The earlier periods' levels stay at their means. This period's level is followed as its rows come,
so that a rise of the whole shop is not credited to the actions that happened to be played.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints, Stream
from pgm_bandits.base.jit import plain
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.protocol import Gaussian, Potentials, requests
from pgm_bandits.gaussian.random import next_seed
from pgm_bandits.gaussian.scalar.tree import ScalarTree
from pgm_bandits.modelling.structure import PlainDesign
from pgm_bandits.modelling.timed import Timeless
from pgm_bandits.modelling.topology import scalar_tree

_FIRST_SETTLING = 16  # rows; each later one waits until they have doubled
_SLIGHT = 0.1  # sds of the best-known action's rows: a smaller move is not worth a whole pass
_PATH_OVER_PASS = 100  # the cost of one action's moments by themselves, over their share of all


class PresentTree(ScalarTree):
    """The tree again, with each leaf standing for its action's present value.

    That value is ``gain · lasting + shift + noise``, where ``now`` gives the three, and the
    ``lasting`` value has the ``past`` potential. The branches keep what the past says of them.
    """

    replaces = False

    def __init__(
        self, lasting: ScalarTree, past: tuple[Floats, Floats], now: tuple[Floats, Floats, Floats],
        level_variance: float,
    ) -> None:  # fmt: skip
        tree, variance = lasting.tree, lasting.variances()
        (precision, target), (gain, shift, noise), prior = past, now, variance[tree.leaf]
        free = 1 / (1 + precision * prior)
        slope = (gain * free).clip(1e-9)
        variance[tree.leaf] = (gain**2 * prior * free + noise) / slope**2
        self._shift = shift + gain * (1 - free) * target
        offset = tree.design.offsets(np.empty(0)) + self._shift
        design = PlainDesign(np.ones((1, 1)), offset[:, None], np.ones(1))
        present = replace(scalar_tree(tree, variance), gain=slope, design=design)
        super().__init__(present, np.ones(1), lasting.layout)
        above, size = self._nodes["parent"][self._leaf], len(self._branches)
        self._branches["heard"] = np.bincount(above, precision * free, size)
        self._branches["heard_sum"] = np.bincount(above, precision * free * target, size)
        self._start = offset.copy()
        self._level, self._level_variance = 0.0, level_variance  # a step from its forecast
        self._held = np.zeros((len(slope), 2))  # this period's potentials
        self._changes, self._due = 0, _FIRST_SETTLING
        self._rebuild()

    def _set(self, action: Ints) -> None:
        precision, target = self._held[action].T
        target = target - self._shift[action] - self._level
        super().add(Potentials(action, np.empty(0), precision, target))

    def _rebuild(self) -> None:
        """Recompute every node, at the present level."""
        self._offset = self._start + self._level
        self._set(np.arange(len(self._held)))

    def _settle(self) -> None:
        """Move the level to its posterior mean. The log density's slope is linear in it."""
        action, step = np.flatnonzero(self._held[:, 0]), math.sqrt(self._level_variance) + 1e-150
        (precision, target), start, slopes = self._held[action].T, self._level, []
        for self._level in start, start + step:
            self._set(action)
            if len(action) * _PATH_OVER_PASS > len(self._held):
                mean = self.moments()[0][action]
            else:
                mean = np.array([self.moments_one(each)[0] for each in action.tolist()])
            slopes.append((precision * (target - mean)).sum() - self._level / step**2)
        move = step * slopes[0] / max(slopes[0] - slopes[1], 1 / step)
        self._level, self._due = start, 2 * self._changes
        if abs(move) * math.sqrt(precision.max(initial=0)) < _SLIGHT:
            self._set(action)
        else:
            self._level += move
            self._rebuild()

    def add_one(
        self, action: int, context: Floats, x: Floats, precision: float, target: float
    ) -> None:
        before, centre = self._held[action].tolist()
        total = before + precision
        target = centre + (target - centre) * precision / (total or 1.0)
        self._held[action, 0], self._held[action, 1] = total, target
        self.set_leaf(action, total, target - self._shift.item(action) - self._level)
        self._changes += 1
        if self._changes >= self._due:
            self._settle()

    def add(self, potentials: Potentials) -> None:
        (action, _, precision, target), (before, centre) = potentials, self._held.T
        total = before + np.bincount(action, precision, len(before))
        centre += np.bincount(action, precision * (target - centre[action]), len(total)) / (
            total + 1e-300
        )
        before[:], self._changes = total, self._changes + len(action)
        if self._changes >= self._due:
            self._settle()
        else:
            self._set(np.unique(action))

    def moments_one(self, action: int, context: Any = None, x: Any = None) -> tuple[float, float]:
        mean, variance = super().moments_one(action)
        return mean + self._shift.item(action) + self._level, variance

    def moments(self, context: Any = None) -> tuple[Floats, Floats]:
        mean, variance = super().moments(context)
        return mean + self._shift + self._level, variance

    def values(self, draws: Floats, context: Floats) -> Floats:
        return super().values(draws, context) + self._shift + self._level

    def state(self) -> Arrays:
        numbers = np.array([self._level, self._changes, self._due])
        return super().state() | {"held": self._held, "numbers": numbers}

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        self._held[:] = state["held"]
        self._level, self._changes, self._due = state["numbers"].tolist()
        self._rebuild()


class PresentBeside(Gaussian):
    """A vector tree or a sparse graph, and beside it each action's move and the level.

    The three are kept independent. Each learns from a row what the other two leave, with their
    variance as further noise. A draw is the static part's, flattened, and then the moves'.
    """

    def __init__(
        self, static: Any, design: Timeless, move: Floats, variance: Floats, level: float,
        level_variance: float,
    ) -> None:  # fmt: skip
        self._static, self._design, self._size = static, design, math.prod(static.noise_shape)
        self._mean, self._variance = np.append(move, level), np.append(variance, level_variance)
        self.noise_shape, self._width = (self._size + len(move),), design.width
        self.round_work = 2 * static.round_work + 20.0 * len(move)
        self._rows: list[tuple[float, ...]] = []  # those that were added, to add again after a load

    def add(self, potentials: Potentials) -> None:
        action, context, precision, target = potentials
        features = self._design.features(context)
        for row in zip(action.tolist(), context, features, precision, target, strict=True):
            self.add_one(*row)

    def add_one(
        self, action: int, context: Floats, x: Floats, precision: float, target: float
    ) -> None:
        context = context[: self._width]
        self._rows.append((action, precision, target, *context.tolist()))
        mean, variance = self.moments_one(action, context, x)
        weight = precision / (1 + precision * variance)
        shift = noise = 0.0
        for part in action, -1:
            own = self._variance.item(part)
            shift, noise = shift + self._mean.item(part), noise + own
            self._mean[part] += own * weight * (target - mean)
            self._variance[part] = own * (1 - own * weight)
        self._static.add_one(
            action, context, x, precision / (1 + precision * noise), target - shift
        )

    def _with(self, static: tuple[Any, Any], action: Any) -> tuple[Any, Any]:
        mean, variance = self._mean, self._variance
        return static[0] + mean[action] + mean[-1], static[1] + variance[action] + variance[-1]

    def moments_one(self, action: int, context: Floats, x: Floats) -> tuple[float, float]:
        return self._with(self._static.moments_one(action, context[: self._width], x), action)

    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        return self._with(self._static.moments(context), slice(-1))

    def _moves(self, noise: Floats) -> Floats:
        """With the level at its mean, since no choice depends on its draw."""
        return self._mean[:-1] + self._mean[-1] + np.sqrt(self._variance[:-1]) * noise

    def draw(self, noise: Floats) -> Floats:
        static = self._static.draw(noise[:, : self._size].reshape(-1, *self._static.noise_shape))
        return np.hstack([static.reshape(len(noise), -1), self._moves(noise[:, self._size :])])

    def values(self, draws: Floats, context: Floats) -> Floats:
        static = plain(draws[:, : self._size]).reshape(-1, *self._static.noise_shape)
        return self._static.values(static, context) + draws[:, self._size :]

    def loadings(self, action: Ints, weight: Floats, context: Floats) -> Floats:
        """Those of ``Σ weight η[action]`` on the noise of a `draw`."""
        own = np.bincount(action, weight * np.sqrt(self._variance[action]), len(self._mean) - 1)
        return np.append(self._static.loadings(action, weight, context), own)

    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        return self.top_many(k, context[None], choice, stream)

    def top_many(self, k: int, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        rng, size, found = np.random.default_rng(next_seed(stream)), len(self._mean) - 1, []
        for batch, xs, offsets in requests(self._design, contexts, size):
            moves = self._moves(choice.temperature * rng.standard_normal((len(batch), size)))
            found.append(self._static.best(k, batch, xs, offsets + moves, choice, stream))
        return np.concatenate(found)

    def state(self) -> Arrays:
        return self._static.state() | {"rows": np.array(self._rows)}

    def restore(self, state: Arrays) -> None:
        self._static.restore(state)
        if len(rows := state["rows"]):
            self.add(Potentials(rows[:, 0].astype(np.int64), rows[:, 3:], rows[:, 1], rows[:, 2]))
