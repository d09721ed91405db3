"""The one rule that picks a family of rewards for a log."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

POISSON_LIKE = (0.5, 2.0)  # variance over mean, within items

# The log's rows, as often as asked and in pieces that are not empty. Each has the arrays
# ``action`` (codes), ``reward`` and ``trials``, which is None if the log has none.
Pieces = Callable[[], Iterable[Any]]


def choose_family(pieces: Pieces) -> tuple[str, str]:
    """The family's name, which is also its preset's, and the reason for it."""

    def always(test: Callable[[Any], Any]) -> bool:
        return all(np.all(test(rows)) for rows in pieces())

    if not always(lambda rows: rows.trials is None):
        if always(lambda x: _is_whole(x.trials) & (x.reward <= x.trials)):
            return "clicks", "no reward is above its trials"
        return "counts", "the rewards are not successes out of whole trials"
    if always(lambda rows: (rows.reward == 0) | (rows.reward == 1)):
        return "clicks", "every reward is 0 or 1"
    if not always(lambda rows: _is_whole(rows.reward) & (rows.reward >= 0)):
        return "gaussian", "the rewards are not counts"
    has_zero = not always(lambda rows: rows.reward > 0)
    if has_zero and POISSON_LIKE[0] <= _dispersion(pieces) <= POISSON_LIKE[1]:
        return "counts", "the rewards are whole numbers that scatter as Poisson counts do"
    return "gaussian", "the rewards are whole numbers, but do not scatter as Poisson counts do"


def _is_whole(values: Any) -> np.ndarray:
    return values == np.floor(values)


def _dispersion(pieces: Pieces) -> float:
    k = max(rows.action.max() for rows in pieces()) + 1
    size, total = np.zeros((2, k))
    for rows in pieces():
        size += np.bincount(rows.action, minlength=k)
        total += np.bincount(rows.action, rows.reward, k)
    mean = total / np.maximum(size, 1)
    expected = mean @ (size - 1)
    scatter = sum(np.sum((rows.reward - mean[rows.action]) ** 2) for rows in pieces())
    return scatter / expected if expected else 1.0
