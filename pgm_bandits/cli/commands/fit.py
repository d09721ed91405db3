"""``pgm-bandits fit``."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from pgm_bandits.cli import options as o
from pgm_bandits.cli.files.output import say


def fit(
    catalogue: Annotated[Path, Argument(metavar="CATALOGUE", help="A table with a row per item.")],
    logs: o.Logs = None,
    *,
    out: Annotated[Path, Option("--out", "-o", metavar="STATE", help="The file to write.")],
    levels: o.Levels = None,
    path: o.PathColumn = None,
    parent: o.ParentColumn = None,
    id_column: o.IdColumn = None,
    join: o.Join = None,
    action: o.Action = None,
    reward: o.Reward = None,
    context: o.ContextColumns = None,
    trials: o.Trials = None,
    weight: o.Weight = None,
    event: o.Event = None,
    model: o.Model = None,
    settings: o.Settings = None,
    horizon: o.Horizon = None,
    policy: o.PolicyName = None,
    floor: o.Floor = None,
    method: o.Engine = o.AUTO,
    seed: o.Seed = 0,
    encoding: o.Encoding = None,
    decimal: o.DecimalMark = None,
    skip_unknown: o.SkipUnknown = False,
    seen: o.SeenRows = o.Seen.REFUSE,
    force: Annotated[bool, Option("--force", help="Replace an existing state file.")] = False,
) -> None:
    """Learn from a catalogue and logs, and write a state file.

    Without --model, it picks a preset from the rewards, centres it on them and learns its scales.

    \b
    Examples:
      pgm-bandits fit items.csv log.csv -o shop.npz --levels department,aisle,sku \\
          --action sku --reward clicked --horizon 100000
      pgm-bandits fit items.csv daily.parquet -o shop.npz --path category --id sku \\
          --action sku --reward clicks --trials impressions
      pgm-bandits fit items.csv -o shop.npz --parent parent_id --model mine.py:model
    """
    layout, given = o.layout(levels, path, parent, id_column, join), o.settings(settings)
    play = o.play(horizon, policy, floor)
    if model is None and not logs:
        raise typer.BadParameter("give a log to choose the model from, or name one with --model")
    columns = o.Columns().overridden(
        action=action,
        reward=reward,
        context=o.names(context),
        trials=trials,
        weight=weight,
        event=event,
    )

    from pgm_bandits.cli.files.catalogue import build_tree, describe, read_rows
    from pgm_bandits.cli.files.opening import open_table

    # A wrong column name should not wait for the slow imports.
    files = [open_table(log, columns.names(), encoding) for log in logs or []]
    table, layout = read_rows(catalogue, layout, encoding)
    tree, _ = build_tree(table, layout)

    from pgm_bandits.agent.hierts import HierTS, learner_of
    from pgm_bandits.cli import state, training
    from pgm_bandits.cli.files.log_files import LogFile, LogReader
    from pgm_bandits.cli.history import History
    from pgm_bandits.cli.priors import prior_for

    say(f"{catalogue}: {describe(tree)}.")
    memory: dict[str, Any] = {"catalogue": layout, "method": method}
    history = History(memory)

    def read(labels: Any, columns: o.Columns) -> list[LogFile]:
        reader = LogReader(labels, columns, decimal, skip_unknown)
        return history.sift([reader.read(file) for file in files], seen).logs

    with state.locked(out):
        if out.exists() and not force:
            raise ValueError(f"{out} exists. Add logs to it with `update`, or pass --force.")
        start = prior_for(tree, columns, read, model, given, method.value, seed)
        agent = HierTS(training.conditioned(start.prior, start.logs), seed=seed, **play)
        history.save(learner_of(agent).attachments, 0.0)
        state.memory(agent).update(memory, model=start.model, columns=asdict(start.columns))
        agent.save(out)
    say(f"{agent.explain()}\nWrote {out}.")
