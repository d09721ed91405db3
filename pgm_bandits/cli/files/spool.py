"""Columns that were parsed once, kept for further passes: in memory, or on disk if large."""

import io
import tempfile
import weakref
from collections.abc import Callable

import numpy as np
import pyarrow as pa

IN_MEMORY = 1 << 26  # bytes

Spooled = Callable[[], np.ndarray]


class Spool:
    """Keeps columns in memory while there is room, and then in a temporary file."""

    def __init__(self) -> None:
        self._room, self._file = IN_MEMORY, tempfile.SpooledTemporaryFile(1)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, values: np.ndarray | pa.Array) -> Spooled:
        """Store the values, and return the function that reads them back."""
        self._room -= values.nbytes
        if self._room >= 0:
            return lambda: np.asarray(values)
        batch = pa.record_batch({"values": values})
        schema, start = batch.schema, self._file.seek(0, io.SEEK_END)
        size = self._file.write(batch.serialize())

        def read() -> np.ndarray:
            self._file.seek(start)
            return np.asarray(pa.ipc.read_record_batch(self._file.read(size), schema)[0])

        return read
