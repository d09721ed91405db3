"""Times as people write them, as seconds since 1970. One without a zone is taken as UTC."""

import re
import warnings
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.errors import RowError
from pgm_bandits.modelling.contexts import factorise, is_missing

DAY = 86_400.0
_SPREADSHEET = 36_526, 58_441  # its days from 2000 to 2060
_SPREADSHEET_1970 = 25_569
_COUNTED = 10_000  # below this a number counts days or weeks, and is no date
_DAY_AND_MONTH = re.compile(r"(?:[A-Za-z]+,? )?(\d\d?)([-/.])(\d\d?)\2(?:\d\d){1,2}(?!\d)")
_HAS_YEAR = r"\d{4}|\d\d?[-/. ]\w+[-/. ]\d\d"
_FORMS = "Write it as 2024-05-31, 2024-05-31T12:00:00Z, or seconds since 1970"


class AmbiguousDates(ValueError):
    """Dates such as 03/04/2024, of which none tells whether the day or the month comes first."""

    def __init__(self, example: str) -> None:
        self.problem = (
            f"nothing tells whether the day or the month is first in dates like {example}"
        )
        super().__init__(f"{self.problem}; write them as year-month-day")


def as_numbers(times: Any) -> Floats | None:
    """A column of numbers or of their text, with NaN where one is missing. None for any other."""
    array = np.asarray(times)
    if array.dtype.kind in "mMb":
        return None
    try:
        return array.astype(float)
    except (TypeError, ValueError):
        return None


def seconds(times: Any, day_first: bool | None = None) -> Floats:
    """Of a column, with NaN where a time is missing. One that cannot be read raises `RowError`."""
    if getattr(getattr(times, "dtype", None), "tz", None):
        times = getattr(times, "dt", times).tz_convert(None)
    if (array := np.asarray(times)).dtype.kind == "M":
        return (array.astype("M8[ms]") - np.datetime64(0, "ms")) / np.timedelta64(1, "s")
    if (numbers := as_numbers(array)) is not None:
        return _of_numbers(numbers)
    index, values = factorise(array.astype(object))
    found = np.append(_of_text(values, day_first), np.nan)
    is_unread = np.append([not is_missing(x) and x != "" for x in values], False) & np.isnan(found)
    if len(rows := np.flatnonzero(is_unread[index])):
        problem = f"the time {values[index[rows[0]]]!r} is not a date. {_FORMS}"
        raise RowError(int(rows[0]), problem, len(rows) - 1)
    return found[index]


def are_dates(numbers: Floats) -> bool:
    """Whether these can be read as dates, rather than as the numbers of days or weeks."""
    return not 0 < np.nanmax(np.abs(numbers), initial=0) < _COUNTED


def _of_numbers(numbers: Floats) -> Floats:
    """Seconds or finer units since 1970, dates such as 20240531, or a spreadsheet's days."""
    if not are_dates(numbers):
        raise ValueError(
            f"a time of {np.nanmax(numbers):g} is not a date, and the period is a duration; give "
            "dates, or for numbered days or weeks make the period a number, such as 1"
        )
    size, known = np.abs(numbers), numbers[~np.isnan(numbers)]
    is_in_days = len(known) and _SPREADSHEET[0] <= np.median(known) <= _SPREADSHEET[1]
    if is_in_days and known.max() < 2 * _SPREADSHEET[1]:
        return np.round((numbers - _SPREADSHEET_1970) * DAY)
    found = numbers / 1e3 ** np.searchsorted([1e11, 1e14, 1e17], size)
    is_spelled = (numbers > 19_000_000) & (numbers < 22_000_000) & (numbers % 1 == 0)
    if is_spelled.any() and is_spelled.sum() >= len(known) / 2:
        found[is_spelled] = seconds([f"{x:.0f}T00" for x in numbers[is_spelled]])
    return found


def day_comes_first(values: list[Any]) -> bool | None:
    """Of dates such as 31/05/2024. None if there are none, or the order makes no difference."""
    found = {x.groups() for x in map(_DAY_AND_MONTH.match, map(str, values)) if x}
    if any(int(first) > 12 for first, _, _ in found):
        return True
    if any(int(second) > 12 for _, _, second in found):
        return False
    if found and all(mark == "." for _, mark, _ in found):  # as nobody puts the month first
        return True
    if unclear := sorted(x for x in found if int(x[0]) != int(x[2])):
        raise AmbiguousDates("".join(unclear[0]))
    return None


def _of_text(values: list[Any], day_first: bool | None) -> Floats:
    """Of distinct values, with NaN for any that is no date."""
    import pandas as pd

    text = pd.Series(values, dtype=object).astype(str).str.strip()
    found, is_open = np.full(len(text), np.nan), np.array(text.str.contains(_HAS_YEAR, na=False))
    is_numbered = np.array(text.str.match(_DAY_AND_MONTH.pattern, na=False))

    def read(which: Any, spelled: Any, **how: Any) -> None:
        if (which := which & is_open).any():
            with warnings.catch_warnings():  # about the formats that it has guessed
                warnings.simplefilter("ignore")
                moments = pd.to_datetime(spelled[which], errors="coerce", utc=True, **how)
            found[which] = seconds(moments)
            is_open[which] = np.isnan(found[which])

    read(~is_numbered, text, format="ISO8601")
    read(~is_numbered, text + "-1", format="%G-W%V-%u")
    day_first = bool(day_comes_first(list(text[is_numbered])) if day_first is None else day_first)
    for form in None, "mixed":  # the first value's format is far quicker, and mostly serves all
        read(is_numbered, text, format=form, dayfirst=day_first)
        read(~is_numbered, text, format=form)
    return found
