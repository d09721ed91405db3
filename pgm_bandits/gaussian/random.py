"""Random numbers for the kernels.

A *stream* is the state of SFC64 as a plain array, since handing a NumPy ``Generator`` to numba
costs more than a small decision does. It gives one 64-bit *key* to each draw of a tree. The
numbers within that draw are pure functions of the key and an index (SplitMix64, then Marsaglia and
Tsang's ziggurat), so what a pass skips, and the order in which it goes, change none of them.
"""

import math

import numpy as np

from pgm_bandits.base.arrays import Floats, Stream
from pgm_bandits.base.jit import inline, inner, kernel

_LAYERS = 1024
_UNIT = 2.0**-53
# Where the tail starts, solved so that the top layer has the same area as the others.
_TAIL = 4.038849846109504


# Within a draw, node i's own number has the index i. The other kinds of number start here.
LOTS, TRIALS, PICKS, VECTORS = (kind << 48 for kind in range(1, 5))


def new_stream(seed: int | np.random.SeedSequence | None) -> Stream:
    """The state of NumPy's ``SFC64(seed)``, ``(4,)``."""
    return np.array(np.random.SFC64(seed).state["state"]["state"], np.uint64)


def _ziggurat() -> tuple[Floats, Floats]:
    """Widths and floors of layers of equal area under ``exp(-x²/2)``. The lowest has the tail."""
    floor = math.exp(-0.5 * _TAIL**2)
    area = _TAIL * floor + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    widths, floors = [area / floor, _TAIL], [0.0, floor]
    while len(widths) < _LAYERS:
        floors.append(floors[-1] + area / widths[-1])
        widths.append(math.sqrt(-2 * math.log(floors[-1])))
    return np.array([*widths, 0.0]), np.array([*floors, 1.0])


_WIDTH, _FLOOR = _ziggurat()
_STEP = _WIDTH * _UNIT


@inline
def next_key(stream: Stream) -> np.uint64:
    """Advance the stream."""
    a, b, c, counter = stream[0], stream[1], stream[2], stream[3]
    result = a + b + counter
    stream[0] = b ^ (b >> np.uint64(11))
    stream[1] = c + (c << np.uint64(3))
    stream[2] = ((c << np.uint64(24)) | (c >> np.uint64(40))) + result
    stream[3] = counter + np.uint64(1)
    return result


@inline
def word(key: np.uint64, index: int) -> np.uint64:
    """64 random bits: the output number ``index`` of SplitMix64. Also serves as another key."""
    x = key + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@inline
def _fraction(source: np.uint64) -> float:
    """The top 53 bits, on [0, 1)."""
    return np.int64(source >> np.uint64(11)) * _UNIT


@inline
def unit(key: np.uint64, index: int) -> float:
    """Uniform on [0, 1)."""
    return _fraction(word(key, index))


@inline
def _point(source: np.uint64) -> tuple[np.uint64, float]:
    """A layer, from the low bits, and a signed point across it, from the high ones."""
    layer = source & np.uint64(_LAYERS - 1)
    return layer, (np.int64(source) >> 10) * _STEP[layer]


@inner
def _edge(source: np.uint64) -> float:
    """Finish one of the 0.4% of draws whose point is not plainly under the density."""
    layer, x = _point(source)
    index = np.int64(1)
    while abs(x) >= _WIDTH[layer + np.uint64(1)]:
        while layer == 0:
            excess = -math.log(1.0 - unit(source, index)) / _TAIL
            if -2.0 * math.log(1.0 - unit(source, index + 1)) > excess * excess:
                return math.copysign(_TAIL + excess, x)
            index += 2
        low, high = _FLOOR[layer], _FLOOR[layer + np.uint64(1)]
        if low + unit(source, index) * (high - low) < math.exp(-0.5 * x * x):
            break
        layer, x = _point(word(source, index + 1))
        index += 2
    return x


@inline
def normal(key: np.uint64, index: int) -> float:
    """Standard normal."""
    source = word(key, index)
    layer, x = _point(source)
    return x if abs(x) < _WIDTH[layer + np.uint64(1)] else _edge(source)


@inline
def gamma(key: np.uint64, index: int, shape: float) -> float:
    """Standard gamma, for a shape of 1 or more, by Marsaglia and Tsang's method."""
    own, d = word(key, index), shape - 1.0 / 3.0
    c, attempt = 1.0 / math.sqrt(9.0 * d), 0
    while True:
        z, u = normal(own, attempt), unit(own, attempt + 1)
        cube, attempt = (1.0 + c * z) ** 3, attempt + 2
        if cube > 0.0 and (
            u < 1.0 - 0.0331 * z**4 or math.log(u) < z * z / 2 + d * (1.0 - cube + math.log(cube))
        ):
            return d * cube


@kernel
def normals(key: np.uint64, sd: float, out: Floats) -> None:
    """Fill ``out``, ``(n,)``, several times faster than NumPy would."""
    for i in range(len(out)):
        out[i] = sd * normal(key, i)


@kernel
def uniform(stream: Stream) -> float:
    """Uniform on [0, 1), for Python callers."""
    return _fraction(next_key(stream))


@kernel
def next_seed(stream: Stream) -> int:
    """A seed for another generator, below 2**63."""
    return int(np.int64(next_key(stream) >> np.uint64(1)))
