"""Read a log, a piece at a time, into action codes, numbers and hashes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from pgm_bandits.base.arrays import Floats, Ints, Label
from pgm_bandits.base.errors import RowError
from pgm_bandits.cli.compiling import announce_compiling
from pgm_bandits.cli.files.hashing import hash_cells, hash_labels, hash_rows, hash_text
from pgm_bandits.cli.files.items import LabelReader
from pgm_bandits.cli.files.numbers import NumberReader
from pgm_bandits.cli.files.opening import TableFile
from pgm_bandits.cli.files.output import count, say
from pgm_bandits.cli.files.spool import Spool, Spooled
from pgm_bandits.cli.files.tables import SHOWN, RawTable, column_key, remark
from pgm_bandits.cli.options import Columns, Decimal, names
from pgm_bandits.modelling.labels import look_up

UNKNOWN, TOTAL = -1, -2  # in place of an action's code


class UncheckedRows(NamedTuple):
    """A log's rows, in the order of the arguments of ``update``. The model checks them later."""

    action: Ints  # codes
    reward: Floats
    context: Any  # None, (n, p) by position, or columns by name
    weight: Floats | None
    trials: Floats | None


@dataclass(frozen=True)
class LogFile:
    """A log that has been read. ``stored`` holds the pieces of these columns:

    - ``line`` and ``code``: where the row is, and its action;
    - ``number NAME`` and ``text NAME``: the file's own columns;
    - hashes: ``item`` of that cell, ``row`` of all, and ``key`` of all but the reward;
    - with events: ``event``, the id's hash, and ``setting``, that of all that a revision must keep.
    """

    file: TableFile
    unit: str
    columns: Columns
    labels: Sequence[Label]
    stored: dict[str, list[Spooled]]
    used: np.ndarray  # (n,) bool: the rows to learn from

    @property
    def path(self) -> Path:
        return self.file.path

    def __len__(self) -> int:
        return len(self.used)

    def parts(self, key: str) -> Iterator[tuple[slice, np.ndarray]]:
        """All of a stored column, a piece at a time, with the piece's rows."""
        start = 0
        for read in self.stored[key]:
            values = read()
            yield slice(start, start := start + len(values)), values

    def get(self, key: str, rows: Ints | None = None) -> np.ndarray:
        """A stored column at these rows, which must ascend, or else at all that are in use."""
        if rows is None:
            return np.concatenate([values[self.used[at]] for at, values in self.parts(key)])
        within = (
            values[rows[slice(*rows.searchsorted([at.start, at.stop]))] - at.start]
            for at, values in self.parts(key)
        )
        return np.concatenate([*within])

    def among(self, key: str, wanted: np.ndarray) -> Ints:
        """The rows at which a stored column has one of these values."""
        found = (pc.is_in(values, pa.array(wanted)) for _, values in self.parts(key))
        return np.flatnonzero(np.concatenate([np.asarray(mask) for mask in found]))

    def numbers(self, name: str) -> Floats:
        """The rows in use of a column that was read as numbers."""
        return self.get(f"number {name}")

    def text(self, name: str) -> np.ndarray:
        """The rows in use of a column that was read as text."""
        return self.get(f"text {name}")

    def rows(self, rows: Ints | None = None) -> UncheckedRows:
        """As for `get`."""
        return self._by_role({key: self.get(key, rows) for key in self._keys()})

    def pieces(self) -> Iterator[tuple[Ints, UncheckedRows]]:
        """The rows in use, with their positions, in bounded pieces that are not empty."""
        keys = self._keys()
        for parts in zip(*map(self.parts, keys), strict=True):
            at = parts[0][0]
            if len(rows := np.flatnonzero(self.used[at])):
                which = slice(None) if len(rows) == at.stop - at.start else rows
                piece = {key: values[which] for key, (_, values) in zip(keys, parts, strict=True)}
                yield at.start + rows, self._by_role(piece)

    def arguments(self) -> dict[str, Any]:
        """The rows in use, as the keywords of ``HierTS.update``."""
        found = self.rows()
        return found._asdict() | {"action": np.array(self.labels, object)[found.action]}

    def _keys(self) -> list[str]:
        texts = (f"text {name}" for name in self.columns.categories or [])
        return ["code", *(f"number {name}" for name in self.columns.numeric()), *texts]

    def _by_role(self, values: dict[str, np.ndarray]) -> UncheckedRows:
        roles = self.columns
        context: Any = {
            x: values.get(f"text {x}", values.get(f"number {x}")) for x in roles.context
        }
        if roles.categories is None or not context:
            context = np.column_stack([context[x] for x in roles.context]) if context else None
        reward, trials = values[f"number {roles.reward}"], values.get(f"number {roles.trials}")
        if roles.failures:
            trials = reward + values[f"number {roles.failures}"]
        return UncheckedRows(
            values["code"].astype(np.int64),
            reward,
            context,
            values.get(f"number {roles.weight}"),
            trials,
        )

    def remark(self, rows: Ints, problem: str, others: int | None = None) -> str:
        """A message about faulty rows. Give the number of ``others`` if only the first is known."""
        lines = self.get("line", rows[: SHOWN + 1])
        return remark(self.path, self.unit, lines, problem, others or len(rows) - 1)

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Turn the library's complaint about a row in use into one about a line of this file."""
        try:
            yield
        except RowError as error:
            row = np.flatnonzero(self.used)[[error.row]]
            raise ValueError(self.remark(row, f"{error.problem}.", error.others)) from None


