"""Hashes of cells and rows. State files hold them, so their values must never change."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pandas.util import hash_array

from pgm_bandits.base.arrays import Label
from pgm_bandits.cli.files.kernels import siphash
from pgm_bandits.cli.files.tables import TEXT, as_text, buffers

Hashes = NDArray[np.uint64]


def hash_text(cells: pa.Array) -> Hashes:
    """What ``pandas.util.hash_array`` gives for the same strings."""
    content, bounds = buffers(cells.cast(TEXT))
    bounds.flags.writeable = content.flags.writeable = False  # one type, so one compilation
    return hash_array(siphash(content, bounds))


def hash_labels(labels: Sequence[Label]) -> Hashes:
    return hash_text(pa.array(list(map(str, labels)), TEXT))


def hash_cells(cells: pa.Array) -> Hashes:
    is_float = pa.types.is_floating(cells.type)
    return hash_array(np.asarray(cells)) if is_float else hash_text(as_text(cells))


def hash_rows(columns: Sequence[Hashes]) -> Hashes:
    """Combine the cells' hashes, as ``pandas.util.hash_pandas_object`` does."""
    rows, factor = np.full(len(columns[0]), 0x345678, np.uint64), 1000003
    for i, column in enumerate(columns):
        rows ^= column
        rows *= np.uint64(factor)
        factor += 82520 + 2 * (len(columns) - i)
    return rows + np.uint64(97531)
