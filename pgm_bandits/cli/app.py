"""Register the commands, and turn a user's mistake into one message and an exit code."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from pgm_bandits.base.errors import ApproximationWarning, FitError
from pgm_bandits.cli.commands.best import best
from pgm_bandits.cli.commands.check import check
from pgm_bandits.cli.commands.compare import compare
from pgm_bandits.cli.commands.demo import demo
from pgm_bandits.cli.commands.evaluate import evaluate
from pgm_bandits.cli.commands.explain import explain
from pgm_bandits.cli.commands.export import export
from pgm_bandits.cli.commands.fit import fit
from pgm_bandits.cli.commands.lift import lift
from pgm_bandits.cli.commands.predict import predict
from pgm_bandits.cli.commands.prune import prune
from pgm_bandits.cli.commands.select import select
from pgm_bandits.cli.commands.serve import serve
from pgm_bandits.cli.commands.simulate import simulate
from pgm_bandits.cli.commands.summary import summary
from pgm_bandits.cli.commands.update import update
from pgm_bandits.cli.files.output import say

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (demo, explain, fit, update, select, summary, evaluate, simulate):
    app.command()(command)
for question in (best, lift, predict, compare, check):
    app.command()(question)
for serving_command in (serve, export, prune):
    app.command()(serving_command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"pgm-bandits {version('pgm-bandits')}")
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
    if isinstance(sys.stdout, io.TextIOWrapper):  # a redirected one may lack a label's letters
        sys.stdout.reconfigure(encoding="utf-8")
    with warnings.catch_warnings():
        warnings.simplefilter("default", ApproximationWarning)
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="pgm-bandits")
        except (ValueError, FitError, OSError, MemoryError) as error:
            say(" ".join([f"error: {_describe(error)}", *getattr(error, "__notes__", [])]))
            sys.exit(1)


def _tune_the_process() -> None:
    gc.set_threshold(200_000)  # collecting amid imports is a waste
    atexit.register(gc.freeze)
    # A fit factors thousands of small matrices. Where the cores are shared, as among a server's
    # workers, LAPACK's threads spend far longer waiting for each other than working.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"warning: {message}")


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)
