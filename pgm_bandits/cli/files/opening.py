"""Tell a file's format, check its columns' names, and read its rows whole or in pieces."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from pgm_bandits.base.progress import progress
from pgm_bandits.cli.files.delimited import Delimited, find_header
from pgm_bandits.cli.files.records import JsonLines, read_array
from pgm_bandits.cli.files.tables import Layouts, MissingColumn, Table, as_text, holds
from pgm_bandits.cli.files.text import PARQUET, WORKBOOKS, Source
from pgm_bandits.cli.files.totals import find_totals

HEAD = 1 << 18  # bytes, in which the header lies
PARQUET_ROWS = 1 << 18  # in a piece
PARQUET_CELLS = 1 << 21


class Format(Protocol):
    names: list[str]

    def pieces(self) -> Iterator[Table]: ...


class TableFile:
    """A file that has all the columns of at least one of ``layouts``. Only its top is read yet."""

    def __init__(self, source: Source, layouts: Layouts) -> None:
        self.path, self.source = source.path, source
        self._format = _open(self.source, layouts)
        if not any(holds(self.names, layout) for layout in layouts):
            raise MissingColumn(self.path, self.names, layouts)

    @property
    def names(self) -> list[str]:
        return self._format.names

    def pieces(self) -> Iterator[Table]:
        """The rows in bounded pieces, at least one, with any totals marked."""
        pieces = filter(len, self._format.pieces())
        piece = next(pieces, None)
        if piece is None:
            empty = [pa.array([], pa.string())] * len(self.names)
            yield Table(self.path, self.names, empty, np.empty(0, np.int64))
        is_first = True
        while piece is not None:
            following = next(pieces, None)
            is_last = following is None
            rest = None if is_first and is_last else self._format.pieces
            totals = find_totals(piece, is_first, is_last, rest, self.source.say)
            yield replace(piece, totals=totals, is_last=is_last)
            piece, is_first = following, False

    def whole(self) -> Table:
        """All the rows, less any totals."""
        pieces = [x.take(np.delete(np.arange(len(x)), x.totals)) for x in self.pieces()]
        if len(pieces) == 1:
            return pieces[0]

        def cells(piece: Table, j: int) -> pa.Array:  # in JSON, a key may first come late
            column = piece.columns[j] if j < len(piece.columns) else pa.nulls(len(piece))
            return column if pa.types.is_floating(column.type) else as_text(column)

        columns = [pa.concat_arrays([cells(x, j) for x in pieces]) for j in range(len(self.names))]
        return replace(pieces[-1], columns=columns, lines=np.concatenate([x.lines for x in pieces]))


def open_table(path: Path, names: Sequence[str], encoding: str | None = None) -> TableFile:
    return TableFile(Source(path, encoding), [names])


def _open(source: Source, layouts: Layouts) -> Format:
    path, start = source.path, source.start()
    if start == PARQUET:
        return _Parquet(source)
    if start in WORKBOOKS:
        return _open_workbook(source, layouts)
    head = next(source.blocks(HEAD), b"").decode()
    if not head.strip():
        raise ValueError(f"{path} is empty.")
    if re.match(r'\s*\[\s*\{\s*["}]', head):
        return _InMemory(read_array(path, b"".join(source.blocks()).decode()))
    if {".jsonl", ".ndjson"} & set(path.suffixes) or re.match(r'\s*\{\s*["}]', head):
        return JsonLines(path, source.blocks, layouts)
    return Delimited(path, find_header(path, head, layouts), source.blocks, source.say)


class _InMemory:
    def __init__(self, table: Table) -> None:
        self.names, self._table = table.names, table

    def pieces(self) -> Iterator[Table]:
        yield self._table


class _Parquet:
    def __init__(self, source: Source) -> None:
        self._source = source
        with self._opened() as file:
            self.names: list[str] = file.schema_arrow.names

    def pieces(self) -> Iterator[Table]:
        path, size = self._source.path, min(PARQUET_ROWS, PARQUET_CELLS // len(self.names))
        with (
            self._opened() as file,
            progress(f"Reading {path.name}", file.metadata.num_rows, unit="row") as bar,
        ):
            start = 1
            for batch in file.iter_batches(size):
                yield Table(path, self.names, batch.columns, start + np.arange(len(batch)), "row")
                start += len(batch)
                bar.update(len(batch))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        with self._source.opened() as stream:
            try:
                content = stream if stream.seekable() else pa.BufferReader(stream.read())
                yield ParquetFile(content, pre_buffer=False)
            except (pa.ArrowException, OSError) as error:
                path = self._source.path
                raise ValueError(f"{path} is a damaged Parquet file: {error}") from None


def _open_workbook(source: Source, layouts: Layouts) -> Format:
    """The first sheet that has the columns, read as if it had been saved as CSV."""
    from python_calamine import CalamineError, CalamineWorkbook

    path, found, errors = source.path, {}, []
    try:
        with source.opened() as stream:
            book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        sheets = {name: _as_csv(book.get_sheet_by_name(name)) for name in book.sheet_names}
    except CalamineError as error:
        raise ValueError(
            f"{path} is an archive, or a damaged or locked workbook ({error}). "
            "Save the table as CSV."
        ) from None
    for name, text in sheets.items():
        try:
            if text.strip():
                found[name] = find_header(path, text, layouts)
        except MissingColumn as error:
            errors.append(error)
    if not found:
        raise errors[0] if errors else ValueError(f"{path} is empty.")
    name, *others = found
    if others:
        source.say(
            f"warning: {path}: reading the sheet {name!r}, and not {', '.join(map(repr, others))}. "
            "To read another, save it as a file of its own."
        )
    return Delimited(path, found[name], lambda: [sheets[name].encode()], source.say, "row")


def _as_csv(sheet: Any) -> str:
    def spelled(cell: object) -> object:
        if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
            return int(cell)
        return re.sub(r"[\r\n]+", " ", cell) if isinstance(cell, str) else cell  # a line per row

    text = io.StringIO()
    rows = sheet.to_python(skip_empty_area=False)
    csv.writer(text, lineterminator="\n").writerows(map(spelled, row) for row in rows)
    return text.getvalue()
