"""What tells a log's rows apart, and the hashes by which a state knows them again.

The hashes are pandas' own. State files hold them, so their values must never change.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.core.util.hashing import combine_hash_arrays
from pandas.util import hash_array

from pgm_bandits.base.names import names_events, suggests, words
from pgm_bandits.logs.columns import EXPORT, Columns, split
from pgm_bandits.tables.numbers import holds_numbers
from pgm_bandits.tables.table import RawTable, as_text, column_key, holds

Hashes = NDArray[np.uint64]

_ISO_DATE = r"^\d{4}-\d\d-\d\d"
_DATE = (
    r"^([A-Za-z]+,? )?(\d{4}-W?\d\d|\d{4}[/.]\d\d?[/.]\d|\d\d?[-/.]\d\d?[-/.]\d\d"
    r"|[A-Za-z]{3,}\.? \d\d?,? \d{4}|\d\d?[ -][A-Za-z]{3,}\.?[ -]\d\d)"
)
_EPOCH = r"^\d{8,19}(\.\d+)?$"  # or a date such as 20240501
_TOP = 200  # rows


class Kind(Enum):
    """How far a row's stamp can be trusted."""

    NAMED = auto()  # by --event: each row has its own
    EXPORT = auto()  # a decision's id, which the rows of its slate share
    TOTALS = auto()  # a report's date, with the item and context
    GUESSED = auto()  # from columns that look like times and ids


class Identity(NamedTuple):
    """The columns whose cells make a row's *stamp*."""

    kind: Kind
    ids: Sequence[str]
    times: Sequence[str] = ()
    others: Sequence[str] = ()  # of a report: those that may split an item's day, such as a device
    is_dated: bool = False  # by the calendar, and not by a number that may start again

    @property
    def is_given(self) -> bool:
        return self.kind in (Kind.NAMED, Kind.EXPORT)

    @property
    def by(self) -> list[str]:
        """Logs with the same have stamps that can be compared."""
        names = [*map(column_key, [*self.ids, *self.times, *self.others])]
        return names + ["(item)"] * (self.kind is Kind.TOTALS)


def identify(table: RawTable, columns: Columns) -> Identity | None:
    """From the first rows. None if nothing tells them apart, or ``--event ""`` says so."""
    if columns.event == "":
        return None
    if holds(table.names, EXPORT) and "id" not in columns.context and columns.event in (None, "id"):
        return Identity(Kind.EXPORT, ["id"])
    if columns.event:
        return Identity(Kind.NAMED, split(columns.event))
    read = [*split(columns.action), *set(columns.numeric) - set(columns.context)]
    top = top_cells(table, read)
    # What comes with a late reward, or with each download, differs when the row comes again.
    lasting = [name for name in top if not suggests(name, "outcome", "upkeep")]
    times, is_dated = _times({name: top[name] for name in lasting})
    if not times:
        times, is_dated = _times({x: top[x] for x in top if not suggests(x, "upkeep")})
    ids = [name for name in lasting if names_events(name) and _mostly(top[name], ".")]
    if proper := [name for name in ids if words(name) != ["id"]]:
        return Identity(Kind.GUESSED, proper)
    ids += [name for name in lasting if words(name)[1:][-1:] == ["id"]] if times else []
    if columns.trials or columns.failures:
        texts = [name for name in lasting if name in ids or not holds_numbers(top[name])]
        others = [name for name in texts if name not in times]
        return Identity(Kind.TOTALS, [], times, others, is_dated) if times else None
    return Identity(Kind.GUESSED, ids, times, is_dated=is_dated) if ids or times else None


def top_cells(table: RawTable, others: Sequence[str]) -> dict[str, pa.Array]:
    """The first rows of each column that has a name of its own, and is none of the ``others``."""
    keys, rows = [*map(column_key, table.names)], np.arange(min(len(table), _TOP))
    return {
        name: as_text(table.column(name).take(np.setdiff1d(rows, table.totals)))
        for key, name in sorted(zip(keys, table.names, strict=True))
        if key and keys.count(key) == 1 and not holds(others, [name])
    }


def holds_dates(name: str, cells: pa.Array) -> bool:
    """As text, or under a name that says so, as numbers."""
    is_named = suggests(name, "moment") or words(name)[-1:] == ["at"]
    return _mostly(cells, _DATE) or (is_named and _mostly(cells, _EPOCH))


def _times(top: dict[str, pa.Array]) -> tuple[list[str], bool]:
    """The columns that say when, and whether one of them holds dates."""
    dates = [name for name, cells in top.items() if holds_dates(name, cells)]
    parts = [
        name
        for name, cells in top.items()
        if all(suggests(x, "moment", "time") or x == "of" for x in words(name))
        if _mostly(cells, r"\d")
    ]
    # An hour or a weekday alone comes round again too soon.
    if dates or any(not re.search("(?i)hour|minute|weekday|of", name) for name in parts):
        return [name for name in top if name in dates or name in parts], bool(dates)
    return [], False


def _mostly(cells: pa.Array, pattern: str) -> bool:
    return (pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0) > 0.9


def distinct(cells: pa.Array) -> tuple[pa.Array, np.ndarray | slice]:
    """The column as ``values[index]``, with each value once if that saves work."""
    if len(cells) <= 4096 or len(cells[:4096].unique()) > 2048:
        return cells, slice(None)
    coded = cells.dictionary_encode()
    return coded.dictionary, coded.indices.to_numpy().astype(np.intp)


def hash_text(cells: pa.Array) -> Hashes:
    """Bytes hash as their text does, and are far quicker to make."""
    cells, index = distinct(cells)
    return hash_array(np.asarray(cells.cast(pa.large_binary())), categorize=False)[index]


def hash_cells(cells: pa.Array) -> Hashes:
    is_float = pa.types.is_floating(cells.type)
    return hash_array(np.asarray(cells)) if is_float else hash_text(as_text(cells))


def iso_columns(table: RawTable) -> set[str]:
    """The keys of the columns of dates or moments that are spelled as ISO 8601 has it."""
    top = table.take(np.setdiff1d(np.arange(min(len(table), _TOP)), table.totals))
    pairs = zip(top.names, top.columns, strict=True)
    return {column_key(name) for name, cells in pairs if _mostly(as_text(cells), _ISO_DATE)}


def read_moments(cells: pa.Array) -> np.ndarray:
    """In UTC and microseconds, with NaT for what is not spelled as ISO 8601 has it."""
    cells = as_text(cells)
    has_zone = _mostly(cells[:1], r":.*[-+Z]")
    try:
        return np.asarray(cells.cast(pa.timestamp("us", "UTC" if has_zone else None)))
    except pa.ArrowInvalid:
        moments = pd.to_datetime(cells.to_pandas(), errors="coerce", utc=True, format="ISO8601")
        return moments.dt.tz_localize(None).to_numpy("datetime64[us]")


def hash_moments(cells: pa.Array) -> Hashes:
    """One hash for a moment, however many digits and whichever zone its ISO spelling has."""
    hashes = hash_array(values := read_moments(cells))
    is_text = np.isnat(values)
    return np.where(is_text, hash_text(as_text(cells)), hashes) if is_text.any() else hashes


def hash_rows(columns: Sequence[Hashes]) -> Hashes:
    """One hash from each row's cells, as ``pandas.util.hash_pandas_object`` makes it."""
    return combine_hash_arrays(iter(columns), len(columns))
