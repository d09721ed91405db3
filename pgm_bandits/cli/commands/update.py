"""``pgm-bandits update``."""

from pathlib import Path
from typing import Annotated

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
    levels: o.Levels = None,
    path: o.PathColumn = None,
    parent: o.ParentColumn = None,
    id_column: o.IdColumn = None,
    action: o.Action = None,
    reward: o.Reward = None,
    context: o.ContextColumns = None,
    trials: o.Trials = None,
    weight: o.Weight = None,
    model: o.SavedModel = None,
    settings: o.Settings = None,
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
    """
    layout, given = o.layout(levels, path, parent, id_column), o.settings(settings)
    if not (logs or catalogue or given or decay is not None):
        raise typer.BadParameter("give a log, --catalogue, --set or --decay")
    if catalogue is None and (drop or layout):
        raise typer.BadParameter("--drop and the catalogue's column names need --catalogue")

    from pgm_bandits.agent.hierts import learner_of
    from pgm_bandits.cli import state, training
    from pgm_bandits.cli.files.log_files import Columns, LogReader

    state_file.stat()  # fail before leaving a lock file beside a mistyped name
    with state.locked(state_file):
        is_moving = bool(catalogue or given)
        agent = (
            training.load_to_move(state_file, model) if is_moving else state.load(state_file, model)
        )
        memory = state.memory(agent)
        tree = training.new_tree(agent, catalogue, layout, encoding) if catalogue else None
        usual = Columns(**memory.get("columns", {}))
        names = None if context is None else o.names(context)
        columns = usual.overridden(
            action=action, reward=reward, context=names, trials=trials, weight=weight
        )
        reader = LogReader((tree or agent).actions, columns, encoding, decimal, skip_unknown)
        applied = memory.setdefault("logs", [])
        files = reader.read_new(logs or [], applied, seen)
        if logs and not files:  # a job that is run again must not decay twice
            say(f"No new rows, so {state_file} is unchanged.")
            return
        if is_moving:
            training.move(agent, tree, model, given, drop=drop)
        rows = training.checked_rows(learner_of(agent).compiled, files)
        # Decaying, even by 1, also makes the agent refit in full rather than on its usual cadence.
        agent.decay(1.0 if decay is None else decay)
        agent.update(**rows)
        if files:
            memory.setdefault("columns", columns.as_json())
        agent.save(state_file)
    decayed = "" if decay is None else f", after decaying the older evidence by {decay:g}"
    say(f"Applied {count(len(rows['action']), 'row')}{decayed}. Wrote {state_file}.")
