"""Which action is best, under a mixture of Gaussians.

Intervals come from each Gaussian's exact moments. Where a catalogue is too large to draw in full
often enough, the solver's own search finds the winners.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtr, ndtri

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.progress import progress
from pgm_bandits.engines.answers import ENOUGH_DRAWS, TAIL, Contest, Tally
from pgm_bandits.engines.mixtures.component import Cumulants
from pgm_bandits.families.family import Family
from pgm_bandits.families.links import IDENTITY, Link
from pgm_bandits.families.skew import bend_draws
from pgm_bandits.gaussian.choice import ANY, Choice, Values
from pgm_bandits.gaussian.random import new_stream

if TYPE_CHECKING:
    from pgm_bandits.engines.mixtures.fit import MixtureFit

_DRAWN_VALUES, _FEWEST_FOR_LOSS = 5e7, 400  # drawn in full; beyond that only winners are found
_CLOSE = 0.1  # in sds; components this near each other give a quantile to a hundredth of one
_BISECTIONS, _UNBENDINGS = 12, 5
_OUT_OF_REACH = ndtri([[1 - 1e-5]])
_ENDS = ndtri([[TAIL], [1 - TAIL]])


def contest(
    fit: "MixtureFit", family: Family, allowed: Ints, context: Floats, rng: np.random.Generator
) -> Contest:
    """One pass over the components, since a large model keeps few of them built."""
    n, link = fit.affordable(_DRAWN_VALUES, _FEWEST_FOR_LOSS), family.link
    tally, (mean, wins) = Tally(len(allowed)), np.zeros((2, len(allowed)))
    weights, ends, searched, lowest = [], [], 0, math.inf
    with progress("Finding the best", 100, unit="%") as bar:
        for weight, component in fit.components():
            moments, own = component.cumulants(context), component.own
            mean += weight * family.moments(*moments, own)[0][allowed]
            weights.append(weight)
            # The family's own parameters move the reward too, so only the link is undone.
            ends.append(link.inverse(family.expected(_at(moments, _ENDS)[:, allowed], own)))
            count, tops = math.ceil(n * weight), []
            for draws in fit.blocks(component, count, rng):
                eta = component.predictors(draws, context, moments)
                eta = eta if eta.shape[1] == len(allowed) else eta[:, allowed]
                tops.append(eta.max(axis=1))
                tally.add(family.expected(eta, own), weight / count)
            if n < ENOUGH_DRAWS:
                so_far = wins if searched else tally.wins
                needed = _draws_needed(so_far / so_far.sum(), searched or count)
                count, top = math.ceil(weight * needed), np.concatenate(tops)
                searched, lowest = searched + count, min(lowest, top.min())
                values = _skewed(link, moments, float(np.median(top)))
                choice = _contenders(moments, allowed, lowest)._replace(values=values)
                contexts = np.broadcast_to(context, (count, len(context)))
                stream = new_stream(int(rng.integers(2**63)))
                winners = component.gaussian.top_many(1, contexts, choice, stream)[:, 0]
                np.add.at(wins, allowed.searchsorted(winners), weight / count)
            bar.update(round(100 * weight))
    lows, highs = np.swapaxes(ends, 0, 1)
    low, high = (
        link.expected(_quantile(np.array(weights), side, (highs - lows) / np.ptp(_ENDS), level))
        for side, level in ((lows, TAIL), (highs, 1 - TAIL))
    )
    chance, loss = tally.result(mean)
    return Contest(mean, low, high, wins / wins.sum() if wins.any() else chance, loss)


def _skewed(link: Link, moments: Cumulants, level: float) -> Values | None:
    """Values that give each Gaussian its skewed law's chance of reaching the winning level."""
    mean, variance, skew = moments
    if not skew.any() or link.code in (IDENTITY, None):
        return None
    sd, z, bent = np.sqrt(variance), np.zeros(len(mean)), mean
    for _ in range(_UNBENDINGS):  # towards the z at which the skewed law reaches it
        z = (z + (level - bent) / (sd + 1e-150)).clip(-3.0, 5.0)
        bent = _at(moments, z[None])[0]
    return Values(link.expected(bent) / link.expected(mean + z * sd).clip(1e-300), link.code)


def _draws_needed(chance: Floats, draws: float) -> float:
    """For chances that ``draws`` put at these. One far from a half needs fewer."""
    doubt = np.minimum(chance, 1 - chance).max()
    doubt = min(doubt + 2 * math.sqrt(doubt / draws) + 3 / draws, 0.5)
    return ENOUGH_DRAWS * max(4 * doubt * (1 - doubt), 0.2)


def _contenders(moments: Cumulants, allowed: Ints, lowest: float) -> Choice:
    """The actions that might reach the ``lowest`` winning value yet drawn, if they are few."""
    n_actions = len(moments[0])
    codes = allowed[_at(moments, _OUT_OF_REACH)[0, allowed] >= lowest]
    if 0 < 8 * len(codes) < n_actions:
        return Choice(available=codes)
    return ANY if len(allowed) == n_actions else Choice(available=allowed)


def _at(moments: Cumulants, z: Floats) -> Floats:
    """Each action's ``η`` at the quantiles of these standard normal values, ``(S, K)``."""
    eta = moments[0] + z * np.sqrt(moments[1])
    bend_draws(eta, *moments)
    return eta


def _quantile(weight: Floats, own: Floats, sd: Floats, level: float) -> Floats:
    """A mixture's, ``(K,)``, from its components' ``own``, ``(C, K)``, among which it lies."""
    sd, z = sd + 1e-150, ndtri(level)
    found = weight @ (own / sd) / (weight @ (1 / sd))  # right to first order in their differences
    is_rough = weight @ ((found - own) / sd) ** 2 > _CLOSE**2
    own, sd = own[:, is_rough], sd[:, is_rough]
    low, high = own.min(axis=0), own.max(axis=0)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_below = weight @ ndtr(z + (middle - own) / sd) < level
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    found[is_rough] = (low + high) / 2
    return found
