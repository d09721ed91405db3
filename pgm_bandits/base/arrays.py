"""The array types that cross module boundaries."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Stream: TypeAlias = NDArray[np.uint64]  # a random generator's state, advanced in place
Arrays: TypeAlias = dict[str, NDArray[Any]]  # what an object hands over to be saved
Label: TypeAlias = str | int

NONE: Ints = np.empty(0, np.int64)  # no codes at all


def nest(folder: str, arrays: Arrays) -> Arrays:
    """Put arrays under a folder name, so that several objects can share one dictionary."""
    return {f"{folder}/{name}": array for name, array in arrays.items()}


def unnest(folder: str, arrays: Arrays) -> Arrays:
    """The arrays that `nest` put under ``folder``."""
    prefix = f"{folder}/"
    return {name[len(prefix) :]: a for name, a in arrays.items() if name.startswith(prefix)}
