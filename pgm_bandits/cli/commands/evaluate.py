"""``pgm-bandits evaluate``."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import pgm_bandits as pb
from pgm_bandits.cli import asking
from pgm_bandits.cli import options as o
from pgm_bandits.cli.output import Format, count, say, write_rows
from pgm_bandits.logs.columns import EXPORT
from pgm_bandits.tables.labels import LabelReader, plain

if TYPE_CHECKING:
    from pgm_bandits.base.arrays import Label
    from pgm_bandits.logs.reading import Log


def evaluate(
    state_file: o.State,
    log: Annotated[
        Path, Argument(metavar="LOG", help="A log with a row per decision, not yet applied.")
    ],
    *,
    propensity: Annotated[
        str, Option(metavar="COLUMN", help="The log's column of each item's chance when logged.")
    ] = "propensity",
    position: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Its column of places in a slate. By default, position; '' for none.",
        ),
    ] = None,
    slate: Annotated[
        str | None, Option(metavar="COLUMN", help="Its column of ids that a slate's rows share.")
    ] = None,
    available: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Its column of the items on offer, between commas or |."),
    ] = None,
    names: Annotated[dict[str, Any], o.names("action", "reward", "context")],
    exclude: o.Exclude = None,
    values: o.Values = None,
    max_per: o.MaxPer,
    learn: Annotated[bool, Option("--learn", help="Let the replayed agent learn.")] = False,
    level: Annotated[float, Option(metavar="P", help="The intervals' coverage.")] = 0.95,
    draws: Annotated[int, Option(min=1, metavar="N", help="The agent's choices per row.")] = 100,
    model: o.SavedModel = None,
    reading: o.Files,
    seed: o.Seed = 0,
    form: o.Output = Format.TABLE,
) -> None:
    """Estimate a state's mean reward from another policy's log.

    It gives the log's own mean, then IPS, self-normalised IPS, doubly robust and replay estimates,
    each with an interval and the effective number of rows (ess). The last row is the lift over the
    logged policy. Where the log lacks too many of the state's choices, the values are left empty,
    and the intervals bound them. A server's export is read as it is.

    \b
    Examples:
      pgm-bandits evaluate shop.npz last-week.csv
      pgm-bandits evaluate shop.npz last-week.csv --propensity score --format json
    """
    from pgm_bandits.logs.sources import open_log
    from pgm_bandits.logs.states import Notes
    from pgm_bandits.tables.numbers import holds_numbers
    from pgm_bandits.tables.table import holds

    usual = Notes.saved(state_file).columns()
    columns = usual.overridden(**names | dict.fromkeys(["trials", "failures", "weight"], ""))
    columns = replace(columns, event=None)
    more = [name for name in (propensity, position, slate, available) if name]
    table_file = open_log(log, columns, reading.encoding, more)
    if slate is None and holds(table_file.names, EXPORT):
        slate = "id"
    amounts = [x for x in (usual.trials, usual.weight) if x and holds(table_file.names, [x])]

    from pgm_bandits.logs.learning import has_served
    from pgm_bandits.logs.ledger import Ledger
    from pgm_bandits.logs.lookups import read_values
    from pgm_bandits.logs.reading import LogReader

    agent = asking.load(state_file, model)
    reader = LogReader(agent.actions, columns, reading)
    is_guessed = position is None and holds(table_file.names, ["position"])
    if is_guessed and holds_numbers(table_file.top.column("position")):
        position = "position"
    texts = [name for name in (slate, available) if name]
    file = reader.read(table_file, [propensity, *amounts, *filter(None, [position])], texts)
    places = file.numbers(position) if position else None
    if places is not None and places.min(initial=1) == 0:
        say(f"{log}: the column {position} counts from 0.")
        places = places + 1
    _require_single_decisions(file, amounts)
    is_served, earlier = has_served(agent, file), Ledger(Notes.of(agent)).rows_seen(file)
    if is_served or earlier:
        source = "its journal" if is_served else f"{count(earlier, 'row')} of this log"
        raise ValueError(
            f"{state_file} has learned from {source}, so every estimate would flatter it. Evaluate "
            "a copy from before those rows, or evaluate on a log before applying it."
        )
    rows = file.rows()
    with file.naming_lines():
        result = pb.evaluate(
            agent,
            [agent.actions[code] for code in rows.action.tolist()],
            rows.reward,
            file.numbers(propensity),
            rows.context,
            position=places,
            slate=file.text(slate) if slate else None,
            available=_menus(file, available) if available else None,
            exclude=LabelReader(agent.actions).typed(exclude),
            values=None if values is None else read_values(agent, values, False),
            max_per=max_per,
            learn=learn,
            level=level,
            draws=draws,
            seed=seed,
        )
    table = result.to_frame()
    write_rows(["estimate", *table.columns], [*table.itertuples(), ("lift", *result.lift)], form)


def _require_single_decisions(file: "Log", names: list[str]) -> None:
    for name in names:
        if (rows := file.used.nonzero()[0][file.numbers(name) != 1]).size:
            problem = f"{name} is not 1, and an offline estimate needs a row per decision."
            raise ValueError(file.remark(rows, problem))


def _menus(file: "Log", name: str) -> list[list["Label"] | None]:
    """An empty cell means all the items. Those that the state lacks, it could not choose anyway."""
    reader, cells = LabelReader(file.labels), file.text(name).tolist()

    def labels(cell: str) -> list["Label"]:
        parts = [cell] if reader.code(cell) >= 0 else re.split("[|,]", cell.strip("[]"))
        codes = (reader.code(plain(part).strip("'\"")) for part in parts)
        return [file.labels[code] for code in codes if code >= 0]

    menus = {cell: labels(cell) if cell else None for cell in set(cells)}
    return [menus[cell] for cell in cells]
