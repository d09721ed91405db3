"""``pgm-bandits predict``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from pgm_bandits.cli import asking
from pgm_bandits.cli import options as o
from pgm_bandits.cli.files.output import Format

if TYPE_CHECKING:
    from pgm_bandits.agent.hierts import HierTS
    from pgm_bandits.cli.files.tables import RawTable


def predict(
    state_file: o.State,
    rows: Annotated[
        Path | None,
        Argument(metavar="ROWS", help="A table of items and their contexts.", show_default=False),
    ] = None,
    *,
    under: Annotated[
        str | None, Option(metavar="PATH", help="Predict a new item in this category: 'A > B'.")
    ] = None,
    context: o.ContextValues = None,
    action: o.ActionColumn = None,
    model: o.SavedModel = None,
    encoding: o.Encoding = None,
    decimal: o.DecimalMark = None,
    form: o.Output = Format.TABLE,
) -> None:
    """Show the expected reward of many rows, or of an item that is not in the catalogue yet.

    ROWS has the columns of the state's logs, but needs no rewards. Without it, all items are shown.

    \b
    Examples:
      pgm-bandits predict shop.npz visits.csv --format csv
      pgm-bandits predict shop.npz --under "audio > headphones" --context country=de
    """
    if rows and context:
        raise typer.BadParameter("ROWS holds the contexts, so leave out --context")
    from pgm_bandits.base.errors import RowError
    from pgm_bandits.cli import state
    from pgm_bandits.cli.files.opening import open_table
    from pgm_bandits.cli.requests import category

    agent = state.load(state_file, model)
    path = None if under is None else asking.named(category(agent, under))
    if rows is None:
        found = agent.posterior.predict(context=state.context_values(agent, context), under=path)
        asking.write_frame(found.reset_index(drop=under is not None), form)
        return
    columns = state.saved_columns(state_file).overridden(action=action)
    names = [columns.action] * (under is None) + columns.context
    if not names:
        raise typer.BadParameter("this model has no context, so --under needs no ROWS")
    table = open_table(rows, names, encoding).whole()
    given = _fields(table, columns, decimal and decimal.mark)
    contexts: Any = given if columns.categories is not None else given.to_numpy()
    if under is None:
        given.insert(0, columns.action, _items(agent, table, columns.action))
    try:
        items = given.get(columns.action) if under is None else None
        found = agent.posterior.predict(items, contexts if columns.context else None, under=path)
    except RowError as error:
        raise table.error(error.row, f"{error.problem}.") from None
    given = given.rename(columns={name: f"{name}_given" for name in found.columns})
    asking.write_frame(given.join(found), form)


def _fields(table: "RawTable", columns: o.Columns, decimal: str | None) -> Any:
    import pandas as pd

    from pgm_bandits.cli.files.numbers import read_numbers

    fields = {
        name: table.text(name).to_pylist()
        if name in (columns.categories or [])
        else read_numbers(table, [name], decimal)[:, 0]
        for name in columns.context
    }
    return pd.DataFrame(fields, index=range(len(table)))


def _items(agent: "HierTS", table: "RawTable", name: str) -> list[Any]:
    from pgm_bandits.cli.files.items import LabelReader
    from pgm_bandits.modelling.labels import look_up

    reader, cells = LabelReader(agent.actions), table.text(name)
    if (codes := look_up(cells, None, reader.code)).min(initial=0) < 0:
        problem = reader.problem(cells[int(codes.argmin())].as_py())
        raise table.error(int(codes.argmin()), f"{name} {problem} For a new item, use --under.")
    return [agent.actions[code] for code in codes.tolist()]
