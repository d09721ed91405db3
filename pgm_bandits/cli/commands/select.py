"""``pgm-bandits select``."""

import secrets
from collections.abc import Iterable
from typing import Annotated, Any

from typer import Option

from pgm_bandits.cli import asking
from pgm_bandits.cli import options as o
from pgm_bandits.cli.output import Format, write_rows
from pgm_bandits.tables.labels import LabelReader


def select(
    state_file: o.State,
    *,
    count: Annotated[
        int, Option("--count", "-n", min=1, metavar="N", help="Answer N independent requests.")
    ] = 1,
    top: Annotated[int | None, o.whole("Rank K distinct items for each request.", 1, "K")] = None,
    context: o.ContextValues = None,
    time: o.When = None,
    available: Annotated[list[str] | None, o.text("Choose among these.", "ITEM,...")] = None,
    exclude: o.Exclude = None,
    under: Annotated[str | None, o.text("Choose within this category.", "'A > B'")] = None,
    values: o.Values = None,
    max_per: o.MaxPer,
    skip_unknown: Annotated[
        bool, Option("--skip-unknown", help="Pass over items that the state does not know yet.")
    ] = False,
    propensity: Annotated[
        bool, Option("--propensity", help="Add the chance that each item had of its place, to log.")
    ] = False,
    draws: Annotated[int | None, Option(min=1, hidden=True)] = None,  # accepted, and not needed
    seed: Annotated[int | None, o.whole("Repeat a draw. By default each call is new.", 0)] = None,
    model: o.SavedModel = None,
    form: o.Output = Format.TABLE,
) -> None:
    """Choose items by the state's policy. The state file is not changed.

    \b
    Examples:
      pgm-bandits select shop.npz
      pgm-bandits select shop.npz --top 3 --exclude hp-1,hp-2
      pgm-bandits select shop.npz -n 1000 --propensity --format csv
      pgm-bandits select shop.npz --context age=31,country=de
      pgm-bandits select shop.npz --under audio --values items.csv:price
    """
    # The saved stream would give every call the same draw.
    agent = asking.load(state_file, model, secrets.randbits(63) if seed is None else seed)
    x, labels = asking.context(agent, context), LabelReader(agent.actions)
    choice: dict[str, Any] = {
        "available": labels.typed(available, skip_unknown),
        "exclude": labels.typed(exclude, skip_unknown),
        "under": None if under is None else asking.category(agent, under),
        "time": time,
    }
    if values is not None:
        from pgm_bandits.logs.lookups import read_values

        choice["values"] = read_values(agent, values, skip_unknown)
    slates: Iterable[Iterable[tuple[Any, ...]]]  # an item, and perhaps its chance, for each place
    if propensity:
        decisions = (agent.decide(x, k=top or 1, max_per=max_per, **choice) for _ in range(count))
        slates = (zip(d.actions, d.propensities.tolist(), strict=True) for d in decisions)
    elif top:
        slates = (zip(agent.rank(top, x, max_per=max_per, **choice)) for _ in range(count))
    else:
        slates = [
            zip(agent.select_many(count, [x] * count if isinstance(x, list) else x, **choice))
        ]
    names = ["request", "rank"] * bool(top) + ["action"] + ["propensity"] * propensity
    rows = [
        (request, rank, *place) if top else place
        for request, slate in enumerate(slates, 1)
        for rank, place in enumerate(slate, 1)
    ]
    if form is Format.TABLE and len(names) == 1:  # bare, for item=$(pgm-bandits select ...)
        print(*(row[0] for row in rows), sep="\n")
    else:
        write_rows(names, rows, form)
