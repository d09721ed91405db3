"""What the routes take and give, with every limit. The OpenAPI page is made from these."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from pgm_bandits.service.requests import LONGEST_ID

MOST_BYTES = 2**20
MOST_PLACES = 100
MOST_LABELS = 10_000
MOST_FIELDS = 2048
LARGEST = 1e15

Id = Annotated[str, Field(min_length=1, max_length=LONGEST_ID)]
Text = Annotated[str, Field(max_length=1000)]
Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
LabelValue = Text | int
LabelList = Annotated[list[LabelValue], Field(max_length=MOST_LABELS)]
Value = Text | Annotated[int, Field(ge=-(2**63), lt=2**63)] | Number | bool | None
NumberList = Annotated[list[Number], Field(max_length=MOST_FIELDS)]
ByPlace = Annotated[list[Value], Field(max_length=MOST_PLACES)]
Fields = Annotated[dict[str, Value | ByPlace], Field(max_length=MOST_FIELDS)]
RequestContext = (
    Fields | NumberList | Annotated[list[Fields | NumberList], Field(max_length=MOST_PLACES)]
)
ActionValues = (
    Annotated[dict[str, Number], Field(max_length=MOST_LABELS)]
    | Annotated[list[Number], Field(max_length=MOST_LABELS)]
)


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)


class DecisionRequest(_Strict):
    id: Id | None = None
    """Your own id for the decision. A retry with it gets the same answer."""
    context: RequestContext | None = None
    """The model's fields by name. A list as a field's value gives each place its own."""
    k: Annotated[int, Field(ge=1, le=MOST_PLACES)] = 1
    """The places in the slate."""
    available: LabelList | None = None
    exclude: LabelList | None = None
    under: LabelValue | Annotated[list[LabelValue], Field(max_length=MOST_PLACES)] | None = None
    """A category's path."""
    values: ActionValues | None = None
    """Choose by value times expected reward."""
    ignore_unknown: bool = False
    """Pass over unknown labels in `available` and `values`, as `exclude` always does."""


class DecisionAnswer(BaseModel):
    id: str
    actions: list[str | int]
    propensities: list[float]


class RewardRequest(_Strict):
    id: Id
    reward: Number
    action: LabelValue | None = None
    """Which action of a slate earned it."""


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


class ErrorAnswer(BaseModel):
    detail: str
