"""Random numbers for the kernels: SFC64, with Marsaglia and Tsang's ziggurats.

The state is a plain array, since handing a NumPy ``Generator`` to numba costs more than a small
decision does.
"""

import math
from collections.abc import Callable

import numpy as np

from pgm_bandits.arrays import Floats, Stream
from pgm_bandits.gaussian.jit import inline, inner, kernel

_LAYERS = 256
_UNIT = 2.0**-53
_NORMAL_TAIL = 3.6541528853610088
_EXPONENTIAL_TAIL = 7.69711747013105


def new_stream(seed: int | np.random.SeedSequence | None) -> Stream:
    """The state of NumPy's ``SFC64(seed)``, ``(4,)``."""
    return np.array(np.random.SFC64(seed).state["state"]["state"], np.uint64)


def _ziggurat(
    density: Callable[[float], float], inverse: Callable[[float], float], tail: float, mass: float
) -> tuple[Floats, Floats]:
    """Widths and floors of layers of equal area. The lowest holds the ``mass`` past ``tail``."""
    area = tail * density(tail) + mass
    widths = [area / density(tail), tail]
    while len(widths) < _LAYERS:
        widths.append(inverse(density(widths[-1]) + area / widths[-1]))
    widths.append(0.0)
    return np.array(widths), np.array([density(width) for width in widths])


_NORMAL_WIDTH, _NORMAL_FLOOR = _ziggurat(
    lambda x: math.exp(-0.5 * x * x),
    lambda y: math.sqrt(-2 * math.log(y)),
    _NORMAL_TAIL,
    math.sqrt(math.pi / 2) * math.erfc(_NORMAL_TAIL / math.sqrt(2)),
)
_EXPONENTIAL_WIDTH, _EXPONENTIAL_FLOOR = _ziggurat(
    lambda x: math.exp(-x), lambda y: -math.log(y), _EXPONENTIAL_TAIL, math.exp(-_EXPONENTIAL_TAIL)
)


@inline
def bits(stream: Stream) -> np.uint64:
    """64 random bits."""
    a, b, c, counter = stream[0], stream[1], stream[2], stream[3]
    result = a + b + counter
    stream[0] = b ^ (b >> np.uint64(11))
    stream[1] = c + (c << np.uint64(3))
    stream[2] = ((c << np.uint64(24)) | (c >> np.uint64(40))) + result
    stream[3] = counter + np.uint64(1)
    return result


@inline
def unit(stream: Stream) -> float:
    """Uniform on [0, 1)."""
    return float(np.int64(bits(stream) >> np.uint64(11))) * _UNIT


@inline
def _normal_point(stream: Stream) -> tuple[np.uint64, float]:
    """A layer, from the low bits, and a signed point across it, from the high ones."""
    word = bits(stream)
    layer = word & np.uint64(_LAYERS - 1)
    return layer, ((np.int64(word) >> 10) * _UNIT) * _NORMAL_WIDTH[layer]


@inner
def _normal_edge(stream: Stream, layer: np.uint64, x: float) -> float:
    """Finish a draw whose point is not plainly under the density: 1.5% of them."""
    while abs(x) >= _NORMAL_WIDTH[layer + np.uint64(1)]:
        if layer == 0:
            while True:
                excess = -math.log(1.0 - unit(stream)) / _NORMAL_TAIL
                if -2.0 * math.log(1.0 - unit(stream)) > excess * excess:
                    return math.copysign(_NORMAL_TAIL + excess, x)
        low, high = _NORMAL_FLOOR[layer], _NORMAL_FLOOR[layer + np.uint64(1)]
        if low + unit(stream) * (high - low) < math.exp(-0.5 * x * x):
            break
        layer, x = _normal_point(stream)
    return x


@inline
def normal(stream: Stream) -> float:
    """Standard normal."""
    layer, x = _normal_point(stream)
    if abs(x) < _NORMAL_WIDTH[layer + np.uint64(1)]:
        return x
    return _normal_edge(stream, layer, x)


@inline
def _exponential_point(stream: Stream) -> tuple[np.uint64, float]:
    word = bits(stream)
    layer = word & np.uint64(_LAYERS - 1)
    return layer, (np.int64(word >> np.uint64(11)) * _UNIT) * _EXPONENTIAL_WIDTH[layer]


@inner
def _exponential_edge(stream: Stream, layer: np.uint64, x: float) -> float:
    while x >= _EXPONENTIAL_WIDTH[layer + np.uint64(1)]:
        if layer == 0:
            return _EXPONENTIAL_TAIL - math.log(1.0 - unit(stream))
        low, high = _EXPONENTIAL_FLOOR[layer], _EXPONENTIAL_FLOOR[layer + np.uint64(1)]
        if low + unit(stream) * (high - low) < math.exp(-x):
            break
        layer, x = _exponential_point(stream)
    return x


@inline
def exponential(stream: Stream) -> float:
    """Exponential with mean 1."""
    layer, x = _exponential_point(stream)
    if x < _EXPONENTIAL_WIDTH[layer + np.uint64(1)]:
        return x
    return _exponential_edge(stream, layer, x)


@kernel
def uniform(stream: Stream) -> float:
    """Uniform on [0, 1), for Python callers."""
    return unit(stream)


@kernel
def next_seed(stream: Stream) -> int:
    """A seed for another generator, below 2**63."""
    return int(np.int64(bits(stream) >> np.uint64(1)))
