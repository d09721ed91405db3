"""Pick a preset, and its centre and size, from logs that are read a piece at a time."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.cli.files.log_files import LogFile, UncheckedRows
from pgm_bandits.cli.files.numbers import loose_numbers
from pgm_bandits.cli.files.tables import as_text

POISSON_LIKE = (0.5, 2.0)  # variance over mean, within items
LIKE_TRIALS = re.compile(
    r"(?i)impr|\bimps?\b|trials|views|shown|exposure|visit|sessions|sends|\bsent\b|delivered"
)

RowPieces = Callable[[], Iterable[UncheckedRows]]  # none of them empty


def unused_trials(log: LogFile) -> str | None:
    """A column that looks like the trials of a log of totals, if none was named."""
    names = [x for x in log.file.names if LIKE_TRIALS.search(x.replace("_", " "))]
    if log.columns.trials or log.columns.failures or log.columns.weight or not names:
        return None
    top = next(log.file.pieces())
    rows = np.flatnonzero(log.used[: min(len(top), 1000)])
    reward = log.get(f"number {log.columns.reward}", rows)
    for name in names if len(rows) and reward.min() >= 0 and reward.max() > 1 else []:
        cells = as_text(top.columns[top.names.index(name)].take(rows))
        trials = np.fmax(*loose_numbers(cells))
        if np.mean(reward <= trials) > 0.9 and np.any(reward < trials):
            return name
    return None


def choose_preset(pieces: RowPieces) -> tuple[str, str]:
    """The preset's name, and the reason for it."""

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


def _dispersion(pieces: RowPieces) -> float:
    k = max(rows.action.max() for rows in pieces()) + 1
    size, total = np.zeros((2, k))
    for rows in pieces():
        size += np.bincount(rows.action, minlength=k)
        total += np.bincount(rows.action, rows.reward, k)
    mean = total / np.maximum(size, 1)
    expected = mean @ (size - 1)
    scatter = sum(np.sum((rows.reward - mean[rows.action]) ** 2) for rows in pieces())
    return scatter / expected if expected else 1.0


def choose_settings(preset: str, pieces: RowPieces) -> dict[str, Any]:
    """Where the data lie, so that the prior suits their units."""
    origin, total, events, trials = None, 0.0, 0.0, 0.0
    sums: Any = 0.0  # of the reward and each context column about the origin, and of their squares
    for rows in pieces():
        weight = np.ones(len(rows.reward)) if rows.weight is None else _bounded(rows.weight, 0)
        if not weight.any():
            continue
        values = _bounded(
            np.vstack([rows.reward, *([] if rows.context is None else rows.context.T)])
        )
        origin = values[:, weight.argmax()] if origin is None else origin
        shifted = values - origin[:, None]
        sums += np.array([shifted @ weight, shifted**2 @ weight])
        total += weight.sum()
        events += float(weight @ values[0].clip(0))
        trials += float(weight.sum() if rows.trials is None else weight @ _bounded(rows.trials, 0))
    if origin is None:
        return {}
    shift, square = sums / total
    spread = np.sqrt(np.maximum(square - shift**2, 0))
    centres, sizes = zip(*map(_rounded, (origin + shift).tolist(), spread.tolist()), strict=True)
    settings: dict[str, Any] = {"centre": centres[0], "size": sizes[0]}
    if preset == "clicks":
        settings = {"base_rate": float((min(events, trials) + 0.5) / (trials + 1))}
    elif preset == "counts":
        settings = {"base_rate": float((events + 0.5) / (trials or 1))}
    if len(centres) > 1:
        settings |= {"context_centre": list(centres[1:]), "context_size": list(sizes[1:])}
    return settings


def _bounded(values: Floats, lowest: float = -1e100) -> Floats:
    """A bad row must not stop the choice, since the model that is chosen will name its line."""
    return np.nan_to_num(values.clip(lowest, 1e100), copy=False)


def _rounded(mean: float, sd: float) -> tuple[float, float]:
    """A centre and size, to four digits of the size, so that the rows' order cannot change them."""
    size = sd or abs(mean) or 1.0
    digits = 3 - math.floor(math.log10(size))
    return round(mean, digits), round(size, digits)
