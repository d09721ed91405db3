"""What a model's context holds: numbers by position, or numbers and categories by name.

Inside the package a context is always a row of floats, in which a category stands as its code.
"""

import difflib
import math
import re
from collections.abc import Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.errors import RowError

Level = str | int | float | None  # None is the level of missing values
UNSEEN = object()  # a value that is no level, and never will be
_SHORT = 32  # values that are quicker to look up one by one than to group
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")


@dataclass(frozen=True)
class Category:
    """One categorical field of a context.

    A formula's groups *grow*: the model has effects for ``spare`` more levels than have names.
    No row ever has a spare's code, so its effect stays a fresh draw, and the first spare stands
    for any level still to come. A category that does not grow reads those as None, if it has it.
    """

    name: str
    levels: tuple[Level, ...]
    spare: int = 0

    @property
    def size(self) -> int:
        return len(self.levels) + self.spare

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return dict(zip(self.levels, range(len(self.levels)), strict=True))

    @cached_property
    def _codes_by_text(self) -> dict[str, int]:
        return {_text(level): code for code, level in enumerate(self.levels) if level is not None}

    def known(self, value: Any) -> int:
        """The code of the level that ``value`` is, or -1. ``"7"`` and ``"7.0"`` are the level 7."""
        code = self._codes.get(value) if isinstance(value, Hashable) else -1
        if code is not None:
            return code
        if is_missing(value):
            return self._codes.get(None, -1)
        return self._codes_by_text.get(_text(value), -1)

    def find(self, value: Any) -> int:
        """The code under which the model reads ``value``, or -1 if it has none."""
        if (code := self.known(value)) >= 0 or not isinstance(value, Hashable):
            return code
        return len(self.levels) if self.spare else self._codes.get(None, -1)

    def with_levels(self, values: Iterable[Any]) -> "Category":
        """With any new ``values`` as further levels, sorted. The old ones keep their codes."""
        levels = (as_level(self.name, value) for value in values if self.known(value) < 0)
        new = {level is not None and _text(level): level for level in levels}
        if not (new and self.spare):
            return self
        added = sorted(new.values(), key=level_order)
        grown = Category(self.name, (*self.levels, *added), max(self.spare - len(added), 1))
        # Spelling out every old level again would make each new visitor cost as much as them all.
        texts = {_text(x): code for code, x in enumerate(added, len(self.levels)) if x is not None}
        vars(grown)["_codes_by_text"] = self._codes_by_text | texts
        return grown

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
    def from_json(
        cls, saved: int | dict[str, Any] | None, spare: dict[str, int] | None = None
    ) -> "ContextSpec":
        if not isinstance(saved, dict):
            return cls(saved or 0)
        return cls.named(
            {
                name: float
                if levels is None
                else Category(name, tuple(levels), (spare or {}).get(name, 0))
                for name, levels in saved.items()
            }
        )

    def as_json(self) -> int | dict[str, Any]:
        fields = zip(self.names, self.categories, strict=True)
        return {name: each and list(each.levels) for name, each in fields} or self.width

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """Each field's number of codes, with 0 for a number."""
        return tuple(c.size if c else 0 for c in self.categories) or (0,) * self.width

    @cached_property
    def growing(self) -> tuple[tuple[int, Category], ...]:
        """The categories that grow, each with its column."""
        return tuple((j, each) for j, each in enumerate(self.categories) if each and each.spare)

    def levels(self) -> dict[str, tuple[Level, ...]]:
        """Each category's, by name."""
        return {each.name: each.levels for each in self.categories if each}

    def has_unseen(self, context: Floats) -> bool:
        """Whether any of ``(n, p)`` contexts has a spare's code."""
        return any((context[:, j] >= len(each.levels)).any() for j, each in self.growing)

    def with_levels(self, values: Mapping[str, Iterable[Any]]) -> "ContextSpec":
        """`Category.with_levels`, by name."""
        return self._changed(
            each.with_levels(values.get(each.name, ())) for _, each in self.growing
        )

    def with_room(self, sizes: tuple[int, ...]) -> "ContextSpec":
        """With more spares wherever it has outgrown ``sizes``, so that it seldom does again."""
        return self._changed(
            replace(each, spare=1 + len(each.levels) // 4) if each.size > sizes[j] else each
            for j, each in self.growing
        )

    def _changed(self, categories: Iterable[Category]) -> "ContextSpec":
        new = list(self.categories)
        for (j, _), each in zip(self.growing, categories, strict=True):
            new[j] = each
        is_same = all(a is b for a, b in zip(new, self.categories, strict=True))
        return self if is_same else replace(self, categories=tuple(new))

    def decode(self, context: Floats) -> Any:
        """A ``(p,)`` or ``(n, p)`` context as a user would pass it: None, an array or a dict."""
        if not self.names:
            return context if self.width else None
        fields = {}
        for name, category, values in zip(self.names, self.categories, context.T, strict=True):
            levels = (
                None
                if category is None
                else np.array([*category.levels, *[UNSEEN] * category.spare], object)
            )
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
    if isinstance(levels, Category):
        return levels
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


def as_level(name: str, value: Any) -> Level:
    """A value of the column ``name`` as a level. Raises ``ValueError`` if it cannot be one."""
    value = value.item() if isinstance(value, np.generic) else value
    if is_missing(value):
        return None
    if not isinstance(value, Level) or (isinstance(value, float) and math.isinf(value)):
        raise ValueError(
            f"{name!r} holds {value!r}, but levels are strings and finite numbers; convert it first"
        )
    return int(value) if isinstance(value, float) and value.is_integer() else value


def level_order(level: Level) -> tuple[bool, bool, Any]:
    """A key that sorts numbers before text, and None last."""
    return level is None, isinstance(level, str), level


def _text(value: Any) -> str:
    """One spelling for all the ways in which a file, a command and Python write one level."""
    if isinstance(value, float | np.floating):
        return str(int(value) if float(value).is_integer() else value)
    text = str(value)
    if text.lower() in ("true", "false"):
        return text.lower()
    return match[1] if (match := _WHOLE.fullmatch(text)) else text
