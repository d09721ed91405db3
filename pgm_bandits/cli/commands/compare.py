"""``pgm-bandits compare``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pgm_bandits.cli import asking
from pgm_bandits.cli import options as o
from pgm_bandits.cli.files.output import Format


def compare(
    catalogue: Annotated[Path, Argument(metavar="CATALOGUE", help="A table with a row per item.")],
    logs: Annotated[list[Path], Argument(metavar="LOG", help="Logs, with a row per reward.")],
    *,
    levels: Annotated[
        list[str] | None,
        Option(metavar="A,B,...", help="A tree: the catalogue's columns, top down. Repeatable."),
    ] = None,
    formula: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A model in lme4's syntax. Repeatable.")
    ] = None,
    path: o.PathColumn = None,
    parent: o.ParentColumn = None,
    id_column: o.IdColumn = None,
    join: o.Join = None,
    action: o.ActionColumn = None,
    reward: o.RewardColumn = None,
    context: o.ContextColumns = None,
    trials: o.TrialsColumn = None,
    weight: o.WeightColumn = None,
    model: Annotated[
        str | None, Option(metavar="KIND", help="gaussian, clicks or counts, for all of them.")
    ] = None,
    folds: Annotated[int, Option(min=2, metavar="N", help="Parts to hold out in turn.")] = 5,
    seed: o.Seed = 0,
    encoding: o.Encoding = None,
    decimal: o.DecimalMark = None,
    skip_unknown: o.SkipUnknown = False,
    plot: asking.Plot = None,
    form: o.Output = Format.TABLE,
) -> None:
    """Find out whether a tree helps, and which: rank trees, formulas and the flat model on a log.

    elpd is the held-out log predictive density, elpd_diff the shortfall from the best, and dse its
    standard error. The log cannot tell apart those that are tied.

    \b
    Examples:
      pgm-bandits compare items.csv log.csv --action sku --reward click \\
          --levels department,brand,sku --levels brand,department,sku \\
          --formula "click ~ (1 | department) + (1 | brand) + (1 | sku)"
    """
    if model not in (None, *o.PRESETS):
        raise typer.BadParameter(f"--model takes one of {', '.join(o.PRESETS)} here")
    layouts = {x: o.layout(x, path, parent, id_column, join) for x in levels or []}
    if not levels and (path or parent or not formula):
        layouts["tree"] = o.layout(None, path, parent, id_column, join)
    columns = o.Columns().overridden(
        action=action, reward=reward, context=o.names(context), trials=trials, weight=weight
    )

    from pgm_bandits.cli.candidates import Candidates
    from pgm_bandits.posterior.questions.compare import compare_rows

    found = Candidates(
        catalogue, logs, columns, formula or [], model, encoding, decimal, skip_unknown
    )
    candidates = found.read(layouts, {"id": [id_column or columns.action]}, seed)
    table = compare_rows(candidates, folds, seed)
    asking.write_frame(table.reset_index(), form)
    asking.draw("plot_compare", table, plot)
