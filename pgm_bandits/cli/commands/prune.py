"""``pgm-bandits prune``."""

from typing import Annotated

from pgm_bandits.cli import options as o
from pgm_bandits.cli import serving
from pgm_bandits.cli.output import count, say


def prune(
    state_file: o.State,
    *,
    keep: Annotated[float, serving.duration("Keep the decisions of this long, such as 30d.")],
    database: serving.DatabaseUrl = None,
) -> None:
    """Delete old events from a server's journal. What was learned from them stays.

    A pruned decision can no longer be exported or rewarded. Servers may go on meanwhile.

    \b
    Example:
      pgm-bandits prune shop.npz --keep 30d
    """
    with serving.journal_of(state_file, database) as (journal, name):
        from pgm_bandits.service import records
        from pgm_bandits.service.snapshots import saved_place

        place = saved_place(state_file, name)
        pruned = records.prune(journal, keep, place.lesson, place.mark)
    say(f"Pruned {count(pruned, 'decision')}.")
