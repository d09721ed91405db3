"""``pgm-bandits fit``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pgm_bandits.cli import options as o
from pgm_bandits.cli.files.output import count, say


def fit(
    catalogue: Annotated[Path, Argument(metavar="CATALOGUE", help="A table with a row per item.")],
    logs: o.Logs = None,
    *,
    out: Annotated[Path, Option("--out", "-o", metavar="STATE", help="The file to write.")],
    levels: o.Levels = None,
    path: o.PathColumn = None,
    parent: o.ParentColumn = None,
    id_column: o.IdColumn = None,
    action: o.Action = None,
    reward: o.Reward = None,
    context: o.ContextColumns = None,
    trials: o.Trials = None,
    weight: o.Weight = None,
    model: o.Model = None,
    settings: o.Settings = None,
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
          --action sku --reward clicked
      pgm-bandits fit items.csv daily.parquet -o shop.npz --path category --id sku \\
          --action sku --reward clicks --trials impressions
      pgm-bandits fit items.csv -o shop.npz --parent parent_id --model mine.py:model
    """
    layout, given = o.layout(levels, path, parent, id_column), o.settings(settings)
    if model is None and not logs:
        raise typer.BadParameter("give a log to choose the model from, or name one with --model")

    from pgm_bandits.agent.hierts import HierTS
    from pgm_bandits.cli import state, training
    from pgm_bandits.cli.files.catalogue import read_catalogue
    from pgm_bandits.cli.files.log_files import Columns, Fingerprint, LogReader
    from pgm_bandits.cli.models import compile_prior
    from pgm_bandits.posterior.posterior import inference_of

    tree, layout = read_catalogue(catalogue, layout, encoding)
    say(f"{catalogue}: {training.describe(tree)}.")
    with state.locked(out):
        if out.exists() and not force:
            raise ValueError(f"{out} exists. Add logs to it with `update`, or pass --force.")
        columns = Columns().overridden(
            action=action, reward=reward, context=o.names(context), trials=trials, weight=weight
        )
        applied: list[Fingerprint] = []
        reader = LogReader(tree.actions, columns, encoding, decimal, skip_unknown)
        files = reader.read_new(logs or [], applied, seen)
        model, given = training.choose_model(model, given, files)
        width = len(columns.context) or None
        prior = compile_prior(model, tree, given, context_dim=width, method=method.value, seed=seed)
        rows = training.checked_rows(inference_of(prior).compiled, files)
        say(f"Fitting {count(len(rows['action']), 'row')} ...")
        agent = HierTS(prior.condition(**rows), seed=seed)
        state.memory(agent).update(
            columns=columns.as_json(), catalogue=layout, model=model, method=method, logs=applied
        )
        agent.save(out)
    say(f"{agent.explain()}\nWrote {out}.")
