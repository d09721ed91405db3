"""What each item was shown and earned in the latest periods, as a follower learns it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.logs.identity import Hashes

ROW = np.dtype([("item", "<u8"), *((x, "<f8") for x in ("time", "n", "total", "squares"))])
_SUMS = ["n", "total", "squares"]
_PERIODS, _WIDEST, _HALVINGS = 8, 2 * 86_400.0, 22  # so it remembers up to 16 days
_MOST_LOOSE = 50_000  # rows that wait to be added up


class Recent(NamedTuple):
    """The sums of showings, of rewards and of their squares."""

    sums: Floats  # (3, K + 1): by the action's code, and last for what the model lacks
    starts: list[float]  # of the P periods
    busy: Ints  # (B,) codes
    by_period: Floats  # (3, P, B)


class Traffic:
    """Items go by the hash of their label, so that it outlives a change of catalogue.

    Periods start short, and double in length whenever there would be too many.
    """

    def __init__(self, rows: np.ndarray | None = None) -> None:
        self._parts, self._loose = [np.empty(0, ROW) if rows is None else rows], 0

    def add(self, times: Floats, items: Hashes, old: Sequence[float | None], new: Floats) -> None:
        """One thread at a time may add, and any may read."""
        rows, before = np.empty(len(items), ROW), np.array(old, float)
        rows["item"], rows["time"], rows["n"] = items, times, np.isnan(before)
        before = np.nan_to_num(before)
        rows["total"], rows["squares"] = new - before, new**2 - before**2
        self._parts, self._loose = [*self._parts, rows], self._loose + len(rows)
        if self._loose > _MOST_LOOSE or len(self._parts) > 1000:
            self._parts, self._loose = [self.rows()], 0

    def rows(self) -> np.ndarray:
        """One for each item and period, at the ``time`` of its first decision there."""
        rows = np.concatenate([part.view(np.uint8) for part in self._parts]).view(ROW)
        age = _periods_ago(rows["time"])
        if age.max(initial=0) >= _PERIODS:
            rows, age = rows.compress(age < _PERIODS), age[age < _PERIODS]
        cell, keys = pd.factorize(rows["item"] + age.astype(np.uint64))
        summed, first = np.empty(len(keys), ROW), np.full(len(keys), np.inf)
        np.minimum.at(first, cell, rows["time"].copy())
        summed["item"][cell], summed["time"] = rows["item"], first
        for name in _SUMS:
            summed[name] = np.bincount(cell, rows[name], len(keys))
        return summed

    def recent(self, items: pd.Index, fewest: int) -> Recent:
        """For the items with these hashes. Those with ``fewest`` showings are given by period."""
        rows, size = self.rows(), len(items) + 1
        code = items.get_indexer(rows["item"]) % size
        sums = np.array([np.bincount(code, rows[name], size) for name in _SUMS], float)
        busy = np.flatnonzero(sums[0, :-1] >= fewest)
        ages, period = np.unique(-_periods_ago(rows["time"]), return_inverse=True)
        starts = np.full(len(ages), np.inf)
        np.minimum.at(starts, period, rows["time"])
        by_period, is_busy = np.zeros((len(_SUMS), len(ages), len(busy))), np.isin(code, busy)
        for own, name in zip(by_period, _SUMS, strict=True):
            own[period[is_busy], busy.searchsorted(code[is_busy])] = rows[name][is_busy]
        return Recent(sums, starts.tolist(), busy, by_period)


def _periods_ago(times: Floats) -> Ints:
    first, last = (times.min(), times.max()) if len(times) else (0.0, 0.0)
    widths = _WIDEST / 2.0 ** np.arange(_HALVINGS, -1, -1)
    width = next((x for x in widths if last // x - first // x < _PERIODS), _WIDEST)
    return (np.floor(last / width) - np.floor(times / width)).astype(np.int64)
