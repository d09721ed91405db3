"""What the commands that ask a question share: a state's logs in, and frames and plots out."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import pgm_bandits as pb
from pgm_bandits.cli.files.output import Format, say, write_rows
from pgm_bandits.cli.options import JOURNAL, Columns

if TYPE_CHECKING:
    import pandas as pd

    from pgm_bandits.cli.files.opening import TableFile

Plot = Annotated[
    Path | None, Option(metavar="FILE", help="Also draw it, as a PNG, SVG or PDF file.")
]


def named(path: tuple[Any, ...]) -> Any:
    """A typed path as the questions take it: one name alone may be of any depth."""
    return path if len(path) > 1 else path[0]


def write_frame(table: "pd.DataFrame", form: Format) -> None:
    columns = (table[name].tolist() for name in table.columns)
    write_rows(list(table.columns), zip(*columns, strict=True), form)


def draw(plot: str, result: Any, path: Path | None) -> None:
    if path is not None:
        from matplotlib.figure import Figure  # which, unlike pyplot's, needs no screen

        figure = Figure(figsize=(8.0, 4.5), layout="constrained")
        getattr(pb, plot)(result, ax=figure.subplots())
        figure.savefig(path, dpi=150)
        say(f"Wrote {path}.")


def open_log(
    path: Path, usual: Columns, given: dict[str, Any], more: list[str], encoding: str | None
) -> tuple["TableFile", Columns]:
    """A log under the state's ``usual`` names, or a journal's export under its own."""
    from pgm_bandits.cli.files.opening import TableFile
    from pgm_bandits.cli.files.tables import MissingColumn, holds
    from pgm_bandits.cli.files.text import InputFile

    served = Columns(context=usual.context, categories=usual.categories)
    options = [each.overridden(**given) for each in (usual, served)]
    layouts = [[*options[0].names(), *more], [*JOURNAL, *options[1].names(), *more]]
    try:
        file = TableFile(InputFile(path, encoding), layouts)
    except MissingColumn:  # name only what the usual log lacks
        file = TableFile(InputFile(path, encoding), layouts[:1])
    return file, options[not holds(file.names, layouts[0])]
