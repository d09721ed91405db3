"""``pgm-bandits check``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pgm_bandits.cli import asking
from pgm_bandits.cli import options as o
from pgm_bandits.cli.files.output import Format, say


def check(
    state_file: o.State,
    log: Annotated[Path, Argument(metavar="LOG", help="A log, applied to the state or not.")],
    *,
    by: Annotated[
        str | None,
        Option(
            metavar="A,B,...", help="Columns to group by. By default: times, positions and text."
        ),
    ] = None,
    action: o.ActionColumn = None,
    reward: o.RewardColumn = None,
    model: o.SavedModel = None,
    encoding: o.Encoding = None,
    decimal: o.DecimalMark = None,
    skip_unknown: o.SkipUnknown = False,
    plot: asking.Plot = None,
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
    from pgm_bandits.cli import state

    usual, given = (
        state.saved_columns(state_file),
        {"action": action, "reward": reward, "event": ""},
    )
    file, columns = asking.open_log(log, usual, given, o.names(by), encoding)

    from pgm_bandits.agent.hierts import state_of
    from pgm_bandits.cli.checking import check_logs
    from pgm_bandits.cli.files.log_files import LogReader
    from pgm_bandits.cli.training import evidence_of
    from pgm_bandits.posterior.questions.check import fitted_to

    agent = state.load(state_file, model)
    logs = [LogReader(agent.actions, columns, decimal, skip_unknown).read(file)]
    snapshot = state_of(agent).snapshot()
    fitted = fitted_to(snapshot, evidence_of(snapshot.compiled, logs))
    if (result := check_logs(fitted, logs, o.names(by))) is None:
        raise ValueError(f"{log} has no rows to check.")
    asking.write_frame(result.dispersion.reset_index(), form)
    if not result.warnings:
        say("No misfit was found.")
    asking.draw("plot_check", result, plot)
