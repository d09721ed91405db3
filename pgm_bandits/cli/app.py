"""Register the commands, and turn a user's mistake into one message and an exit code."""

import atexit
import gc
import glob
import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from pgm_bandits import __version__
from pgm_bandits.base.errors import ApproximationWarning, FitError
from pgm_bandits.base.remarks import REMARKS
from pgm_bandits.cli.commands.checks import check, compare
from pgm_bandits.cli.commands.demo import demo
from pgm_bandits.cli.commands.evaluate import evaluate
from pgm_bandits.cli.commands.fit import fit
from pgm_bandits.cli.commands.journals import export, gain, prune, report
from pgm_bandits.cli.commands.models import explain, simulate
from pgm_bandits.cli.commands.questions import best, effects, lift, predict, summary
from pgm_bandits.cli.commands.select import select
from pgm_bandits.cli.commands.serve import serve
from pgm_bandits.cli.commands.update import update
from pgm_bandits.cli.commands.versions import fetch, publish, rollback
from pgm_bandits.cli.groups import with_groups
from pgm_bandits.cli.output import say
from pgm_bandits.logs.columns import UsageError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    *(demo, explain, fit, update, select, summary, evaluate, simulate),
    *(best, lift, effects, predict, compare, check),
    *(serve, gain, report, export, prune, publish, rollback, fetch),
):
    app.command()(with_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pgm-bandits {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Thompson sampling over a catalogue of items in categories.

    \b
    Examples:
      pgm-bandits fit items.csv log.csv -o shop.npz --levels category,item \\
          --action item --reward click
      pgm-bandits select shop.npz
      pgm-bandits update shop.npz tonight.csv
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. It exits with 1 on bad input, and with 2 on bad usage."""
    if arguments is None:
        _tune_the_process()
        arguments = _typed(sys.argv[1:], is_windows=os.name == "nt")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a redirected one may lack a label's letters
        sys.stdout.reconfigure(encoding="utf-8")
    REMARKS.setLevel(logging.INFO)
    REMARKS.addFilter(_show_remark)
    with warnings.catch_warnings():
        warnings.simplefilter("default", ApproximationWarning)
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="pgm-bandits")
        except (ValueError, FitError, OSError, MemoryError) as error:
            say(" ".join([f"error: {_describe(error)}", *getattr(error, "__notes__", [])]))
            sys.exit(2 if isinstance(error, UsageError) else 1)
        finally:
            REMARKS.removeFilter(_show_remark)


def _typed(arguments: list[str], is_windows: bool) -> list[str]:
    """Windows' shells leave ``*.csv`` to the program. Typer would also expand ``$`` and ``%``."""
    found: list[str] = []
    for each in arguments:
        is_pattern = is_windows and re.search(r"[*?].*\.\w+$|[/\\]\*$", each)
        found += (is_pattern and sorted(glob.glob(each))) or [each]  # noqa: PTH207
    return found


def _tune_the_process() -> None:
    gc.set_threshold(200_000)  # collecting amid imports is a waste
    atexit.register(gc.freeze)
    # A fit factors thousands of small matrices. Where the cores are shared, as among a server's
    # workers, LAPACK's threads spend far longer waiting for each other than working.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _show_remark(remark: logging.LogRecord) -> bool:
    """As a filter, so that no handler shows it again."""
    say("warning: " * (remark.levelno >= logging.WARNING) + remark.getMessage())
    return False


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"warning: {message}")


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)
