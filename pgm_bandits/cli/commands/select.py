"""``pgm-bandits select``."""

import secrets
from typing import Annotated, Any

import typer
from typer import Option

from pgm_bandits.cli import options as o
from pgm_bandits.cli.files.items import LabelReader
from pgm_bandits.cli.files.output import Format, write_rows


def select(
    state_file: o.State,
    *,
    count: Annotated[
        int, Option("--count", "-n", min=1, metavar="N", help="Answer N independent requests.")
    ] = 1,
    top: Annotated[
        int | None, Option(min=1, metavar="K", help="Rank K distinct items for each request.")
    ] = None,
    context: o.ContextValues = None,
    available: Annotated[
        list[str] | None, Option(metavar="ITEM,...", help="Choose among these. Repeatable.")
    ] = None,
    exclude: o.Exclude = None,
    propensity: Annotated[
        bool, Option("--propensity", help="Add each item's chance of being chosen, to log.")
    ] = False,
    draws: Annotated[int, Option(min=1, metavar="N", help="Draws behind a propensity.")] = 10_000,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Repeat a draw. By default each call is new.")
    ] = None,
    model: o.SavedModel = None,
    form: o.Output = Format.TABLE,
) -> None:
    """Choose items by Thompson sampling. The state file is not changed.

    \b
    Examples:
      pgm-bandits select shop.npz
      pgm-bandits select shop.npz --top 3 --exclude hp-1,hp-2
      pgm-bandits select shop.npz -n 1000 --propensity --format csv
      pgm-bandits select shop.npz --context age=31,hour=20
    """
    if propensity and top is not None:
        raise typer.BadParameter("a propensity is for one choice, so it cannot go with --top")

    from pgm_bandits.cli import state

    # The saved stream would give every call the same draw.
    agent = state.load(state_file, model, secrets.randbits(63) if seed is None else seed)
    x, labels = state.context_values(agent, context), LabelReader(agent.actions)
    choice: dict[str, Any] = {
        "available": labels.typed(available),
        "exclude": labels.typed(exclude),
    }
    rows: list[tuple[Any, ...]]
    if top is not None:
        slates = (agent.rank(top, x, **choice) for _ in range(count))
        names = ["request", "rank", "action"]
        rows = [(i, *place) for i, slate in enumerate(slates, 1) for place in enumerate(slate, 1)]
    else:
        chosen = agent.select_many(count, x and [x] * count, **choice)
        names, rows = ["action"], [(label,) for label in chosen]
        if propensity:
            chances = agent.propensities(x, **choice, draws=draws).tolist()
            chance = dict(zip(agent.actions, chances, strict=True))
            names, rows = ["action", "propensity"], [(label, chance[label]) for label in chosen]
    if form is Format.TABLE and len(names) == 1:  # bare, for item=$(pgm-bandits select ...)
        print(*(row[0] for row in rows), sep="\n")
    else:
        write_rows(names, rows, form)
