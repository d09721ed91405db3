"""The commands that judge models on a log: ``check`` and ``compare``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

from pgm_bandits.cli import asking
from pgm_bandits.cli import options as o
from pgm_bandits.cli.groups import Group
from pgm_bandits.cli.output import Format, draw, say, write_frame
from pgm_bandits.logs.columns import PRESETS, Columns, Seen, split


def check(
    state_file: o.State,
    log: Annotated[Path, Argument(metavar="LOG", help="A log, applied to the state or not.")],
    *,
    by: Annotated[
        str | None, o.text("Columns to group by. By default: times, ids and text.", "A,B,...")
    ] = None,
    names: Annotated[dict[str, Any], o.names("action", "reward", "time", "dates")],
    model: o.SavedModel = None,
    reading: o.Files,
    plot: o.Plot = None,
    form: o.Output = Format.TABLE,
) -> None:
    """Check whether a state's model fits a log, and name the remedy if not.

    It compares the log with replicas from the model. For each way of grouping the rows, ratio is
    how much more their totals vary than they should. The plot shows the calibration of the rates.

    \b
    Examples:
      pgm-bandits check shop.npz last-week.csv
      pgm-bandits check shop.npz last-week.csv --by campaign,hour --plot check.png
    """
    from pgm_bandits.logs.sources import open_log
    from pgm_bandits.logs.states import Notes

    columns = Notes.saved(state_file).columns().overridden(**names | {"event": ""})
    file = open_log(log, columns, reading.encoding, split(by))

    from pgm_bandits.logs.checking import check_logs
    from pgm_bandits.logs.learning import reader_for
    from pgm_bandits.posterior.questions.check import scope

    agent = asking.load(state_file, model)
    logs = [reader_for(agent, columns, reading).read(file)]
    if (result := check_logs(agent, logs, split(by) or None, refit=True)) is None:
        raise ValueError(f"{log} has no rows to check.")
    write_frame(result.dispersion.reset_index(), form)
    say(scope(result))
    draw("plot_check", result, plot)


def compare(
    catalogue: o.CataloguePath,
    logs: Annotated[list[Path], Argument(metavar="LOG", help="Logs, with a row per reward.")],
    *,
    levels: Annotated[
        list[str] | None, o.text("A tree's columns, top down. Repeatable.", "A,B,...")
    ] = None,
    formula: Annotated[list[str] | None, o.text("In lme4's syntax. Repeatable.", "TEXT")] = None,
    layout: Annotated[dict[str, Any], Group(o.layout, "path", "parent", "id_column", "join")],
    names: o.Names,
    model: Annotated[str | None, o.text("gaussian, clicks or counts, for all.", "KIND")] = None,
    period: o.Period = None,
    folds: Annotated[int, o.whole("Parts to hold out in turn.", 2)] = 5,
    seed: o.Seed = 0,
    reading: o.Files,
    limits: o.Largest,
    seen: o.SeenRows = Seen.REFUSE,
    plot: o.Plot = None,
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
    if model not in (None, *PRESETS):
        raise typer.BadParameter(f"--model takes one of {', '.join(PRESETS)} here")
    if levels and layout.keys() & {"path", "parent"}:
        raise typer.BadParameter("give only one of --levels, --path and --parent")
    from pgm_bandits.formulas.syntax import parse
    from pgm_bandits.logs.learning import rows_of
    from pgm_bandits.logs.priors import Setup
    from pgm_bandits.logs.sources import Sources, with_reward
    from pgm_bandits.posterior.posterior import inference_of
    from pgm_bandits.posterior.questions.compare import compare_rows

    columns, formulas = Columns().overridden(**names), formula or []
    if len({str(with_reward(columns, each)) for each in formulas}) > 1:
        raise ValueError("the formulas must all have the same left side, to be compared.")
    trees = {name: layout | {"levels": split(name)} for name in levels or []}
    first = Sources.open(
        catalogue, [*trees.values(), layout][0], logs, columns, reading, *formulas[:1]
    )
    items, usual = first.catalogue, replace(first, formula=None)
    catalogues = {name: replace(items, layout=items.layout | tree) for name, tree in trees.items()}
    if not trees and items.layout.keys() != {"id"}:
        catalogues["tree"] = items
    catalogues["flat"] = items.flat(split(columns.action)[-1])
    candidates = {each: replace(first, formula=each) for each in formulas}
    candidates |= {name: replace(usual, catalogue=each) for name, each in catalogues.items()}
    family, found = model or (parse(formulas[0]).family if formulas else None), {}
    for number, (name, sources) in enumerate(candidates.items(), 1):
        say(f"Candidate {number} of {len(candidates)}: {name}")
        start = Setup(sources, family, largest=limits, seen=seen, seed=seed, period=period).start()
        compiled = inference_of(start.prior).compiled
        found[name] = compiled, rows_of(compiled, start.logs, [None] * len(start.logs))
    table = compare_rows(found, folds, seed)
    write_frame(table.reset_index(), form)
    draw("plot_compare", table, plot)
