"""Arguments, options and groups of options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pgm_bandits as pb
from pgm_bandits.cli.groups import Group
from pgm_bandits.cli.output import Format
from pgm_bandits.engines.table import METHODS
from pgm_bandits.logs.columns import Reading, Seen, split

Decimal = StrEnum("Decimal", ["POINT", "COMMA"])
Dates = StrEnum("Dates", ["DMY", "MDY"])
EngineName = StrEnum("EngineName", {name.upper(): name for name in METHODS})  # type: ignore[misc]
AUTO = EngineName("auto")


def text(help: str, metavar: str = "COLUMN", *names: str) -> typer.models.OptionInfo:
    return Option(*names, help=help, metavar=metavar, show_default=False)


def whole(help: str, least: int = 1, metavar: str = "N") -> typer.models.OptionInfo:
    return Option(min=least, metavar=metavar, help=help)


State = Annotated[
    Path, Argument(metavar="STATE", help="A state file, written by fit or by HierTS.save.")
]
CataloguePath = Annotated[Path, Argument(metavar="CATALOGUE", help="A table with a row per item.")]
Logs = Annotated[
    list[Path] | None,
    Argument(metavar="LOG", help="Logs, with a row per reward.", show_default=False),
]
ModelName = Annotated[
    str | None, text("A family, such as clicks or amounts, or FILE.py:FUNCTION.", "MODEL")
]
SavedModel = Annotated[
    str | None, text("The state's own model, where it needs one.", "FILE.py:FUNCTION")
]
EngineOption = Annotated[EngineName, Option(help="The inference engine.")]
SeenRows = Annotated[Seen, Option(help="What to do with rows that may have been applied before.")]
ContextValues = Annotated[str | None, text("The context, in order or by name.", "[NAME=]X,...")]
Exclude = Annotated[list[str] | None, text("Never choose these. Repeatable.", "ITEM,...")]
Seed = Annotated[int, whole("Seeds everything random.", 0)]
Output = Annotated[Format, Option("--format", help="table for people; csv or json for scripts.")]
Plot = Annotated[Path | None, text("Also draw it, as a PNG, SVG or PDF file.", "FILE")]
When = Annotated[str | None, text("With a clock, the time to speak of.", "TIME", "--time")]


Values = Annotated[
    str | None, text("Choose by this column, such as price, times reward.", "FILE:COLUMN")
]


def _max_per(
    max_per: Annotated[
        list[str] | None, text("The most places for one category of this level.", "[LEVEL=]N")
    ] = None,
) -> dict[str, int] | None:
    pairs = [option.rpartition("=")[::2] for option in max_per or []]
    if not all(most.strip().isdecimal() for _, most in pairs):
        raise typer.BadParameter("expected a whole number, as in dept=2", param_hint="--max-per")
    return {level.strip() or "1": int(most) for level, most in pairs} or None


def _period(given: str | None) -> str | float | None:
    try:
        return None if given is None else float(given)
    except ValueError:
        return given and given.lower()


Period = Annotated[
    str | None,
    Option(
        metavar="1d|7|none",
        callback=_period,
        show_default=False,
        help="The clock's period: a duration, or a number for numbered times.",
    ),
]


def layout(
    levels: Annotated[str | None, text("The catalogue's columns, top down.", "A,B,...")] = None,
    path: Annotated[str | None, text("The catalogue's column of 'A > B > C' paths.")] = None,
    parent: Annotated[str | None, text("The catalogue's column of parents' ids.")] = None,
    id_column: Annotated[
        str | None, text("The catalogue's column of ids.", "COLUMN", "--id")
    ] = None,
    join: Annotated[str | None, text("Label items by their path, joined by this.", "TEXT")] = None,
) -> dict[str, list[str]]:
    """The catalogue's columns by their role, as far as the user has named them."""
    if sum(option is not None for option in (levels, path, parent)) > 1:
        raise typer.BadParameter("give only one of --levels, --path and --parent")
    roles = {"path": path, "parent": parent, "id": id_column, "join": join}
    found = {role: [name] for role, name in roles.items() if name is not None}
    return found | ({} if levels is None else {"levels": split(levels)})


