"""The predictive check, on a sample of logs that may be too long for memory."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from pgm_bandits.agent.hierts import HierTS, state_of
from pgm_bandits.base.arrays import Ints
from pgm_bandits.logs.columns import split
from pgm_bandits.logs.learning import evidence_of, rows_of
from pgm_bandits.logs.reading import Log
from pgm_bandits.posterior import frames
from pgm_bandits.posterior.questions.check import Check, check_sample, fitted_to, sample_of
from pgm_bandits.tables.numbers import holds_numbers
from pgm_bandits.tables.table import as_text, column_key, holds


def check_logs(
    agent: HierTS, logs: Sequence[Log], by: list[str] | None, refit: bool = False
) -> Check | None:
    """None if the logs have nothing to check. ``refit`` unless they are all that it has learned."""
    inference = state_of(agent).snapshot()
    if refit:
        inference = fitted_to(inference, evidence_of(inference.compiled, logs))
    starts, roles = np.cumsum([0, *map(len, logs)]), logs[0].columns
    sample = sample_of(np.flatnonzero(np.concatenate([log.used for log in logs])))
    parts = np.split(sample, sample.searchsorted(starts[1:-1]))
    chosen = [part - start for part, start in zip(parts, starts, strict=False)]
    rows = rows_of(inference.compiled, logs, chosen)
    if not rows.informative().size:
        return None
    read = ["", *(name for name in roles.names() if name not in roles.context)]
    names = by or [
        name
        for name in dict.fromkeys([*roles.context, *logs[0].file.names])
        if not holds(read, [name])
        if all([*map(column_key, log.file.names)].count(column_key(name)) == 1 for log in logs)
    ]
    table = nw.from_native(pd.DataFrame(_cells(logs, chosen, names), index=range(rows.size)))
    log = frames.Log(rows, table, {"action": split(roles.action)[-1]}, inference.compiled)
    return check_sample(inference, log, by)


def _cells(logs: Sequence[Log], chosen: list[Ints], names: list[str]) -> dict[str, Any]:
    """Most of these columns played no part in the fit, so the files are read again."""
    parts: dict[str, list[pa.Array]] = {name: [] for name in names}
    for log, positions in zip(logs, chosen, strict=True) if names else ():
        for start, table in zip(log.bounds, log.file.pieces(is_data=lambda _: True), strict=False):
            rows = positions[(positions >= start) & (positions < start + len(table))] - start
            for name in names:
                cells = table.column(name) if table.has(name) else pa.nulls(len(table))
                parts[name].append(as_text(cells.take(rows)))
    found = {}
    for name, cells in zip(parts, map(pa.concat_arrays, parts.values()), strict=True):
        text = cells.to_pandas().replace("", None).astype(object)
        found[name] = pd.to_numeric(text, errors="coerce") if holds_numbers(cells[:1000]) else text
    return found
