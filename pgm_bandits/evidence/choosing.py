"""The one rule that picks a family of rewards for a log."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pgm_bandits.base.groups import distinct_rows
from pgm_bandits.modelling.contexts import factorise

POISSON_LIKE = (0.5, 2.0)  # variance over mean, within items
_LUMPY = 5.0  # the same, of totals that are money rather than events
_SKEWED, _MOSTLY_ZERO, _HIGHEST_RATING = 1.0, 0.25, 10
_WIDER = {"clicks": "beta_binomial", "counts": "negative_binomial"}
_TOO_WIDE = 0.15  # of the variance; less than this hardly changes an interval

# The log's rows, as often as asked and in pieces that are not empty. Each has the arrays
# ``action`` (codes), ``reward`` and ``trials``, which is None if the log has none.
Pieces = Callable[[], Iterable[Any]]


def choose_family(pieces: Pieces) -> tuple[str, str]:
    """The family's name, which is also its preset's, and the reason for it."""

    def always(test: Callable[[Any], Any]) -> bool:
        return all(np.all(test(rows)) for rows in pieces())

    is_whole = always(lambda rows: _is_whole(rows.reward))
    if not always(lambda rows: rows.trials is None):
        is_within = always(lambda x: _is_whole(x.trials) & (x.reward <= x.trials))
        # Shared credit makes fractions of clicks too, but those scatter as clicks do.
        if not (is_whole and is_within) and _dispersion(pieces) > _LUMPY:
            return "amounts", "the totals scatter far more than counts of events do"
        if is_within:
            return "clicks", "no reward is above its trials"
        return "counts", "the rewards are not successes out of whole trials"
    if always(lambda rows: (rows.reward == 0) | (rows.reward == 1)):
        return "clicks", "every reward is 0 or 1"
    if not always(lambda rows: rows.reward >= 0):
        return "gaussian", "some rewards are negative"
    size, zeros, skew = _shape(pieces)
    if is_whole and zeros and POISSON_LIKE[0] <= _dispersion(pieces) <= POISSON_LIKE[1]:
        return "counts", "the rewards are whole numbers that scatter as Poisson counts do"
    is_rating = is_whole and always(lambda rows: rows.reward <= _HIGHEST_RATING)
    if zeros >= _MOSTLY_ZERO * size and (zeros >= size / 2 or not is_rating):
        return "amounts", f"{zeros / size:.0%} of the rewards are 0, and none is negative"
    if skew > _SKEWED + 2 * math.sqrt(6 / size) and not is_rating:
        return "amounts", "the rewards have a long tail, and none is negative"
    return "gaussian", "the rewards are neither clicks, counts nor amounts with a long tail"


def wider_family(family: str, pieces: Pieces) -> str | None:
    """One that allows for it, if totals of one item and context scatter more than ``family`` can.

    The rows have a ``context`` too: None, an array, or columns by name.
    """
    if family not in _WIDER or any(rows.trials is None for rows in pieces()):
        return None
    found = [(x.action, x.reward, x.trials, _columns(x.context)) for x in pieces()]
    action, y, n = (np.concatenate([x[j] for x in found]) for j in range(3))
    context = map(np.concatenate, zip(*(x[3] for x in found), strict=True))
    cell = distinct_rows(action, *(factorise(column)[0] for column in context))[0]
    if (n < 0).any() or (y < 0).any() or not (_is_whole(y).all() and np.median(n) > 1):
        return None
    rate = (np.bincount(cell, y) / np.bincount(cell, n).clip(1e-300))[cell]
    variance = n * rate * (1 - rate * (family == "clicks"))
    telling = variance > 1  # rarer events make Pearson's statistic too wild
    freedom = telling.sum() - len(np.unique(cell[telling]))
    ratio = np.sum((y - n * rate)[telling] ** 2 / variance[telling]) / max(freedom, 1)
    is_wider = freedom > 0 and ratio > 1 + max(_TOO_WIDE, 2.5 * math.sqrt(2 / freedom))
    return _WIDER[family] if is_wider else None


def _columns(context: Any) -> list[Any]:
    if context is None:
        return []
    return list(context.values() if isinstance(context, dict) else context.T)


def _is_whole(values: Any) -> np.ndarray:
    return values == np.floor(values)


def _shape(pieces: Pieces) -> tuple[int, int, float]:
    """The number of rewards, that of the zeros, and their skewness."""
    size = sum(len(rows.reward) for rows in pieces())
    zeros = size - sum(np.count_nonzero(rows.reward) for rows in pieces())
    mean = sum(rows.reward.sum() for rows in pieces()) / size
    second, third = (sum(np.sum((x.reward - mean) ** k) for x in pieces()) / size for k in (2, 3))
    return size, int(zeros), third / second**1.5 if second else 0.0


def _dispersion(pieces: Pieces) -> float:
    """The rewards' variance over their mean, within items. It is 1 if no item has two rows."""
    k = max(rows.action.max() for rows in pieces()) + 1
    size, trials, total, squares = sums = np.zeros((4, k))
    for rows in pieces():
        n = np.ones(len(rows.reward)) if rows.trials is None else rows.trials
        terms = n > 0, n, rows.reward, rows.reward**2 / np.maximum(n, 1e-300)
        sums += [np.bincount(rows.action, each, k) for each in terms]
    mean = total / np.maximum(trials, 1e-300)
    expected = mean @ (size - 1)
    return np.sum(squares - total * mean) / expected if expected > 0 else 1.0
