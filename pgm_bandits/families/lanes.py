"""Functions in plain arithmetic, since a call or an inner loop would rule out SIMD."""

import math

import numpy as np

from pgm_bandits.base.jit import inline, signed

_LOG_2 = math.log(2.0)
_ONE = int(np.float64(1.0).view(np.int64))
_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ROUNDER = 1.5 * 2.0**52  # a sum with this has the nearest whole number in its last bits


@inline
def exp(x: float) -> float:
    """``2^k exp(x - k log 2)``, to 1e-11 of itself. ``x`` is clipped to ±700."""
    x = min(max(x, -700.0), 700.0)
    k = np.floor(x * (1 / _LOG_2) + 0.5)
    scale = signed((np.float64(k + _ROUNDER).view(np.int64) << 52) + _ONE).view(np.float64)
    r = x - k * _LOG_2
    s = r * r  # the even and the odd powers need not wait for each other
    even = 1 + s * (1 / 2 + s * (1 / 24 + s * (1 / 720 + s * (1 / 40320))))
    odd = 1 + s * (1 / 6 + s * (1 / 120 + s * (1 / 5040 + s * (1 / 362880))))
    return scale * (even + r * odd)


@inline
def log(x: float) -> float:
    """For ``x = 2^k m``, ``k log 2 + 2 atanh((m - 1) / (m + 1))``. ``x`` is at least 1."""
    bits = np.float64(x).view(np.int64)
    k = (bits - _ROOT_HALF) >> 52
    m = signed(bits - (k << 52)).view(np.float64)
    ratio = (m - 1.0) / (m + 1.0)
    r = ratio * ratio
    series = 1 + r * (1 / 3 + r * (1 / 5 + r * (1 / 7 + r * (1 / 9 + r * (1 / 11 + r * (1 / 13))))))
    return np.int32(k) * _LOG_2 + 2.0 * ratio * series


@inline
def power(x: float, n: int) -> float:
    """By squaring, for ``n`` below 32."""
    x2 = x * x
    x4 = x2 * x2
    x8 = x4 * x4
    low = (x if n & 1 else 1.0) * (x2 if n & 2 else 1.0) * (x4 if n & 4 else 1.0)
    return low * ((x8 if n & 8 else 1.0) * (x8 * x8 if n & 16 else 1.0))
