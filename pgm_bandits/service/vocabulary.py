"""Between the JSON of requests and of the journal, and the arguments of one agent."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pgm_bandits.agent.hierts import HierTS, learner_of
from pgm_bandits.base.arrays import Floats, Label
from pgm_bandits.base.errors import RowError
from pgm_bandits.evidence.numbers import is_scalar, numbers
from pgm_bandits.evidence.rows import Row
from pgm_bandits.logs import ranges
from pgm_bandits.logs.served import label_hashes
from pgm_bandits.logs.states import Notes
from pgm_bandits.modelling.clock import Period
from pgm_bandits.modelling.labels import whole_number
from pgm_bandits.service.categories import Categories
from pgm_bandits.service.journal import ContextFields


class Vocabulary:
    """In the journal every context has named fields, so that it outlives a change of model."""

    def __init__(
        self, agent: HierTS, largest: ranges.Limits | None = None, now: Period | None = None
    ) -> None:
        self.agent, compiled = agent, learner_of(agent).compiled
        self.categories = Categories(compiled.hierarchy)
        self.labels, self._checks = compiled.labels, compiled.checks
        self._spec, notes = compiled.structure.context, Notes.of(agent)
        self.fields: Sequence[str] = notes.context_names()
        self.reward_column = notes.columns().reward
        self.largest = ranges.by_role(largest or {}, notes.columns())
        if unknown := self.largest.keys() - {"reward", *self.fields}:
            raise ValueError(
                f"largest: {min(unknown)!r} is neither the reward nor a context's field"
            )
        self.coming: set[str] = set()  # items that have been added, and that its model still lacks
        self._clock = compiled.structure.clock
        self.now = now  # by the journal, for a model whose clock takes dates
        self._next_measure = 0.0
        self.measure()

    def measure(self) -> None:
        """Have the limits on numbers follow the evidence. It takes a pass, so not at every row."""
        if (size := learner_of(self.agent).evidence.size) >= self._next_measure:
            self._limits = ranges.limits_of(self.agent) | self.largest
            self._next_measure = 1.25 * size + 1

    def turn_to(self, now: float) -> None:
        if self._clock and self._clock.unit:
            self.now = Period(self._clock.period_of(self.when(np.array([now]))[0]))

    def when(self, seconds: Floats) -> Any:
        """The journal's times as the agent takes them."""
        return (1e3 * seconds).astype("M8[ms]") if self._clock and self._clock.unit else None

    def _require_usual(self, name: str, value: Any, field: str) -> None:
        if isinstance(value, Real) and abs(float(value)) > self._limits.get(name, math.inf):
            try:
                ranges.require_within(self._limits, name, float(value))
            except RowError as error:
                raise ValueError(f"{field}: {error.problem}") from None

    @cached_property
    def hashes(self) -> pd.Index:
        """By which `Traffic` knows the actions."""
        return pd.Index(label_hashes(self.labels.values))

    def label(self, given: Any) -> Label | None:
        """The action that this names, if any. JSON's keys are text, so ``"7"`` may name 7."""
        code = self.labels.find(given)
        if code < 0 and isinstance(given, str) and str(number := whole_number(given)) == given:
            code = self.labels.find(number)
        return None if code < 0 else self.labels.values[code]

    def choice(
        self,
        available: Any = None,
        exclude: Any = None,
        under: Any = None,
        values: Any = None,
        ignore_unknown: bool = False,
        max_per: Any = None,
    ) -> dict[str, Any]:
        """The keywords of `HierTS.decide`."""
        if available is not None:
            available = self._known("available", available, ignore_unknown).values()
        if exclude is not None:
            exclude = self._excluded(exclude)
        if under is not None:
            under = self.categories.path(under)
        if isinstance(values, Mapping):
            known = self._known("values", values, ignore_unknown)
            values = {label: values[key] for key, label in known.items()}
        among = {"available": available, "exclude": exclude, "under": under}
        return among | {"values": values, "max_per": max_per}

    def _excluded(self, given: Iterable[Any]) -> list[Label]:
        """What names neither an action nor a category is excluded already."""
        known = self._known("exclude", given, True)
        others = [each for each in given if each not in known]
        ends = [each.rpartition(">")[2].strip() for each in others if isinstance(each, str)]
        known |= self._known("exclude", ends, True)  # an action may be given by its path
        return [*known.values(), *self.categories.actions(others)]

    def _known(self, name: str, given: Iterable[Any], ignore_unknown: bool) -> dict[Any, Label]:
        """The agent's own refusal searches the catalogue for a near match, while others wait."""
        if is_scalar(given):
            raise ValueError(f"{name}: give a list of labels, such as [{given!r}]")
        known = {}
        for each in given:
            if (label := self.label(each)) is not None:
                known[each] = label
            elif not (ignore_unknown or str(each) in self.coming):
                raise ValueError(f"{name}: unknown action {each!r}; ignore_unknown passes over it")
        return known

    def baseline(self, given: Any, k: int) -> list[Label]:
        """It is what the shop would have shown, so it may have items that the model lacks."""
        if is_scalar(given) or not 0 < len(given) <= k:
            raise ValueError(f"baseline: give a list of 1 to k labels, where k is {k}")
        labels = [x if (label := self.label(x)) is None else label for x in map(_bare, given)]
        if not all(type(x) in (str, int) for x in labels) or len({*map(str, labels)}) < len(labels):
            raise ValueError("baseline: give each label once, as text or a whole number")
        return labels

    def levels(self, contexts: Sequence[ContextFields]) -> list[list[str]]:
        """The categories in a request's context, without its numbers."""
        names = [each.name for each in self._spec.categories if each]
        return [[str(context[name]) for name in names] for context in contexts]

    def contexts(self, given: Any, k: int) -> list[ContextFields]:
        """A request's context as the journal keeps it: one for all ``k`` places, or one each."""
        if not self.fields:
            if given is not None and len(given):
                raise ValueError("context: this model takes none, so leave it out")
            return [{}]
        if given is not None and not isinstance(given, Mapping) and not all(map(is_scalar, given)):
            rows = [self._by_name(each) for each in given]
        else:
            row = self._by_name(given)
            if not (lists := {name: x for name, x in row.items() if not is_scalar(x)}):
                return [self._plain(row)]
            if wrong := [name for name, values in lists.items() if len(values) != k]:
                raise ValueError(f"context: {wrong[0]!r} needs one value, or {k} since k is {k}")
            rows = [row | {name: x[place] for name, x in lists.items()} for place in range(k)]
        if len(rows) != k or not all(is_scalar(x) for row in rows for x in row.values()):
            raise ValueError(f"context: give one, or {k} of single values since k is {k}")
        return [*map(self._plain, rows)]

    def _by_name(self, given: Any) -> ContextFields:
        if isinstance(given, Mapping):
            if all(name in given for name in self.fields):
                return {name: given[name] for name in self.fields}
        elif not (self._spec.names or is_scalar(given)) and len(given) == len(self.fields):
            return dict(zip(self.fields, given, strict=True))
        raise ValueError(f"context: this model needs the fields {list(self.fields)}")

    def one(self, context: ContextFields) -> Any:
        """The agent's argument for one context. A field that is newer than it is missing."""
        if self._spec.names:
            return {name: context.get(name) for name in self.fields}
        return [context.get(name) for name in self.fields] or None

    def many(self, contexts: Sequence[ContextFields]) -> Any:
        if self._spec.names:
            return {name: [each.get(name) for each in contexts] for name in self.fields}
        return [*map(self.one, contexts)] if self.fields else None

    def example(self) -> Any:
        """A context of the right form."""
        return self._spec.decode(np.ones(self._spec.width) * np.equal(self._spec.sizes, 0))

    def reward(self, name: str, value: Any, action: Label | None, context: ContextFields) -> float:
        """Check a reward, though its decision may come from a model with other actions."""
        if self._checks.quick_row(action, value, self.one(context)):
            self._require_usual("reward", value, name)
            return float(value)
        try:
            coded = self._checks.context(self.one(context))
        except ValueError:
            coded = self._checks.context(self.example())
        try:
            value = numbers(name, value, ()).item()
            row = Row(max(self.labels.find(action), 0), value, coded, 1.0, 1.0)
            self._checks.verify(row.as_rows(), has_trials=False)
        except RowError as error:
            raise ValueError(f"{name}: {error.problem}") from None
        self._require_usual("reward", value, name)
        return value

    def _plain(self, context: ContextFields) -> ContextFields:
        plain = {name: _bare(x) for name, x in context.items()}
        for name, value in plain.items():
            if not isinstance(value, str | int | float | None):
                raise ValueError(f"context: {name!r} must be text, a number or None, not {value!r}")
            if name != "reward":  # whose limit is not that of a field of this name
                self._require_usual(name, value, "context")
        return plain


def _bare(value: Any) -> Any:
    """Python's own in place of NumPy's."""
    return value.item() if hasattr(value, "item") else value
