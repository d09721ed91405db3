"""JSON Lines and JSON arrays. Numbers stay as written, since an id may look like one."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from pgm_bandits.base.jit import kernel, unsigned
from pgm_bandits.tables.table import TEXT, Layouts, RawTable, arrays, cell_text, holds
from pgm_bandits.tables.text import InputFile

JsonObject = dict[str, Any]

QUOTE, BACKSLASH = ord('"'), ord("\\")
IN_SCALAR = np.array([chr(byte) in "0123456789+-.eEtrufals" for byte in range(256)])
STARTS_SCALAR = np.array([chr(byte) in "0123456789-tf" for byte in range(256)])

_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode


def json_lines(source: InputFile, layouts: Layouts, names: list[str]) -> Iterator[RawTable]:
    """``names`` grows as keys are met, so that a second pass has them all from the start."""
    path, line = source.path, 1
    for block, _ in source.blocks():
        if line == 1:
            for _, record in _records(path, block, line):
                names += [name for name in record if name not in names]
                if any(holds(names, layout) for layout in layouts):
                    break
            yield RawTable.empty(path, names[:])
        content = np.frombuffer(block.encode(), np.uint8)
        ends = np.flatnonzero(content == ord("\n"))
        lines = line + np.flatnonzero(np.diff(ends, prepend=-1) > 1)
        if (table := _flat(content, names)) is None or len(table) != len(lines):
            records = dict(_records(path, block, line))
            table, lines = _as_table(records.values(), names), np.array(list(records), int)
        names[:], line = table.column_names, line + len(ends)
        yield RawTable(path, names[:], arrays(table), lines)


def _flat(content: np.ndarray, names: list[str]) -> pa.Table | None:
    """Arrow's reading. None leaves nested values, and the naming of a bad line, to `json`."""
    text = quote_scalars(content)
    known = arrow_json.ParseOptions(explicit_schema=pa.schema([(name, TEXT) for name in names]))
    at_once = arrow_json.ReadOptions(use_threads=False, block_size=len(text))
    try:
        table = arrow_json.read_json(pa.py_buffer(text), at_once, known)
    except pa.ArrowException:
        return None
    return table if set(table.schema.types) <= {TEXT, pa.string(), pa.null()} else None


@kernel
def quote_scalars(text: np.ndarray) -> np.ndarray:
    """JSON bytes with quotes around numbers and booleans, since Arrow would respell ``1.50``."""
    out = np.empty(3 * len(text), np.uint8)
    i, n, end = unsigned(0), unsigned(0), unsigned(len(text))
    one, in_string = unsigned(1), False
    while i < end:
        byte = text[i]
        if not in_string and STARTS_SCALAR[byte]:
            out[n] = QUOTE
            while i < end and IN_SCALAR[text[i]]:
                n += one
                out[n] = text[i]
                i += one
            n += one
            out[n] = QUOTE
        else:
            if byte == QUOTE:
                in_string = not in_string
            elif byte == BACKSLASH and i + one < end:
                out[n] = byte
                i, n = i + one, n + one
            out[n] = text[i]
            i += one
        n += one
    return out[:n]


def _records(path: Path, block: str, first: int) -> Iterator[tuple[int, JsonObject]]:
    for line, text in enumerate(block.split("\n"), first):
        if text.strip():
            try:
                record = _decode(text)
            except (json.JSONDecodeError, RecursionError):
                record = None
            if not isinstance(record, dict):
                problem = "JSON Lines needs one whole object on each line."
                raise ValueError(f"{path}, line {line}: {problem}")
            yield line, record


def json_array(source: InputFile) -> RawTable:
    path = source.path
    try:
        records = _decode("".join(block for block, _ in source.blocks()))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path}: the JSON is broken: {error}") from None
    for row, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise ValueError(f"{path}, record {row}: each must be an object, with a key a column.")
    table = _as_table(records, [])
    return RawTable(
        path, table.column_names, arrays(table), np.arange(1, len(records) + 1), "record"
    )


def _as_table(records: Collection[JsonObject], known: list[str]) -> pa.Table:
    names = dict.fromkeys(known) | {name: None for record in records for name in record}
    return pa.table(
        {name: pa.array([cell_text(x.get(name)) for x in records], TEXT) for name in names}
    )
