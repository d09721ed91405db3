"""Numbering the distinct rows of some columns."""

import numpy as np
import pandas as pd

from pgm_bandits.base.arrays import Ints


def distinct_rows(*columns: np.ndarray) -> tuple[Ints, Ints]:
    """Number the distinct rows of ``(n,)`` or ``(n, p)`` arrays, and give each one's first row."""
    number = np.zeros(len(columns[0]), np.int64)
    for column in np.column_stack(columns).T:
        codes, values = pd.factorize(column)
        number = pd.factorize(number * len(values) + codes)[0]
    return number, np.unique(number, return_index=True)[1]
