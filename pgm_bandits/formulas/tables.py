"""What a formula takes from a log and a catalogue: levels, units, and the items' own values."""

import difflib
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.evidence.numbers import LARGEST
from pgm_bandits.formulas.syntax import Variable
from pgm_bandits.modelling.contexts import Level, factorise, is_missing

_ROUNDING = 1e-12


class UserFrame:
    """Some columns of a pandas, Polars, PyArrow or Dask frame, which messages call ``name``."""

    def __init__(self, name: str, frame: Any, wanted: Iterable[str | None]) -> None:
        wanted, self.name = [column for column in dict.fromkeys(wanted) if column], name
        if hasattr(frame, "to_delayed"):  # Dask
            frame = frame[[column for column in wanted if column in frame.columns]].compute()
        table = nw.from_native(frame, pass_through=True)
        if not isinstance(table, nw.DataFrame | nw.LazyFrame):
            kind = type(frame).__name__
            raise ValueError(f"{name} must be a pandas, Polars, PyArrow or Dask frame, not {kind}")
        self.columns = table.collect_schema().names()
        table = table.select([column for column in wanted if column in self.columns])
        self._frame = table.collect() if isinstance(table, nw.LazyFrame) else table

    def __contains__(self, column: str | None) -> bool:
        return column in self.columns

    def require(self, column: str, *others: "UserFrame") -> None:
        if column not in self:
            known = [str(each) for table in (self, *others) for each in table.columns]
            near = difflib.get_close_matches(column, known, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"the columns are {known[:30]}"
            where = " or ".join(table.name for table in (self, *others))
            raise ValueError(f"there is no column {column!r} in {where}; {hint}")

    def holds_numbers(self, column: str) -> bool:
        """Booleans are numbers too."""
        if (types := self._object_types(column)) is not None:
            return all(issubclass(each, Real | Decimal | np.bool_) for each in types)
        return bool((dtype := self._frame.schema[column]).is_numeric() or dtype == nw.Boolean)

    def holds_booleans(self, column: str) -> bool:
        if types := self._object_types(column):
            return types <= {bool, np.bool_}
        return bool(self._frame.schema[column] == nw.Boolean)

    def _object_types(self, column: str) -> set[type] | None:
        """Those in a column of Python objects. Narwhals would judge it by its first 100 rows."""
        values = self._frame[column]
        is_pandas = values.implementation.is_pandas_like()
        if values.to_native().dtype == object if is_pandas else values.dtype == nw.Object:
            return set(map(type, values.drop_nulls().to_native()))
        return None

    def numbers(self, column: str) -> Floats:
        """With NaN for what is missing."""
        if not self.holds_numbers(column) and len(self._frame):
            raise ValueError(f"the column {column!r} of {self.name} must hold numbers")
        values = self._frame[column]
        numbers, is_given = np.full(len(values), np.nan), ~values.is_null().to_numpy()
        numbers[is_given] = np.asarray(values.drop_nulls().to_native())
        if (np.abs(numbers) > LARGEST).any():
            raise ValueError(
                f"the column {column!r} of {self.name} must be finite, and at most {LARGEST:g}"
            )
        return numbers

    def categories(self, column: str) -> tuple[Ints, list[Level]]:
        """Each row's code, and the levels that occur: sorted, then None if some are missing."""
        index, listed = factorise(self._frame[column].to_native())
        used, index = np.unique(index, return_inverse=True)
        found = [self._level(column, listed[i] if i >= 0 else None) for i in used.tolist()]
        levels = sorted(set(found), key=lambda x: (x is None, isinstance(x, str), x))
        code = {level: i for i, level in enumerate(levels)}
        return np.array([code[level] for level in found], np.int64)[index], levels

    def _level(self, column: str, value: Any) -> Level:
        value = value.item() if isinstance(value, np.generic) else value
        if is_missing(value):
            return None
        if not isinstance(value, Level):
            raise ValueError(
                f"the column {column!r} of {self.name} holds {value!r}, but a formula takes "
                "strings and numbers; convert it first"
            )
        return int(value) if isinstance(value, float) and value.is_integer() else value


def transformed(xp: Any, variable: Variable, values: Any) -> Any:
    """A variable's values from its column's. ``xp`` is NumPy or jax.numpy."""
    if variable.function.startswith("^"):
        return values ** int(variable.function[1:])
    function = {"log": xp.log, "sqrt": xp.sqrt}.get(variable.function)
    return values if function is None else function(values)


def units(variable: Variable, values: Floats) -> list[float]:
    """The mean and sd of what is not missing. A constant gets its own size as its sd, or 1.

    For ``scale(x)``, a third number is what it divides by: the sd as R computes it, with n - 1.
    """
    given = values[~np.isnan(values)]
    with np.errstate(all="ignore"):
        values = transformed(np, variable, given)
    if (is_bad := ~np.isfinite(values)).any():
        raise ValueError(
            f"{variable} is not finite where {variable.column} is {given[is_bad][0]:g}"
        )
    mean, sd, divisor = 0.0, 1.0, 1.0
    if len(values) and np.ptp(values):
        mean, sd, divisor = float(values.mean()), float(values.std()), float(values.std(ddof=1))
    elif len(values):
        mean, sd = float(values[0]), abs(float(values[0])) or 1.0
    mean = mean if abs(mean) > _ROUNDING * sd else 0.0
    return [mean, sd, divisor] if variable.function == "scale" else [mean, sd]
