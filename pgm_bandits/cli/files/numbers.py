"""Turn a table's text into numbers, or name the line that stands in the way."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pgm_bandits.base.arrays import Floats
from pgm_bandits.cli.files.tables import Table

TRUTHS = dict.fromkeys(["true", "t", "yes", "y"], "1") | dict.fromkeys(
    ["false", "f", "no", "n"], "0"
)
CURRENCY = "[$€£¥₹]"
SPACING = " '’\u00a0\u202f\u2009"  # these only ever separate thousands


def read_numbers(table: Table, names: Sequence[str], decimal: str | None = None) -> Floats:
    """The named columns, ``(n, len(names))``. One decimal mark holds for them all."""
    texts = {name: table.column(name) for name in names if table.column(name).dtype.kind != "f"}
    marks = [decimal] if decimal else [".", ","]
    readings = {name: _readings(table, name, cells, marks) for name, cells in texts.items()}
    mark = decimal or _decimal_mark(table, readings)
    numbers = np.empty((len(table), len(names)))
    for j, name in enumerate(names):
        numbers[:, j] = readings[name][mark] if name in readings else table.column(name)
    return numbers


def _readings(table: Table, name: str, cells: pd.Series, marks: list[str]) -> dict[str, Floats]:
    """A column's values under each decimal mark, with NaN where a cell cannot have that mark."""
    index, distinct = pd.factorize(cells)
    text = pd.Series(distinct, dtype="str").str.lower()
    text = text.mask(text.isin(TRUTHS), text.map(TRUTHS)).str.replace("−", "-")
    if text.str.contains(CURRENCY).any():
        symbols = text.str.extract(f"({CURRENCY})", expand=False).to_numpy()[index]
        priced = np.flatnonzero(pd.notna(symbols))
        if (other := priced[symbols[priced] != symbols[priced[0]]]).size:
            problem = f"{name} mixes {symbols[priced[0]]} and {symbols[other[0]]}. Convert one."
            raise table.error(other[0], problem, other[1:])
        text = text.str.replace(f"[{SPACING}]*{CURRENCY}[{SPACING}]*", "", regex=True)
    unit = np.where(text.str.endswith("%"), 100.0, 1.0)
    text = text.str.replace(f"[{SPACING}]*%$", "", regex=True)
    text = text.str.replace(r"^\((.*)\)$|^(.+)-$", r"-\1\2", regex=True)  # accountants' negatives
    readings = {mark: (_parse(text, mark) / unit)[index] for mark in marks}
    if (bad := np.flatnonzero(np.isnan(list(readings.values())).all(axis=0))).size:
        cell = cells.iloc[bad[0]]
        how = f" with the decimal mark {marks[0]!r}" if len(marks) == 1 else ""
        problem = f"{name} is {cell[:60]!r}, not a number{how}." if cell else f"{name} is empty."
        raise table.error(bad[0], f"{problem} Correct the row or remove it.", bad[1:])
    return readings


def _parse(text: pd.Series, mark: str) -> Floats:
    separator = f"[{',' if mark == '.' else '.'}{SPACING}]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{2,3}})*{separator}[0-9]{{3}})"
    number = rf"[+-]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?"
    valid = text.str.fullmatch(number).to_numpy(bool)
    values = np.full(len(text), np.nan)
    plain = text[valid].str.replace(separator, "", regex=True).str.replace(",", ".")
    values[valid] = plain.astype("float64[pyarrow]")
    return values


def _decimal_mark(table: Table, readings: dict[str, dict[str, Floats]]) -> str:
    """The mark that the cells prove. ``1.234`` proves nothing; ``1.23`` and ``0.234`` do."""

    def quote(name: str, row: int) -> str:
        return f"{name} is {table.column(name).iloc[row]!r}"

    proof = {}
    for name, values in readings.items():
        for mark, other in [(".", ","), (",", ".")]:
            if mark not in proof and (rows := np.flatnonzero(np.isnan(values[other]))).size:
                proof[mark] = name, int(rows[0])
    if len(proof) == 2:
        point, comma = proof["."], proof[","]
        problem = f"{quote(*comma)}, but on {table.place(point[1])} {quote(*point)}."
        raise table.error(comma[1], f"{problem} Use one decimal mark in the whole file.")
    if proof:
        return next(iter(proof))
    for name, values in readings.items():
        unsure = values["."] != values[","]
        if table.point_is_decimal:
            unsure &= table.column(name).str.contains(",").to_numpy(bool)
        if unsure.any():
            row = int(unsure.argmax())
            raise table.error(
                row,
                f"{quote(name, row)}, which may mean {values['.'][row]:g} or {values[','][row]:g}. "
                "Say which, with --decimal point or --decimal comma.",
            )
    return "."
