"""Rows of a file, as columns that are found by name and remember where each row was."""

import difflib
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgm_bandits.base.arrays import Ints
from pgm_bandits.tables.labels import plain

SHOWN = 5  # bad rows quoted in one message
TEXT = pa.large_string()
_NAMED_BY_OPTIONS = ("action", "reward", "propensity")  # each is its own option's default

TablePieces = Callable[[], Iterator["RawTable"]]  # of a file. The first is quick to get.

Layouts = Sequence[Sequence[str]]  # a file must have all the columns of at least one


class MissingColumn(ValueError):
    def __init__(self, path: Path, names: list[str], layouts: Layouts) -> None:
        missing = [[name for name in layout if not holds(names, [name])] for layout in layouts]
        wanted = ", nor ".join(" or ".join(map(repr, group)) for group in missing)
        found = ", ".join(repr(name[:40]) for name in names[:30])
        message = f"{path} has no column {wanted}. Its columns are {found}."
        if "\0" in "".join(names):
            message = f"{path} does not read as text. If it is text, name its --encoding."
        elif near := difflib.get_close_matches(missing[0][0], names, n=1):
            message += f" Did you mean {near[0]!r}?"
        elif roles := [f"--{name}" for name in missing[0] if name in _NAMED_BY_OPTIONS]:
            message += f" Say which to use with {' and '.join(roles)}."
        elif missing == list(map(list, layouts)):
            message += " If these are values, add a header above them."
        super().__init__(message)


@dataclass(frozen=True)
class RawTable:
    """All of a file's rows, or a piece of them. Only Parquet's columns are other than text."""

    path: Path
    names: list[str]
    columns: list[pa.Array]
    lines: Ints  # where each row starts in the file, from 1
    unit: str = "line"
    point_is_decimal: bool = True  # False where 1.234 might mean 1234
    totals: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # rows that sum the others
    is_last: bool = True

    @classmethod
    def empty(cls, path: Path, names: list[str], unit: str = "line") -> "RawTable":
        return cls(path, names, [pa.array([], TEXT)] * len(names), np.empty(0, np.int64), unit)

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, name: str) -> bool:
        return holds(self.names, [name])

    def column(self, name: str) -> pa.Array:
        """The column of that name, whatever its letter case and spacing."""
        found = [i for i, other in enumerate(self.names) if other == name] or [
            i for i, other in enumerate(self.names) if column_key(other) == column_key(name)
        ]
        if not found:
            raise MissingColumn(self.path, self.names, [[name]])
        if len(found) > 1:
            raise ValueError(f"{self.path}: {len(found)} columns are named {name!r}. Rename one.")
        return self.columns[found[0]]

    def text(self, name: str) -> pa.Array:
        """A column as labels, each in its `plain` spelling, and empty where missing."""
        cells = self.column(name)
        if pa.types.is_floating(cells.type):  # pandas holds whole ids beside blanks as floats
            exact = 2.0 ** (np.finfo(cells.type.to_pandas_dtype()).nmant + 1)
            is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), exact))
            whole = pc.if_else(is_whole, cells, None).cast(pa.int64(), safe=False)
            cells = pc.coalesce(whole.cast(TEXT), cells.cast(TEXT))
        elif pa.types.is_decimal(cells.type):  # databases hold them so, and Arrow writes 0E-9
            cells = pa.array((x if x is None else _bare(x) for x in cells.to_pylist()), TEXT)
        cells = as_text(cells)
        if np.frombuffer(cells.buffers()[2] or b"", np.int8).min(initial=0) >= 0:  # all is ASCII
            return cells
        coded = cells.dictionary_encode()
        return pa.array(map(plain, coded.dictionary.to_pylist()), TEXT).take(coded.indices)

    def ids(self, name: str) -> pa.Array:
        """`text`, of a column in which no cell may be empty."""
        cells = self.text(name)
        if len(empty := np.setdiff1d(np.flatnonzero(pc.equal(cells, "")), self.totals)):
            raise self.error(empty[0], f"{name} is empty. Correct the row or remove it.", empty[1:])
        return cells

    def take(self, rows: Ints) -> "RawTable":
        columns = [column.take(rows) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows], totals=self.totals[:0])

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    def error(self, row: int, problem: str, more: Sequence[int] | Ints = ()) -> ValueError:
        below = "" if self.is_last else f" It was read as far as {self.place(-1)}."
        return ValueError(self.remark(row, problem, more) + below)

    def remark(self, row: int, problem: str, more: Sequence[int] | Ints = ()) -> str:
        """A message that names a bad row, and ``more`` rows with the same kind of fault."""
        return remark(self.path, self.unit, self.lines[[row, *more[:SHOWN]]], problem, len(more))


def remark(path: Path, unit: str, lines: Ints, problem: str, others: int) -> str:
    """``lines`` are the first of the faulty ones, which number ``others + 1``."""
    message = f"{path}, {unit} {lines[0]}: {problem}"
    if shown := [str(line) for line in lines[1 : SHOWN + 1]]:
        rest = f" and {others - len(shown):,} more" if others > len(shown) else ""
        return f"{message} See also {unit}{'s' * (others > 1)} {', '.join(shown)}{rest}."
    return message + f" The same holds for {others:,} more." * bool(others)


def _bare(number: Decimal) -> str:
    return re.sub(r"\.0*$|(\.[0-9]*[1-9])0+$", r"\1", f"{number:f}")


@cache
def column_key(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name)).casefold()


def holds(names: Iterable[str], wanted: Iterable[str]) -> bool:
    return set(map(column_key, wanted)) <= set(map(column_key, names))


def as_text(cells: pa.Array) -> pa.Array:
    """Stripped, and empty where missing."""
    if pa.types.is_nested(cells.type) or pa.types.is_binary(cells.type):
        cells = pa.array(map(cell_text, cells.to_pylist()), TEXT)
    cells = cells.cast(TEXT).fill_null("") if cells.null_count else cells.cast(TEXT)
    _, offsets, content = cells.buffers()
    if content and len(cells):  # stripping copies, and few columns need it
        bounds = np.frombuffer(offsets, np.int64)[cells.offset :][: len(cells) + 1]
        content = np.frombuffer(content, np.int8)  # in which what is not ASCII is negative
        edges = (content.take(at, mode="clip") for at in (bounds[:-1], bounds[1:] - 1))
        if content.min() <= ord(" ") and any(each.min() <= ord(" ") for each in edges):
            return pc.utf8_trim_whitespace(cells)
    return cells


def cell_text(cell: object) -> str:
    """A nested value as text. A list reads as a path."""
    if isinstance(cell, str):  # JavaScript cuts emoji in half, and Arrow refuses the halves
        return cell if cell.isascii() else cell.encode(errors="replace").decode()
    if isinstance(cell, list):
        return " > ".join(map(cell_text, cell))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None else json.dumps(cell, default=str)


def arrays(table: pa.Table) -> list[pa.Array]:
    return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
