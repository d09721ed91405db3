"""Turn a table's text into numbers, or name the line that stands in the way."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgm_bandits.base.arrays import Arrays, Floats
from pgm_bandits.tables.table import RawTable, as_text

MARKS = ".,"
CURRENCY = "[$€£¥₹]"
SPACING = " '’\u00a0\u202f\u2009"  # these only ever separate thousands
RESPELLINGS = {
    "^(true|t|yes|y)$": "1",
    "^(false|f|no|n)$": "0",
    "−": "-",
    f"[{SPACING}]*{CURRENCY}[{SPACING}]*": "",
}
SAMPLE = 200  # cells, which nearly always show the decimal mark


def read_numbers(table: RawTable, names: Sequence[str], decimal: str | None = None) -> Arrays:
    """The named columns of a whole table."""
    return NumberReader(decimal).read(table, names)


def holds_numbers(cells: pa.Array) -> bool:
    """Whether most of a column's distinct values are numbers, so that the rest are mistakes."""
    distinct = as_text(cells).unique()[:SAMPLE]
    is_number = ~np.isnan(loose_numbers(distinct.filter(pc.not_equal(distinct, "")))).all(axis=0)
    return bool(2 * is_number.sum() > is_number.size)


def loose_numbers(cells: pa.Array) -> Floats:
    """``(2, n)``: the values under each decimal mark, with NaN where a cell cannot have it."""
    coded = cells.dictionary_encode()
    text = pc.utf8_lower(coded.dictionary)
    for pattern, replacement in RESPELLINGS.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    unit = np.where(pc.ends_with(text, "%"), 100.0, 1.0)
    text = pc.replace_substring_regex(text, f"[{SPACING}]*%$", "")
    text = pc.replace_substring_regex(text, r"^\((.*)\)$|^(.+)-$", r"-\1\2")  # as accountants do
    return (np.array([_parse(text, mark) for mark in MARKS]) / unit)[:, coded.indices.to_numpy()]


def _parse(text: pa.Array, mark: str) -> Floats:
    separator = f"[{MARKS.replace(mark, '')}{SPACING}]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{2,3}})*{separator}[0-9]{{3}})"
    number = rf"^[+-]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?$"
    valid = pc.if_else(pc.match_substring_regex(text, number), text, None)
    bare = pc.replace_substring(pc.replace_substring_regex(valid, separator, ""), ",", ".")
    return np.asarray(bare.cast(pa.float64()))


class NumberReader:
    """Reads the pieces of one file, for all of which one decimal mark holds.

    The cells prove the mark: ``1.234`` proves nothing; ``1.23`` and ``0.234`` do.
    """

    def __init__(self, decimal: str | None = None) -> None:
        self._given = decimal
        self._proof: dict[str, tuple[str, str]] = {}  # by mark: a place, and what stands there
        self._currency: dict[str, str] = {}  # by column

    @property
    def _mark(self) -> str | None:
        return self._given or next(iter(self._proof), None)

    def read(self, table: RawTable, names: Sequence[str]) -> dict[str, Floats]:
        readings = {name: self._readings(table, name) for name in dict.fromkeys(names)}
        if self._mark is None:
            self._presume_a_point(table, readings)
        return {name: values[-(self._mark == ",")] for name, values in readings.items()}

    def _readings(self, table: RawTable, name: str) -> Floats:
        """A row of values for each mark, or only one row if the mark does not matter."""
        cells = table.column(name)
        is_typed = pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type)
        if pa.types.is_floating(cells.type) or (is_typed and not cells.null_count):
            return np.asarray(cells, np.float64)[None]
        cells = as_text(cells)
        try:
            pointed = pc.replace_substring(cells, ",", ".") if self._mark == "," else cells
            values = np.asarray(pointed.cast(pa.float64()))
        except pa.ArrowInvalid:
            return self._spelled(table, name, cells)
        is_open = self._mark != "." and pc.any(pc.match_substring(cells, ".")).as_py()
        if is_open and self._mark is None and np.isfinite(values).all():
            self._spelled(table, name, cells[:SAMPLE])
        is_plain = (self._mark == "." or not is_open) and np.isfinite(values).all()
        return values[None] if is_plain else self._spelled(table, name, cells)

    def _spelled(self, table: RawTable, name: str, cells: pa.Array) -> Floats:
        self._check_currency(table, name, cells)
        values = loose_numbers(cells)
        is_bad = np.isnan(values)
        is_unread = is_bad[MARKS.index(self._given)] if self._given else is_bad.all(axis=0)
        if (bad := np.setdiff1d(np.flatnonzero(is_unread), table.totals)).size:
            cell = cells[bad[0]].as_py()
            how = f" with the decimal mark {self._given!r}" if self._given else ""
            problem = (
                f"{name} is {cell[:60]!r}, not a number{how}." if cell else f"{name} is empty."
            )
            raise table.error(bad[0], f"{problem} Correct the row or remove it.", bad[1:])
        values[:, is_unread] = 0.0
        for mark, proves in zip(MARKS, is_bad[::-1] & ~is_unread, strict=True):
            if mark not in self._proof and proves.any():
                row = int(proves.argmax())
                self._proof[mark] = table.place(row), f"{name} is {cells[row].as_py()!r}"
        if len(self._proof) == 2:
            point, comma = self._proof["."], self._proof[","]
            raise ValueError(
                f"{table.path}, {comma[0]}: {comma[1]}, but on {point[0]} {point[1]}. "
                "Use one decimal mark in the whole file, and name it with --decimal."
            )
        return values

    def _check_currency(self, table: RawTable, name: str, cells: pa.Array) -> None:
        distinct = cells.unique()
        if not len(priced := distinct.filter(pc.match_substring_regex(distinct, CURRENCY))):
            return
        symbols = pc.extract_regex(priced, f"(?P<symbol>{CURRENCY})").field(0)
        usual = self._currency.setdefault(name, symbols[0].as_py())
        if len(odd := np.flatnonzero(pc.not_equal(symbols, usual))):
            rows = np.flatnonzero(pc.is_in(cells, priced.take(odd)))
            problem = f"{name} mixes {usual} and {symbols[odd[0]]}. Convert one."
            raise table.error(rows[0], problem, rows[1:])

    def _presume_a_point(self, table: RawTable, readings: dict[str, Floats]) -> None:
        """Where ``1.234`` is all there is to go by, and the format allows."""
        for name, values in readings.items():
            if len(values) == 1:
                continue
            if len(rows := np.setdiff1d(np.flatnonzero(values[0] != values[1]), table.totals)):
                cells = as_text(table.column(name))
                self._proof["."] = table.place(rows[0]), f"{name} is {cells[rows[0]].as_py()!r}"
                if table.point_is_decimal:
                    rows = rows[np.asarray(pc.match_substring(cells.take(rows), ","))]
                if len(rows):
                    point, comma = values[:, rows[0]]
                    problem = (
                        f"{name} is {cells[rows[0]].as_py()!r}, which may mean {point:g} or "
                        f"{comma:g}. Say which, with --decimal point or --decimal comma."
                    )
                    raise ValueError(table.remark(rows[0], problem))
