"""CSV and TSV. Arrow parses; this finds the header, counts the lines and doubts the quotes."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pgm_bandits.base.arrays import Ints
from pgm_bandits.cli.files.tables import (
    TEXT,
    Layouts,
    MissingColumn,
    Table,
    arrays,
    as_text,
    column_key,
    holds,
)

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"  # for a file of one column, whose cells may hold any of the above
HEADER_WITHIN = 100  # rows
LONGEST_ROW = 1 << 26  # bytes; a quote that is still open after these will not be closed
QUOTED = rb'"(?:[^"]|"")*+"'


class StrayQuote(ValueError):
    """A quote opens a cell, and is probably just a character of it."""


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    width: int  # counts empty cells after the last name
    first: int  # line
    last: int


def find_header(path: Path, text: str, layouts: Layouts) -> Header:
    """The first row that names the wanted columns."""
    head = list(islice(io.StringIO(text[: csv.field_size_limit()]), HEADER_WITHIN))
    candidates = []
    for delimiter in DELIMITERS:
        reader, first = csv.reader(head, delimiter=delimiter, skipinitialspace=True), 1
        for row in reader:
            names = [cell.strip() for cell in row]
            while names and not names[-1]:
                names.pop()
            mark = delimiter if len(row) > 1 else NO_DELIMITER
            candidates.append(Header(names, mark, len(row), first, reader.line_num))
            first = reader.line_num + 1
    if headers := [x for x in candidates if any(holds(x.names, wanted) for wanted in layouts)]:
        return min(headers, key=lambda each: (each.first, -each.width))
    wanted = {column_key(name) for layout in layouts for name in layout}
    likeliest = max(
        (each.names for each in candidates),
        key=lambda row: (len(wanted & set(map(column_key, row))), sum(map(bool, row))),
    )
    raise MissingColumn(path, likeliest, layouts)


class Delimited:
    """The rows below a header."""

    def __init__(
        self,
        path: Path,
        header: Header,
        blocks: Callable[[], Iterable[bytes]],
        say: Callable[[str], None],
        unit: str = "line",
    ) -> None:
        self.names, self._header = header.names, header
        self._path, self._blocks, self._say, self._unit = path, blocks, say, unit
        self._mark, self._has_quoting = header.delimiter.encode(), True
        if header.first > 1:
            say(
                f"{path}: taking {unit} {header.first} as the header, "
                "and what is above it as a title."
            )

    def pieces(self) -> Iterator[Table]:
        line, skip, unread = self._header.last + 1, self._header.last, b""
        for block in self._blocks():
            *above, block = block.split(b"\n", skip)
            skip -= len(above)
            if block:
                table, line, unread = self._read(unread + block, line, is_last=False)
                yield table
        if unread:
            yield self._read(unread, line, is_last=True)[0]

    def _read(self, block: bytes, line: int, *, is_last: bool) -> tuple[Table, int, bytes]:
        """The block's rows, the next line, and a last row that goes on in the next block."""
        columns = self._parse(block)
        n_lines = np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        starts, unread = np.arange(len(columns[0]) + 1), b""
        if len(columns[0]) < n_lines or any("\n" in (c[-1].as_py() or "") for c in columns):
            breaks = [pc.count_substring(column, "\n").fill_null(0) for column in columns]
            starts[1:] += np.sum(breaks, axis=0).cumsum()
            lines = block.split(b"\n")
            if starts[-1] > n_lines and not is_last and len(block) < LONGEST_ROW:
                starts, columns = starts[:-1], [column[:-1] for column in columns]
                unread = b"\n".join(lines[starts[-1] :])
            try:
                for row in np.flatnonzero(np.diff(starts) > 1):
                    self._doubt_quotes(lines[starts[row] : starts[row + 1]], line + starts[row])
            except StrayQuote:
                if self._mark != b"\t":
                    raise
                self._has_quoting = False  # as in most TSV
                self._say(f"{self._path}, line {line + starts[row]}: taking quotes as plain text.")
                return self._read(block, line, is_last=is_last)
        return self._table(columns, line + starts[:-1]), line + starts[-1], unread

    def _parse(self, block: bytes) -> list[pa.Array]:
        """As many columns as the widest row has."""
        if self._has_quoting and b'"' in block and b' "' in block:  # Arrow wants quotes first
            block = re.sub(rb"(?<![^%s\n]) *(%s?)" % (self._mark, QUOTED), rb"\1", block)
        table, ragged = self._rows_of_width(block, self._header.width)
        if not ragged:
            return arrays(table)
        # Arrow takes rows of one width at a time. Put them back in order, with nulls to pad them.
        tables, places = [table], [row.number - 1 for rows in ragged.values() for row in rows]
        for width, rows in ragged.items():
            text = "".join(f"{row.text}\n" for row in rows)
            tables.append(self._rows_of_width(text.encode(), width)[0])
        table = pa.concat_tables(tables, promote_options="default")
        return arrays(table.take(np.argsort([*np.delete(np.arange(len(table)), places), *places])))

    def _rows_of_width(self, block: bytes, width: int) -> tuple[pa.Table, dict[int, list[Any]]]:
        """And the other rows, by their widths."""
        others, names = defaultdict(list), list(map(str, range(width)))

        def set_aside(row: Any) -> str:
            others[row.actual_columns].append(row)
            return "skip"

        options = (
            arrow_csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=self._header.delimiter,
                quote_char=self._has_quoting and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
        )
        return arrow_csv.read_csv(pa.py_buffer(block), *options), others

    def _doubt_quotes(self, lines: list[bytes], line: int) -> None:
        """A row of several lines may be several rows, with a stray quote in the first."""
        place, mark = f"{self._path}, line {line}", self._mark
        fix = 'If it is part of the text, write the cell "like ""this""".'
        cell = rb'(?: *%s *|(?! *")[^%s\n]*)' % (QUOTED, mark)
        if not re.fullmatch(rb"(?:%s%s)*+%s" % (cell, re.escape(mark), cell), b"\n".join(lines)):
            raise StrayQuote(f"{place}: a quote opens a cell and does not close it. {fix}")
        widths = [text.count(mark) + 1 for text in lines if text.strip()]
        whole = sum(len(self.names) <= width <= self._header.width for width in widths)
        if 2 * whole > max(len(widths), 2):
            problem = (
                f"{place}: a quote joins the lines up to {line + len(lines) - 1} into one row, "
                f"though they look like rows of their own. {fix}"
            )
            if mark == b"\t" or min(whole, len(self.names)) > 2:
                raise StrayQuote(problem)
            self._say(f"warning: {problem}")  # so few delimiters may well be prose

    def _table(self, columns: list[pa.Array], lines: Ints) -> Table:
        header, named = self._header, len(self.names)
        table = Table(
            self._path, self.names, columns[:named], lines, self._unit, header.delimiter == ","
        )
        for width, column in reversed(list(enumerate(columns, 1))[named:]):
            rows = np.flatnonzero(pc.not_equal(as_text(column), ""))
            if len(rows) and width > header.width:
                problem = (
                    f"{width} cells under a header of {header.width}. "
                    f"Put quotes around a value that holds {header.delimiter!r}."
                )
                raise table.error(rows[0], problem, rows[1:])
            if len(rows):
                self._say(
                    f"{self._path}: column {width} has no name, and is left out. If a value that "
                    f"holds {header.delimiter!r} has spilled into it, put quotes around that."
                )
        # Blank rows, and the header again where files were joined, hold no data.
        blank = _rows_like(table, [""] * named)
        idle = np.union1d(blank, _rows_like(table, self.names))
        return table.take(np.delete(np.arange(len(table)), idle)) if len(idle) else table


def _rows_like(table: Table, cells: list[str]) -> Ints:
    first = table.columns[0]
    if cells[0]:
        rows = np.flatnonzero(pc.match_substring(first, cells[0]))
    else:
        rows = np.flatnonzero(pc.or_(pc.utf8_is_space(first), pc.equal(first, "")))
    for column, cell in zip(table.columns, cells, strict=True):
        found = as_text(pc.utf8_ltrim(column.take(rows), "\ufeff"))
        rows = rows[np.asarray(pc.equal(found, cell))]
    return rows
