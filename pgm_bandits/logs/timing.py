"""Which columns of a log say when its rows happened, and which period suits them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.errors import RowError
from pgm_bandits.base.names import suggests, words
from pgm_bandits.logs.columns import Columns, split
from pgm_bandits.logs.identity import distinct, holds_dates, read_moments, top_cells
from pgm_bandits.modelling import times
from pgm_bandits.modelling.clock import Clock
from pgm_bandits.tables.opening import TableFile
from pgm_bandits.tables.table import TEXT, RawTable, holds

_COUNTS = ("year", "month", "period", "week", "day")  # the coarsest first, as finer ones may repeat
_OF_COUNTS = {"no", "nr", "num", "number", "index", "id"}
_OTHER_DATES = re.compile(  # of a visitor, an item or a delivery, and not of the row
    r"birth|dob|sign|regist|launch|releas|expir|join|since|first|last|end|due|deliver|ship|list"
)
_MOST_NUMBERED = 2_000  # periods; a column with more steps than this counts something finer
_LONG_AGO = -1e30  # a row without a time counts among the oldest


@dataclass(frozen=True)
class Timing:
    """Where one file has its times."""

    names: list[str]  # one column, or the parts of a date
    is_dated: bool  # or else numbered
    day_first: bool | None = None

    @classmethod
    def find(cls, file: TableFile, columns: Columns, is_dated: bool | None) -> "Timing | None":
        """The columns that were named, or else the likeliest of this kind, if there are any."""
        if columns.time == "":
            return None
        top = top_cells(file.top, [x for x in columns.names() if x not in split(columns.time)])
        if columns.time:
            names = [columns.time] if file.top.has(columns.time) else split(columns.time)
            numbers = times.as_numbers(_cells(file.top, names).drop_null())
            is_dated = numbers is None or times.are_dates(numbers) if is_dated is None else is_dated
            found = cls(names, is_dated)
        elif is_dated is not False and (names := _dates(top)):
            found = cls(names, True)
        elif not is_dated and (names := _counts(top)):
            found = cls(names, False)
        else:
            return None
        return cls(names, found.is_dated, found.is_dated and _day_first(file, names, columns.dates))

    def read(self, table: RawTable) -> Floats:
        """Seconds since 1970, or the numbers themselves, with NaN where there is none."""
        if pa.types.is_timestamp((first := table.column(self.names[0])).type):
            return times.seconds(first)
        cells, index = distinct(pc.if_else(_is_total(table), None, _cells(table, self.names)))
        try:
            return self._values(cells)[index]
        except RowError as error:
            row = int(np.flatnonzero(np.arange(len(cells))[index] == error.row)[0])
            remedy = "Correct it, name another column with --time, or fit with --period none."
            raise table.error(row, f"{error.problem}. {remedy}") from None

    def _values(self, cells: pa.Array) -> Floats:
        if not self.is_dated:
            is_bad = pc.invert(pc.match_substring_regex(cells, r"^-?\d+(\.\d*)?(e\+?\d+)?$"))
            if (row := pc.index(is_bad, True).as_py()) >= 0:
                raise RowError(row, f"the time {cells[row].as_py()!r} is not a number")
            return np.asarray(cells.cast(pa.float64()))
        if pc.all(pc.match_substring_regex(cells, r"^\d{4}-\d\d-\d\d")).as_py():
            found = times.seconds(read_moments(cells))  # which is many times quicker
            if np.isnan(found).sum() == cells.null_count:
                return found
        return times.seconds(cells, self.day_first)

    def as_times(self, values: Floats) -> Any:
        """What `read` gave, as a model takes it."""
        if not self.is_dated:
            return np.nan_to_num(values, nan=_LONG_AGO)
        return (1e3 * np.nan_to_num(values, nan=-6.2e10)).round().astype("M8[ms]")

    def clock(self, values: Floats) -> Clock:
        """The one that suits these times: a report's own step, and else a day, or an hour."""
        known = np.unique(values[~np.isnan(values)])
        if not self.is_dated:
            return _numbered(known)
        if len(known) < 3:
            return Clock(1, "d")
        days = np.median(np.diff(known)) / times.DAY
        if np.ptp(np.quantile(known, [0.05, 0.95])) < 2 * times.DAY:
            return Clock(1, "h" if len(np.unique(known // 3_600)) >= 3 and days < 0.5 else "d")
        if len(np.unique(known % times.DAY)) > 2:  # moments, which no step makes a report's
            return Clock(1, "d")
        if days > 27:
            return Clock(round(days / 30.4), "mo")
        return Clock(round(days / 7), "w") if round(days) % 7 == 0 < days - 1 else Clock(1, "d")


def _numbered(known: Floats) -> Clock:
    steps = np.diff(known)
    step = float(np.median(steps)) if len(steps) else 1.0
    if len(known) > _MOST_NUMBERED or not np.allclose(steps / step, np.round(steps / step)):
        step = max(10.0 ** math.floor(math.log10(np.ptp(known) / 10)), float(steps.min()))
    return Clock(max(step, 1e-3))


def _is_total(table: RawTable) -> np.ndarray:
    return np.isin(np.arange(len(table)), table.totals)


def _cells(table: RawTable, names: Sequence[str]) -> pa.Array:
    """Year, month and day are joined as a date, and a date and its hour as a moment."""
    parts = [pc.if_else(pc.equal(x, ""), None, x) for x in map(table.text, names)]
    is_date = all(suggests(name, "time") or words(name) == ["day"] for name in names)
    return pc.binary_join_element_wise(*parts, pa.scalar("-" if is_date else " ", TEXT))


def _dates(top: dict[str, pa.Array]) -> list[str]:
    """A column of the rows' own dates. One that is named for nothing but time comes first."""

    def doubt(name: str) -> tuple[bool, bool, bool]:
        is_plain = all(suggests(word, "moment", "time") for word in words(name))
        return not is_plain, suggests(name, "outcome"), not suggests(name, "moment", "time")

    names = [
        name for name, cells in top.items() if holds_dates(name, cells) or _is_serial(name, cells)
    ]
    names = [x for x in names if not suggests(x, "upkeep")]
    names = [x for x in names if not any(map(_OTHER_DATES.match, words(x)))]
    parts = {"".join(words(name)): name for name in top}
    if not names and holds(parts, ["year", "month"]):
        names = [parts[x] for x in ("year", "month", "day") if x in parts]
        return names if all(_is_whole(top[x]) for x in names) else []
    return sorted(names, key=doubt)[:1]


def _counts(top: dict[str, pa.Array]) -> list[str]:
    """A column that numbers the days, weeks or the like."""
    for unit in _COUNTS:
        for name, cells in top.items():
            if [x for x in words(name) if x not in _OF_COUNTS] == [unit] and _is_whole(cells):
                return [name]
    return []


def _is_serial(name: str, cells: pa.Array) -> bool:
    """A spreadsheet's dates, where it has been saved with them as numbers."""
    is_recent = pc.match_substring_regex(cells, r"^[45]\d{4}(\.\d+)?$")
    return suggests(name, "moment") and (pc.mean(is_recent).as_py() or 0) > 0.9


def _is_whole(cells: pa.Array) -> bool:
    return (pc.mean(pc.match_substring_regex(cells, r"^\d{1,4}(\.0)?$")).as_py() or 0) > 0.9


def _day_first(file: TableFile, names: list[str], usual: str | None) -> bool | None:
    """The whole file may be needed to tell. Where it cannot, the ``usual`` order holds."""
    doubt = None
    for table in file.pieces(is_data=lambda _: True):
        dates = pc.extract_regex(_cells(table, names), r"^(?P<date>\D*\d+\D\d+\D\d+)")
        try:
            order = times.day_comes_first(pc.struct_field(dates, "date").unique().to_pylist())
        except times.AmbiguousDates as error:
            doubt = error
        else:
            if order is not None or doubt is None:
                return usual == "dmy" if order is None and usual else order
    if doubt and usual is None:
        raise ValueError(f"{file.path}: {doubt.problem}. Say which, with --dates dmy or mdy.")
    return usual == "dmy"
