"""Read a CSV, TSV, JSON Lines or Parquet file into columns that remember where each row was."""

import csv
import difflib
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from bs4 import UnicodeDammit

from pgm_bandits.base.arrays import Ints
from pgm_bandits.base.progress import progress
from pgm_bandits.cli.files.output import say

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"  # for a file of one column, whose cells may hold any of the above
HEADER_WITHIN = 100  # rows
BATCH = 256  # rows held as Python objects; more would keep the garbage collector busy
SHOWN = 5  # bad rows quoted in one message


@dataclass(frozen=True)
class Table:
    """A file's rows. Cells are stripped text, empty where missing, but for Parquet's floats."""

    path: Path
    names: list[str]
    columns: list[pd.Series]
    lines: Ints  # where each row starts in the file, from 1
    unit: str = "line"
    point_is_decimal: bool = True  # False where 1.234 might mean 1234

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, name: str) -> bool:
        return _holds(self.names, [name])

    def column(self, name: str) -> pd.Series:
        """The column of that name, whatever its letter case and spacing."""
        found = [i for i, other in enumerate(self.names) if other == name] or [
            i for i, other in enumerate(self.names) if column_key(other) == column_key(name)
        ]
        if not found:
            raise _missing_columns(self.path, self.names, [[name]])
        if len(found) > 1:
            raise ValueError(f"{self.path}: {len(found)} columns are named {name!r}. Rename one.")
        return self.columns[found[0]]

    def text(self, name: str) -> pd.Series:
        column = self.column(name)
        return _as_text(pa.array(column)) if column.dtype.kind == "f" else column

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    def error(self, row: int, problem: str, more: Sequence[int] | Ints = ()) -> ValueError:
        return ValueError(self.remark(row, problem, more))

    def remark(self, row: int, problem: str, more: Sequence[int] | Ints = ()) -> str:
        """A message that names a bad row, and ``more`` rows with the same kind of fault."""
        message = f"{self.path}, {self.place(row)}: {problem}"
        if len(more):
            lines = ", ".join(str(self.lines[other]) for other in more[:SHOWN])
            rest = f" and {len(more) - SHOWN:,} more" if len(more) > SHOWN else ""
            message += f" See also {self.unit}{'s' * (len(more) > 1)} {lines}{rest}."
        return message


def read_table(path: Path, layouts: Sequence[Sequence[str]], encoding: str | None = None) -> Table:
    """Read a file, perhaps compressed, that has all the columns of at least one of ``layouts``."""
    data = path.read_bytes()
    if codec := CODECS.get(path.suffix.lower()):
        try:
            data = pa.input_stream(pa.py_buffer(data), compression=codec).read()
        except OSError as error:
            raise ValueError(f"{path} is a damaged {codec} file: {error}") from None
    if data.startswith(b"PAR1"):
        table = _read_parquet(path, data)
    elif data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError(f"{path} is a workbook or an archive. Save the table as CSV.")
    else:
        text = _decode(path, data, encoding)
        if not text or text.isspace():
            raise ValueError(f"{path} is empty.")
        is_json = {".jsonl", ".ndjson"} & set(path.suffixes) or re.match(
            r'\s*(\[\s*)?\{\s*["}]', text
        )
        table = _read_json_lines(path, text) if is_json else _read_delimited(path, text, layouts)
    if not any(_holds(table.names, layout) for layout in layouts):
        raise _missing_columns(path, table.names, layouts)
    return table


def _decode(path: Path, data: bytes, encoding: str | None) -> str:
    if encoding is None:
        return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} cannot be read with --encoding {encoding}: {error}") from None


def column_key(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name)).casefold()


def _holds(names: Iterable[str], wanted: Iterable[str]) -> bool:
    return set(map(column_key, wanted)) <= set(map(column_key, names))


def _missing_columns(path: Path, names: list[str], layouts: Sequence[Sequence[str]]) -> ValueError:
    missing = [[name for name in layout if not _holds(names, [name])] for layout in layouts]
    wanted = ", nor ".join(" or ".join(map(repr, group)) for group in missing)
    found = ", ".join(repr(name[:40]) for name in names[:30])
    message = f"{path} has no column {wanted}. Its columns are {found}."
    if "\0" in "".join(names):
        message = f"{path} does not read as text. If it is text, name its --encoding."
    elif near := difflib.get_close_matches(missing[0][0], names, n=1):
        message += f" Did you mean {near[0]!r}?"
    return ValueError(message)


def _as_text(cells: pa.Array | pa.ChunkedArray) -> pd.Series:
    if pa.types.is_nested(cells.type) or pa.types.is_binary(cells.type):
        cells = pa.array([_cell_text(cell) for cell in cells.to_pylist()], pa.string())
    return cells.cast(pa.large_string()).fill_null("").to_pandas().str.strip()