class LogReader:
    def __init__(
        self,
        labels: Sequence[Label],
        columns: Columns,
        decimal: Decimal | None = None,
        skip_unknown: bool = False,
    ) -> None:
        announce_compiling()
        self._labels, self._items, self._columns = labels, LabelReader(labels), columns
        self._decimal, self._skip_unknown = decimal and decimal.mark, skip_unknown
        self._spool = Spool()
        # Cells are hashed anyway, and a table of hashes, unlike Arrow's, lasts from piece to piece.
        self._known = pd.Index(hash_labels(labels))

    def read(
        self, file: TableFile, numbers: Sequence[str] = (), texts: Sequence[str] = ()
    ) -> LogFile:
        """Read the columns that have a role, and any more as ``numbers`` or as ``texts``."""
        action, parser = self._columns.action, NumberReader(self._decimal)
        stored: dict[str, list[Spooled]] = defaultdict(list)
        widths, stranger = set(), None

        def is_item(row: RawTable) -> bool:
            cell = row.text(action)
            return self._codes(cell, hash_text(cell)).item() >= 0

        for table in file.pieces([action], is_item):
            piece = self._piece(table, parser, numbers, texts)
            widths.add(len(table.names))
            for key, values in piece.items():
                stored[key].append(self._spool.put(values))
            if stranger is None and len(rows := np.flatnonzero(piece["code"] == UNKNOWN)):
                stranger = table.take(rows[:1]).text(action)[0].as_py()
        if len(widths) > 1:  # JSON had a late key, which is known now, and changes every hash
            return self.read(file, numbers, texts)
        used = np.concatenate([read() >= 0 for read in stored["code"]])
        log = LogFile(file, table.unit, self._columns, self._labels, dict(stored), used)
        if stranger is not None:
            self._report_unknown(log, stranger)
        return log

    def _piece(
        self, table: RawTable, parser: NumberReader, extra: Sequence[str], texts: Sequence[str]
    ) -> dict[str, Any]:
        columns = self._columns
        numbers = parser.read(table, [*columns.numeric(), *extra])
        items = table.text(columns.action)
        item = hash_text(items)
        codes = self._codes(items, item)
        codes[table.totals] = TOTAL
        # Columns count as they were read, so that a hash survives saving in another format.
        # Unused ones count too, since a timestamp may be all that tells two days apart.
        read = {column_key(name): hash_array(numbers[name]) for name in columns.numeric()}
        read[column_key(columns.action)] = item
        cells = dict(zip(map(column_key, table.names), table.columns, strict=True))
        hashes = {
            key: read[key] if key in read else hash_cells(cells[key]) for key in sorted(cells)
        }
        # A column without a name is the row numbers that pandas writes.
        keys = [x for key, x in hashes.items() if key and key != column_key(columns.reward)]
        piece: dict[str, Any] = {"line": table.lines, "code": codes, "item": item}
        piece |= {"row": hash_rows([*hashes.values()]), "key": hash_rows(keys or [item])}
        piece |= {f"number {name}": values for name, values in numbers.items()}
        piece |= {f"text {name}": table.text(name) for name in texts}
        piece |= {f"text {name}": _ids(table, name) for name in columns.categories or []}
        if columns.event:
            fixed = [self._known.to_numpy().take(codes, mode="clip")]
            fixed += [hash_array(numbers[name] + 0.0) for name in columns.numeric()[1:]]
            fixed += [hash_text(piece[f"text {name}"]) for name in columns.categories or []]
            ids = [_event_ids(table, name) for name in names(columns.event)]
            piece |= {"event": hash_rows(ids), "setting": hash_rows(fixed)}
        return piece

    def _codes(self, cells: pa.Array, hashes: np.ndarray) -> Ints:
        codes = np.full(len(cells), UNKNOWN, np.int32)
        if self._known.is_unique:  # unlike 7 and "7"
            codes[:] = self._known.get_indexer(hashes)
        if (is_open := codes < 0).any():
            codes[is_open] = look_up(cells.filter(is_open), None, self._items.code)
        return codes

    def _report_unknown(self, log: LogFile, cell: str) -> None:
        rows = np.flatnonzero(np.concatenate([codes == UNKNOWN for _, codes in log.parts("code")]))
        problem = self._items.problem(cell) if cell else "is empty."
        message = log.remark(rows, f"{self._columns.action} {problem}")
        if not self._skip_unknown:
            raise ValueError(f"{message} To leave such rows out, pass --skip-unknown.")
        say(f"warning: skipped {count(len(rows), 'row')}. {message}")


def _event_ids(table: RawTable, name: str) -> np.ndarray:
    ids = _ids(table, name)
    if len(empty := np.setdiff1d(np.flatnonzero(pc.equal(ids, "")), table.totals)):
        raise table.error(empty[0], f"{name} is empty. Correct the row or remove it.", empty[1:])
    return hash_text(ids)


def _ids(table: RawTable, name: str) -> pa.Array:
    """Text, with 7 for the 7.0 that pandas writes in a column with blanks."""
    cells = table.text(name)
    if pc.any(pc.ends_with(cells, ".0")).as_py():
        cells = pc.replace_substring_regex(cells, r"^(-?[0-9]+)\.0$", r"\1")
    return cells
