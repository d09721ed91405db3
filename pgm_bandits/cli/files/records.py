"""JSON Lines and JSON arrays. Numbers stay as written, since an id may look like one."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from pgm_bandits.cli.files.tables import TEXT, Layouts, Table, arrays, cell_text, holds

_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode


class JsonLines:
    """``names`` grows as new keys are met."""

    def __init__(self, path: Path, blocks: Callable[[], Iterable[bytes]], layouts: Layouts) -> None:
        self._path, self._blocks = path, blocks
        self.names: list[str] = []
        for _, record in self._records(next(iter(blocks())), 1):
            if new := [name for name in record if name not in self.names]:
                self.names += new
                if any(holds(self.names, layout) for layout in layouts):
                    break

    def pieces(self) -> Iterator[Table]:
        line = 1
        for block in self._blocks():
            ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
            lines = line + np.flatnonzero(np.diff(ends, prepend=-1) > 1)
            if (table := self._flat(block)) is None or len(table) != len(lines):
                records = dict(self._records(block, line))
                table, lines = _as_table(records.values(), self.names), np.array(list(records), int)
            self.names = table.column_names
            yield Table(self._path, self.names, arrays(table), lines)
            line += len(ends)

    def _flat(self, block: bytes) -> pa.Table | None:
        """Arrow's reading. None leaves nested values, and the naming of a bad line, to `json`."""
        from pgm_bandits.cli.files.kernels import quote_scalars

        text = quote_scalars(np.frombuffer(block, np.uint8))
        known = arrow_json.ParseOptions(
            explicit_schema=pa.schema([(name, TEXT) for name in self.names])
        )
        at_once = arrow_json.ReadOptions(use_threads=False, block_size=len(text))
        try:
            table = arrow_json.read_json(pa.py_buffer(text), at_once, known)
        except pa.ArrowException:
            return None
        return table if set(table.schema.types) <= {TEXT, pa.string(), pa.null()} else None

    def _records(self, block: bytes, first: int) -> Iterator[tuple[int, dict[str, Any]]]:
        for line, text in enumerate(block.decode().split("\n"), first):
            if not text.strip():
                continue
            try:
                record = _decode(text)
            except (json.JSONDecodeError, RecursionError):
                record = None
            if not isinstance(record, dict):
                problem = "JSON Lines needs one whole object on each line."
                raise ValueError(f"{self._path}, line {line}: {problem}")
            yield line, record


def read_array(path: Path, text: str) -> Table:
    try:
        records = _decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path}, line {error.lineno}: the JSON is broken ({error.msg})."
        ) from None
    except RecursionError:
        raise ValueError(f"{path}: the JSON is nested too deeply.") from None
    for row, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise ValueError(
                f"{path}, record {row}: each must be an object, with a key per column."
            )
    table = _as_table(records, [])
    return Table(path, table.column_names, arrays(table), np.arange(1, len(records) + 1), "record")


def _as_table(records: Iterable[dict[str, Any]], known: list[str]) -> pa.Table:
    names = dict.fromkeys(known) | {name: None for record in records for name in record}
    return pa.table(
        {name: pa.array([cell_text(x.get(name)) for x in records], TEXT) for name in names}
    )
