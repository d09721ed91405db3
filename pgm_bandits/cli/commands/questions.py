"""The commands that ask a state a question: ``summary``, ``best``, ``lift`` and ``predict``."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

import pgm_bandits as pb
from pgm_bandits.base.errors import RowError
from pgm_bandits.cli import asking
from pgm_bandits.cli import options as o
from pgm_bandits.cli.output import Format, draw, say, write_frame
from pgm_bandits.logs.columns import Reading
from pgm_bandits.tables.labels import LabelReader

_SHOWN = 15


def summary(
    state_file: o.State,
    *,
    context: o.ContextValues = None,
    time: o.When = None,
    depth: Annotated[int | None, o.whole("Leave out what lies deeper than this.", 0)] = None,
    top: Annotated[int | None, o.whole("Only the K items with the highest means.", 1, "K")] = None,
    model: o.SavedModel = None,
    form: o.Output = Format.TABLE,
) -> None:
    """Show what is believed of each category and item.

    n is the weighted number of trials at or below a node, and observed their mean reward. mean and
    std are of an item's expected reward, but of a category's latent node, around which its items
    scatter. What a category earns is average, that of its items. With a clock, all is of the next
    period, and lasting leaves out each item's passing move.

    \b
    Examples:
      pgm-bandits summary shop.npz --depth 1
      pgm-bandits summary shop.npz --top 10
      pgm-bandits summary shop.npz --format csv > beliefs.csv
    """
    agent = asking.load(state_file, model)
    table = agent.posterior.summary(asking.context(agent, context), time=time)
    if depth is not None:
        table = table[table["depth"] <= depth]
    if top is None:
        order = [[(isinstance(part, str), part) for part in path] for path in table["path"]]
        table = table.iloc[sorted(range(len(table)), key=order.__getitem__)]
    else:
        table = table[table["is_action"] & ~table["label"].isin(agent.retired)].nlargest(
            top, "mean"
        )
    paths, root = table["path"], "(all)" if form is Format.TABLE else ""
    table = table.assign(path=[" > ".join(map(str, path)) or root for path in paths])
    if form is Format.TABLE:  # less the label and, for items alone, what only a category needs
        more = ["average", "average_std", "observed"] * (top is None)
        parts = [name for name in ("lasting", "rate", "size") if name in table]
        table = table[["path", "n", "mean", "std", *parts, *more]]
    else:
        table.insert(1, "name", paths.map(lambda path: path[-1:]).explode())
    write_frame(table, form)


def best(
    state_file: o.State,
    *,
    context: o.ContextValues = None,
    time: o.When = None,
    depth: Annotated[int | None, o.whole("Rank the categories at this depth instead.", 0)] = None,
    top: Annotated[
        int | None, o.whole(f"Only the first K. A table shows {_SHOWN}.", 1, "K")
    ] = None,
    model: o.SavedModel = None,
    plot: o.Plot = None,
    form: o.Output = Format.TABLE,
) -> None:
    """Show which item or category is best, and whether you can stop.

    low and high bound a 95% interval, p_best is the chance of being best, and expected_loss is the
    reward per trial that you expect to forgo by settling on that row. Stop when you can afford it.

    \b
    Examples:
      pgm-bandits best shop.npz --plot best.png
      pgm-bandits best shop.npz --depth 1 --context country=de --format csv
    """
    agent = asking.load(state_file, model)
    table = agent.posterior.best(asking.context(agent, context), depth=depth, time=time)
    shown = table.head(top or (_SHOWN if form is Format.TABLE else len(table)))
    write_frame(shown, form)
    if (hidden := len(table) - len(shown)) and top is None:
        say(f"The other {hidden:,} share a chance of {1 - shown['p_best'].sum():z.3f}; see --top.")
    draw("plot_best", table, plot)


def lift(
    state_file: o.State,
    of: Annotated[str, Argument(metavar="ONE", help="An item, or a category such as 'A > B'.")],
    over: Annotated[str, Argument(metavar="OTHER", help="What to measure it against.")],
    *,
    context: o.ContextValues = None,
    time: o.When = None,
    model: o.SavedModel = None,
    form: o.Output = Format.TABLE,
) -> None:
    """Show how much more one item or category earns than another, with a 95% interval.

    A relative lift of 0.1 is 10% more. A category counts as the average of its items.

    \b
    Examples:
      pgm-bandits lift shop.npz hp-2 hp-1
      pgm-bandits lift shop.npz "audio > headphones" tv
    """
    agent = asking.load(state_file, model)
    items = LabelReader(agent.actions)
    one, other = (
        agent.actions[items.code(x)] if items.code(x) >= 0 else _node(agent, x) for x in (of, over)
    )
    table = agent.posterior.lift(one, other, asking.context(agent, context), time=time)
    write_frame(table.reset_index(), form)


def predict(
    state_file: o.State,
    rows: Annotated[
        Path | None,
        Argument(metavar="ROWS", help="A table of items and their contexts.", show_default=False),
    ] = None,
    *,
    under: Annotated[str | None, o.text("Predict a new item in this category.", "'A > B'")] = None,
    context: o.ContextValues = None,
    time: o.When = None,
    names: Annotated[dict[str, Any], o.names("action")],
    model: o.SavedModel = None,
    reading: Annotated[Reading, o.reading("encoding", "decimal")],
    form: o.Output = Format.TABLE,
) -> None:
    """Show the expected reward of many rows, or of an item that is not in the catalogue yet.

    ROWS has the columns of the state's logs, but needs no rewards. Without it, all are shown that
    are not retired.

    \b
    Examples:
      pgm-bandits predict shop.npz visits.csv --format csv
      pgm-bandits predict shop.npz --under "audio > headphones" --context country=de
    """
    if rows and context:
        raise typer.BadParameter("ROWS holds the contexts, so leave out --context")
    from pgm_bandits.logs.lookups import read_requests

    agent = asking.load(state_file, model)
    path = None if under is None else _node(agent, under)
    if rows is None:
        found = agent.posterior.predict(
            context=asking.context(agent, context), under=path, time=time
        )
        found = found if under else found.drop(agent.retired)
        write_frame(found.reset_index(drop=under is not None), form)
        return
    table, given, items, contexts = read_requests(agent, rows, names, reading, under is None)
    try:
        found = agent.posterior.predict(items, contexts, under=path, time=time)
    except RowError as error:
        raise table.error(error.row, f"{error.problem}.") from None
    write_frame(given.rename(columns={x: f"{x}_given" for x in found.columns}).join(found), form)


def _node(agent: "pb.HierTS", text: str) -> Any:
    """A typed path as the questions take it: one name alone may be of any depth."""
    path = asking.category(agent, text)
    return path if len(path) > 1 else path[0]
