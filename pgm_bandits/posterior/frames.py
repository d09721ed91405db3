"""Reduce a data frame of logged rows to evidence, a bounded piece at a time."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np

from pgm_bandits.base.errors import RowError
from pgm_bandits.evidence.checks import Checks
from pgm_bandits.evidence.counts import Counts
from pgm_bandits.evidence.kinds import new_evidence
from pgm_bandits.evidence.moments import Moments
from pgm_bandits.evidence.numbers import LARGEST
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.modelling.structure import Structure

if TYPE_CHECKING:
    from pgm_bandits.posterior.compiled import Compiled

CHUNK = 1 << 18  # rows
FAN_IN = 8  # partitions merged by one Dask task


def reduce_frame(
    compiled: "Compiled",
    frame: Any,
    *,
    action: str,
    reward: str,
    context: Sequence[str] | None = None,
    weight: str | None = None,
    trials: str | None = None,
) -> Evidence:
    """New evidence from the named columns of a pandas, Polars, PyArrow or Dask frame.

    A bad row raises an error that gives its position, counted from 0.
    """
    structure = compiled.structure
    columns = {"action": action, "reward": reward} | _context_columns(structure, context)
    columns |= {} if weight is None else {"weight": weight}
    columns |= {} if trials is None else {"trials": trials}
    if hasattr(frame, "to_delayed"):  # Dask, whose partitions are pandas frames
        partitions = frame[_checked_names(list(frame.columns), columns)].to_delayed()
        evidence = _reduce_partitions(structure, compiled.labels, columns, partitions)
        return _possible(compiled, evidence)
    table = nw.from_native(frame, pass_through=True)
    if not isinstance(table, nw.DataFrame | nw.LazyFrame):
        kind = type(frame).__name__
        raise ValueError(f"expected a pandas, Polars, PyArrow or Dask frame, not a {kind}")
    table = table.select(_checked_names(table.collect_schema().names(), columns))
    return _possible(
        compiled, _Reducer(structure, compiled.labels, columns).reduce(_batches(table))
    )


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


def _batches(table: Any) -> Iterable[Any]:
    if isinstance(table, nw.DataFrame):
        return [table]
    if table.implementation.is_polars():
        return map(nw.from_native, table.to_native().collect_batches(chunk_size=CHUNK))
    return [table.collect()]


class _Reducer:
    """Checks eager frames and adds them up."""

    def __init__(self, structure: Structure, labels: Labels, columns: dict[str, str]) -> None:
        self._structure = structure
        self._columns = columns  # by role
        self._checks = Checks(structure, labels)

    def reduce(self, batches: Iterable[Any]) -> Evidence:
        evidence, start = new_evidence(self._structure), 0
        roles = {role: nw.col(name) for role, name in self._columns.items()}
        for chunk in _chunks(batches):
            try:
                self._add(evidence, chunk.select(**roles))
            except RowError as error:
                raise RowError(start + error.row, error.problem) from None
            start += len(chunk)
        return evidence

    def reduce_partition(self, partition: Any, number: int) -> Evidence:
        try:
            return self.reduce([nw.from_native(partition)])
        except RowError as error:
            raise ValueError(f"partition {number}, {error}") from None

    def _add(self, evidence: Evidence, chunk: Any) -> None:
        pooled = self._pooled(evidence, chunk)
        if pooled is None:
            evidence.add(self._rows(chunk))
        else:
            evidence.add(pooled)
            evidence.size += len(chunk) - pooled.size

    def _pooled(self, evidence: Evidence, chunk: Any) -> Rows | None:
        """A few rows with the chunk's likelihood. None leaves a doubtful chunk to the checks."""
        if isinstance(evidence, Counts):
            pool = _pool_equal_rows
        elif isinstance(evidence, Moments) and "trials" not in chunk.columns:
            pool = _pool_moments
        else:
            return None
        numbers = [name for name in chunk.columns if name != "action"]
        if not all(_is_number(chunk.schema[name]) for name in numbers):
            return None
        chunk = chunk.with_columns(nw.col(numbers).cast(nw.Float64))
        for name in numbers:  # a group's sum would hide a null or a negative weight
            lowest = -LARGEST if name == "reward" else 0.0
            if chunk[name].is_between(lowest, LARGEST).sum() != len(chunk):
                return None
        if "weight" not in numbers:
            chunk = chunk.with_columns(weight=nw.lit(1.0))
        try:
            return self._rows(pool(chunk))
        except RowError:
            return None

    def _rows(self, chunk: Any) -> Rows:
        columns = {name: chunk[name].to_numpy() for name in chunk.columns}
        context = [values for name, values in columns.items() if name.startswith("context")]
        return self._checks.rows(
            columns["action"],
            columns["reward"],
            np.column_stack(context) if context else None,
            columns.get("weight"),
            columns.get("trials"),
        )


def _chunks(batches: Iterable[Any]) -> Iterator[Any]:
    for batch in batches:
        for start in range(0, len(batch), CHUNK):
            yield batch[start : start + CHUNK]


def _is_number(dtype: Any) -> bool:
    return dtype.is_numeric() or dtype == nw.Boolean


def _pool_equal_rows(chunk: Any) -> Any:
    """Equal rows become one with their total weight, which also keeps the log evidence."""
    keys = [name for name in chunk.columns if name != "weight"]
    return chunk.group_by(keys).agg(nw.col("weight").sum())


def _pool_moments(chunk: Any) -> Any:
    """Two rows per action, at its mean ± sd, which have its weight, mean and scatter."""
    reward, weight, centre, mean = (nw.col(name) for name in ("reward", "weight", "centre", "mean"))
    # Sums are taken about each action's rough mean, so that a large offset cancels first.
    own = nw.when(weight > 0).then(reward)
    sums = (
        chunk.with_columns(centre=own)
        .with_columns(centre.mean().over("action").fill_null(0.0))
        .with_columns(mean=weight * (reward - centre), squares=weight * (reward - centre) ** 2)
        .group_by("action")
        .agg(nw.col("weight", "mean", "squares").sum(), centre.max())
        .with_columns(nw.col("mean", "squares") / nw.when(weight > 0).then(weight).otherwise(1.0))
    )
    sd = (nw.col("squares") - mean**2).clip(0.0) ** 0.5
    halves = [sums.select("action", weight / 2, reward=centre + (mean + s * sd)) for s in (-1, 1)]
    return nw.concat(halves)


def _reduce_partitions(
    structure: Structure, labels: Labels, columns: dict[str, str], partitions: list[Any]
) -> Evidence:
    from dask import delayed

    latent = structure.latent
    if latent is not None and latent.design.matrices is None:
        # Checking these rows runs the model's feature map, which must stay in this process.
        reducer, evidence = _Reducer(structure, labels, columns), new_evidence(structure)
        for number, partition in enumerate(partitions):
            evidence.merge(reducer.reduce_partition(partition.compute(), number))
        return evidence
    # Without its callables the structure is arrays, so a worker needs neither model nor JAX.
    latent = latent and dataclasses.replace(latent, scales=None, site_values=None)
    reducer = _Reducer(dataclasses.replace(structure, latent=latent, model=None), labels, columns)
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
