"""The commands that read or trim a server's journal: gain, report, export and prune."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from pgm_bandits.cli import options as o
from pgm_bandits.cli import serving
from pgm_bandits.cli.output import Format, count, say, write_rows


def gain(
    state_file: serving.State = None,
    *,
    database: serving.DatabaseUrl = None,
    name: serving.Name = None,
    form: o.Output = Format.TABLE,
) -> None:
    """Compare the model with the control group of serve --holdout.

    Rewards and their difference are per decision, and a lift of 0.1 is 10% more. The 95% intervals
    hold however often you look, so you may stop as soon as one leaves out 0.

    \b
    Example:
      pgm-bandits gain shop.npz
    """
    with serving.journal_of(state_file, database, name) as journal:
        found = journal.gain()
    if form is Format.JSON:
        print(json.dumps(found))
    else:
        rows = [
            [what, x.get("decisions"), x.get("value", x.get("reward")), x.get("low"), x.get("high")]
            for what, x in found.items()
        ]
        write_rows(["what", "decisions", "value", "low", "high"], rows, form)
    from pgm_bandits.service.gain import verdict

    say(verdict(found))


def report(
    state_file: serving.State = None,
    *,
    out: Annotated[Path, Option("--out", "-o", metavar="FILE", help="The HTML file to write.")],
    id: Annotated[str, o.text("Also show this decision.", "ID", "--id")] = "",
    under: Annotated[str, o.text("Show the traffic of one category or item.", "'A > B'")] = "",
    database: serving.DatabaseUrl = None,
    name: serving.Name = None,
    model: o.SavedModel = None,
) -> None:
    """Write the page that a server shows at /, as one file that needs no network.

    \b
    Example:
      pgm-bandits report shop.npz -o shop.html
    """
    if state_file and out.resolve() == state_file.resolve():
        raise ValueError(f"{out} is the state. Name another file for the page, such as page.html.")
    with serving.journal_of(state_file, database, name) as journal:
        from pgm_bandits.service.follower import Follower
        from pgm_bandits.service.page.writing import Page

        follower = Follower.of(*serving.store_of(state_file, journal, model).read(), journal)
        follower.catch_up()
        out.write_text(Page(journal, follower).html(id, [under]), "utf-8")
    say(f"Wrote {out}.")


def export(
    state_file: serving.State = None,
    *,
    database: serving.DatabaseUrl = None,
    name: serving.Name = None,
) -> None:
    """Write a server's journal as a CSV log, for evaluate, compare and fit.

    It has a row for each reward that was learned: id, time, action, position, propensity, reward
    and the context's fields; after a hold-out, also group and unit. Decisions whose window is still
    open are left out.

    \b
    Example:
      pgm-bandits export shop.npz > served.csv
    """
    with serving.journal_of(state_file, database, name) as journal:
        from pgm_bandits.service import records

        write_rows(*records.log(journal), Format.CSV)


def prune(
    state_file: serving.State = None,
    *,
    keep: Annotated[float, serving.duration("Keep the decisions of this long, such as 30d.")],
    database: serving.DatabaseUrl = None,
    name: serving.Name = None,
) -> None:
    """Delete old events from a server's journal. What was learned stays, as does the gain.

    A pruned decision can no longer be exported or rewarded, and a version that was last served
    before that time can no longer be returned to. Servers may go on meanwhile.

    \b
    Example:
      pgm-bandits prune shop.npz --keep 30d
    """
    with serving.journal_of(state_file, database, name) as journal:
        from pgm_bandits.service import records

        position = serving.store_of(state_file, journal).position(journal.open())
        pruned = records.prune(journal, keep, *position)
    say(f"Pruned {count(pruned, 'decision')}.")
