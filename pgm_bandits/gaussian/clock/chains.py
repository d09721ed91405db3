"""Each action's moves, by a Kalman filter over the periods in which it has rows.

A *slot* is one action in one period. Let the slots of an action have the precisions ``P``, and let
its moves there have the covariance ``Σ``. With the moves integrated out, the slots' potentials
become one with the precision ``W = (P⁻¹ + Σ)⁻¹``. The filter applies ``W`` in linear time.
"""

import math
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.cells import Cells
from pgm_bandits.base.jit import Records, inline, kernel, plain, unsigned
from pgm_bandits.gaussian.clock.timeline import Timeline
from pgm_bandits.modelling.timed import Settings

STEP = np.dtype(
    [
        ("kept", "f8"),  # the share of the move in the slot before that is left in this one
        ("weight", "f8"),  # the precision with which the earlier slots predict this one's target
        ("gain", "f8"),
        ("variance", "f8"),  # of the move, given the slots up to this one
        ("later", "f8"),  # the precision of what the later slots say of the filtered move
    ]
)
_FLUSH = 1e100  # a product is turned into a log at this size


class Slots(NamedTuple):
    """``n`` slots of ``A`` actions in ``T`` periods, by action and then by time."""

    action: Ints  # (A,)
    first: Ints  # (A + 1,): where each action's slots start
    owner: Ints  # (n,): each slot's place in ``action``
    period: Ints  # (n,): its place in ``times``
    times: Timeline

    @classmethod
    def of(cls, action: Ints, time: Floats) -> tuple["Slots", Ints]:
        """The slots of some rows, and each row's."""
        seen = Cells(1)
        period = seen.add(time[:, None])
        times, rank = np.unique(seen.keys, return_inverse=True)
        keys, slot = np.unique(action * len(times) + rank.ravel()[period], return_inverse=True)
        action, period = np.divmod(keys, max(len(times), 1))
        is_first = np.diff(action, prepend=-1) > 0
        first = np.append(np.flatnonzero(is_first), len(keys))
        return cls(action[is_first], first, is_first.cumsum() - 1, period, Timeline(times)), slot

    def by_action(self, values: Floats) -> Floats:
        """The sums of ``(n,)`` values, ``(A,)``."""
        return np.add.reduceat(values, self.first[:-1]) if len(values) else np.empty(0)

    def by_period(self, values: Floats) -> Floats:
        return np.bincount(self.period, values, len(self.times)).astype(float)


