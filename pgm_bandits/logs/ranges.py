"""Refuse a number that is absurd for its model, such as a timestamp among rewards near 10.

One such row outweighs any number of good ones. A value is absurd if it is a thousand times as
large as any that the model has seen or expects, so an order of 100 times the usual size is data.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pgm_bandits.agent.hierts import HierTS, learner_of
from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.errors import RowError
from pgm_bandits.logs.columns import Columns
from pgm_bandits.logs.reading import Log
from pgm_bandits.logs.states import Notes

FAR = 1000
FEWEST = 3  # values that show what is ordinary
_OCTAVES = 1100  # on either side of 1, which hold every float

Limits = dict[str, float]  # the largest size allowed: for "reward", and each number of the context


def limits_of(agent: HierTS) -> Limits:
    """From the model's settings, its evidence and ``--largest``. What has no basis is left out."""
    learner, notes = learner_of(agent), Notes.of(agent)
    settings, extent, width = notes.settings, learner.evidence.extent, notes.context.width
    units = {"reward": (settings.get("centre", 0), settings.get("size", 1))}
    if learner.compiled.checks.takes_trials:
        units["reward"] = settings.get("base_rate", 0), 1
    elif spreads := [
        *np.ravel(settings.get("scales") or []),
        *filter(None, [settings.get("noise")]),
    ]:
        units["reward"] = units["reward"][0], max(units["reward"][1], *spreads)
    seen = {"reward": max(-extent.lowest, extent.highest, 0)}
    largest = np.abs(learner.evidence.rows().context).max(axis=0, initial=0) if width else []
    for j, name in enumerate(notes.context_names()):
        if not notes.context.sizes[j]:
            given = settings.get("context_centre", 0), settings.get("context_size", 1)
            own = [np.broadcast_to(each, width)[j] for each in given]
            units[name], seen[name] = settings.get("units", {}).get(name, own), largest[j]
    limits = {
        # Zeros alone say nothing of the scale.
        name: FAR * max(seen[name], abs(centre) + 4 * size) * (1 if seen[name] else FAR)
        for name, (centre, size) in units.items()
        if settings or seen[name]
    }
    return limits | notes.read("habits").get("largest", {})


def by_role(given: Limits, columns: Columns) -> Limits:
    """``--largest``, in which the reward may go by its column's name."""
    return {"reward" if name == columns.reward else name: value for name, value in given.items()}


def require_within(limits: Mapping[str, float], name: str, values: Any) -> None:
    """Raise `RowError` for the first absurd one among these values of ``name``."""
    values, limit = np.atleast_1d(values), limits.get(name, math.inf)
    if len(values) and max(values.max(), -values.min()) > limit:
        rows = np.flatnonzero(np.abs(values) > limit)
        problem = (
            f"{name} is {values[rows[0]]:g}, far beyond the others, and the limit is {limit:.3g}. "
            f"Correct it, or allow it with --largest {name}={2 * abs(values).max():.1g}"
        )
        raise RowError(int(rows[0]), problem, len(rows) - 1)


def limit_among(pieces: Iterable[Floats]) -> float:
    """Where no model says what to expect: the limit that a wide gap above most values shows."""
    counts = np.zeros(2 * _OCTAVES, int)
    for values in pieces:
        counts += np.bincount(np.frexp(values[values != 0])[1] + _OCTAVES, minlength=len(counts))
    octaves = np.flatnonzero(counts)
    below = counts[octaves].cumsum()[:-1]
    is_gap = (np.diff(octaves) > math.log2(FAR)) & (below >= max(FEWEST, counts.sum() / 2))
    return FAR * 2.0 ** (octaves[is_gap.argmax()] - _OCTAVES) if is_gap.any() else math.inf


def check_logs(logs: Sequence[Log], limits: Mapping[str, float]) -> None:
    """Name the line of an absurd value. A column without a limit is judged by its own values."""
    for name in ["reward", *logs[0].columns.context_numbers] if logs else []:
        limit = limits.get(name) or limit_among(x for log in logs for x in _values(log, name))
        for log in logs:
            if any(max(x.max(), -x.min()) > limit for x in _values(log, name)):
                with log.naming_lines():
                    require_within({name: limit}, name, np.concatenate([*_values(log, name)]))


def _values(log: Log, name: str) -> Iterator[Floats]:
    """A total counts by the trial, and a rate below 1 as 1, since rates lie far apart by right."""
    for rows in log.pieces():
        if name != "reward":
            is_named = isinstance(rows.context, dict)
            yield (
                rows.context[name] if is_named else rows.context[:, log.columns.context.index(name)]
            )
        elif rows.trials is None:
            yield rows.reward
        else:
            yield np.maximum(rows.reward / np.maximum(rows.trials, 1), 1)
