"""Read a log, a piece at a time, into action codes, numbers and hashes."""

import io
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from pgm_bandits.base.arrays import Arrays, Floats, Ints, Label
from pgm_bandits.base.errors import RowError
from pgm_bandits.base.remarks import caution, count
from pgm_bandits.logs.columns import EXPORT, Columns, Reading, split
from pgm_bandits.logs.identity import (
    Hashes,
    Identity,
    Kind,
    distinct,
    hash_cells,
    hash_moments,
    hash_rows,
    hash_text,
    identify,
    iso_columns,
    read_moments,
)
from pgm_bandits.logs.timing import Timing
from pgm_bandits.modelling.clock import Clock, Period
from pgm_bandits.modelling.labels import look_up
from pgm_bandits.tables.labels import LabelReader
from pgm_bandits.tables.numbers import NumberReader
from pgm_bandits.tables.opening import TableFile
from pgm_bandits.tables.table import SHOWN, TEXT, RawTable, column_key, holds, remark

UNKNOWN, TOTAL = -1, -2  # in place of an action's code
IN_MEMORY = 1 << 26  # bytes of parsed columns; the rest wait in a temporary file

Stored = Callable[[], np.ndarray]  # a piece of a column


def item_cells(table: RawTable, columns: Columns) -> pa.Array:
    """The text of each row's label. That of several columns is joined, less any that are blank."""
    if table.has(columns.action):
        return table.text(columns.action)
    parts = [table.text(name) for name in split(columns.action)]
    parts[1:] = [pc.if_else(pc.equal(x, ""), None, x) for x in parts[1:]]
    return pc.binary_join_element_wise(*parts, pa.scalar(columns.join, TEXT), null_handling="skip")


class LogRows(NamedTuple):
    """Rows in the order of the arguments of ``update``. The model has yet to check them."""

    action: Ints  # codes
    reward: Floats
    context: Any  # None, (n, p) by position, or columns by name
    weight: Floats | None = None
    trials: Floats | None = None
    time: Any = None


@dataclass(frozen=True)
class Log:
    """A log that has been read. ``stored`` holds the pieces of these columns:

    - ``line`` and ``code``: where the row is, and its action;
    - ``number NAME`` and ``text NAME``: the file's own columns;
    - with a ``timing``: ``when``, as that reads it;
    - hashes: ``item`` of that cell, ``row`` of all, and ``key`` of all but the reward;
    - with an identity: the ``stamp``, and the ``setting``, a hash of what a revision must keep;
    - of an export: the ``time`` in seconds since 1970, or NaN where that cannot be read.
    """

    file: TableFile
    unit: str
    columns: Columns
    labels: Sequence[Label]
    identity: Identity | None
    stored: dict[str, list[Stored]]
    bounds: Ints  # where each piece starts, and the last ends
    used: np.ndarray  # (n,) bool: the rows to learn from
    timing: Timing | None = None
    now: Period | None = None  # for a model with a clock, the period of rows without a timing

    @property
    def path(self) -> Path:
        return self.file.path

    def __len__(self) -> int:
        return len(self.used)

    def parts(self, key: str) -> Iterator[tuple[int, np.ndarray]]:
        """All of a stored column, a piece at a time, with the piece's first row."""
        return zip(self.bounds.tolist(), (read() for read in self.stored[key]), strict=False)

    def get(self, key: str, rows: Ints | None = None) -> np.ndarray:
        """A stored column at these rows, which must ascend, or else at all that are in use."""
        if self.used.all() if rows is None else len(rows) == len(self):
            return np.concatenate([read() for read in self.stored[key]])
        rows = np.flatnonzero(self.used) if rows is None else rows
        pieces = zip(
            self.stored[key],
            self.bounds,
            np.split(rows, rows.searchsorted(self.bounds[1:-1])),
            strict=False,
        )
        found = [read()[own - start] for read, start, own in pieces if len(own)]
        return np.concatenate(found or [self.stored[key][0]()[:0]])

    def among(self, key: str, wanted: np.ndarray) -> np.ndarray:
        """A mask of the rows at which a stored column has one of these values."""
        column = pa.chunked_array(values for _, values in self.parts(key))
        return pc.is_in(column, pa.array(wanted).cast(column.type)).to_numpy()

    def numbers(self, name: str) -> Floats:
        """The rows in use of a column that was read as numbers."""
        return self.get(f"number {name}")

    def text(self, name: str) -> np.ndarray:
        """The rows in use of a column that was read as text."""
        return self.get(f"text {name}")

    def amounts(self, rows: Ints | None = None) -> Arrays:
        """The reward, and any weight and trials. ``rows`` are as for `get`."""
        return self.columns.amounts(
            {x: self.get(f"number {x}", rows) for x in self.columns.numeric}
        )

    def rows(self, rows: Ints | None = None) -> LogRows:
        """As for `get`."""
        return self._by_role(lambda key: self.get(key, rows))

    def pieces(self) -> Iterator[LogRows]:
        """The rows in use, in bounded pieces that are not empty."""
        for i, used in enumerate(np.split(self.used, self.bounds[1:-1])):
            if used.any():
                which = slice(None) if used.all() else used
                yield self._by_role(lambda key: self.stored[key][i]()[which])  # noqa: B023

    def _by_role(self, column: Callable[[str], np.ndarray]) -> LogRows:
        roles = self.columns
        numbers = {name: column(f"number {name}") for name in roles.numeric}
        context: Any = {
            x: numbers[x] if x in numbers else column(f"text {x}") for x in roles.context
        }
        if roles.categories is None or not context:
            context = np.column_stack([context[x] for x in roles.context]) if context else None
        time = self.timing.as_times(column("when")) if self.timing else self.now
        action = column("code").astype(np.int64)
        return LogRows(action, context=context, time=time, **roles.amounts(numbers))

    def remark(self, rows: Ints, problem: str, others: int | None = None) -> str:
        """A message about faulty rows. Give the number of ``others`` if only the first is known."""
        lines = self.get("line", rows[: SHOWN + 1])
        return remark(self.path, self.unit, lines, problem, others or len(rows) - 1)

    @contextmanager
    def naming_lines(self, rows: Ints | None = None) -> Iterator[None]:
        """Turn a complaint about one of these rows, or of those in use, into one about a line."""
        try:
            yield
        except RowError as error:
            row = (np.flatnonzero(self.used) if rows is None else rows)[[error.row]]
            raise ValueError(self.remark(row, f"{error.problem}.", error.others)) from None


