"""``pgm-bandits export``."""

from pgm_bandits.cli import options as o
from pgm_bandits.cli import serving
from pgm_bandits.cli.output import Format, write_rows


def export(state_file: o.State, *, database: serving.DatabaseUrl = None) -> None:
    """Write a server's journal as a CSV log, for evaluate, compare and fit.

    It has a row for each reward that was learned: id, time, action, position, propensity, reward
    and the context's fields. Decisions whose window is still open are left out.

    \b
    Example:
      pgm-bandits export shop.npz > served.csv
    """
    with serving.journal_of(state_file, database) as (journal, _):
        from pgm_bandits.service import records

        write_rows(*records.log(journal), Format.CSV)
