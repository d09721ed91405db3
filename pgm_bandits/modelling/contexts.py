"""What a model's context holds: numbers by position, or numbers and categories by name.

Inside the package a context is always a row of floats, in which a category stands as its code.
"""

import difflib
import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.errors import RowError

Level = str | int | float | None  # None takes missing and unseen values

_SHORT = 32  # values that are quicker to look up one by one than to group


@dataclass(frozen=True)
class Category:
    """One categorical field of a context."""

    name: str
    levels: tuple[Level, ...]

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _codes_by_text(self) -> dict[str, int]:
        return {_text(level): code for code, level in enumerate(self.levels) if level is not None}

    def find(self, value: Any) -> int:
        """The code of ``value``, or else that of None, or else -1. ``"7"`` finds the level 7."""
        try:
            code = self._codes.get(value)
        except TypeError:
            return -1
        if code is None and not is_missing(value):
            code = self._codes_by_text.get(_text(value))
        return self._codes.get(None, -1) if code is None else code

    def codes(self, values: Any) -> Floats:
        """The codes of a sequence of values. An unknown one raises `RowError`."""
        index, distinct = factorise(values)
        codes = np.array([*map(self.find, distinct), self.find(None)], float)[index]
        if (unknown := np.flatnonzero(codes < 0)).size:
            value = [*distinct, None][index[unknown[0]]]
            raise RowError(int(unknown[0]), self.unknown(value), len(unknown) - 1)
        return codes

    def unknown(self, value: Any) -> str:
        """Why ``value`` has no code, and the fix."""
        value = value.item() if isinstance(value, np.generic) else value
        near = difflib.get_close_matches(str(value), list(self._codes_by_text)[:5000], n=1)
        shown = ", ".join(map(repr, self.levels[:5])) + ", ..." * (len(self.levels) > 5)
        hint = f"did you mean {near[0]!r}?" if near else f"its levels are {shown}."
        return (
            f"the context's {self.name!r} has no level {value!r}; {hint} To take missing and "
            "unseen values, list None among the levels, or in a formula group by it"
        )


@dataclass(frozen=True)
class ContextSpec:
    """A context's ``width`` fields. Positional ones have no names, and are all numbers."""

    width: int = 0
    names: tuple[str, ...] = ()
    categories: tuple[Category | None, ...] = ()  # for each name; None for a number

    @classmethod
    def named(cls, fields: Any) -> "ContextSpec":
        """From the ``context=`` of `compile`: each name's levels, or ``float``."""
        if not isinstance(fields, Mapping) or not fields:
            raise ValueError(
                'context= maps each name to its levels or to float, as in {"country": ["de", '
                '"fr", None], "age": float}; for columns read by position, use context_dim='
            )
        return cls(len(fields), tuple(fields), tuple(_category(*item) for item in fields.items()))

    @classmethod
    def from_json(cls, saved: int | dict[str, Any] | None) -> "ContextSpec":
        if not isinstance(saved, dict):
            return cls(saved or 0)
        return cls.named({name: levels or float for name, levels in saved.items()})

    def as_json(self) -> int | dict[str, Any]:
        fields = zip(self.names, self.categories, strict=True)
        return {name: each and list(each.levels) for name, each in fields} or self.width

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """Each field's number of levels, with 0 for a number."""
        return tuple(len(c.levels) if c else 0 for c in self.categories) or (0,) * self.width

    def decode(self, context: Floats) -> Any:
        """A ``(p,)`` or ``(n, p)`` context as a user would pass it: None, an array or a dict."""
        if not self.names:
            return context if self.width else None
        fields = {}
        for name, category, values in zip(self.names, self.categories, context.T, strict=True):
            levels = None if category is None else np.array(category.levels, object)
            fields[name] = values.tolist() if levels is None else levels[values.astype(int)]
        return fields


def factorise(values: Any) -> tuple[Ints, list[Any]]:
    """A column as ``listed[index]``, where a long one lists few values, and -1 is missing.

    Arrow and Polars columns never pass through NumPy, which misreads the nulls of a dictionary.
    """
    if type(values).__module__.startswith(("pyarrow", "polars")):
        import pyarrow as pa

        parts, listed = [np.empty(0, np.int64)], list[Any]()
        for chunk in pa.chunked_array([values] if isinstance(values, pa.Array) else values).chunks:
            coded = chunk.dictionary_encode()
            index = coded.indices.cast(pa.int64()).fill_null(-1).to_numpy()
            parts.append(np.where(index < 0, -1, index + len(listed)))
            listed += coded.dictionary.to_pylist()
        return np.concatenate(parts), listed
    if len(values) <= _SHORT:
        return np.arange(len(values)), list(values)
    import pandas as pd

    if not isinstance(values, pd.Series | pd.Index):
        values = np.asarray(values) if hasattr(values, "__array__") else np.fromiter(values, object)
    index, distinct = pd.factorize(values)
    return index, distinct.tolist()


def _category(name: Any, levels: Any) -> Category | None:
    if not isinstance(name, str):
        raise ValueError(f"the names in context= must be strings, not {name!r}")
    if levels is float:
        return None
    if isinstance(levels, str | bytes | Set | Mapping) or not isinstance(levels, Iterable):
        raise ValueError(
            f"context[{name!r}] must be float, or a list of levels in the order of their codes, "
            f"not {levels!r}"
        )
    plain = [each.item() if isinstance(each, np.generic) else each for each in levels]
    plain = [None if is_missing(level) else level for level in plain]
    for level in plain:
        if not isinstance(level, Level) or (isinstance(level, float) and math.isinf(level)):
            raise ValueError(f"context[{name!r}] has the level {level!r}; use strings or numbers")
    if not plain or len(set(plain)) < len(plain):
        raise ValueError(f"context[{name!r}] must list at least one level, and each only once")
    return Category(name, tuple(plain))


def is_missing(value: Any) -> bool:
    return value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT"))


def _text(value: Any) -> str:
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value)
