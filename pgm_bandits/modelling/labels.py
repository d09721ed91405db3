"""The user's names for the actions, and their integer codes."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import islice, repeat
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Ints, Label
from pgm_bandits.base.errors import RowError

_NEAR_MATCH_CANDIDATES = 5_000  # difflib is slow, and an error should come quickly
_CATEGORY_CANDIDATES = 50_000
_MANY = 1000  # rows, for which it pays to find the distinct labels first
_WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,40})(?:\.0+)?")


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
        """The code of ``label``, or -1. The number 7 finds ``"7"``, as pandas reads ids so."""
        kind = type(label)
        if kind is not int and kind is not str:
            label = _plain(label)
        if self._index is not None:
            code = self._index.get(label, -1)
            if code < 0 and type(label) is int and (kind is int or abs(label) < _exact_to(kind)):
                return self._by_number.get(label, -1)
            return code
        return label if type(label) is int and 0 <= label < self._count else -1

    def code(self, label: Any) -> int:
        code = self.find(label)
        if code < 0:
            raise ValueError(self._unknown(label))
        return code

    def codes(self, labels: Any) -> Ints:
        """The codes of a sequence of labels. An unknown one raises `RowError`."""
        if (cells := _arrow_text(labels)) is not None:
            codes = look_up(cells, self._texts if len(cells) >= self._count else None, self.find)
        else:
            if hasattr(labels, "__array__"):
                labels = np.asarray(labels)
                if labels.ndim != 1:
                    raise ValueError(
                        f"actions must be a flat sequence, not of shape {labels.shape}"
                    )
                if labels.dtype.kind in "iu" and self._all_in_range(labels):
                    return labels.astype(np.int64, copy=False)
            codes = self._find_all(labels)
        if len(codes) and codes.min() < 0:
            row = int(codes.argmin())
            label = next(islice(labels, row, None)) if cells is None else cells[row].as_py()
            raise RowError(row, self._unknown(label))
        return codes

    def _all_in_range(self, labels: Ints) -> bool:
        if self._index is not None or not len(labels):
            return False
        return bool(labels.min() >= 0 and labels.max() < self._count)

    def _find_all(self, labels: Any) -> Ints:
        if isinstance(labels, np.ndarray):
            if labels.dtype.kind == "i" and len(labels) > self._count and self._integer_index:
                return self._integer_index(labels)
            if labels.dtype.kind == "f" or (labels.dtype.kind in "iu" and len(labels) >= _MANY):
                distinct, index = np.unique(labels, return_inverse=True)
                each = distinct if labels.dtype.kind == "f" else distinct.tolist()
                return np.fromiter(map(self.find, each), np.int64, len(distinct))[index]
            labels = labels.tolist()
        if self._index is not None and set(map(type, labels)) <= {str}:
            return np.fromiter(map(self._index.get, labels, repeat(-1)), np.int64, len(labels))
        return np.fromiter(map(self.find, labels), np.int64, len(labels))

    @cached_property
    def _texts(self) -> Any:
        """The labels as an Arrow array, if all are text."""
        import pyarrow as pa

        is_text = set(map(type, self.values)) == {str}
        return pa.array(self.values, pa.large_string()) if is_text else None

    @cached_property
    def _by_number(self) -> dict[int, int]:
        return by_number(map(str, self.values))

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
        if isinstance(label, float) and label.is_integer() and abs(label) >= _exact_to(float):
            return f"unknown action {label!r}: a float this large has lost digits; read ids as text"
        if self._index is not None and isinstance(number := _plain(label), int):
            alike = [x for x in self.values if whole_number(str(x)) == number]
            if alike:
                which = " or ".join(map(repr, alike[:3]))
                return f"unknown action {label!r}; did you mean {which}? Read ids as text"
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


def look_up(cells: Any, texts: Any, find: Callable[[str], int]) -> Ints:
    """The codes of Arrow text ``cells``: their place in ``texts``, if given, else as ``find`` says.

    ``find`` is asked once for each distinct value. A null gets -1.
    """
    import pyarrow.compute as pc

    if texts is None:
        codes = np.full(len(cells), -1)
    else:
        codes = pc.index_in(cells, texts).fill_null(-1).to_numpy().astype(np.int64)
    if (is_open := codes < 0).any():
        rest = cells.filter(is_open).dictionary_encode(null_encoding="encode")
        found = [-1 if cell is None else find(cell) for cell in rest.dictionary.to_pylist()]
        codes[is_open] = np.array(found)[rest.indices.to_numpy()]
    return codes


def whole_number(text: str) -> int | None:
    """7 for ``7``, ``007`` and ``7.0``."""
    match = _WHOLE_NUMBER.fullmatch(text)
    return int(match[1]) if match else None


def by_number(texts: Iterable[str]) -> dict[int, int]:
    """The places of ``7`` or ``7.0`` by their number. With ``007`` about, 7 has none."""
    places: dict[int, int] = {}
    for place, text in enumerate(texts):
        if (number := whole_number(text)) is not None:
            is_clear = number not in places and text.partition(".")[0] == str(number)
            places[number] = place if is_clear else -1
    return places


def _exact_to(kind: type) -> float:
    """The size from which a number of this type may stand for several integers."""
    return 2.0 ** (np.finfo(kind).nmant + 1) if issubclass(kind, float | np.floating) else np.inf


def _arrow_text(labels: Any) -> Any:
    """An Arrow column of text, or a long one of pandas or Polars, as one array. Else None."""
    is_arrow = type(labels).__module__.startswith("pyarrow")
    if not is_arrow and not (hasattr(labels, "__arrow_c_stream__") and len(labels) >= _MANY):
        return None
    if getattr(labels, "dtype", None) == np.dtype(object):  # it may mix text and numbers
        return None
    import pyarrow as pa

    try:
        cells = pa.chunked_array([labels] if isinstance(labels, pa.Array) else labels)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # categories that mix them
        return None
    text, is_coded = pa.large_string(), pa.types.is_dictionary(cells.type)
    if (cells.type.value_type if is_coded else cells.type) not in (
        text,
        pa.string(),
        pa.string_view(),
    ):
        return None
    if is_coded:  # each chunk may have a dictionary of its own
        chunks = [chunk.dictionary.cast(text).take(chunk.indices) for chunk in cells.chunks]
        cells = pa.chunked_array(chunks, text)
    return cells.cast(text).combine_chunks()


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
