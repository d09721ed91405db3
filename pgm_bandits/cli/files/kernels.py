"""The two loops over a file's bytes for which Arrow has no function."""

from typing import Any

import numpy as np

from pgm_bandits.base.jit import inline, kernel, unsigned

QUOTE, BACKSLASH = ord('"'), ord("\\")
IN_SCALAR = np.array([chr(byte) in "0123456789+-.eEtrufals" for byte in range(256)])
STARTS_SCALAR = np.array([chr(byte) in "0123456789-tf" for byte in range(256)])

_KEY = np.frombuffer(b"0123456789123456", "<u8")
_SALT = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8")
V0, V1, V2, V3 = _SALT ^ np.tile(_KEY, 2)


@kernel
def quote_scalars(text: np.ndarray) -> np.ndarray:
    """JSON bytes with quotes around numbers and booleans, since Arrow would respell ``1.50``."""
    out = np.empty(3 * len(text), np.uint8)
    i, n, end = unsigned(0), unsigned(0), unsigned(len(text))
    one, in_string = unsigned(1), False
    while i < end:
        byte = text[i]
        if not in_string and STARTS_SCALAR[byte]:
            out[n] = QUOTE
            while i < end and IN_SCALAR[text[i]]:
                n += one
                out[n] = text[i]
                i += one
            n += one
            out[n] = QUOTE
        else:
            if byte == QUOTE:
                in_string = not in_string
            elif byte == BACKSLASH and i + one < end:
                out[n] = byte
                i, n = i + one, n + one
            out[n] = text[i]
            i += one
        n += one
    return out[:n]


@kernel
def siphash(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """SipHash-2-4 of each ``data[offsets[i]:offsets[i + 1]]``, with the key that pandas uses.

    Saved fingerprints are made of these, and pandas would need a Python object for each cell.
    """
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        start, end = offsets[row], offsets[row + 1]
        v0, v1, v2, v3 = V0, V1, V2, V3
        tail = (end - start) % 8
        for at in range(start, end - tail, 8):
            word = _word(data, at, 8)
            v0, v1, v2, v3 = _rounds(v0, v1, v2, v3 ^ word, 2)
            v0 ^= word
        word = _word(data, end - tail, tail) | unsigned(end - start) << unsigned(56)
        v0, v1, v2, v3 = _rounds(v0, v1, v2, v3 ^ word, 2)
        v0 ^= word
        v0, v1, v2, v3 = _rounds(v0, v1, v2 ^ unsigned(0xFF), v3, 4)
        hashes[row] = v0 ^ v1 ^ v2 ^ v3
    return hashes


@inline
def _word(data: np.ndarray, at: int, length: int) -> Any:
    """Up to eight bytes, as a little-endian number."""
    word = unsigned(0)
    for k in range(length):
        word |= unsigned(data[unsigned(at + k)]) << unsigned(8 * k)
    return word


@inline
def _rounds(v0: Any, v1: Any, v2: Any, v3: Any, n: int) -> tuple[Any, Any, Any, Any]:
    """``n`` of SipHash's rounds, on its four words of state."""
    for _ in range(n):
        v0, v2 = v0 + v1, v2 + v3
        v1, v3 = _rotated(v1, 13) ^ v0, _rotated(v3, 16) ^ v2
        v0, v2 = _rotated(v0, 32) + v3, v2 + v1
        v1, v3 = _rotated(v1, 17) ^ v2, _rotated(v3, 21) ^ v0
        v2 = _rotated(v2, 32)
    return v0, v1, v2, v3


@inline
def _rotated(word: Any, bits: int) -> Any:
    """A 64-bit word, rotated left."""
    return (word << unsigned(bits)) | (word >> unsigned(64 - bits))
