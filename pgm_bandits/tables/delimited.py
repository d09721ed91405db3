"""CSV and TSV. Libraries parse; this finds the header, counts the lines and doubts the quotes."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pgm_bandits.base.arrays import Ints
from pgm_bandits.tables.table import (
    TEXT,
    Layouts,
    MissingColumn,
    RawTable,
    arrays,
    as_text,
    column_key,
    holds,
)
from pgm_bandits.tables.text import Blocks, InputFile

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"  # for a file of one column, whose cells may hold any of the above
HEADER_WITHIN, HEAD = 100, 1 << 18  # rows, and characters
LONGEST_CELL = 1 << 25  # characters; a quote that is still open after these will not be closed


@dataclass(frozen=True)
class Header:
    """A text table's column names, and the lines that they take up."""

    names: list[str]
    delimiter: str
    width: int  # counts empty cells after the last name
    first: int  # line
    last: int


def find_header(path: Path, text: str, layouts: Layouts) -> Header:
    """The first row that names the wanted columns."""
    csv.field_size_limit(LONGEST_CELL)
    head = list(islice(io.StringIO(text[:HEAD]), HEADER_WITHIN))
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
    if line := _later_header(text, layouts):
        raise ValueError(
            f"{path} holds several tables, and the one that is wanted begins on line {line}. "
            "Save it as a file of its own."
        )
    wanted = {column_key(name) for layout in layouts for name in layout}
    likeliest = max(
        (each.names for each in candidates),
        key=lambda row: (len(wanted & set(map(column_key, row))), sum(map(bool, row))),
    )
    raise MissingColumn(path, likeliest, layouts)


def _later_header(text: str, layouts: Layouts) -> int | None:
    """The line of a header that lies too far down for what is above it to be a title."""
    clues = [re.escape(max(re.split(r"[\s_-]", layout[0]), key=len)) for layout in layouts]
    for match in islice(re.finditer(rf"(?im)^.*(?:{'|'.join(clues)}).*$", text), 1000):
        names = [cell.strip('" ') for cell in re.split(f"[{DELIMITERS}]", match[0])]
        line = any(holds(names, x) for x in layouts) and text.count("\n", 0, match.start()) + 1
        if line > HEADER_WITHIN:
            return line
    return None


@dataclass(frozen=True)
class Delimited:
    """The rows below a header."""

    source: InputFile
    header: Header
    blocks: Callable[[], Blocks]
    unit: str = "line"

    def __call__(self) -> Iterator[RawTable]:
        header, line = self.header, 1
        if header.first > 1:
            self.source.say(
                f"{self.source.path}: taking {self.unit} {header.first} as the header, "
                "and what is above it as a title."
            )
        yield RawTable.empty(self.source.path, header.names, self.unit)
        for block, below in self.blocks():
            *above, block = block.split("\n", max(header.last + 1 - line, 0))
            line += len(above)
            if block:
                columns, starts = self._regular(block) or self._irregular(block, below, line)
                yield self._table(columns, line + starts[:-1])
                line += starts[-1]

    def _regular(self, block: str) -> tuple[list[pa.Array], Ints] | None:
        """Arrow's reading, if each line is a row of the header's width."""
        content, names = (
            pa.scalar(block, TEXT).as_buffer(),
            list(map(str, range(self.header.width))),
        )
        options = (
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(content) + 1, column_names=names
            ),
            arrow_csv.ParseOptions(delimiter=self.header.delimiter, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
        )
        try:
            columns = arrays(arrow_csv.read_csv(content, *options))
        except pa.ArrowInvalid:
            return None
        if '"' in block:  # Arrow lets a quote run over lines, and sees none after a space
            is_open = len(columns[0]) != block.count("\n") or "\n" in columns[-1][-1].as_py()
            spaced = (pc.any(pc.match_substring_regex(x, '^ +"')).as_py() for x in columns)
            if is_open or (' "' in block and any(spaced)):
                return None
        return columns, np.arange(len(columns[0]) + 1)

    def _irregular(
        self, block: str, below: Iterator[str], line: int
    ) -> tuple[list[pa.Array], Ints]:
        """As many columns as the widest row has; and where each row starts, and the last ends."""
        lines, mark = io.StringIO(block).readlines(), self.header.delimiter

        def further() -> Iterator[str]:
            for text in below:
                lines.append(text)
                yield text

        reader = csv.reader(chain(lines[:], further()), delimiter=mark, skipinitialspace=True)
        rows, starts, end = [self.header.names], list[int](), len(lines)
        while (start := reader.line_num) < end:
            try:
                row = next(reader)
            except csv.Error:  # the cell is too long
                row = ["\n"]
            is_long = reader.line_num > start + 1 or (row and "\n" in row[-1])
            if is_long and self._is_stray(span := lines[start : reader.line_num], line + start):
                rows += [text.split(mark) for text in span]
                starts += range(start, reader.line_num)
            else:
                rows.append(row)
                starts.append(start)
        columns = [pa.array(cells[1:], TEXT) for cells in zip_longest(*rows, fillvalue="")]
        return columns, np.array([*starts, reader.line_num])

    def _is_stray(self, lines: list[str], line: int) -> bool:
        """Whether the quote that makes these lines one row is mere text. Only TSV allows that."""
        header, problem, is_sure = self.header, "", True
        widths = [text.count(header.delimiter) + 1 for text in lines if text.strip()]
        whole = sum(len(header.names) <= width <= header.width for width in widths)
        if 2 * whole > max(len(widths), 2):
            last = line + len(lines) - 1
            problem = f"joins the lines up to {last} into one row, though they look like rows"
            is_sure = min(whole, len(header.names)) > 2  # fewer delimiters may well be prose
        try:
            next(csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            problem, is_sure = "opens a cell and does not close it", True
        place = f"{self.source.path}, line {line}"
        fix = 'If it is part of the text, write the cell "like ""this""".'
        if problem and header.delimiter == "\t":
            self.source.say(f"{place}: taking quotes as plain text.")
            return True
        if problem and is_sure:
            raise ValueError(f"{place}: a quote {problem}. {fix}")
        if problem:
            self.source.say(f"{place}: a quote {problem}. {fix}")
        return False

    def _table(self, columns: list[pa.Array], lines: Ints) -> RawTable:
        header, path, named = self.header, self.source.path, len(self.header.names)
        table = RawTable(
            path, header.names, columns[:named], lines, self.unit, header.delimiter == ","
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
                self.source.say(
                    f"{path}: column {width} has no name, and is left out. If a value that "
                    f"holds {header.delimiter!r} has spilled into it, put quotes around that."
                )
        # Blank rows, and the header again where files were joined, hold no data.
        blank = _rows_like(table, [""] * named)
        idle = np.union1d(blank, _rows_like(table, header.names))
        return table.take(np.delete(np.arange(len(table)), idle)) if len(idle) else table


def _rows_like(table: RawTable, cells: list[str]) -> Ints:
    first = table.columns[0]
    if cells[0]:
        rows = np.flatnonzero(pc.match_substring(first, cells[0]))
    else:
        rows = np.flatnonzero(
            np.asarray(pc.utf8_is_space(first)) | (pc.binary_length(first).to_numpy() == 0)
        )
    for column, cell in zip(table.columns, cells, strict=True) if len(rows) else ():
        found = as_text(pc.utf8_ltrim(column.take(rows), "\ufeff"))
        rows = rows[np.asarray(pc.equal(found, cell))]
    return rows
