"""The user's names for the actions, and their integer codes."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice, repeat
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Ints, Label
from pgm_bandits.base.errors import RowError

_NEAR_MATCH_CANDIDATES = 5_000  # difflib is slow, and an error should come quickly
_CATEGORY_CANDIDATES = 50_000


class Labels:
    """Distinct strings or integers, in code order. ``range(K)`` takes no memory."""

    def __init__(self, values: Iterable[Any], paths: Sequence[tuple[Label, ...]] = ()) -> None:
        self._paths = paths  # of a hierarchy's nodes, to recognise a category in a message
        self.values: Sequence[Label]
        self._index: dict[Label, int] | None
        if isinstance(values, range) and values == range(len(values)):
            self.values, self._index = values, None
        else:
            self.values = _plain_labels(values)
            self._index = {label: code for code, label in enumerate(self.values)}
            if len(self._index) < len(self.values):
                repeated = Counter(self.values).most_common(1)[0][0]
                raise ValueError(f"the action {repeated!r} is listed twice; labels must differ")
        self._count = len(self.values)
        if not self._count:
            raise ValueError("there are no actions; give at least one")

    def __len__(self) -> int:
        return self._count

    def find(self, label: Any) -> int:
        """The code of ``label``, or -1."""
        kind = type(label)
        if kind is not int and kind is not str:
            label = _plain(label)
        if self._index is not None:
            return self._index.get(label, -1)
        return label if type(label) is int and 0 <= label < self._count else -1

    def code(self, label: Any) -> int:
        code = self.find(label)
        if code < 0:
            raise ValueError(self._unknown(label))
        return code

    def codes(self, labels: Any) -> Ints:
        """The codes of a sequence of labels. An unknown one raises `RowError`."""
        if hasattr(labels, "__array__"):
            labels = np.asarray(labels)
            if labels.ndim != 1:
                raise ValueError(f"actions must be a flat sequence, not of shape {labels.shape}")
            if labels.dtype.kind in "iu" and self._all_in_range(labels):
                return labels.astype(np.int64, copy=False)
        codes = self._find_all(labels)
        if len(codes) and codes.min() < 0:
            row = int(codes.argmin())
            raise RowError(row, self._unknown(next(islice(labels, row, None))))
        return codes

    def _all_in_range(self, labels: Ints) -> bool:
        if self._index is not None or not len(labels):
            return False
        return bool(labels.min() >= 0 and labels.max() < self._count)

    def _find_all(self, labels: Any) -> Ints:
        if isinstance(labels, np.ndarray):
            if labels.dtype.kind == "i" and len(labels) > self._count and self._integer_index:
                return self._integer_index(labels)
            labels = labels.tolist()
        if self._index is not None and set(map(type, labels)) <= {str, int}:
            return np.fromiter(map(self._index.get, labels, repeat(-1)), np.int64, len(labels))
        return np.fromiter(map(self.find, labels), np.int64, len(labels))

    @cached_property
    def _integer_index(self) -> Any:
        """A vectorised `find`, if every label is an integer of machine size."""
        if not all(type(label) is int and abs(label) < 2**62 for label in self.values):
            return None
        values = np.array(self.values, np.int64)
        low, high = values.min() - 1, values.max() + 1
        if high - low > 8 * len(values):
            import pandas as pd

            return pd.Index(values).get_indexer
        table = np.full(high - low + 1, -1)  # both ends stay -1, and catch what is clipped
        table[values - low] = np.arange(len(values))
        return lambda labels: table.take(labels - low, mode="clip")

    def _unknown(self, label: Any) -> str:
        label = label.item() if isinstance(label, np.generic) else label
        if isinstance(label, bool):
            return f"{label} is not an action; give labels, not a boolean mask"
        names = (path[-1:] for path in islice(self._paths, _CATEGORY_CANDIDATES))
        if isinstance(label, str) and (label,) in names:
            return f"unknown action {label!r}: it is a category, so list the actions below it"
        near = self._nearest(str(label))
        if near is not None:
            return f"unknown action {label!r}; did you mean {near!r}?"
        examples = ", ".join(map(repr, self.values[:3]))
        is_code = isinstance(label, int) and isinstance(self.values[0], str)
        advice = ", and methods take labels, not codes" * is_code
        return f"unknown action {label!r}; the {self._count} labels begin {examples}{advice}"

    def _nearest(self, text: str) -> Label | None:
        text = text.strip().casefold()
        if self._index is None:
            return int(text) if text.isdecimal() and int(text) < self._count else None
        by_text = {str(label).strip().casefold(): label for label in self.values}
        if text in by_text:
            return by_text[text]
        candidates: Iterable[str] = by_text
        if self._count > _NEAR_MATCH_CANDIDATES:
            alike = (other for other in by_text if other[:3] == text[:3])
            candidates = islice(alike, _NEAR_MATCH_CANDIDATES)
        close = difflib.get_close_matches(text, candidates, n=1, cutoff=0.5)
        return by_text[close[0]] if close else None


def _plain(label: Any) -> Label | None:
    """The Python string or integer that ``label`` stands for, if any. Booleans stand for none."""
    if getattr(label, "shape", None) == ():
        label = label.item()
    if isinstance(label, str):
        return str.__str__(label)
    if isinstance(label, bool) or not isinstance(label, int | float):
        return None
    return int(label) if isinstance(label, int) or label.is_integer() else None


def _plain_labels(values: Iterable[Any]) -> tuple[Label, ...]:
    given = tuple(values.tolist() if isinstance(values, np.ndarray) else values)
    if set(map(type, given)) <= {str, int}:
        return given
    plain = []
    for position, value in enumerate(given):
        label = _plain(value)
        if label is None:
            raise ValueError(f"action {position} is {value!r}; labels must be strings or integers")
        plain.append(label)
    return tuple(plain)
