"""``pgm-bandits update``."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from pgm_bandits.base.errors import NeedsModel
from pgm_bandits.cli import asking, serving
from pgm_bandits.cli import options as o
from pgm_bandits.cli.output import count, say
from pgm_bandits.logs.columns import Seen
from pgm_bandits.tables.labels import LabelReader


def update(
    state_file: o.State,
    logs: o.Logs = None,
    *,
    catalogue: Annotated[
        Path | None, o.text("Move the evidence to this catalogue.", "FILE")
    ] = None,
    drop: Annotated[
        bool, Option("--drop", help="Discard the evidence of items that the catalogue lacks.")
    ] = False,
    decay: Annotated[
        float | None, Option(min=0, max=1, metavar="FACTOR", help="Discount the older evidence.")
    ] = None,
    retire: Annotated[
        list[str] | None, o.text("Never choose these again, but keep their evidence.", "ITEM,...")
    ] = None,
    reinstate: Annotated[list[str] | None, o.text("Undo --retire for these.", "ITEM,...")] = None,
    play: o.Play,
    layout: o.Layout,
    names: o.Names,
    expire: Annotated[
        int | None, o.whole("Forget the ids of rows unseen for so long. At first, 90.", 0, "DAYS")
    ] = None,
    model: o.SavedModel = None,
    given: o.Settings,
    reading: o.Files,
    limits: o.Largest,
    seen: o.SeenRows = Seen.REFUSE,
) -> None:
    """Apply a new catalogue, decay and logs to a state file.

    They are applied in that order, and either all of them are or none. Column names are those
    given to fit, unless given here. Commands that run at once take turns.

    \b
    Examples:
      pgm-bandits update shop.npz server-1.csv server-2.csv
      pgm-bandits update shop.npz tonight.csv --catalogue items.csv --decay 0.98
      pgm-bandits update shop.npz --retire hp-1,hp-2 --horizon 50000
    """
    is_steered = bool(play or retire or reinstate or limits or expire is not None)
    if not (logs or catalogue or given or is_steered or decay is not None):
        raise typer.BadParameter("give a log, or an option such as --catalogue, --set or --decay")
    if catalogue is None and (drop or layout):
        raise typer.BadParameter("--drop and the catalogue's column names need --catalogue")
    from pgm_bandits.logs.sources import open_catalogue, open_log
    from pgm_bandits.logs.states import Notes, locked

    state_file.stat()  # fail before leaving a lock file beside a mistyped name
    with locked(state_file):
        notes = Notes.saved(state_file)  # a wrong column name should not wait for the agent
        columns = notes.columns().overridden(**names)
        files = [open_log(log, columns, reading.encoding) for log in logs or []]
        usual = notes.layout()
        items = open_catalogue(catalogue, layout, reading.encoding, usual) if catalogue else None

        from pgm_bandits.logs import learning, ranges

        agent = move = None
        if items or given:  # the model's file may have been edited for the new catalogue
            with suppress(NeedsModel):
                agent = asking.load(state_file)
        agent = agent or asking.load(state_file, model)
        serving.catch_up(agent, state_file, files)
        largest = notes.read("habits").get("largest", {}) | ranges.by_role(limits, columns)
        Notes.of(agent).remember(expire=expire, largest=largest)
        if items or given:
            from pgm_bandits.logs.moving import Move

            move = Move(agent, items, given, reading, model, drop)
        changes = learning.update(agent, files, columns, reading, seen, decay, move)
        if logs and not (changes or is_steered or (move and move.is_needed)):
            say(f"No new rows, so {state_file} is unchanged.")
            return
        for name, value in play.items():
            setattr(agent, name, value)
        if retire or reinstate:
            labels = LabelReader(agent.actions)
            agent.retire(labels.typed(retire) or [])
            agent.reinstate(labels.typed(reinstate) or [])
            say(f"Retired: {len(agent.retired):,} of {count(len(agent.actions), 'item')}.")
        agent.save(state_file)
    revised = f" and revised {changes.n_revised:,}" * bool(changes.revisions)
    is_decayed = decay is not None and (changes.has_new_log or not logs)
    decayed = f", after decaying the older evidence by {decay:g}" if is_decayed else ""
    say(f"Applied {count(changes.n_rows, 'row')}{revised}{decayed}. Wrote {state_file}.")
