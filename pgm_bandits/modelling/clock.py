"""A model's clock: how times fall into periods."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.durations import in_seconds, split_duration
from pgm_bandits.base.errors import RowError
from pgm_bandits.modelling import times

UNDATED = -1e15  # the period of rows that have no time, and of the oldest
BLOCK = 32  # old periods are pooled so many at a time, under the first one's number less a half
_MONDAY = 4 * times.DAY  # the first in 1970
_YEAR_ONE = -6e10  # seconds


class Period(float):
    """A period's own number, to pass where a time is expected."""


@dataclass(frozen=True)
class Clock:
    """Periods are ``count`` times a ``unit`` long. Without a unit, times are plain numbers.

    Period 0 begins at time 0 or in 1970. Days begin at midnight UTC, and weeks on Mondays.
    """

    count: float
    unit: str = ""

    @classmethod
    def of(cls, period: Any) -> "Clock":
        """From the ``period=`` of `compile`."""
        found: Any = None
        if isinstance(period, str):
            found = split_duration(period)
        elif isinstance(period, timedelta | np.timedelta64):
            found = np.timedelta64(period) / np.timedelta64(1, "s"), "s"
        elif isinstance(period, Real) and not isinstance(period, bool):
            found = period, ""
        if not found or not 1e-3 <= found[0] < 1e15 or (found[1] == "mo" and found[0] % 1):
            raise ValueError(
                'period must be a duration such as "1h", "1d", "1w" or "1mo" if times are dates, '
                f"or a positive number if they are numbers, not {period!r}"
            )
        return cls(float(found[0]), found[1])

    @property
    def period(self) -> str | float:
        """As `of` takes it."""
        return str(self) if self.unit else self.count

    def __str__(self) -> str:
        return f"{self.count:.15g}{self.unit}"

    @cached_property
    def length(self) -> float:
        return in_seconds(self.count, self.unit) if self.unit else self.count

    @cached_property
    def _origin(self) -> float:
        return _MONDAY * (bool(self.unit) and self.length % (7 * times.DAY) == 0)

    def period_of(self, time: Any) -> float:
        """That of one time."""
        if type(time) is Period:
            return time
        if self.unit and isinstance(time, datetime) and time == time:  # unlike pandas' NaT
            time = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
            return self._of_seconds(np.array([time])).item()
        if type(time) in (int, float) and self.unit != "mo":
            low, high = (1e8, 1e11) if self.unit else (-1e12, 1e12)
            if low < time < high:
                return float(math.floor((time - self._origin) / self.length + 1e-9))
        try:
            return self.periods([time]).item()
        except RowError as error:
            raise ValueError(error.problem) from None

    def periods(self, column: Any) -> Floats:
        """Those of a column of times. A bad one raises `RowError`."""
        values = times.seconds(column) if self.unit else times.as_numbers(column)
        if values is None:
            raise ValueError(
                f"the period is the number {self.count:g}, so times must be numbers; for dates, "
                'compile with a duration, such as period="1d"'
            )
        if values.ndim != 1:
            raise ValueError(f"time has shape {values.shape}; give one time for each row")
        if len(rows := np.flatnonzero(~np.isfinite(values))):
            raise RowError(int(rows[0]), "the time is missing", len(rows) - 1)
        return self._of_seconds(values)

    def _of_seconds(self, values: Floats) -> Floats:
        if self.unit == "mo":
            periods = np.floor(values).astype("M8[s]").astype("M8[M]").astype(float) // self.count
        else:
            periods = np.floor((values - self._origin) / self.length + 1e-9)
        is_undated = (values < _YEAR_ONE) & bool(self.unit)
        return np.where(is_undated, UNDATED, periods.clip(UNDATED, -UNDATED))

    def converted(self, periods: Floats, old: "Clock") -> Floats:
        """Another clock's periods as ours, each by its start."""
        if old == self:
            return periods
        converted, is_dated = periods.copy(), periods > UNDATED
        converted[is_dated] = self._of_seconds(old.seconds_at(np.ceil(periods[is_dated])))
        return converted

    def seconds_at(self, periods: Floats) -> Floats:
        if self.unit == "mo":
            return (periods * self.count).astype(int).astype("M8[M]").astype("M8[s]").astype(float)
        return periods * self.length + self._origin

    def start(self, period: float) -> Any:
        """When a period begins: a number, or a ``datetime64``."""
        time = self.seconds_at(np.ceil([period])).item()
        if not self.unit:
            return int(time) if time % 1 == 0 else time
        return np.datetime64(round(time), "s").astype("M8[m]" if time % times.DAY else "M8[D]")
