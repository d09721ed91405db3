"""``pgm-bandits fit``."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from pgm_bandits.cli import options as o
from pgm_bandits.cli.files.output import count, say


def fit(
    catalogue: Annotated[Path, Argument(metavar="CATALOGUE", help="A table with a row per item.")],
    logs: o.Logs = None,
    *,
    out: Annotated[Path, Option("--out", "-o", metavar="STATE", help="The file to write.")],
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
    model: o.ModelName = None,
    settings: o.PresetSettings = None,
    formula: o.FormulaText = None,
    horizon: o.HorizonLength = None,
    policy: o.PolicyName = None,
    floor: o.Floor = None,
    method: o.EngineOption = o.AUTO,
    seed: o.Seed = 0,
    encoding: o.Encoding = None,
    decimal: o.DecimalMark = None,
    skip_unknown: o.SkipUnknown = False,
    seen: o.SeenRows = o.Seen.REFUSE,
    force: Annotated[bool, Option("--force", help="Replace an existing state file.")] = False,
) -> None:
    """Learn from a catalogue and logs, and write a state file.

    Without --model, it picks a preset from the rewards, centres it on them and learns its scales.
    It then checks the fit, as the command check does.

    \b
    Examples:
      pgm-bandits fit items.csv log.csv -o shop.npz --levels department,aisle,sku \\
          --action sku --reward clicked --horizon 100000
      pgm-bandits fit items.csv daily.parquet -o shop.npz --path category --id sku \\
          --action sku --reward clicks --trials impressions
      pgm-bandits fit items.csv -o shop.npz --parent parent_id --model mine.py:model
      pgm-bandits fit items.csv log.csv -o shop.npz --action sku \\
          --formula "click ~ price + (1 | dept/aisle/sku) + (1 | brand) + (1 | country:dept)"
    """
    layout, given = o.layout(levels, path, parent, id_column, join), o.settings(settings)
    play = o.play(horizon, policy, floor)
    if formula and (context or settings or not logs or model not in (None, *o.PRESETS)):
        raise typer.BadParameter(
            "--formula needs a log, takes no --context or --set, and as --model only "
            + ", ".join(o.PRESETS)
        )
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

    if formula:
        from pgm_bandits.cli.formula import with_reward

        columns = with_reward(formula, columns)
        if not (levels or path or parent):
            layout = {"id": [id_column or columns.action]}
    # A wrong column name should not wait for the slow imports.
    files = [open_table(log, columns.names(), encoding) for log in logs or []]
    table, layout = read_rows(catalogue, layout, encoding)
    texts = files[0].text_columns(columns.context) if files and model in (None, *o.PRESETS) else []
    if texts and settings:
        raise ValueError(f"{texts[0]} holds text, so a formula is needed, which takes no --set.")
    if formula or texts:
        from pgm_bandits.cli.formula import Items, usual_formula, with_context

        items = Items(table, layout)
        formula = formula or usual_formula(columns, texts, items)
        columns = with_context(formula, columns, items, files)
        say(f"{catalogue}: {count(len(set(items.labels)), 'item')}. Model: {formula}")
    else:
        tree, _ = build_tree(table, layout)
        say(f"{catalogue}: {describe(tree)}.")

    from pgm_bandits.agent.hierts import HierTS, learner_of
    from pgm_bandits.cli import serving, state, training
    from pgm_bandits.cli.checking import advise, check_logs
    from pgm_bandits.cli.files.log_files import LogFile, LogReader
    from pgm_bandits.cli.history import History
    from pgm_bandits.cli.priors import formula_prior_for, prior_for
    from pgm_bandits.posterior.posterior import inference_of

    serving.warn_of_replay(logs or [])
    memory: dict[str, Any] = {"catalogue": layout, "method": method}
    history = History(memory)

    def read(labels: Any, columns: o.Columns) -> list[LogFile]:
        reader = LogReader(labels, columns, decimal, skip_unknown)
        return history.sift([reader.read(file) for file in files], seen).logs

    with state.locked(out):
        if out.exists() and not force:
            raise ValueError(f"{out} exists. Add logs to it with `update`, or pass --force.")
        if formula:
            start = formula_prior_for(
                items, columns, read, formula, model, method.value, seed, decimal
            )
        else:
            start = prior_for(tree, columns, read, model, given, method.value, seed)
        posterior = training.conditioned(start.prior, start.logs)
        agent = HierTS(posterior, seed=seed, **play)
        history.save(learner_of(agent).attachments, 0.0)
        state.memory(agent).update(memory, model=start.model, columns=asdict(start.columns))
        agent.save(out)
    say(agent.explain())
    if logs and (result := check_logs(inference_of(posterior), start.logs, [])):
        if not formula and result.warnings and start.model in o.PRESETS:
            from pgm_bandits.cli.formula import Items, usual_formula

            formula = usual_formula(columns, [], Items(table, layout))
        advise(result, formula)
    say(f"Wrote {out}.")
