"""Results on stdout, for people or for scripts, and remarks on stderr."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pgm_bandits as pb
from pgm_bandits.base.remarks import count as count
from pgm_bandits.tables.labels import as_csv_text


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def say(message: str) -> None:
    print(message, file=sys.stderr)


def write_rows(names: Sequence[str], rows: Iterable[Sequence[object]], form: Format) -> None:
    """Write plain Python values. NaN becomes an empty cell, or null."""
    rows = ([None if isinstance(x, float) and math.isnan(x) else x for x in row] for row in rows)
    if form is Format.JSON:
        objects = (json.dumps(dict(zip(names, row, strict=True))) for row in rows)
        print("[" + ",\n ".join(objects) + "]")
    elif form is Format.CSV:
        # The module quotes only the line breaks that its own terminator has, so give it both.
        lines = SimpleNamespace(write=lambda line: sys.stdout.write(f"{line[:-2]}\n"))
        writer = csv.writer(lines, lineterminator="\r\n")
        writer.writerow(names)
        writer.writerows([as_csv_text(x) if isinstance(x, str) else x for x in r] for r in rows)
    else:
        _write_table(names, list(rows))


def write_frame(table: Any, form: Format) -> None:
    columns = (table[name].tolist() for name in table.columns)
    write_rows(list(table.columns), zip(*columns, strict=True), form)


def draw(plot: str, result: Any, path: Path | None) -> None:
    """Save one of the library's plots, if the user has asked for it."""
    if path is not None:
        from matplotlib.figure import Figure  # which, unlike pyplot's, needs no screen

        figure = Figure(figsize=(8.0, 4.5), layout="constrained")
        getattr(pb, plot)(result, ax=figure.subplots())
        figure.savefig(path, dpi=150)
        say(f"Wrote {path}.")


def _write_table(names: Sequence[str], rows: list[Sequence[object]]) -> None:
    columns = []
    for j, name in enumerate(names):
        cells = [name, *(_shown(row[j]) for row in rows)]
        width = max(map(len, cells))
        is_text = any(isinstance(row[j], str | bool) for row in rows)
        columns.append([cell.ljust(width) if is_text else cell.rjust(width) for cell in cells])
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = "" if value is None else str(value)
    return text if text.isprintable() else repr(text)[1:-1]
