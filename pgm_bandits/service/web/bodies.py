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
Label = Text | int
Labels = Annotated[list[Label], Field(max_length=MOST_LABELS)]
Value = Text | Annotated[int, Field(ge=-(2**63), lt=2**63)] | Number | bool | None
Numbers = Annotated[list[Number], Field(max_length=MOST_FIELDS)]
ByPlace = Annotated[list[Value], Field(max_length=MOST_PLACES)]
Fields = Annotated[dict[str, Value | ByPlace], Field(max_length=MOST_FIELDS)]
Context = Fields | Numbers | Annotated[list[Fields | Numbers], Field(max_length=MOST_PLACES)]
Values = (
    Annotated[dict[str, Number], Field(max_length=MOST_LABELS)]
    | Annotated[list[Number], Field(max_length=MOST_LABELS)]
)


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)


class DecisionRequest(_Strict):
    id: Id | None = None
    """Your own id for the decision. A retry with it gets the same answer."""
    context: Context | None = None
    """The model's fields by name. A list as a field's value gives each place its own."""
    k: Annotated[int, Field(ge=1, le=MOST_PLACES)] = 1
    """The places in the slate."""
    available: Labels | None = None
    exclude: Labels | None = None
    under: Label | Annotated[list[Label], Field(max_length=MOST_PLACES)] | None = None
    """A category's path."""
    values: Values | None = None
    """Choose by value times expected reward."""
    ignore_unknown: bool = False
    """Pass over unknown labels in `available` and `values`, as `exclude` always does."""


class Decision(BaseModel):
    id: str
    actions: list[str | int]
    propensities: list[float]


class Reward(_Strict):
    id: Id
    reward: Number
    action: Label | None = None
    """Which action of a slate earned it."""


class Belief(BaseModel):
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


class Problem(BaseModel):
    detail: str
