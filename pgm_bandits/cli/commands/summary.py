"""``pgm-bandits summary``."""

from typing import Annotated

from typer import Option

from pgm_bandits.cli import options as o
from pgm_bandits.cli.files.output import Format, write_rows


def summary(
    state_file: o.State,
    *,
    context: o.ContextValues = None,
    depth: Annotated[
        int | None, Option(min=0, metavar="N", help="Leave out what lies deeper than this.")
    ] = None,
    top: Annotated[
        int | None, Option(min=1, metavar="K", help="Only the K items with the highest means.")
    ] = None,
    model: o.SavedModel = None,
    form: o.Output = Format.TABLE,
) -> None:
    """Show what is believed of each category and item.

    n is the weighted number of trials at or below a node, and observed their mean reward. mean and
    std are of an item's expected reward, but of a category's latent node, around which its items
    scatter. What a category earns is average, that of its items.

    \b
    Examples:
      pgm-bandits summary shop.npz --depth 1
      pgm-bandits summary shop.npz --top 10
      pgm-bandits summary shop.npz --format csv > beliefs.csv
    """
    from pgm_bandits.cli import state

    agent = state.load(state_file, model)
    table = agent.posterior.summary(state.context_values(agent, context))
    if depth is not None:
        table = table[table["depth"] <= depth]
    if top is not None:
        table = table[table["is_action"]].nlargest(top, "mean")
    rows = list(zip(*(table[name].tolist() for name in table.columns), strict=True))
    if top is None:
        rows.sort(key=lambda row: [(isinstance(part, str), part) for part in row[0]])
    root = "(all)" if form is Format.TABLE else ""
    named = (
        (" > ".join(map(str, path)) or root, path[-1] if path else None, *rest)
        for path, *rest in rows
    )
    names = ["path", "name", *table.columns[1:]]
    if form is Format.TABLE:  # less the label and, for items alone, what only a category needs
        shown = slice(4, -1 if top is None else 7)
        write_rows(["path", *names[shown]], ((row[0], *row[shown]) for row in named), form)
    else:
        write_rows(names, named, form)
