"""The predictive check, on a sample of logs that may be too long for memory."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pgm_bandits.base.arrays import Ints
from pgm_bandits.cli.files.log_files import LogFile
from pgm_bandits.cli.files.numbers import holds_numbers
from pgm_bandits.cli.files.output import say
from pgm_bandits.cli.files.tables import as_text, holds
from pgm_bandits.cli.training import checks_by_code
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.inference import Inference
from pgm_bandits.posterior.questions.check import Check, check_rows, sample_of
from pgm_bandits.posterior.questions.groupings import likely_columns


def rows_of(compiled: Compiled, logs: Sequence[LogFile], chosen: Sequence[Ints | None]) -> Rows:
    """Some rows of each log, or None for all that are in use, as the model reads them."""
    checks, parts = checks_by_code(compiled), []
    for log, positions in zip(logs, chosen, strict=True):
        with log.naming_lines():
            parts.append(checks.rows(*log.rows(positions)))
    return Rows._make(map(np.concatenate, zip(*parts, strict=True)))


def check_logs(inference: Inference, logs: Sequence[LogFile], by: list[str]) -> Check | None:
    """``inference`` has learned from the logs. None if they have nothing to check."""
    starts, roles = np.cumsum([0, *map(len, logs)]), logs[0].columns
    sample = sample_of(np.flatnonzero(np.concatenate([log.used for log in logs])))
    chosen = [
        x - start
        for x, start in zip(
            np.split(sample, sample.searchsorted(starts[1:-1])), starts, strict=False
        )
    ]
    rows = rows_of(inference.compiled, logs, chosen)
    if not (is_kept := (rows.weight > 0) & (rows.trials > 0)).any():
        return None
    read = [name for name in roles.names() if name not in roles.context]
    names = by or [
        name
        for name in dict.fromkeys([*roles.context, *logs[0].file.names])
        if name and not holds(read, [name]) and all(_has_one(log, name) for log in logs)
    ]
    columns = {name: x[is_kept] for name, x in _columns(logs, chosen, names).items()}
    columns = columns if by else likely_columns(columns, inference.compiled.structure.context)
    return check_rows(inference, rows.take(is_kept), roles.action, columns)


def advise(result: Check, formula: str | None) -> None:
    """Say that the model fits, or else, if a term on the log's own columns mends it, the flag."""
    term = re.search(r"Add (\(1 \| .*\)) to its formula\.$", "".join(result.warnings))
    if not result.warnings:
        say("Checked against the log: no misfit in calibration or dispersion.")
    elif term and formula:
        say(f"To mend it, fit with --formula {shlex.quote(f'{formula} + {term[1]}')}")


def _has_one(log: LogFile, name: str) -> bool:
    return sum(holds([other], [name]) for other in log.file.names) == 1


def _columns(logs: Sequence[LogFile], chosen: list[Ints], names: list[str]) -> dict[str, Any]:
    """Most of them played no part in the fit, so the files are read again."""
    parts: dict[str, list[pa.Array]] = {name: [] for name in names}
    for log, positions in zip(logs, chosen, strict=True) if names else ():
        start = 0
        for table in log.file.pieces(is_data=lambda _: True):
            rows = positions[(positions >= start) & (positions < start + len(table))] - start
            start += len(table)
            for name in names:
                cells = table.column(name) if table.has(name) else pa.nulls(len(table))
                parts[name].append(as_text(cells.take(rows)))
    return {name: _values(pa.concat_arrays(cells)) for name, cells in parts.items()}


def _values(cells: pa.Array) -> np.ndarray:
    text = cells.to_pandas().replace("", None)
    if holds_numbers(cells[:1000]):
        return pd.to_numeric(text, errors="coerce").to_numpy(float)
    return text.to_numpy(object)
