"""From a tail probability ``p`` to the normal score ``z`` with ``P(Z > z) = p``.

The search mostly needs only an upper bound on it, which is a table look-up.
"""

import math
from statistics import NormalDist

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.jit import inline, inner, unsigned

_TINY = 1e-300  # the least tail probability; its score is 37.05

# Wichura (1988), algorithm AS 241: numerator and denominator, highest power first.
# fmt: off
_CENTRE = np.array([
    [2509.0809287301227, 33430.57558358813, 67265.7709270087, 45921.95393154987,
     13731.69376550946, 1971.5909503065513, 133.14166789178438, 3.3871328727963665],
    [5226.495278852854, 28729.085735721943, 39307.89580009271, 21213.794301586597,
     5394.196021424751, 687.1870074920579, 42.31333070160091, 1.0],
])
_TAIL = np.array([
    [0.0007745450142783414, 0.022723844989269184, 0.2417807251774506, 1.2704582524523684,
     3.6478483247632045, 5.769497221460691, 4.630337846156546, 1.4234371107496835],
    [1.0507500716444169e-09, 0.0005475938084995345, 0.015198666563616457, 0.14810397642748008,
     0.6897673349851, 1.6763848301838038, 2.053191626637759, 1.0],
])
_FAR_TAIL = np.array([
    [2.0103343992922881e-07, 2.7115555687434876e-05, 0.0012426609473880784, 0.026532189526576124,
     0.29656057182850487, 1.7848265399172913, 5.463784911164114, 6.657904643501103],
    [2.0442631033899397e-15, 1.421511758316446e-07, 1.8463183175100548e-05, 0.0007868691311456133,
     0.014875361290850615, 0.1369298809227358, 0.599832206555888, 1.0],
])
# fmt: on


@inline
def _rational(coefficients: Floats, r: float) -> float:
    """The ratio of two polynomials in ``r``, from ``(2, 8)`` coefficients, highest first."""
    above = below = 0.0
    for i in range(8):
        above = above * r + coefficients[0, i]
        below = below * r + coefficients[1, i]
    return above / below


@inner
def score(p: float) -> float:
    """The score, to rounding."""
    q = 0.5 - p
    if abs(q) <= 0.425:
        return q * _rational(_CENTRE, 0.180625 - q * q)
    r = math.sqrt(-math.log(min(p, 1.0 - p) + _TINY))
    size = _rational(_TAIL, r - 1.6) if r <= 5.0 else _rational(_FAR_TAIL, r - 5.0)
    return math.copysign(size, q)


# A float's exponent and leading mantissa bits name its bin: 32 bins to an octave, 2**-64 to 1.
_SHIFT = 52 - 5
_FIRST_BIN = int(np.float64(2.0**-64).view(np.int64)) >> _SHIFT
_BINS = 64 * 32


def _ceilings() -> Floats:
    """Just above the score at each bin's lower edge."""
    edges = ((_FIRST_BIN + np.arange(_BINS, dtype=np.int64)) << _SHIFT).view(np.float64)
    edges[0] = _TINY
    return 1e-9 - np.array(list(map(NormalDist().inv_cdf, edges.tolist())))


_CEILING = _ceilings()


@inline
def ceiling(p: float) -> float:
    """At least ``score(p)``, and within 0.02 of it where the score is large."""
    place = (np.float64(p).view(np.int64) >> _SHIFT) - _FIRST_BIN
    return _CEILING[unsigned(min(max(place, 0), _BINS - 1))]
