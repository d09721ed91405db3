"""Pick a preset, and its centre and size, from a log."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgm_bandits.base.arrays import Floats

POISSON_LIKE = (0.5, 2.0)  # variance over mean, within items


class UncheckedRows(NamedTuple):
    """A log's rows, unchecked: the model that is picked here checks them afterwards."""

    action: np.ndarray
    reward: Floats
    context: Floats | None
    weight: Floats | None
    trials: Floats | None


def choose_preset(rows: UncheckedRows) -> tuple[str, str]:
    """The preset's name, and the reason for it."""
    reward, trials = rows.reward, rows.trials
    if trials is not None:
        if np.all(trials == np.floor(trials)) and np.all(reward <= trials):
            return "clicks", "no reward is above its trials"
        return "counts", "the rewards are not successes out of whole trials"
    if np.isin(reward, (0, 1)).all():
        return "clicks", "every reward is 0 or 1"
    if reward.min() < 0 or np.any(reward != np.floor(reward)):
        return "gaussian", "the rewards are not counts"
    if reward.min() == 0 and POISSON_LIKE[0] <= _dispersion(rows) <= POISSON_LIKE[1]:
        return "counts", "the rewards are whole numbers that scatter as Poisson counts do"
    return "gaussian", "the rewards are whole numbers, but do not scatter as Poisson counts do"


def _dispersion(rows: UncheckedRows) -> float:
    item = pd.factorize(rows.action)[0]
    size = np.bincount(item)
    mean = np.bincount(item, rows.reward) / size
    expected = mean @ (size - 1)
    return np.sum((rows.reward - mean[item]) ** 2) / expected if expected else 1.0


def choose_settings(preset: str, rows: UncheckedRows) -> dict[str, Any]:
    """Where the data lie, so that the prior suits their units."""
    weight = np.ones(len(rows.reward)) if rows.weight is None else rows.weight.clip(0)
    if not weight.any():
        return {}
    settings: dict[str, Any] = {}
    if preset == "gaussian":
        settings["centre"], settings["size"] = _centre_and_size(rows.reward, weight)
    else:
        events = weight @ rows.reward.clip(0)
        trials = weight.sum() if rows.trials is None else weight @ rows.trials.clip(0)
        if preset == "clicks":
            settings["base_rate"] = float((min(events, trials) + 0.5) / (trials + 1))
        else:
            settings["base_rate"] = float((events + 0.5) / (trials or 1))
    if rows.context is not None:
        pairs = [_centre_and_size(column, weight) for column in rows.context.T]
        settings["context_centre"], settings["context_size"] = map(list, zip(*pairs, strict=True))
    return settings


def _centre_and_size(values: Floats, weight: Floats) -> tuple[float, float]:
    """Rounded to four digits of the size, so that the rows' order cannot change the prior."""
    values = values.clip(-1e100, 1e100)
    shift = np.average(values - values[0], weights=weight)
    mean = float(values[0] + shift)
    sd = math.sqrt(np.average((values - values[0] - shift) ** 2, weights=weight))
    size = sd or abs(mean) or 1.0
    digits = 3 - math.floor(math.log10(size))
    return round(mean, digits), round(size, digits)
