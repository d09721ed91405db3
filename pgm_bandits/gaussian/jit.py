"""How the kernels are compiled.

numba notices a change only in a cached kernel's own file. After editing a function that other
files call, delete this package's ``__pycache__``.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

# An entry point, called from Python.
kernel: Any = numba.njit(cache=True, nogil=True, error_model="numpy")

# Called only by other kernels, and allocates nothing, so it needs no atomic reference counts.
_INNER: dict[str, Any] = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
inner: Any = numba.njit(**_INNER)
inline: Any = numba.njit(forceinline=True, **_INNER)

# Casts inside kernels. numba compiles a function once for each integer type, and for each literal,
# that it is given. An unsigned index spares the check for a negative one.
signed: Any = np.int64
unsigned: Any = np.uint64

Records = Any  # a structured array, whose fields a kernel reads as attributes


def plain(values: ArrayLike, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """A contiguous, writeable array: numba would compile a kernel again for any other kind."""
    array = np.ascontiguousarray(values, dtype)
    return array if array.flags.writeable else array.copy()
