"""How a log is to be read. The command line's help needs this, so it imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pgm_bandits.modelling.contexts import ContextSpec

PRESETS = ("gaussian", "clicks", "counts", "amounts")
EXPORT = ("id", "time", "action", "position", "propensity", "reward")  # of a server's journal


class UsageError(ValueError):
    """The options make no sense, whatever the files hold."""


class Seen(StrEnum):
    """What to do with rows that may have been applied before, where the log leaves a doubt."""

    REFUSE = "refuse"
    SKIP = "skip"
    APPLY = "apply"


@dataclass(frozen=True)
class Reading:
    """How to take what the files themselves leave open."""

    encoding: str | None = None
    decimal: str | None = None  # "." or ","
    skip_unknown: bool = False


@dataclass(frozen=True)
class Columns:
    """A log's column names, by role. An empty name says that there is no such column."""

    action: str = "action"  # or several between commas, whose cells `join` makes a label
    reward: str = "reward"
    context: list[str] = field(default_factory=list)
    weight: str | None = None
    trials: str | None = None
    failures: str | None = None  # in place of trials, for a formula's cbind(y, failures)
    event: str | None = None  # or several between commas
    time: str | None = None  # the same; by default, the likeliest
    dates: str | None = None  # "dmy" or "mdy", for dates that could be either
    # None if the context is read by position. Else those of its columns that are not numbers.
    categories: list[str] | None = None
    join: str = "/"
    by_spelling: bool = False  # whether to hash moments as text, to match fingerprints from 0.2

    def overridden(self, **names: Any) -> "Columns":
        """None keeps a name, and an empty one clears it."""
        return replace(self, **{role: name for role, name in names.items() if name is not None})

    def for_context(self, spec: "ContextSpec") -> "Columns":
        """A model with a named context says which columns it reads."""
        if not spec.names:
            return self
        categories = [each.name for each in spec.categories if each]
        return replace(self, context=list(spec.names), categories=categories)

    def for_export(self) -> "Columns":
        """A journal's export names its columns itself."""
        return Columns(
            context=self.context, categories=self.categories, by_spelling=self.by_spelling
        )

    @property
    def context_numbers(self) -> list[str]:
        return [name for name in self.context if name not in (self.categories or [])]

    @property
    def numeric(self) -> list[str]:
        names = (self.reward, *self.context_numbers, self.weight, self.trials, self.failures)
        return [name for name in names if name]

    def names(self) -> list[str]:
        others = *(self.categories or []), *split(self.event), *split(self.time)
        return [*split(self.action), *self.numeric, *others]

    def amounts(self, numbers: Mapping[str, Any]) -> dict[str, Any]:
        """The reward, and any weight and trials, from the `numeric` columns' values."""
        roles = {"reward": self.reward, "weight": self.weight, "trials": self.trials}
        found = {role: numbers[name] for role, name in roles.items() if name}
        if self.failures:
            found["trials"] = found["reward"] + numbers[self.failures]
        return found


def split(text: str | None) -> list[str]:
    """The names between commas."""
    return [name.strip() for name in text.split(",")] if text else []
