"""What the routes take and give, with every limit. The OpenAPI page is made from these."""

from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, model_validator

from pgm_bandits.service.requests import LONGEST_ID

MOST_BYTES = 2**20
MOST_PLACES = 100
MOST_LABELS = 10_000
MOST_FIELDS = 2048
LARGEST = 1e15


def _up_to(length: int) -> GetPydanticSchema:
    """Stop at a collection's first bad element, since to list them all can take gigabytes."""
    limits: Any = {"max_length": length, "fail_fast": True}  # `Field` has no such option for a dict
    return GetPydanticSchema(lambda source, handler: handler(source) | limits)


Id = Annotated[str, Field(min_length=1, max_length=LONGEST_ID)]
Text = Annotated[str, Field(max_length=1000)]
Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
LabelValue = Text | int
Most = Annotated[int, Field(ge=1, le=MOST_PLACES)]
Unit = Annotated[str, Field(min_length=1, max_length=1000)] | int
LabelList = Annotated[list[LabelValue], _up_to(MOST_LABELS)]
Value = Text | Annotated[int, Field(ge=-(2**63), lt=2**63)] | Number | bool | None
NumberList = Annotated[list[Number], _up_to(MOST_FIELDS)]
ByPlace = Annotated[list[Value], _up_to(MOST_PLACES)]
Fields = Annotated[dict[str, Value | ByPlace], _up_to(MOST_FIELDS)]
RequestContext = Fields | NumberList | Annotated[list[Fields | NumberList], _up_to(MOST_PLACES)]
ActionValues = (
    Annotated[dict[str, Number], _up_to(MOST_LABELS)] | Annotated[list[Number], _up_to(MOST_LABELS)]
)
Item = (
    Text
    | Annotated[list[LabelValue], _up_to(MOST_PLACES)]
    | Annotated[dict[str, Value], _up_to(MOST_FIELDS)]
)


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _shorten(cls, body: Any) -> Any:
        """One field too many is enough to report."""
        most = len(cls.model_fields) + 1
        is_long = isinstance(body, dict) and len(body) > most
        return dict(islice(body.items(), most)) if is_long else body


class DecisionRequest(_Strict):
    id: Id | None = None
    """Your own id for the decision. A retry gets the same answer, and another request 409."""
    context: RequestContext | None = None
    """The model's fields by name. A list as a field's value gives each place its own."""
    k: Most = 1
    """The places in the slate."""
    available: LabelList | None = None
    exclude: LabelList | None = None
    """Actions, and whole categories by name or as "A > B"."""
    under: LabelValue | Annotated[list[LabelValue], _up_to(MOST_PLACES)] | None = None
    """A category's path, as a list or as "A > B"."""
    values: ActionValues | None = None
    """Choose by value times expected reward."""
    ignore_unknown: bool = False
    """Pass over unknown labels in `available` and `values`, as `exclude` always does."""
    max_per: Annotated[dict[Text, Most], _up_to(MOST_PLACES)] | Most | None = None
    """The most places for one category, by its level's name or depth. A number is for the top."""
    unit: Unit | None = None
    """The visitor. A unit stays in one group, and may keep its answer."""
    baseline: Annotated[list[LabelValue], _up_to(MOST_PLACES)] | None = None
    """What you would have shown, in up to `k` places. The control group gets it."""


class DecisionAnswer(BaseModel):
    id: str
    actions: list[str | int]
    propensities: list[float]
    group: Literal["model", "control"] | None = None  # only with a hold-out


class RewardRequest(_Strict):
    id: Id
    reward: Number
    action: LabelValue | None = None
    """Which action of a slate earned it."""


class UnshownRequest(_Strict):
    id: Id
    actions: Annotated[list[LabelValue], _up_to(MOST_PLACES)] | None = None
    """Those of the slate that nobody saw. By default, all."""


class EditRequest(_Strict):
    add: Annotated[list[Item], _up_to(MOST_LABELS)] = []
    """Each new item's path, as a list or as "A > B > item". For a formula, its columns by name."""
    retire: LabelList = []
    """Items never to choose again."""
    reinstate: LabelList = []


class EditAnswer(BaseModel):
    added: list[str | int]
    retired: list[str | int]
    reinstated: list[str | int]


class Group(BaseModel):
    decisions: int
    reward: float | None


class Estimate(BaseModel):
    value: float | None
    low: float | None
    high: float | None


class Gain(BaseModel):
    model: Group
    control: Group
    difference: Estimate
    lift: Estimate


class BeliefRow(BaseModel):
    path: list[str | int]
    depth: int
    is_action: bool
    n: float
    mean: float | None
    std: float | None


class Health(BaseModel):
    ok: bool
    journal_reachable: bool
    seconds_behind: float | None
    model: str
    state_refused: bool
    set_aside: int
    problem: str | None


class ErrorAnswer(BaseModel):
    detail: str
