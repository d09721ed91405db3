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
    from pgm_bandits.cli import serving, state
    from pgm_bandits.cli.files.opening import open_table
    from pgm_bandits.cli.files.tables import holds

    memory = state.saved_memory(state_file)
    usual = state.saved_columns(state_file)
    if serving.is_export(log):
        usual = usual.overridden(action="action", reward="reward")
    names = None if context is None else o.names(context)
    columns = usual.overridden(
        action=action, reward=reward, context=names, trials="", weight="", event=""
    )
    table_file = open_table(log, [*columns.names(), propensity], encoding)
    amounts = [x for x in (usual.trials, usual.weight) if x and holds(table_file.names, [x])]

    from pgm_bandits.cli.files.log_files import LogReader
    from pgm_bandits.cli.history import History

    agent = state.load(state_file, model)
    reader = LogReader(agent.actions, columns, decimal, skip_unknown)
    file = reader.read(table_file, [propensity, *amounts])
    _require_single_decisions(file, amounts)
    if serving.has_learned(agent, [log]):
        say(f"warning: {state_file} has learned from its journal, so the estimates flatter it.")
    if earlier := History(memory).rows_seen(file):
        say(
            f"warning: {state_file} has learned from {count(earlier, 'row')} of this log, "
            "so the estimates flatter it. Evaluate on a log before applying it."
        )
    rows = file.arguments()
    with file.naming_lines():
        result = pb.evaluate(
            agent,
            rows["action"],
            rows["reward"],
            file.numbers(propensity),
            rows["context"],
            exclude=LabelReader(agent.actions).typed(exclude),
            learn=learn,
            level=level,
            draws=draws,
            seed=seed,
        )
    table = result.to_frame()
    write_rows(["estimate", *table.columns], table.itertuples(), form)


def _require_single_decisions(file: "LogFile", names: list[str]) -> None:
    for name in names:
        if (rows := file.used.nonzero()[0][file.numbers(name) != 1]).size:
            problem = f"{name} is not 1, and an offline estimate needs a row per decision."
            raise ValueError(file.remark(rows, problem))
