"""Names for the array types that cross module boundaries."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Stream: TypeAlias = NDArray[np.uint64]  # a random generator's state, advanced in place
Arrays: TypeAlias = dict[str, NDArray[Any]]  # what an object hands over to be saved
Label: TypeAlias = str | int
