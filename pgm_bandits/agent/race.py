"""The temperature at which the race for the best action can be run in the decisions that are left.

Thompson sampling plays whichever action draws highest. With ``R`` actions in the race that is about
``z(R)`` sds above its mean, the score that one in ``R`` reaches, and it goes on exploring until it
finds an action that good. But the decisions left can test only ``N`` actions, whose best lies
``z(N)`` sds up, and none lies above the rewards' ceiling, ``c`` sds up. It aims below both:

    1 / aim² = 1 / z(N)² + 1 / c²,        temperature = (aim / z(R))², at most 1

Once one action is far ahead ``R`` is small, and the agent is HierTS again. That keeps it from
missing an outlier, as does having no ceiling where none has shown itself. Too cold, and the
first action that looks good is never left. That costs little only if few others could be tested,
so the temperature is at least ``0.15 z(N)``, or 0.4 if that is less.

The square and the constants were chosen on the development problems of ``validation/horizon``.
"""

import math
from statistics import NormalDist

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.engines.protocol import Outlook
from pgm_bandits.families.links import IDENTITY, LOGIT, PROBIT
from pgm_bandits.gaussian.choice import Choice, Values

_COLDEST, _COLDEST_PER_SCORE = 0.4, 0.15
_TESTING_SHARE = 0.5  # of the decisions left
_LEADERS = _OTHERS = 512  # the actions that stand for a larger catalogue

_SCORES = np.linspace(0.0, 12.0, 241)
_LOG_TAILS = np.log([math.erfc(z / math.sqrt(2)) / 2 for z in _SCORES])


def affordable_temperature(outlook: Outlook, choice: Choice, left: float, ceiling: float) -> float:
    """For ``left`` more decisions. ``ceiling`` is infinite if the rewards have shown none."""
    allowed = choice.codes(len(outlook.mean))
    mean, sd = _worth(outlook, choice.values, allowed)
    if not 0 < sd.max() < math.inf or not math.isfinite(mean.max()):
        return 1.0
    chosen, stands_for = _thinned(mean + 3 * sd)
    chance = _chances(mean[chosen], sd[chosen], stands_for)
    # The square root lets a crowd of long shots count, as it does in the cost of exploring.
    weight = stands_for * np.sqrt(chance)
    in_race = weight.sum() ** 2 / (stands_for @ chance)

    mean, sd, noise = (each[allowed[chosen]] for each in outlook[:3])
    rewards_per_test = 1 + float(weight @ noise**2 / (weight @ sd**2))
    reachable = _score(3 + _TESTING_SHARE * left / rewards_per_test)
    headroom = float(weight @ _headroom(mean, outlook.link, ceiling) / (weight @ sd))
    aim_squared = 1 / (reachable**-2 + max(headroom, 1e-9) ** -2)
    coldest = min(_COLDEST_PER_SCORE * reachable, _COLDEST)
    return min(max(aim_squared / _score(2 + in_race) ** 2, coldest), 1.0)


def _headroom(mean: Floats, link: int | None, ceiling: float) -> Floats:
    """From each mean to the ceiling. For a rate ``p`` that is ``1 - p``, over the link's slope."""
    if link in (LOGIT, PROBIT):
        return 1 + np.exp(-mean.clip(-100))
    return min(ceiling if link == IDENTITY else math.inf, 1e150) - mean


def _score(n: float) -> float:
    """``z(n)``, which one in ``n`` standard normal values exceeds."""
    return -NormalDist().inv_cdf(1 / n)


def _worth(outlook: Outlook, values: Values | None, allowed: Ints) -> tuple[Floats, Floats]:
    """The means and sds by which the allowed actions are ranked."""
    mean, sd = outlook.mean[allowed], outlook.sd[allowed]
    if values is None:
        return mean, sd
    value = values.by_action[allowed]
    if outlook.link == IDENTITY:
        return value * mean, np.abs(value) * sd
    return mean + np.log(value.clip(1e-300)), sd  # a small rate's logit is nearly its log


def _thinned(promise: Floats) -> tuple[Ints, Floats]:
    """The most promising actions and a sample of the rest, with the number that each stands for."""
    if (n := len(promise)) <= _LEADERS + _OTHERS:
        return np.arange(n), np.ones(n)
    leaders = np.flatnonzero(promise > np.partition(promise, -_LEADERS)[-_LEADERS])
    others = np.setdiff1d(np.linspace(0, n - 1, 2 * _OTHERS).astype(int), leaders, True)
    weight = np.repeat([1.0, (n - len(leaders)) / len(others)], [len(leaders), len(others)])
    return np.concatenate([leaders, others]), weight


def _chances(mean: Floats, sd: Floats, stands_for: Floats) -> Floats:
    """Each action's chance of passing the bar that half an action is expected to pass."""
    gap, sd = mean.max() - mean, sd.clip(1e-9 * sd.max())
    for _ in range(30):  # Newton's method on the log of that number, which raises the bar
        z = np.maximum(gap / sd, 0.0)
        chance = np.exp(np.interp(z, _SCORES, _LOG_TAILS))
        passing = stands_for @ chance
        if abs(excess := math.log(2 * passing)) < 0.05:
            break
        hazard = (z + np.sqrt(z * z + 8 / math.pi)) / 2  # of a normal, to within 6%
        gap = gap + excess * passing / (stands_for @ (chance * hazard / sd))
    return chance