def _names(
    action: Annotated[str | None, text("The log's column of items, or several.")] = None,
    reward: Annotated[str | None, text("The log's column of rewards.")] = None,
    context: Annotated[str | None, text("The log's columns of context.", "A,B,...")] = None,
    trials: Annotated[str | None, text("The log's column of impressions or exposure.")] = None,
    weight: Annotated[str | None, text("The log's column of row weights.")] = None,
    event: Annotated[str | None, text("The log's columns that identify a row, if any.")] = None,
    time: Annotated[
        str | None, text("The log's column of times. By default, the likeliest.")
    ] = None,
    dates: Annotated[
        Dates | None, Option(help="The order of day and month, where the dates leave it open.")
    ] = None,
) -> dict[str, Any]:
    """The keywords of `Columns.overridden`."""
    names = {"action": action, "reward": reward, "trials": trials, "weight": weight, "event": event}
    names |= {"time": time, "dates": dates and dates.value}
    return names | {"context": None if context is None else split(context)}


def _reading(
    encoding: Annotated[str | None, text("The files' encoding, such as cp1250.", "NAME")] = None,
    decimal: Annotated[
        Decimal | None, Option(help="The decimal mark, where the numbers leave it open.")
    ] = None,
    skip_unknown: Annotated[
        bool, Option("--skip-unknown", help="Report and leave out rows whose item is unknown.")
    ] = False,
) -> Reading:
    return Reading(encoding, decimal and ("." if decimal is Decimal.POINT else ","), skip_unknown)


def _settings(
    settings: Annotated[
        list[str] | None,
        text(
            "A preset's setting: noise=2, tails=4, or scales=2,0.5 from the root.",
            "NAME=X",
            "--set",
        ),
    ] = None,
) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, _, cells in (option.partition("=") for option in settings or []):
        is_word = name.strip() == "tails" and cells.isalpha()
        values = [cells] if is_word else numbers(cells.split(","), f"--set {name}")
        found[name.strip().replace("-", "_")] = values if len(values) > 1 else values[0]
    return found


def _largest(
    largest: Annotated[
        list[str] | None,
        text("The largest reward, or number of a named column, that is no mistake.", "[NAME=]X"),
    ] = None,
) -> dict[str, float]:
    pairs = [option.rpartition("=")[::2] for option in largest or []]
    found = {name or "reward": numbers([value], "--largest")[0] for name, value in pairs}
    if not all(0 < value <= 1e100 for value in found.values()):
        raise typer.BadParameter("it must be above 0, and at most 1e100", param_hint="--largest")
    return found


def play(
    horizon: Annotated[
        str | None,
        text("The decisions to explore for. fit's default, auto, grows with them.", "N|auto|none"),
    ] = None,
    policy: Annotated[
        str | None, text("thompson, thompson=TEMPERATURE, bayes-ucb or greedy.", "NAME")
    ] = None,
    floor: Annotated[
        float | None,
        Option(min=0, max=1, metavar="SHARE", help="The share of decisions to make at random."),
    ] = None,
) -> dict[str, Any]:
    """The agent's keywords, for those of these options that were given."""
    found: dict[str, Any] = {} if floor is None else {"floor": floor}
    if horizon is not None:
        if not (horizon.isdecimal() or horizon in ("auto", "none")):
            problem = f"expected a whole number, auto or none, not {horizon!r}"
            raise typer.BadParameter(problem, param_hint="--horizon")
        is_endless = horizon == "none" or not horizon.strip("0")
        found["horizon"] = None if is_endless else int(horizon) if horizon.isdecimal() else horizon
    return found | ({"policy": _policy(policy)} if policy else {})


def _policy(given: str) -> Any:
    name, has_value, value = given.lower().partition("=")
    if name == "thompson":
        return pb.policies.Thompson(*numbers([value] if has_value else [], "--policy"))
    if has_value or name not in ("bayes-ucb", "greedy"):
        problem = f"expected thompson, thompson=TEMPERATURE, bayes-ucb or greedy, not {given!r}"
        raise typer.BadParameter(problem, param_hint="--policy")
    return pb.policies.Greedy() if name == "greedy" else pb.policies.BayesUCB()


def numbers(cells: list[str], option: str) -> list[float]:
    try:
        return [float(cell) for cell in cells]
    except ValueError:
        problem = f"expected numbers between commas, not {','.join(cells)!r}"
        raise typer.BadParameter(problem, param_hint=option) from None


def names(*roles: str) -> Group:
    """Only some of the log's columns."""
    return Group(_names, *roles)


def reading(*options: str) -> Group:
    """Only some of the options for reading."""
    return Group(_reading, *options)


Layout = Annotated[dict[str, list[str]], Group(layout)]
Names = Annotated[dict[str, Any], names()]
Files = Annotated[Reading, reading()]
Settings = Annotated[dict[str, Any], Group(_settings)]
Largest = Annotated[dict[str, float], Group(_largest)]
MaxPer = Annotated[dict[str, int] | None, Group(_max_per)]
Play = Annotated[dict[str, Any], Group(play)]
