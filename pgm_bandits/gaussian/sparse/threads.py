"""Keeping LAPACK to one thread for small matrices.

Its threads wait for each other by spinning, which on a busy machine takes fifty times the work.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_WORTH_THREADS = 2_000  # rows of a dense matrix


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def threads_for(size: int) -> Iterator[None]:
    """It restores only counts above 1, so that callers in two threads cannot leave the limit on."""
    counts = [(each, each.num_threads) for each in _libraries() if size < _WORTH_THREADS]
    lowered = [(library, count) for library, count in counts if count > 1]
    for library, _ in lowered:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, count in lowered:
            library.set_num_threads(count)
