"""Checks on numbers that a user passes in, whatever the model."""

import math
from collections.abc import Collection
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.errors import RowError

LARGEST = 1e100  # of any number, so that a weight times a square cannot overflow


def count(name: str, value: Any, minimum: int = 0) -> int:
    """A whole number of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def seed_or_none(seed: Any) -> int | None:
    return None if seed is None else count("seed", seed)


def is_scalar(value: Any) -> bool:
    if isinstance(value, str | bytes) or getattr(value, "shape", None) == ():
        return True
    return not (isinstance(value, Collection) or hasattr(value, "__array__"))


def numbers(name: str, values: Any, shape: tuple[int, ...], n: int | None = None) -> Floats:
    """Finite float64 values of exactly this shape, which make up ``n`` rows."""
    n = math.prod(shape) if n is None else n
    try:
        array = np.asarray(values)
    except ValueError:
        for row, value in enumerate(values):
            if np.shape(value) != shape[1:]:
                problem = f"{name} has shape {np.shape(value)}, not {shape[1:]}"
                raise RowError(row, problem) from None
        raise
    if array.shape != shape:
        advice = ", so reshape it" * (array.size == math.prod(shape))
        raise ValueError(
            f"{name} has shape {array.shape}, but {n} row{'s need' if n != 1 else ' needs'} "
            f"{shape or 'a single number'}; nothing is broadcast{advice}"
        )
    if array.dtype.kind not in "biuf":
        for position, value in enumerate(np.asarray(values, object).flat):
            if not isinstance(value, Real | Decimal | np.bool_):
                column = f" column {position % shape[-1]}" if name == "context" else ""
                problem = f"{name}{column} is {value!r}, not a number"
                raise RowError(position * n // array.size, problem)
            if isinstance(value, int) and abs(value) > LARGEST:
                raise RowError(position * n // array.size, f"{name} is above {LARGEST:g} in size")
    array = np.require(array, np.float64, "C")
    if np.ma.is_masked(values):
        array = np.where(values.mask, np.nan, array)
    if array.size and not -LARGEST <= array.min() <= array.max() <= LARGEST:
        by_row = array.reshape(n, -1)
        problem = f"{name} must be finite, and at most {LARGEST:g} in size"
        shown = by_row if by_row.shape[1] > 1 else by_row[:, 0]
        require((np.abs(by_row) <= LARGEST).all(axis=1), shown, problem)
    return array


def amounts(name: str, values: Any, shape: tuple[int, ...]) -> Floats:
    array = numbers(name, values, shape).reshape(-1)
    require(array >= 0, array, f"{name} cannot be negative")
    return array


def require(good: np.ndarray, values: Floats, problem: str) -> None:
    """Raise `RowError` for the first row that is not ``good``."""
    if not good.all():
        row = int(good.argmin())
        raise RowError(row, f"{problem}, but is {values[row]}", len(good) - int(good.sum()) - 1)


def share(name: str, value: Any) -> float:
    """A number from 0 to 1."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)
