"""Arguments and options that several commands share."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer
from typer import Argument, Option

from pgm_bandits.cli.files.output import Format
from pgm_bandits.engines.table import METHODS

if TYPE_CHECKING:
    from pgm_bandits.modelling.contexts import ContextSpec
    from pgm_bandits.policies import Policy

PRESETS = ("gaussian", "clicks", "counts")
JOURNAL = ("id", "time", "action", "position", "propensity", "reward")  # as `export` writes them

# Column names under "levels", "path" or "parent", and perhaps "id"; and perhaps a "join".
CatalogueColumns: TypeAlias = dict[str, list[str]]


@dataclass(frozen=True)
class Columns:
    """The log's column names, by role."""

    action: str = "action"
    reward: str = "reward"
    context: list[str] = field(default_factory=list)
    weight: str | None = None
    trials: str | None = None
    failures: str | None = None  # in place of trials, for a formula's cbind(y, failures)
    event: str | None = None
    # None if the context is read by position. Else those of its columns that are not numbers.
    categories: list[str] | None = None

    def overridden(self, **names: Any) -> "Columns":
        """None keeps a name, and an empty one clears it."""
        return replace(self, **{role: name for role, name in names.items() if name is not None})

    def for_context(self, spec: "ContextSpec") -> "Columns":
        """A model with a named context says which columns it reads."""
        if not spec.names:
            return self
        categories = [each.name for each in spec.categories if each]
        return replace(self, context=list(spec.names), categories=categories)

    def numeric(self) -> list[str]:
        context = [name for name in self.context if name not in (self.categories or [])]
        return [*filter(None, (self.reward, *context, self.weight, self.trials, self.failures))]

    def names(self) -> list[str]:
        return [self.action, *self.numeric(), *(self.categories or []), *names(self.event or None)]


class Decimal(StrEnum):
    POINT = "point"
    COMMA = "comma"

    @property
    def mark(self) -> str:
        return "." if self is Decimal.POINT else ","


class Seen(StrEnum):
    """What to do with a log that has been applied before."""

    REFUSE = "refuse"
    SKIP = "skip"
    APPLY = "apply"


EngineName = StrEnum("EngineName", {name.upper(): name for name in METHODS})  # type: ignore[misc]
AUTO = EngineName("auto")


def _text(help: str, metavar: str = "COLUMN", *names: str) -> typer.models.OptionInfo:
    return Option(*names, help=help, metavar=metavar, show_default=False)


State = Annotated[
    Path, Argument(metavar="STATE", help="A state file, written by fit or by HierTS.save.")
]
Logs = Annotated[
    list[Path] | None,
    Argument(metavar="LOG", help="Logs, with a row per reward.", show_default=False),
]
SourcePath = Annotated[
    Path | None,
    Argument(
        metavar="SOURCE",
        help="A state file, or a catalogue to go with --model.",
        show_default=False,
    ),
]

LevelColumns = Annotated[
    str | None, _text("The catalogue's columns, from the top down.", "A,B,...")
]
PathColumn = Annotated[str | None, _text("The catalogue's column of 'A > B > C' paths.")]
ParentColumn = Annotated[str | None, _text("The catalogue's column of parents' ids.")]
IdColumn = Annotated[str | None, _text("The catalogue's column of ids.", "COLUMN", "--id")]
Join = Annotated[str | None, _text("Label items by their whole path, joined by this.", "TEXT")]

ActionColumn = Annotated[str | None, _text("The log's column of items.")]
RewardColumn = Annotated[str | None, _text("The log's column of rewards.")]
ContextColumns = Annotated[str | None, _text("The log's columns of context.", "A,B,...")]
TrialsColumn = Annotated[str | None, _text("The log's column of impressions or exposure.")]
WeightColumn = Annotated[str | None, _text("The log's column of row weights.")]
EventColumns = Annotated[
    str | None, _text("The log's column of ids: a repeat is ignored, or revises the reward.")
]
SkipUnknown = Annotated[
    bool, Option("--skip-unknown", help="Report and leave out rows whose item is unknown.")
]
SeenRows = Annotated[Seen, Option(help="What to do with a log that was applied before.")]

