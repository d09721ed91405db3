"""Tell a file's format, check its columns' names, and read its rows whole or in pieces."""

import csv
import io
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pgm_bandits.base.progress import progress
from pgm_bandits.tables.delimited import Delimited, find_header
from pgm_bandits.tables.table import (
    TEXT,
    Layouts,
    MissingColumn,
    RawTable,
    TablePieces,
    as_text,
    holds,
)
from pgm_bandits.tables.text import PARQUET, InputFile
from pgm_bandits.tables.totals import find_totals

TOP = 1000  # rows, by which a column's contents are judged
PARQUET_ROWS = 1 << 18  # in a piece
PARQUET_CELLS = 1 << 21


class TableFile:
    """A file that has all the columns of at least one of ``layouts``. Only its top is read yet."""

    def __init__(self, source: InputFile, layouts: Layouts) -> None:
        self.path, self.source, self._layouts = source.path, source, layouts
        self._read = _reader(source, layouts)
        self._start = next(self._read())
        self.names = self._start.names
        if not any(holds(self.names, layout) for layout in layouts):
            raise MissingColumn(self.path, self.names, layouts)

    def pieces(
        self, labels: Sequence[str] = (), is_data: Callable[[RawTable], bool] = lambda _: False
    ) -> Iterator[RawTable]:
        """The rows in bounded pieces, at least one, with any totals marked.

        The columns ``labels`` are never summed, and a row that ``is_data`` is no total.
        """
        pieces = filter(len, self._read())
        first = next(pieces, self._start)
        for piece, following in pairwise(chain([first], pieces, [None])):
            assert piece is not None
            ends = piece is first, following is None
            file = None if all(ends) else self._read
            totals = find_totals(piece, ends, file, labels, is_data, self.source.say)
            yield replace(piece, totals=totals, is_last=following is None)

    @cached_property
    def top(self) -> RawTable:
        """The first rows."""
        first = next(filter(len, self._read()), self._start)
        return first.take(np.arange(min(len(first), TOP)))

    def whole(self) -> RawTable:
        """All the rows, less any totals. The wanted columns are taken to hold labels."""
        labels = [name for layout in self._layouts for name in layout]
        pieces = [x.take(np.delete(np.arange(len(x)), x.totals)) for x in self.pieces(labels)]

        def cells(piece: RawTable, j: int) -> pa.Array:  # in JSON, a key may first come late
            column = piece.columns[j] if j < len(piece.columns) else pa.nulls(len(piece))
            is_number = pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)
            return column if is_number else as_text(column)

        last = pieces[-1]
        columns = [pa.concat_arrays([cells(x, j) for x in pieces]) for j in range(len(last.names))]
        return replace(last, columns=columns, lines=np.concatenate([x.lines for x in pieces]))


def open_table(path: Path, names: Sequence[str], encoding: str | None = None) -> TableFile:
    return TableFile(InputFile(path, encoding), [names])


def _reader(source: InputFile, layouts: Layouts) -> TablePieces:
    if not source.is_text:
        return partial(_parquet, source) if source.start == PARQUET else _workbook(source, layouts)
    head, _ = next(source.blocks(), ("", None))
    if not head.strip():
        raise ValueError(f"{source.path} is empty.")
    is_array = re.match(r'\s*\[\s*\{\s*["}]', head)
    is_lines = {".jsonl", ".ndjson"} & set(source.path.suffixes) or re.match(r'\s*\{\s*["}]', head)
    if not (is_array or is_lines):
        return Delimited(source, find_header(source.path, head, layouts), source.blocks)
    from pgm_bandits.tables.json_files import json_array, json_lines  # which imports numba

    if is_array:
        return partial(iter, [json_array(source)])
    return partial(json_lines, source, layouts, [])


def _parquet(source: InputFile) -> Iterator[RawTable]:
    from pyarrow.parquet import ParquetFile

    path, start = source.path, 1
    with source.opened() as stream:
        try:
            content = stream if stream.seekable() else pa.BufferReader(stream.read())
            file = ParquetFile(content, pre_buffer=False, buffer_size=1 << 20)
            yield RawTable.empty(path, names := file.schema_arrow.names, "row")
            with progress(f"Reading {path.name}", file.metadata.num_rows, unit="row") as bar:
                for batch in file.iter_batches(min(PARQUET_ROWS, PARQUET_CELLS // len(names))):
                    columns = [*map(_ordinary, batch.columns)]
                    yield RawTable(path, names, columns, start + np.arange(len(batch)), "row")
                    start += len(batch)
                    bar.update(len(batch))
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} is a damaged Parquet file: {error}") from None


def _ordinary(cells: pa.Array) -> pa.Array:
    """A column in a type that Arrow's functions take, which its newer ones are not."""
    if pa.types.is_dictionary(cells.type):
        return _ordinary(cells.dictionary).take(cells.indices)
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if cells.type == pa.binary(16):
        return pa.array((x and str(uuid.UUID(bytes=x)) for x in cells.to_pylist()), TEXT)
    if pa.types.is_binary_view(cells.type) or pa.types.is_fixed_size_binary(cells.type):
        return cells.cast(pa.binary())
    return cells.cast(TEXT) if pa.types.is_string_view(cells.type) else cells


def _workbook(source: InputFile, layouts: Layouts) -> TablePieces:
    """The first visible sheet that has the columns, read as if it had been saved as CSV."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    path, found, errors = source.path, {}, []
    try:
        with source.opened() as stream:
            book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        wanted = [name for name in book.sheet_names if source.sheet in ("", name)]
        sheets = {name: _as_csv(book.get_sheet_by_name(name)) for name in wanted}
    except CalamineError as error:
        raise ValueError(
            f"{path} is an archive, or a damaged or locked workbook ({error}). "
            "Save the table as CSV."
        ) from None
    if not sheets:
        raise ValueError(f"{path}: there is no such sheet, only {book.sheet_names}.")
    for name, text in sheets.items():
        try:
            if text.strip():
                found[name] = find_header(path, text, layouts)
        except MissingColumn as error:
            errors.append(error)
    if not found:
        raise errors[0] if errors else ValueError(f"{path} is empty.")
    visible = {x.name for x in book.sheets_metadata if x.visible == SheetVisibleEnum.Visible}
    name, *others = [x for x in found if x in visible] or found
    if alike := [other for other in others if found[other].names == found[name].names]:
        raise ValueError(
            f"{path}: the sheets {name!r} and {alike[0]!r} have the same columns. "
            f"Name each that is meant, as in {f'{path}#{name}'!r}."
        )
    if others:
        source.say(f"{path}: reading the sheet {name!r}, and not {', '.join(map(repr, others))}.")
    return Delimited(source, found[name], lambda: iter([(sheets[name], iter(()))]), "row")


def _as_csv(sheet: Any) -> str:
    def spelled(cell: object) -> object:
        if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
            return int(cell)
        return re.sub(r"[\r\n]+", " ", cell) if isinstance(cell, str) else cell  # a line per row

    text = io.StringIO()
    rows = sheet.to_python(skip_empty_area=False)
    csv.writer(text, lineterminator="\n").writerows(map(spelled, row) for row in rows)
    return text.getvalue()
