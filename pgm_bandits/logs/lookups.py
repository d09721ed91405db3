"""Tables that name a state's items as its logs do, but hold no rewards."""

from pathlib import Path
from typing import Any

import pandas as pd

from pgm_bandits.agent.hierts import HierTS
from pgm_bandits.base.arrays import Label
from pgm_bandits.logs.columns import Columns, Reading, UsageError, split
from pgm_bandits.logs.reading import item_cells
from pgm_bandits.logs.states import Notes
from pgm_bandits.modelling.labels import look_up
from pgm_bandits.tables.labels import LabelReader
from pgm_bandits.tables.numbers import read_numbers
from pgm_bandits.tables.opening import TableFile
from pgm_bandits.tables.table import RawTable, holds
from pgm_bandits.tables.text import InputFile


def read_requests(
    agent: HierTS, path: Path, names: dict[str, Any], reading: Reading, has_items: bool
) -> tuple[RawTable, pd.DataFrame, Any, Any]:
    """The table, its columns as they were understood, and the items and contexts to ask about."""
    columns = Notes.of(agent).columns().overridden(**names)
    if not (wanted := split(columns.action) * has_items + columns.context):
        raise UsageError("this model has no context, so --under needs no ROWS")
    table = TableFile(InputFile(path, reading.encoding), [wanted]).whole()
    fields: dict[str, Any] = read_numbers(table, columns.context_numbers, reading.decimal)
    for name in columns.categories or []:
        fields[name] = pd.Series([cell or None for cell in table.text(name).tolist()], dtype=object)
    given = pd.DataFrame(fields, index=range(len(table)), columns=columns.context)
    contexts = given.copy() if columns.categories is not None else given.to_numpy()
    if has_items:
        given.insert(
            0, columns.action, _items(agent, table, columns, "For a new one, use --under.")
        )
    return table, given, given.get(columns.action), contexts if columns.context else None


def read_values(agent: HierTS, reference: str, skip_unknown: bool) -> dict[Label, float]:
    """``FILE:COLUMN`` by item. The file names its items as the logs or the catalogue do."""
    file, _, name = reference.rpartition(":")
    if not file:
        raise ValueError(f"--values takes FILE:COLUMN, such as items.csv:price, not {reference!r}")
    columns, layout = (notes := Notes.of(agent)).columns(), notes.layout()
    keys = dict.fromkeys([columns.action, *(layout.get("id") or layout.get("levels", [])[-1:])])
    table = TableFile(InputFile(Path(file)), [[*split(key), name] for key in keys]).whole()
    columns = columns.overridden(action=next(x for x in keys if holds(table.names, split(x))))
    remedy = None if skip_unknown else "To leave it out, pass --skip-unknown."
    values, found = read_numbers(table, [name])[name].tolist(), dict[Label, float]()
    for row, item in enumerate(_items(agent, table, columns, remedy)):
        if item is not None and found.setdefault(item, values[row]) != values[row]:
            raise table.error(row, f"{item!r} has another {name} above. Keep one.")
    return found


def _items(agent: HierTS, table: RawTable, columns: Columns, remedy: str | None) -> list[Any]:
    """An unknown item is an error if there is a ``remedy`` to name, and else None."""
    reader, cells = LabelReader(agent.actions), item_cells(table, columns)
    if (codes := look_up(cells, None, reader.code)).min(initial=0) < 0 and remedy:
        problem = reader.problem(cells[row := int(codes.argmin())].as_py())
        raise table.error(row, f"{columns.action} {problem} {remedy}")
    return [None if code < 0 else agent.actions[code] for code in codes.tolist()]
