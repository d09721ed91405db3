"""Reduce a data frame of logged rows to evidence, a bounded piece at a time."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from pgm_bandits.base.errors import RowError
from pgm_bandits.evidence.checks import Checks
from pgm_bandits.evidence.kinds import new_evidence
from pgm_bandits.evidence.numbers import amounts
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.modelling.clock import Period
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.modelling.structure import Structure
from pgm_bandits.posterior.binding import with_levels

if TYPE_CHECKING:
    from pgm_bandits.posterior.compiled import Compiled

CHUNK = 1 << 18  # rows, or more for many actions
FAN_IN = 8  # partitions merged by one Dask task


def reduce_frame(
    compiled: "Compiled",
    frame: Any,
    *,
    action: str | None,
    reward: str | None,
    context: Sequence[str] | None = None,
    weight: str | None = None,
    trials: str | None = None,
    time: Any = None,
) -> Evidence:
    """New evidence from the named columns of a pandas, Polars, PyArrow or Dask frame.

    A named context is read from the columns of those names. Rows of one action and one context
    are pooled. A bad row raises an error that gives its position, counted from 0. ``time`` is
    a column's name, or a `Period` for all the rows.
    """
    structure = compiled.structure
    columns = _roles(compiled, action, reward, context, weight, trials, time)
    if hasattr(frame, "to_delayed"):  # Dask, whose partitions are pandas frames
        columns |= _formula_trials(compiled, columns, list(frame.columns))
        partitions = frame[_checked_names(list(frame.columns), columns)].to_delayed()
        evidence = _reduce_partitions(structure, compiled.labels, columns, time, partitions)
        return _possible(compiled, evidence)
    table = _narwhals(frame)
    columns |= _formula_trials(compiled, columns, present := table.collect_schema().names())
    table = table.select(_checked_names(present, columns))
    reducer = _Reducer(structure, compiled.labels, columns, time)
    return _possible(compiled, reducer.reduce(_batches(table, reducer.chunk)))


def add_rows(evidence: Evidence, checks: Checks, pieces: Iterable[Sequence[Any]]) -> None:
    """The one route from a log's rows to evidence, whether they come from a frame or a file.

    Each piece holds the arguments of ``update``. A `RowError` counts from the first piece's start.
    """
    start = 0
    for action, reward, context, weight, trials, time in pieces:
        try:
            levels, rows = checks.to_learn(
                action, reward, context, weight, trials, time, evidence.levels
            )
        except RowError as error:
            raise RowError(start + error.row, error.problem, error.others) from None
        evidence.levels = levels
        evidence.add(rows.informative())
        start += rows.size


class Log(NamedTuple):
    """A frame in memory, row by row, for what needs more than the sums."""

    rows: Rows
    table: Any  # behind Narwhals
    columns: dict[str, str]  # those that were read, by role
    compiled: "Compiled"  # the model, with any new levels of these rows


def read_log(
    compiled: "Compiled", frame: Any, action: str | None, reward: str | None,
    context: Sequence[str] | None, weight: str | None, trials: str | None, time: Any = None,
) -> Log:  # fmt: skip
    """With the arguments and the errors of `reduce_frame`."""
    columns = _roles(compiled, action, reward, context, weight, trials, time)
    table = _narwhals(frame)
    table = table.collect() if isinstance(table, nw.LazyFrame) else table
    columns |= _formula_trials(compiled, columns, table.columns)
    _checked_names(table.columns, columns)
    reducer = _Reducer(compiled.structure, compiled.labels, columns, time)
    levels, rows = reducer.checks.to_learn(*reducer.arguments(table))
    if compiled.engine.check_rows and rows.size:
        compiled.engine.check_rows(rows)
    return Log(rows, table, columns, with_levels(compiled, levels))


def _narwhals(frame: Any) -> Any:
    table = nw.from_native(frame, pass_through=True)
    if not isinstance(table, nw.DataFrame | nw.LazyFrame):
        kind = type(frame).__name__
        raise ValueError(f"expected a pandas, Polars, PyArrow or Dask frame, not a {kind}")
    return table


def _roles(
    compiled: "Compiled", action: str | None, reward: str | None,
    context: Sequence[str] | None, weight: str | None, trials: str | None, time: Any,
) -> dict[str, str]:  # fmt: skip
    """The column for each role. A formula names the first two, or else their roles do."""
    settings, given = compiled.recipe.settings if compiled.recipe else {}, (action, reward)
    columns = {
        role: settings.get(role, role) if name is None else name
        for role, name in zip(("action", "reward"), given, strict=True)
    } | _context_columns(compiled.structure, context)
    columns |= {} if weight is None else {"weight": weight}
    columns |= {} if time is None or isinstance(time, Period) else {"time": time}
    return columns | ({} if trials is None else {"trials": trials})


def _formula_trials(
    compiled: "Compiled", columns: dict[str, str], present: list[str]
) -> dict[str, str]:
    """The column that ``cbind`` or ``offset`` names. A frame without it has a trial in each row."""
    settings = compiled.recipe.settings if compiled.recipe else {}
    if "trials" in columns or "reward" not in settings or settings["reward"] != columns["reward"]:
        return {}
    return {role: settings[role] for role in ("trials", "failures") if settings[role] in present}


def _possible(compiled: "Compiled", evidence: Evidence) -> Evidence:
    """Apply the one check that needs the model itself, and so cannot run on the workers."""
    if compiled.engine.check_rows and (rows := evidence.rows()).size:
        try:
            compiled.engine.check_rows(rows)
        except RowError as error:
            row = rows.row(error.row)  # its position in the frame is lost
            label = compiled.labels.values[row.action]
            raise ValueError(
                f"a row of {label!r} with reward {row.reward:g}: {error.problem}"
            ) from None
    return evidence


def _context_columns(structure: Structure, context: Sequence[str] | None) -> dict[str, str]:
    if isinstance(context, str):
        raise ValueError(f"context= takes a list of column names, such as [{context!r}]")
    names, width = list(() if context is None else context), structure.context_dim or 0
    if fields := list(structure.context.names):
        if context is not None and set(names) != set(fields):
            raise ValueError(
                f"this model reads the columns {fields} by name, so leave out context=, and "
                "rename the frame's columns if theirs differ"
            )
        names = fields
    if len(names) != width:
        raise ValueError(
            f"this model takes {width} context columns, but context= names {names}; "
            "the number is set by context_dim= in compile"
        )
    return {f"context{j}": name for j, name in enumerate(names)}


def _checked_names(present: list[str], columns: dict[str, str]) -> list[str]:
    for role, name in columns.items():
        if not isinstance(name, str):
            raise ValueError(f"{role} takes the name of a column, not a {type(name).__name__}")
        if name not in present:
            raise ValueError(f"the frame has no column {name!r}; its columns are {present}")
    return list(dict.fromkeys(columns.values()))


def _batches(table: Any, rows: int) -> Iterable[Any]:
    if isinstance(table, nw.DataFrame):
        return [table]
    if table.implementation.is_polars():
        return map(nw.from_native, table.to_native().collect_batches(chunk_size=rows))
    return [table.collect()]


class _Reducer:
    """Checks eager frames and adds them up."""

    def __init__(
        self, structure: Structure, labels: Labels, columns: dict[str, str], time: Any
    ) -> None:
        self._structure, self._time = structure, time  # of all rows, if no column has theirs
        self._columns = columns  # by role
        self.checks = Checks(structure, labels)
        self.chunk = max(CHUNK, 2 * len(labels))  # matching a chunk's labels passes over them all

    def reduce(self, batches: Iterable[Any]) -> Evidence:
        evidence = new_evidence(self._structure)
        add_rows(evidence, self.checks, map(self.arguments, _chunks(batches, self.chunk)))
        return evidence

    def reduce_partition(self, partition: Any, number: int) -> Evidence:
        try:
            return self.reduce([nw.from_native(partition)])
        except RowError as error:
            raise ValueError(f"partition {number}, {error}") from None

    def arguments(self, chunk: Any) -> tuple[Any, ...]:
        """Its columns, as `Checks.to_learn` takes them."""
        columns = {role: chunk[name] for role, name in self._columns.items()}
        action = columns.pop("action").to_native()  # as NumPy, each label would become an object
        fields = [columns.pop(role) for role in list(columns) if role.startswith("context")]
        spec = self._structure.context
        context: Any
        if spec.names:
            context = {
                name: field.to_native() if size else field.to_numpy()
                for name, size, field in zip(spec.names, spec.sizes, fields, strict=True)
            }
        else:
            context = np.column_stack([field.to_numpy() for field in fields]) if fields else None
        values = {role: column.to_numpy() for role, column in columns.items()}
        if "failures" in values:
            shape = (len(chunk),)
            values["trials"] = sum(amounts(x, values[x], shape) for x in ("reward", "failures"))
        more = values.get("weight"), values.get("trials"), values.get("time", self._time)
        return action, values["reward"], context, *more


def _chunks(batches: Iterable[Any], rows: int) -> Iterator[Any]:
    for batch in batches:
        for start in range(0, len(batch), rows):
            yield batch[start : start + rows]


def _reduce_partitions(
    structure: Structure, labels: Labels, columns: dict[str, str], time: Any, partitions: list[Any]
) -> Evidence:
    from dask import delayed

    latent = structure.latent
    if latent is not None and latent.design.matrices is None:
        # Checking these rows runs the model's feature map, which must stay in this process.
        reducer, evidence = _Reducer(structure, labels, columns, time), new_evidence(structure)
        for number, partition in enumerate(partitions):
            evidence.merge(reducer.reduce_partition(partition.compute(), number))
        return evidence
    # Without its callables the structure is arrays, so a worker needs neither model nor JAX.
    latent = latent and dataclasses.replace(latent, scales=None, site_values=None)
    structure = dataclasses.replace(structure, latent=latent, model=None)
    reducer = _Reducer(structure, labels, columns, time)
    shipped, reduce = delayed(reducer), delayed(_Reducer.reduce_partition)
    parts = [reduce(shipped, part, number) for number, part in enumerate(partitions)]
    while len(parts) > 1:
        parts = [delayed(_merged)(*parts[i : i + FAN_IN]) for i in range(0, len(parts), FAN_IN)]
    return parts[0].compute()


def _merged(first: Evidence, *others: Evidence) -> Evidence:
    total = first.copy()  # Dask may run a task again, so its inputs must not change
    for other in others:
        total.merge(other)
    return total
