"""The commands that ask a state a question: ``summary``, ``best``, ``effects`` and the like."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer import Argument

import pgm_bandits as pb
from pgm_bandits.base.errors import RowError
from pgm_bandits.cli import asking
from pgm_bandits.cli import options as o
from pgm_bandits.cli.output import Format, draw, say, write_frame
from pgm_bandits.logs.columns import Reading, split
from pgm_bandits.tables.labels import LabelReader, plain

_SHOWN, _EXTREMES = 15, 5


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
    of: Annotated[str, Argument(metavar="ONE", help="Items, 'A > B', or COLUMN=LEVEL.")],
    over: Annotated[str, Argument(metavar="OTHER", help="What to measure it against.")],
    *,
    context: o.ContextValues = None,
    time: o.When = None,
    model: o.SavedModel = None,
    form: o.Output = Format.TABLE,
) -> None:
    """Show how much more one thing earns than another, with a 95% interval.

    A relative lift of 0.1 is 10% more. Several items count as their average.

    \b
    Examples:
      pgm-bandits lift shop.npz hp-2 hp-1
      pgm-bandits lift shop.npz "audio > headphones" tv
      pgm-bandits lift shop.npz hp-1,hp-2 tv-1,tv-2
      pgm-bandits lift shop.npz brand=acme brand=zen --context country=de
    """
    from pgm_bandits.logs.states import Notes

    agent = asking.load(state_file, model)
    one, other = _side(agent, of), _side(agent, over)
    # A field that both sides give need not be given again.
    fields = Notes.of(agent).context.names
    both = [x for x in fields if all(isinstance(side, dict) and x in side for side in (one, other))]
    given = [f"{x}={one[x]}" for x in both if f"{x}=" not in (context or "")]
    at = asking.context(agent, ",".join(filter(None, [context, *given])))
    write_frame(agent.posterior.lift(one, other, at, time=time).reset_index(), form)


def _side(agent: "pb.HierTS", text: str) -> Any:
    """A name is first taken whole, since it may hold a comma or an equals sign."""
    from pgm_bandits.agent.hierts import learner_of

    items, cells = LabelReader(agent.actions), split(text)
    if items.code(text) >= 0:
        return agent.actions[items.code(text)]
    if len(cells) > 1 and all(items.code(cell) >= 0 for cell in cells):
        return {agent.actions[items.code(cell)] for cell in cells}
    tree = learner_of(agent).compiled.hierarchy
    is_name = tree and any(
        str(path[-1]) == text.split(">")[-1].strip() for path in tree.nodes if path
    )
    if not is_name and cells and all("=" in cell for cell in cells):
        return {x.strip(): plain(level) for x, _, level in (cell.partition("=") for cell in cells)}
    return _node(agent, text)


def effects(
    state_file: o.State,
    item: Annotated[
        str | None, Argument(metavar="ITEM", help="Say why this earns what it does.")
    ] = None,
    *,
    context: o.ContextValues = None,
    time: o.When = None,
    term: Annotated[str | None, o.text("Only this term's effects.", "TERM")] = None,
    form: o.Output = Format.TABLE,
) -> None:
    """Show every effect by its term and level, with a 95% interval.

    A table shows only the extremes of a term with many levels. With ITEM, each row is what a term
    adds to the item's expected reward, and total is their running sum.

    \b
    Examples:
      pgm-bandits effects shop.npz --term "1|brand"
      pgm-bandits effects shop.npz hp-1 --context household=17
    """
    agent = asking.load(state_file)
    if item is not None:
        (label,) = LabelReader(agent.actions).typed([item]) or [item]
        write_frame(agent.posterior.effects(label, asking.context(agent, context), time=time), form)
        return
    table = agent.posterior.effects(context=context, time=time)
    if term is not None:
        is_asked = table["term"].str.replace(" ", "") == term.replace(" ", "")
        if not is_asked.any():
            raise ValueError(f"there is no term {term!r}; there are {[*table['term'].unique()]}")
        table = table[is_asked]
    elif form is Format.TABLE:
        means = table.groupby("term", sort=False)["mean"]
        edge = np.minimum(means.rank(method="first"), means.rank(method="first", ascending=False))
        if hidden := (edge > _EXTREMES).sum():
            say(f"Leaving out {hidden:,} levels that lie between the others; see --term.")
        table = table[edge <= _EXTREMES]
    write_frame(table, form)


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