class LogReader:
    """Reads logs of one catalogue's items.

    Times are read for a ``clock``, or for one that is still to be chosen if that is True.
    """

    def __init__(
        self, labels: Sequence[Label], columns: Columns, reading: Reading,
        clock: Clock | bool | None = None, now: Period | None = None,
    ) -> None:  # fmt: skip
        self._clock, self._now = clock, now
        self._labels, self._items = labels, LabelReader(labels)
        self._columns, self._reading = columns, reading
        # Cells are hashed anyway, and a table of hashes, unlike Arrow's, lasts from piece to piece.
        self._known = pd.Index(hash_text(pa.array(list(map(str, labels)), TEXT)))
        self._room, self._overflow = IN_MEMORY, tempfile.SpooledTemporaryFile(1)  # noqa: SIM115
        weakref.finalize(self, self._overflow.close)

    def read(self, file: TableFile, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> Log:
        """Read the columns that have a role, and any more as ``numbers`` or as ``texts``."""
        columns, parser = self._columns, NumberReader(self._reading.decimal)
        if holds(file.names, EXPORT) and not holds(file.names, columns.names()):
            columns = columns.for_export()
        is_dated = bool(self._clock.unit) if isinstance(self._clock, Clock) else None
        timing = Timing.find(file, columns, is_dated) if self._clock else None
        stored: dict[str, list[Stored]] = defaultdict(list)
        sizes, widths, identity, stranger = [0], set[int](), None, None

        def is_item(row: RawTable) -> bool:
            return self._find(item_cells(row, columns))[0].item() >= 0

        for table in file.pieces(split(columns.action), is_item):
            if not widths:
                identity, iso = identify(table, columns), iso_columns(table)
            values = parser.read(table, [*columns.numeric, *numbers])
            piece = self._piece(table, columns, values, identity, iso)
            piece |= {f"text {name}": table.text(name) for name in texts}
            piece |= {"when": timing.read(table)} if timing else {}
            for key, cells in piece.items():
                stored[key].append(self._store(cells))
            sizes.append(len(table))
            widths.add(len(table.names))
            if stranger is None and len(rows := np.flatnonzero(piece["code"] == UNKNOWN)):
                stranger = item_cells(table.take(rows[:1]), columns)[0].as_py()
        if len(widths) > 1:  # JSON had a late key, which is known now, and changes every hash
            return self.read(file, numbers, texts)
        used, bounds = np.concatenate([read() >= 0 for read in stored["code"]]), np.cumsum(sizes)
        log = Log(file, table.unit, columns, self._labels, identity, dict(stored), bounds, used)
        log = replace(log, timing=timing, now=self._now)
        if stranger is not None:
            self._report_unknown(log, stranger)
        return log

    def _piece(
        self,
        table: RawTable,
        columns: Columns,
        numbers: Arrays,
        identity: Identity | None,
        iso: set[str],
    ) -> dict[str, Any]:
        codes, item = self._find(item_cells(table, columns))
        codes[table.totals] = TOTAL
        # Columns count as they were read, so that a hash survives saving in another format.
        # Unused ones count too, since a timestamp may be all that tells two days apart.
        read = {column_key(name): hash_array(numbers[name]) for name in columns.numeric}
        read[column_key(columns.action)] = item
        cells = dict(zip(map(column_key, table.names), table.columns, strict=True))
        moments = {x: hash_moments(cells[x]) for x in iso - read.keys()}
        read |= {} if columns.by_spelling else moments
        hashes = {x: read[x] if x in read else hash_cells(cells[x]) for x in sorted(cells)}
        # A column without a name is the row numbers that pandas writes.
        keys = [x for key, x in hashes.items() if key and key != column_key(columns.reward)]
        piece: dict[str, Any] = {"line": table.lines, "code": codes, "item": item}
        piece |= {"row": hash_rows([*hashes.values()]), "key": hash_rows(keys or [item])}
        piece |= {f"number {name}": values for name, values in numbers.items()}
        levels = {f"text {x}": _whole(table.text(x)) for x in columns.categories or []}
        piece |= {key: pc.if_else(pc.equal(x, ""), None, x) for key, x in levels.items()}
        if identity is None:
            return piece

        def hashed(name: str) -> Hashes:
            text = _whole(table.ids(name) if identity.is_given else table.text(name))
            if identity.kind is Kind.EXPORT:  # less what kept a spreadsheet from running it
                text = pc.replace_substring_regex(text, r"^'([-=+@])", r"\1")
            is_hashed = text.equals(table.column(name)) and column_key(name) not in read
            return hashes[column_key(name)] if is_hashed else hash_text(text)

        stamp = [*map(hashed, identity.ids)]
        stamp += [
            moments[key] if (key := column_key(x)) in moments else hashed(x) for x in identity.times
        ]
        label, categories = self._known.to_numpy().take(codes, mode="clip"), [*levels.values()]

        def setting(names: list[str]) -> list[Hashes]:
            values = (hash_array(numbers[name] + 0.0) for name in names)
            return [label, *values, *map(hash_text, categories)]

        kept = setting(columns.context_numbers)
        if identity.kind is Kind.TOTALS:
            stamp, kept = stamp + kept, [label, *map(hashed, identity.others)]
        if identity.kind is Kind.EXPORT:
            is_dated = "time" in iso and not holds(columns.context, ["time"])
            times = (
                read_moments(cells["time"]) if is_dated else np.full(len(table), "NaT", "M8[us]")
            )
            piece["time"] = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        if identity.is_given:  # as a state from 0.2 has it, in which only the reward could change
            piece["whole setting"] = hash_rows(setting(columns.numeric[1:])).astype(np.uint32)
        return piece | {"stamp": hash_rows(stamp), "setting": hash_rows(kept).astype(np.uint32)}

    def _find(self, cells: pa.Array) -> tuple[Ints, Hashes]:
        """The items' codes, and the hashes of their cells."""
        cells, index = distinct(cells)
        codes, hashes = np.full(len(cells), UNKNOWN, np.int32), hash_text(cells)
        if self._known.is_unique:  # unlike 7 and "7"
            codes[:] = self._known.get_indexer(hashes)
        if (is_open := codes < 0).any():
            codes[is_open] = look_up(cells.filter(is_open), None, self._items.code)
        return codes[index], hashes[index]

    def _store(self, values: np.ndarray | pa.Array) -> Stored:
        """In memory while there is room, and then on disk in Arrow's format."""
        self._room -= values.nbytes
        if self._room >= 0:
            return lambda: np.asarray(values)
        batch = pa.record_batch({"values": values})
        schema, start = batch.schema, self._overflow.seek(0, io.SEEK_END)
        size = self._overflow.write(batch.serialize())

        def read() -> np.ndarray:
            self._overflow.seek(start)
            return np.asarray(pa.ipc.read_record_batch(self._overflow.read(size), schema)[0])

        return read

    def _report_unknown(self, log: Log, cell: str) -> None:
        rows = np.flatnonzero(log.among("code", np.array([UNKNOWN])))
        problem = self._items.problem(cell) if cell else "is empty."
        message = log.remark(rows, f"{log.columns.action} {problem}")
        if not self._reading.skip_unknown:
            raise ValueError(f"{message} To leave such rows out, pass --skip-unknown.")
        caution(f"skipped {count(len(rows), 'row')}. {message}")


def _whole(cells: pa.Array) -> pa.Array:
    """With 7 for the 7.0 that pandas writes in a column with blanks."""
    if pc.any(pc.ends_with(cells, ".0")).as_py():
        cells = pc.replace_substring_regex(cells, r"^(-?[0-9]+)\.0$", r"\1")
    return cells
