"""Numbering the distinct keys of a log, such as its pairs of action and context."""

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import brief, inline, kernel, plain

_AT_ONCE = 2**16  # room is made for a piece of a batch at a time, since most keys are repeats


class Cells:
    """A hash table that numbers rows of ``width`` floats from 0, in order of first appearance."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self._keys = np.empty((0, width))
        self._slots = np.full(1, -1, np.int32)

    @property
    def keys(self) -> Floats:
        """``(count, width)``."""
        return self._keys[: self.count]

    def find(self, keys: Floats) -> Ints:
        """The numbers of ``(n, width)`` keys, with -1 for those never added."""
        numbers = np.empty(len(keys), np.int64)
        _look_up(self._keys, self._slots, self.count, plain(keys + 0.0), False, numbers)
        return numbers

    def one(self, first: float, rest: Floats) -> int:
        """`find` for the one key ``[first, *rest]``, without the overhead of a batch."""
        return _look_up_one(self._keys, self._slots, float(first), plain(rest))

    def add(self, keys: Floats) -> Ints:
        """The numbers of ``(n, width)`` keys, new ones included."""
        numbers = np.empty(len(keys), np.int64)
        for start in range(0, len(keys), _AT_ONCE):
            piece = plain(keys[start : start + _AT_ONCE] + 0.0)  # which makes -0 into 0
            self._make_room(self.count + len(piece))
            out = numbers[start:]
            self.count = _look_up(self._keys, self._slots, self.count, piece, True, out)
        return numbers

    def _make_room(self, count: int) -> None:
        if count > len(self._keys):
            room = 1 << (count - 1).bit_length()
            keys, slots = np.empty((room, self._keys.shape[1])), np.full(2 * room, -1, np.int32)
            _look_up(keys, slots, 0, self.keys, True, np.empty(self.count, np.int64))
            self._keys, self._slots = keys, slots


@inline
def _hash(keys: Floats, i: int) -> int:
    """40 bits that mix every bit of row ``i`` of the ``(n, width)`` keys."""
    state = np.uint64(0)
    for j in range(keys.shape[1]):
        state ^= np.float64(keys[i, j]).view(np.uint64)
        state = (state ^ (state >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    return np.int64(state >> np.uint64(24))  # type: ignore[return-value]


@kernel
def _look_up(known: Floats, slots: Ints, count: int, keys: Floats, add: bool, out: Ints) -> int:
    """Open addressing, in ``slots`` that are at most half full. Returns the new count."""
    mask, width = len(slots) - 1, keys.shape[1]
    for i in range(len(keys)):
        at = _hash(keys, i) & mask
        while slots[at] >= 0:
            j = 0
            while j < width and known[slots[at], j] == keys[i, j]:
                j += 1
            if j == width:
                break
            at = (at + 1) & mask
        if add and slots[at] < 0:
            for j in range(width):
                known[count, j] = keys[i, j]
            slots[at] = count
            count += 1
        out[i] = slots[at]
    return count


@brief
def _look_up_one(known: Floats, slots: Ints, first: float, rest: Floats) -> int:
    """The cell of the key ``[first, *rest]``, without adding it."""
    key, out = np.empty((1, 1 + len(rest))), np.empty(1, np.int64)
    key[0, 0] = first
    for j in range(len(rest)):
        key[0, j + 1] = rest[j] + 0.0
    _look_up(known, slots, np.int64(0), key, np.bool_(False), out)
    return out[0]
