"""``pgm-bandits lift``."""

from typing import Annotated

from typer import Argument

from pgm_bandits.cli import asking
from pgm_bandits.cli import options as o
from pgm_bandits.cli.files.output import Format


def lift(
    state_file: o.State,
    of: Annotated[str, Argument(metavar="ONE", help="An item, or a category such as 'A > B'.")],
    over: Annotated[str, Argument(metavar="OTHER", help="What to measure it against.")],
    *,
    context: o.ContextValues = None,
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
    from pgm_bandits.cli import state
    from pgm_bandits.cli.files.items import LabelReader
    from pgm_bandits.cli.requests import category

    agent = state.load(state_file, model)
    items = LabelReader(agent.actions)

    def named(text: str) -> object:
        if (code := items.code(text)) >= 0:
            return agent.actions[code]
        return asking.named(category(agent, text))

    table = agent.posterior.lift(named(of), named(over), state.context_values(agent, context))
    asking.write_frame(table.reset_index(), form)