class Chains:
    """The filter for some slots, at their ``precision`` and at one value of the settings."""

    def __init__(self, slots: Slots, settings: Settings, precision: Floats) -> None:
        self.slots, self._settings = slots, settings
        self._steps = np.empty(len(precision), STEP)
        covariance = settings.move**2 * slots.times.covariance(settings.lasts)
        self.log_determinant: float = _filter(  # of I + Σ P
            slots.first, slots.period, covariance, plain(precision), self._steps
        )

    def smooth(self, values: Floats) -> tuple[Floats, Floats]:
        """``W values``, and the moves' means if those were the slots' targets."""
        return _smooth(self.slots.first, self._steps, plain(values))

    def variances(self) -> Floats:
        """Of each slot's move, given the rest of ``η``."""
        filtered = self._steps["variance"]
        return filtered * (1 - filtered * self._steps["later"]).clip(0)

    def by_periods(self, pull: Floats, share: Floats) -> Floats:
        """``Σ (W - share pull pullᵀ)`` over the actions, ``(T, T)``. ``pull`` is by slot."""
        first, period, size = self.slots.first, self.slots.period, len(self.slots.times)
        lower = np.zeros((size, size))
        _add_precisions(first, period, self._steps, pull, share, lower)
        return lower + np.tril(lower, -1).T

    def forecast(
        self, owner: Ints, times: Floats, when: Ints, values: Floats, weights: Floats | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """The moves of ``m`` actions, each at ``times[when]``, given the slots' targets ``values``.

        A move's mean is a weighted sum of its action's targets. Returns those means, the sums of
        the weights, and the variances. An ``owner`` of -1 is an action with no slots.
        ``weights``, ``(m, T)`` zeros, is filled with them by period.
        """
        variance = self._settings.move**2
        covariance = variance * self.slots.times.covariance_with(times, self._settings.lasts)
        weights = np.empty((0, 0)) if weights is None else weights
        mean, total, explained = _forecast(
            self.slots.first, self.slots.period, self._steps, plain(values), covariance,
            plain(owner, np.int64), plain(when, np.int64), weights,
        )  # fmt: skip
        return mean, total, (variance - explained).clip(0)


@kernel
def _filter(
    first: Ints, period: Ints, covariance: Floats, precision: Floats, steps: Records
) -> float:
    """Fill the ``steps``, and return ``log det(I + Σ P)``."""
    total, product = 0.0, 1.0
    for a in range(len(first) - 1):
        filtered, before = 0.0, 1.0  # the variances in the slot before, with rows and without
        for i in range(first[a], first[a + 1]):
            step, variance = steps[i], covariance[period[i], period[i]] + 1e-300
            step.kept = covariance[period[i], period[i - 1]] / before if i > first[a] else 0.0
            predicted, before = variance + step.kept**2 * (filtered - before), variance
            widening = 1.0 + precision[i] * predicted
            step.weight = precision[i] / widening
            step.gain = predicted * step.weight
            step.variance = filtered = predicted / widening
            product *= widening
            if product > _FLUSH:
                total, product = total + math.log(product), 1.0
        later = 0.0
        for i in range(first[a + 1] - 1, first[a] - 1, -1):
            step = steps[i]
            step.later = later
            later = step.kept**2 * (step.weight + (1.0 - step.gain) ** 2 * later)
    return total + math.log(product)


@inline
def _weigh(steps: Records, values: Floats, weighed: Floats, moves: Floats) -> None:
    """`Chains.smooth` for one action: the filter forward, and the smoother back."""
    mean = 0.0
    for i in range(len(steps)):
        mean *= steps[i].kept
        weighed[i] = values[i] - mean
        mean += steps[i].gain * weighed[i]
        moves[i] = mean
    pull = 0.0
    for i in range(len(steps) - 1, -1, -1):
        moves[i] += steps[i].variance * pull
        weighed[i] = steps[i].weight * weighed[i] - steps[i].gain * pull
        pull = steps[i].kept * (pull + weighed[i])


@kernel
def _smooth(first: Ints, steps: Records, values: Floats) -> tuple[Floats, Floats]:
    """`_weigh` for every action."""
    weighed, moves = np.empty(len(values)), np.empty(len(values))
    for a in range(len(first) - 1):
        low, high = first[a], first[a + 1]
        _weigh(steps[low:high], values[low:high], weighed[low:high], moves[low:high])
    return weighed, moves


@kernel(fastmath={"contract"})
def _add_precisions(
    first: Ints, period: Ints, steps: Records, pull: Floats, share: Floats, lower: Floats
) -> None:
    """Add each action's ``W - share pull pullᵀ`` to a lower triangle, one row at a time."""
    reach = np.empty(len(lower))  # how each earlier slot's target moves the prediction
    for a in range(len(first) - 1):
        start = unsigned(first[a])
        for j in range(start, unsigned(first[a + 1])):
            step, row, shared = steps[j], lower[period[j]], share[a] * pull[j]
            cross = step.kept * (step.weight - step.gain * (1.0 - step.gain) * step.later)
            left = step.kept * (1.0 - step.gain)
            for i in range(j - start):
                row[unsigned(period[start + i])] -= cross * reach[i] + shared * pull[start + i]
                reach[i] = reach[i] * left if reach[i] > 1e-100 else 0.0  # subnormals are slow
            row[period[j]] += step.weight + step.gain**2 * step.later - shared * pull[j]
            reach[j - start] = step.gain


@kernel
def _forecast(
    first: Ints, period: Ints, steps: Records, values: Floats, covariance: Floats, owner: Ints,
    when: Ints, weights: Floats,
) -> Floats:  # fmt: skip
    """The weights are ``W`` times the covariances between the move and those in the slots."""
    out, (shared, weighed, moves) = np.zeros((3, len(owner))), np.empty((3, covariance.shape[1]))
    for row, a in enumerate(owner):
        if a >= 0:
            low, size = first[a], first[a + 1] - first[a]
            for i in range(size):
                shared[i] = covariance[when[row], period[low + i]]
            _weigh(steps[low : low + size], shared, weighed, moves)
            for i in range(size):
                out[0, row] += weighed[i] * values[low + i]
                out[1, row] += weighed[i]
                out[2, row] += weighed[i] * shared[i]
                if len(weights):
                    weights[row, period[low + i]] = weighed[i]
    return out