def _cell_text(cell: object) -> str:
    """A nested value as text. A list reads as a path."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list):
        return " > ".join(map(_cell_text, cell))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None else json.dumps(cell, default=str)


def _read_parquet(path: Path, data: bytes) -> Table:
    try:
        content = pq.ParquetFile(pa.BufferReader(data)).read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is a damaged Parquet file: {error}") from None
    columns = [
        cells.to_pandas() if pa.types.is_floating(cells.type) else _as_text(cells)
        for cells in content.columns
    ]
    return Table(path, content.column_names, columns, np.arange(1, len(content) + 1), unit="row")


def _read_json_lines(path: Path, text: str) -> Table:
    # Numbers stay as they were written, since an id may look like one.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode
    cells: dict[str, list[str]] = {}
    lines: list[int] = []
    for line, source in enumerate(_lines(path, text), start=1):
        if source.isspace():
            continue
        try:
            record = decode(source)
        except (json.JSONDecodeError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise ValueError(
                f"{path}, line {line}: JSON Lines needs one whole object on each line."
            )
        for name, cell in record.items():
            column = cells.setdefault(name, [])
            if len(column) < len(lines):
                column.extend([""] * (len(lines) - len(column)))
            column.append(_cell_text(cell))
        lines.append(line)
    padded = (column + [""] * (len(lines) - len(column)) for column in cells.values())
    columns = [_as_text(pa.array(column, pa.large_string())) for column in padded]
    return Table(path, list(cells), columns, np.array(lines))


def _lines(path: Path, text: str) -> Iterator[str]:
    source = io.StringIO(text, newline=None)
    with progress(f"Reading {path.name}", len(text), unit="B") as bar:
        bar.unit_scale = True
        while lines := source.readlines(1 << 20):
            yield from lines
            bar.update(source.tell() - bar.n)


def _find_header(
    path: Path, text: str, layouts: Sequence[Sequence[str]]
) -> tuple[list[str], str, int, int]:
    """The first row that names the wanted columns: its cells, delimiter, first and last line."""
    head = list(islice(io.StringIO(text[: csv.field_size_limit()], newline=None), HEADER_WITHIN))
    candidates = []
    for delimiter in DELIMITERS:
        reader, first = csv.reader(head, delimiter=delimiter, skipinitialspace=True), 1
        for row in reader:
            candidates.append(([cell.strip() for cell in row], delimiter, first, reader.line_num))
            first = reader.line_num + 1
    headers = [each for each in candidates if any(_holds(each[0], wanted) for wanted in layouts)]
    if headers:
        return min(headers, key=lambda each: (each[2], -len(each[0])))
    wanted = {column_key(name) for layout in layouts for name in layout}
    likeliest = max(
        (each[0] for each in candidates),
        key=lambda row: (len(wanted & set(map(column_key, row))), sum(map(bool, row))),
    )
    raise _missing_columns(path, likeliest, layouts)


def _read_delimited(path: Path, text: str, layouts: Sequence[Sequence[str]]) -> Table:
    names, delimiter, first, last = _find_header(path, text, layouts)
    if first > 1:
        say(f"{path}: taking line {first} as the header, and what is above it as a title.")
    if len(names) == 1:
        delimiter = NO_DELIMITER
    while not names[-1]:
        names.pop()
    rows = _rows(path, text, delimiter, len(names), skip=last)
    pieces: list[list[pa.Array]] = [[] for _ in names]
    starts = [np.empty(0, np.int64)]
    while batch := list(islice(rows, BATCH)):
        lines, cells = zip(*batch, strict=True)
        starts.append(np.array(lines))
        for piece, column in zip(pieces, zip(*cells, strict=True), strict=True):
            piece.append(pa.array(column, pa.large_string()))
    columns = [
        _as_text(pa.chunked_array(piece, pa.large_string()).combine_chunks()) for piece in pieces
    ]
    # Blank rows, and the header again where files were joined, hold no data.
    blank = np.all([column == "" for column in columns], axis=0)
    again = [c.str.lstrip("\ufeff") == name for c, name in zip(columns, names, strict=True)]
    keep = ~(blank | np.all(again, axis=0))
    columns = [column[keep].reset_index(drop=True) for column in columns]
    return Table(path, names, columns, np.concatenate(starts)[keep], "line", delimiter == ",")


def _rows(
    path: Path, text: str, delimiter: str, width: int, skip: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row below the header, padded to its width, with the line on which the row starts."""
    source = islice(_lines(path, text), skip, None)
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skip + 1
    try:
        for row in reader:
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise ValueError(
                        f"{path}, line {line}: {len(row)} cells under a header of {width}. "
                        f"Put quotes around a value that holds {delimiter!r}."
                    )
                row = row[:width] + [""] * (width - len(row))
            yield line, row
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: a quote is out of place ({error}).") from None