Encoding = Annotated[str | None, _text("The files' text encoding, such as cp1250.", "NAME")]
DecimalMark = Annotated[
    Decimal | None, Option(help="The decimal mark, where the numbers leave it open.")
]

ModelName = Annotated[str | None, _text("gaussian, clicks, counts, or FILE.py:FUNCTION.", "MODEL")]
FormulaText = Annotated[
    str | None,
    _text("A model in lme4's syntax, on the columns of both files.", "'Y ~ ...'", "--formula"),
]
SavedModel = Annotated[
    str | None, _text("The state's own model, where it needs one.", "FILE.py:FUNCTION")
]
PresetSettings = Annotated[
    list[str] | None,
    _text(
        "A preset's setting, such as noise=2, or scales=2,0.5,0.2 from the root down. Repeatable.",
        "NAME=X,...",
        "--set",
    ),
]
EngineOption = Annotated[EngineName, Option(help="The inference engine.")]
ActionCount = Annotated[
    int | None, Option(min=1, metavar="N", help="The number of actions, in place of a catalogue.")
]
ContextDim = Annotated[int | None, Option(min=1, metavar="N", help="The length of a context.")]

HorizonLength = Annotated[
    int | None,
    Option(min=0, metavar="N", help="About how many more decisions to explore for. 0 is no end."),
]
PolicyName = Annotated[
    str | None, _text("thompson, thompson=TEMPERATURE, bayes-ucb or greedy.", "NAME", "--policy")
]
Floor = Annotated[
    float | None,
    Option(min=0, max=1, metavar="SHARE", help="The share of decisions to make at random."),
]

ContextValues = Annotated[str | None, _text("The context, in order or by name.", "[NAME=]X,...")]
Exclude = Annotated[list[str] | None, _text("Never choose these. Repeatable.", "ITEM,...")]
Seed = Annotated[int, Option(min=0, metavar="N", help="Seeds everything random.")]
Output = Annotated[Format, Option("--format", help="table for people; csv or json for scripts.")]


def names(text: str | None) -> list[str]:
    return [] if text is None else [name.strip() for name in text.split(",")]


def numbers(cells: list[str], option: str) -> list[float]:
    try:
        return [float(cell) for cell in cells]
    except ValueError:
        problem = f"expected numbers between commas, not {','.join(cells)!r}"
        raise typer.BadParameter(problem, param_hint=option) from None


def settings(options: list[str] | None) -> dict[str, float | list[float]]:
    found: dict[str, float | list[float]] = {}
    for name, _, text in (option.partition("=") for option in options or []):
        values = numbers(names(text), f"--set {name}")
        found[name.strip().replace("-", "_")] = values if len(values) > 1 else values[0]
    return found


def policy(text: str) -> "Policy":
    from pgm_bandits.policies import BayesUCB, Greedy, Thompson

    name, has_value, value = text.lower().partition("=")
    if name == "thompson":
        return Thompson(*numbers([value] if has_value else [], "--policy"))
    if has_value or name not in ("bayes-ucb", "greedy"):
        problem = f"expected thompson, thompson=TEMPERATURE, bayes-ucb or greedy, not {text!r}"
        raise typer.BadParameter(problem, param_hint="--policy")
    return Greedy() if name == "greedy" else BayesUCB()


def play(horizon: int | None, name: str | None, floor: float | None) -> dict[str, Any]:
    """The agent's keywords, for those of --horizon, --policy and --floor that were given."""
    given = {"horizon": horizon, "policy": name and policy(name), "floor": floor}
    found = {key: value for key, value in given.items() if value is not None}
    return found | ({"horizon": None} if horizon == 0 else {})


def layout(
    levels: str | None,
    path: str | None,
    parent: str | None,
    id_column: str | None,
    join: str | None,
) -> CatalogueColumns | None:
    """The catalogue's columns by their role, or None if the user named none."""
    if sum(option is not None for option in (levels, path, parent)) > 1:
        raise typer.BadParameter("give only one of --levels, --path and --parent")
    more = {role: [x] for role, x in {"id": id_column, "join": join}.items() if x is not None}
    if levels is not None:
        return {"levels": names(levels)} | more
    if path is not None:
        return {"path": [path]} | more
    if parent is not None or id_column is not None:
        return {"id": ["id"], "parent": [parent or "parent_id"]} | more
    return more or None
