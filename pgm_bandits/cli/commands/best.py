"""``pgm-bandits best``."""

from typing import Annotated

from typer import Option

from pgm_bandits.cli import asking
from pgm_bandits.cli import options as o
from pgm_bandits.cli.files.output import Format, say

_SHOWN = 15


def best(
    state_file: o.State,
    *,
    context: o.ContextValues = None,
    depth: Annotated[
        int | None, Option(min=0, metavar="N", help="Rank the categories at this depth instead.")
    ] = None,
    top: Annotated[
        int | None, Option(min=1, metavar="K", help=f"Only the first K. A table shows {_SHOWN}.")
    ] = None,
    model: o.SavedModel = None,
    plot: asking.Plot = None,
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
    from pgm_bandits.cli import state

    agent = state.load(state_file, model)
    table = agent.posterior.best(state.context_values(agent, context), depth=depth)
    shown = table.head(top or (_SHOWN if form is Format.TABLE else len(table)))
    asking.write_frame(shown, form)
    if (hidden := len(table) - len(shown)) and top is None:
        say(f"The other {hidden:,} share a chance of {1 - shown['p_best'].sum():z.3f}; see --top.")
    if retired := agent.retired:
        say(f"This counts the {len(retired):,} retired too, although they are never chosen.")
    asking.draw("plot_best", table, plot)
