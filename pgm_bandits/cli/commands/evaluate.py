"""``pgm-bandits evaluate``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import pgm_bandits as pb
from pgm_bandits.cli import options as o
from pgm_bandits.cli.files.items import LabelReader
from pgm_bandits.cli.files.output import Format, count, say, write_rows

if TYPE_CHECKING:
    from pgm_bandits.cli.files.log_files import LogFile


def evaluate(
    state_file: o.State,
    log: Annotated[
        Path, Argument(metavar="LOG", help="A log with a row per decision, not yet applied.")
    ],
    *,
    propensity: Annotated[
        str, Option(metavar="COLUMN", help="The log's column of each item's chance when logged.")
    ] = "propensity",
    action: o.Action = None,
    reward: o.Reward = None,
    context: o.ContextColumns = None,
    exclude: o.Exclude = None,
    learn: Annotated[bool, Option("--learn", help="Let the replayed agent learn.")] = False,
    level: Annotated[float, Option(metavar="P", help="The intervals' coverage.")] = 0.95,
    draws: Annotated[int, Option(min=1, metavar="N", help="Thompson draws per row.")] = 100,
    model: o.SavedModel = None,
    encoding: o.Encoding = None,
    decimal: o.DecimalMark = None,
    skip_unknown: o.SkipUnknown = False,
    seed: o.Seed = 0,
    form: o.Output = Format.TABLE,
) -> None:
    """Estimate a state's mean reward from another policy's log.

    It gives the log's own mean, then IPS, self-normalised IPS, doubly robust and replay estimates,
    each with an interval and the effective number of rows (ess).

    \b
    Examples:
      pgm-bandits evaluate shop.npz last-week.csv
      pgm-bandits evaluate shop.npz last-week.csv --propensity score --format json
    """
    from pgm_bandits.cli import state
    from pgm_bandits.cli.files.log_files import Columns, LogReader

    agent = state.load(state_file, model)
    memory = state.memory(agent)
    usual = Columns(**memory.get("columns", {}))
    names = None if context is None else o.names(context)
    columns = usual.overridden(action=action, reward=reward, context=names, trials="", weight="")
    file = LogReader(agent.actions, columns, encoding, decimal, skip_unknown).read(
        log, [propensity]
    )
    _require_single_decisions(file, [usual.trials, usual.weight])
    if earlier := file.seen_in(memory.get("logs", [])):
        say(
            f"warning: {state_file} has learned from {count(earlier['rows'], 'row')} of this log, "
            "so the estimates flatter it. Evaluate on a log before applying it."
        )
    rows = file.arguments()
    with file.naming_lines():
        result = pb.evaluate(
            agent,
            rows["action"],
            rows["reward"],
            file.values(propensity),
            rows["context"],
            exclude=LabelReader(agent.actions).typed(exclude),
            learn=learn,
            level=level,
            draws=draws,
            seed=seed,
        )
    table = result.to_frame()
    write_rows(["estimate", *table.columns], table.itertuples(), form)


def _require_single_decisions(file: "LogFile", names: list[str | None]) -> None:
    from pgm_bandits.cli.files.numbers import read_numbers

    for name in filter(None, names):
        if (
            file.table.has(name)
            and (rows := (read_numbers(file.table, [name]) != 1).nonzero()[0]).size
        ):
            problem = f"{name} is not 1, and an offline estimate needs a row per decision."
            raise file.table.error(rows[0], problem, rows[1:])
