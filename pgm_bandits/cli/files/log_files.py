"""Read a log file into arrays, and recognise one that was applied before."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from pgm_bandits.base.arrays import Floats, Ints, Label
from pgm_bandits.base.errors import RowError
from pgm_bandits.cli.files.items import LabelReader, plain
from pgm_bandits.cli.files.numbers import read_numbers
from pgm_bandits.cli.files.output import count, say
from pgm_bandits.cli.files.tables import Table, column_key, read_table
from pgm_bandits.cli.options import Decimal, Seen

SHORTEST_PREFIX = 20  # rows; two logs may well begin alike for fewer, by chance


class Fingerprint(TypedDict):
    name: str
    rows: int
    digest: str


@dataclass(frozen=True)
class Columns:
    """The log's column names, by role."""

    action: str = "action"
    reward: str = "reward"
    context: list[str] = field(default_factory=list)
    weight: str | None = None
    trials: str | None = None

    def overridden(self, **names: Any) -> "Columns":
        """None keeps a name, and an empty one clears it."""
        return replace(self, **{role: name for role, name in names.items() if name is not None})

    def numeric(self) -> list[str]:
        return [name for name in (self.reward, *self.context, self.weight, self.trials) if name]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class LogFile:
    table: Table
    columns: Columns
    action: np.ndarray  # (n,) labels, or None where the item is unknown
    numbers: dict[str, Floats]  # (n,) by column name
    digests: np.ndarray  # (n,) uint64: of the rows up to each one, whatever their order
    used: Ints  # the rows to learn from

    def values(self, name: str) -> Floats:
        return self.numbers[name][self.used]

    def arguments(self) -> dict[str, Any]:
        """The rows in use, as the keywords of ``HierTS.update``."""
        names = self.columns
        context = [self.values(name) for name in names.context]
        return {
            "action": self.action[self.used],
            "reward": self.values(names.reward),
            "context": np.column_stack(context) if context else None,
            "weight": self.values(names.weight) if names.weight else None,
            "trials": self.values(names.trials) if names.trials else None,
        }

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Turn the library's complaint about a row into one about a line of this file."""
        try:
            yield
        except RowError as error:
            raise self.table.error(self.used[error.row], f"{error.problem}.") from None

    def fingerprint(self) -> Fingerprint:
        rows = len(self.table)
        return {"name": self.table.path.name, "rows": rows, "digest": self._digest(rows)}

    def seen_in(self, applied: Sequence[Fingerprint]) -> Fingerprint | None:
        """The longest applied log that this one is, or has grown from."""
        n = len(self.table)
        matches = [
            each
            for each in applied
            if (each["rows"] == n or SHORTEST_PREFIX <= each["rows"] < n)
            and each["digest"] == self._digest(each["rows"])
        ]
        return max(matches, key=lambda each: each["rows"], default=None)

    def _digest(self, rows: int) -> str:
        return f"{self.digests[rows - 1]:016x}"


@dataclass(frozen=True)
class LogReader:
    labels: Sequence[Label]
    columns: Columns
    encoding: str | None = None
    decimal: Decimal | None = None
    skip_unknown: bool = False

    def read(self, path: Path, extra: Sequence[str] = ()) -> LogFile:
        """Read the columns, and any ``extra`` numeric ones."""
        action, numeric = self.columns.action, [*self.columns.numeric(), *extra]
        table = read_table(path, [[action, *numeric]], self.encoding)
        mark = self.decimal and {Decimal.POINT: ".", Decimal.COMMA: ","}[self.decimal]
        numbers = dict(zip(numeric, read_numbers(table, numeric, mark).T, strict=True))
        reader = LabelReader(self.labels)
        index, distinct = pd.factorize(table.text(action))
        codes = np.array([reader.code(cell) for cell in distinct.tolist()], np.int64)[index]
        if (unknown := np.flatnonzero(codes < 0)).size:
            cell = table.text(action).iloc[unknown[0]]
            problem = reader.problem(cell) if cell else "is empty."
            remark = table.remark(unknown[0], f"{action} {problem}", unknown[1:])
            if not self.skip_unknown:
                raise ValueError(f"{remark} To leave such rows out, pass --skip-unknown.")
            say(f"warning: skipped {count(len(unknown), 'row')}. {remark}")
        labels = np.array([*self.labels, None], object)[codes]
        read = {name: pd.Series(numbers[name]) for name in self.columns.numeric()}
        digests = _digests(table, read | {action: pd.Series(distinct.map(plain).take(index))})
        return LogFile(table, self.columns, labels, numbers, digests, np.flatnonzero(codes >= 0))

    def read_new(
        self, paths: Sequence[Path], applied: list[Fingerprint], seen: Seen
    ) -> list[LogFile]:
        """The logs, less what was applied before. Their fingerprints go into ``applied``."""
        logs = []
        for path in paths:
            log = self.read(path)
            earlier = None if seen is Seen.APPLY else log.seen_in(applied)
            if earlier:
                rows = earlier["rows"]
                which = "its" if rows == len(log.table) else "its first"
                fact = f"{path}: {which} {count(rows, 'row')} came before, in {earlier['name']}."
                if seen is Seen.REFUSE:
                    raise ValueError(
                        f"{fact} Pass --seen skip to leave out what was already applied, "
                        "or --seen apply to count it again."
                    )
                say(f"{fact} Skipped.")
                if rows == len(log.table):
                    continue
                log = replace(log, used=log.used[log.used >= rows])
            if len(log.table):
                applied.append(log.fingerprint())
            else:
                say(f"{path} has no rows.")
            logs.append(log)
        return logs


def _digests(table: Table, read: dict[str, pd.Series]) -> np.ndarray:
    """Running sums of row hashes, which survive saving the file in another format.

    Columns count as they were ``read``. Unused ones count too, since a timestamp may be all that
    tells two days apart.
    """
    columns = dict(zip(map(column_key, table.names), table.columns, strict=True))
    columns |= {column_key(name): values for name, values in read.items()}
    frame = pd.DataFrame({name: columns[name] for name in sorted(columns)})
    return pd.util.hash_pandas_object(frame, index=False).to_numpy().cumsum()
