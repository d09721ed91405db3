"""``pgm-bandits update``."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from pgm_bandits.cli import options as o
from pgm_bandits.cli.files.output import count, say


def update(
    state_file: o.State,
    logs: o.Logs = None,
    *,
    catalogue: Annotated[
        Path | None, Option(metavar="FILE", help="Move the evidence to this new catalogue.")
    ] = None,
    drop: Annotated[
        bool, Option("--drop", help="Discard the evidence of items that the catalogue lacks.")
    ] = False,
    decay: Annotated[
        float | None, Option(min=0, max=1, metavar="FACTOR", help="Discount the older evidence.")
    ] = None,
    retire: Annotated[
        list[str] | None,
        Option(metavar="ITEM,...", help="Never choose these again, but keep their evidence."),
    ] = None,
    reinstate: Annotated[
        list[str] | None, Option(metavar="ITEM,...", help="Undo --retire for these.")
    ] = None,
    horizon: o.HorizonLength = None,
    policy: o.PolicyName = None,
    floor: o.Floor = None,
    levels: o.LevelColumns = None,
    path: o.PathColumn = None,
    parent: o.ParentColumn = None,
    id_column: o.IdColumn = None,
    join: o.Join = None,
    action: o.ActionColumn = None,
    reward: o.RewardColumn = None,
    context: o.ContextColumns = None,
    trials: o.TrialsColumn = None,
    weight: o.WeightColumn = None,
    event: o.EventColumns = None,
    expire: Annotated[
        int | None,
        Option(min=0, metavar="DAYS", help="Forget events unseen for so long. At first, 90."),
    ] = None,
    model: o.SavedModel = None,
    settings: o.PresetSettings = None,
    encoding: o.Encoding = None,
    decimal: o.DecimalMark = None,
    skip_unknown: o.SkipUnknown = False,
    seen: o.SeenRows = o.Seen.REFUSE,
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
    layout, given = o.layout(levels, path, parent, id_column, join), o.settings(settings)
    play = o.play(horizon, policy, floor)
    is_steered = bool(play or retire or reinstate or expire is not None)
    if not (logs or catalogue or given or is_steered or decay is not None):
        raise typer.BadParameter("give a log, or an option such as --catalogue, --set or --decay")
    if catalogue is None and (drop or layout):
        raise typer.BadParameter("--drop and the catalogue's column names need --catalogue")

    from pgm_bandits.cli import state
    from pgm_bandits.cli.files.catalogue import read_rows
    from pgm_bandits.cli.files.opening import open_table

    state_file.stat()  # fail before leaving a lock file beside a mistyped name
    with state.locked(state_file):
        # A wrong column name should not wait for the agent.
        memory = state.saved_memory(state_file)
        names = None if context is None else o.names(context)
        columns = o.Columns(**memory["columns"]).overridden(
            action=action, reward=reward, context=names, trials=trials, weight=weight, event=event
        )
        files = [open_table(log, columns.names(), encoding) for log in logs or []]
        items = catalogue and read_rows(catalogue, _layout(layout, memory), encoding)

        from pgm_bandits.agent.hierts import learner_of
        from pgm_bandits.cli import serving, training
        from pgm_bandits.cli.files.log_files import LogReader
        from pgm_bandits.cli.history import History
        from pgm_bandits.cli.moving import Move, load_to_move

        agent = (load_to_move if items or given else state.load)(state_file, model)
        if seen is not o.Seen.APPLY and serving.has_learned(agent, logs or []):
            raise ValueError(
                f"{state_file} learns from its journal as it is served, so an export would count "
                "twice. If this one is of another journal, pass --seen apply."
            )
        memory = state.memory(agent)
        move = Move(agent, items or None, given, decimal) if items or given else None
        memory |= {} if expire is None else {"expire": expire}
        learner = learner_of(agent)
        history = History(memory, learner.attachments)
        reader = LogReader(((move and move.tree) or agent).actions, columns, decimal, skip_unknown)
        changes = history.sift([reader.read(file) for file in files], seen)
        if logs and not changes.has_new_log:  # a job that is run again must not decay twice
            decay, move = None, move if move and move.is_needed else None
            is_changed = changes.n_rows or changes.revisions or changes.has_new_records
            if not (move or is_steered or is_changed):
                say(f"No new rows, so {state_file} is unchanged.")
                return
        if move:
            move.apply(model, drop=drop)
        evidence = training.evidence_of(learner.compiled, changes.logs)
        training.revise(agent, changes.revisions)
        # Decaying, even by 1, also makes the agent refit in full rather than on its usual cadence.
        agent.decay(1.0 if decay is None else decay)
        learner.merge(evidence)
        history.save(learner.attachments, learner.log_decay)
        training.steer(agent, play, retire, reinstate)
        if files:
            usual = memory.setdefault("columns", asdict(columns))
            usual["event"] = columns.event or usual.get("event")  # or the next repeat would count
        agent.save(state_file)
    decayed = "" if decay is None else f", after decaying the older evidence by {decay:g}"
    revised = f" and revised {changes.n_revised:,}" * bool(changes.revisions)
    say(f"Applied {count(changes.n_rows, 'row')}{revised}{decayed}. Wrote {state_file}.")


def _layout(given: o.CatalogueColumns | None, memory: dict[str, Any]) -> o.CatalogueColumns:
    """Column names that are given replace the usual ones, and so does a --join."""
    usual, given = memory.get("catalogue") or {}, given or {}
    if usual.keys() == {"id"} and given.get("parent") == ["parent_id"]:  # a formula's, and --id
        return {"id": given["id"]}
    has_names = bool(given.keys() - {"join"})
    return {role: x for role, x in usual.items() if role == "join" or not has_names} | given
