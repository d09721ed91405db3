"""Checks on the rows and contexts that a user passes in. Nothing here changes any state."""

import math
from collections.abc import Callable, Iterator, Mapping, Set
from datetime import date
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.errors import RowError, warn
from pgm_bandits.evidence.numbers import LARGEST, amounts, is_scalar, numbers, require
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.modelling.clock import Clock
from pgm_bandits.modelling.contexts import UNSEEN, ContextSpec, factorise
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.modelling.structure import Structure

NO_CONTEXT = np.empty(0)

_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})
_PLAIN_TIMES = (float, int, str, date)


class Checks:
    """Turns arguments into codes and float64 arrays for one model, or says what is wrong."""

    def __init__(
        self, structure: Structure, labels: Labels, extra: Callable[[Rows], None] | None = None
    ) -> None:
        self._extra = extra
        self._labels = labels
        self._reward = reward = structure.reward
        self._spec, self._width = structure.context, structure.context_dim
        self._advice, self._clock = structure.advice, structure.clock
        self._counts_events = reward.family.keeps == "totals"
        self.takes_trials = self._counts_events or reward.uses_trials
        self._is_bounded = reward.family.trials == "count"
        self._lower = 0.0 if self._counts_events else max(reward.lower, -LARGEST)
        self._is_positive = reward.family.is_positive
        self._upper = LARGEST if self._counts_events else min(reward.upper, LARGEST)
        self._upper_of_one_trial = 1.0 if self._is_bounded else self._upper
        self._is_integer = reward.integer or self._counts_events
        design = structure.latent.design if structure.latent else None
        self._nonlinear_design = None if design is None or design.matrices else design

    def quick_row(self, action: Any, reward: Any, context: Any, time: Any = None) -> Row | None:
        """One plainly good row, in a fraction of a microsecond. None leaves it to `rows`."""
        if type(reward) not in _PLAIN_NUMBERS or self._nonlinear_design or self._extra:
            return None
        code = self._labels.find(action)
        if code < 0 or (type(reward) is int and abs(reward) > LARGEST):
            return None
        if not self._lower <= (value := float(reward)) <= self._upper_of_one_trial:
            return None
        if (self._is_integer and not value.is_integer()) or (self._is_positive and not value):
            return None
        if self._width is None and context is None:
            clean: Any = NO_CONTEXT
        elif (clean := self._clean_context(context)) is None or any(
            clean[j] == len(each.levels) for j, each in self._spec.growing
        ):
            return None
        if time is not None:
            if not isinstance(time, _PLAIN_TIMES):
                return None
            clean = np.array([*clean.tolist(), self.period(time)])
        return Row(code, value, clean, 1.0, 1.0)

    def period(self, time: Any) -> float:
        """That of one time."""
        if not (isinstance(time, _PLAIN_TIMES) or is_scalar(time)):
            raise ValueError("time= takes one time here, and not one for each row")
        return self._needed_clock().period_of(time)

    def _needed_clock(self) -> Clock:
        if self._clock is None:
            raise ValueError(
                "a time was given, but the model has no clock; leave it out, or compile with a "
                'period, such as period="1d"'
            )
        return self._clock

    def dated(self, contexts: Floats, time: Any) -> Floats:
        """``(n, p)`` contexts, with their periods if there is a time, or one for each."""
        if time is None:
            return contexts
        if is_scalar(time):
            return np.c_[contexts, np.full(len(contexts), self.period(time))]
        if len(time) != len(contexts):
            raise ValueError(f"time has {len(time)} values, and needs {len(contexts)}")
        return np.c_[contexts, self._needed_clock().periods(time) if len(time) else []]

    def to_learn(
        self, action: Any, reward: Any, context: Any, weight: Any, trials: Any, time: Any = None,
        levels: ContextSpec | None = None,
    ) -> tuple[ContextSpec, Rows]:  # fmt: skip
        """`rows`, in which each new level has a code of its own, and the context that has them.

        ``levels`` is that of earlier rows, if they have outgrown the model's.
        """
        spec = levels or self._spec
        rows = self.rows(action, reward, context, weight, trials, time, spec)
        if spec.has_unseen(rows.context):
            columns = map(_distinct, self._fields(context))
            spec = spec.with_levels(dict(zip(spec.names, columns, strict=True)))
            rows.context[:, : spec.width] = self._named(context, (rows.size,), spec)
        return spec, rows

    def rows(
        self, action: Any, reward: Any, context: Any, weight: Any, trials: Any, time: Any = None,
        levels: ContextSpec | None = None,
    ) -> Rows:  # fmt: skip
        """One row or many, to ask about. A bad value raises `RowError` for its row."""
        if isinstance(action, Set | Mapping):
            raise ValueError("action must be one label or a sequence, in the order of the rewards")
        is_one = is_scalar(action)
        codes = self._labels.codes([action] if is_one else action)
        n = len(codes)
        shape = () if is_one else (n,)
        if trials is not None and not self.takes_trials:
            raise ValueError(
                f"trials= was given, but this model's {self._reward.distribution} reward takes "
                "none; to count a row several times, use weight="
            )
        ones = np.broadcast_to(1.0, n)
        rows = Rows(
            codes,
            numbers("reward", reward, shape).reshape(n),
            self._contexts(context, shape, levels),
            ones if weight is None else amounts("weight", weight, shape),
            ones if trials is None else amounts("trials", trials, shape),
        )
        rows = rows._replace(context=self.dated(rows.context, time))
        self.verify(rows, trials is not None)
        return rows

    def verify(self, rows: Rows, has_trials: bool = True) -> None:
        """Check that finite rows of the right shape are possible under this model."""
        self._check_support(rows, has_trials)
        self._check_design(rows.action, rows.context[:, : self._spec.width])
        if self._extra and rows.size:
            self._extra(rows)

    def context(self, context: Any) -> Floats:
        """The ``(p,)`` context of one decision."""
        if self._width is None and context is None:
            return NO_CONTEXT
        if self._nonlinear_design is None and (clean := self._clean_context(context)) is not None:
            return clean
        try:
            return self.contexts(context, ())[0]
        except RowError as error:
            raise ValueError(error.problem) from None

    def as_question(self, context: Any) -> Any:
        """In a question None is a level still to come; in rows and choices, a missing value."""
        if not (self._spec.growing and isinstance(context, Mapping)):
            return context
        asked = dict(context)
        for name in (each.name for _, each in self._spec.growing if each.name in asked):
            if type(asked[name]) in (list, tuple):
                asked[name] = [UNSEEN if value is None else value for value in asked[name]]
            elif asked[name] is None:
                asked[name] = UNSEEN
        return asked

    def slots(self, context: Any, k: int) -> Floats:
        """The contexts of a slate: ``(k, p)`` if each place has its own, and else ``(1, p)``."""
        if self._spec.names:
            has_slots = not all(map(is_scalar, self._fields(context)))
        else:
            has_slots = self._width is not None and np.ndim(context) == 2
        return self.contexts(context, (k,)) if has_slots else self.context(context)[None]

    def contexts(self, context: Any, shape: tuple[int, ...]) -> Floats:
        """The ``(n, p)`` contexts of a batch of decisions."""
        contexts = self._contexts(context, shape)
        if self._nonlinear_design is not None:
            self._check_design(np.zeros(len(contexts), np.int64), contexts)
        return contexts

    def _clean_context(self, context: Any) -> Floats | None:
        """One plainly good context, quickly. None leaves it to the full checks."""
        if self._spec.names:
            if type(context) is not dict:
                return None
            values: list[Any] = []
            for name, category in zip(self._spec.names, self._spec.categories, strict=True):
                value = context.get(name, self)
                if category is not None and (type(value) is str or type(value) is int):
                    values.append(category.find(value))
                    if values[-1] < 0:
                        return None
                elif category is None and type(value) in _PLAIN_NUMBERS and abs(value) <= LARGEST:
                    values.append(value)
                else:
                    return None
            return np.array(values, np.float64)
        is_clean = (
            type(context) is np.ndarray
            and context.shape == (self._width,)
            and context.dtype == np.float64
            and context.flags.carray
            and math.hypot(*context.tolist()) <= LARGEST
        )
        return context if is_clean else None

    def _contexts(
        self, context: Any, shape: tuple[int, ...], levels: ContextSpec | None = None
    ) -> Floats:
        n = math.prod(shape)
        if self._width is None:
            if context is not None:
                raise ValueError(
                    "a context was given, but the model was compiled without one; "
                    "leave it out, or compile a model that uses it with context= or context_dim="
                )
            return np.empty((n, 0))
        if n == 0 and (context is None or np.size(context) == 0):
            return np.empty((0, self._width))
        if self._spec.names:
            return self._named(context, shape, levels or self._spec)
        if context is None:
            raise ValueError(f"this model needs a context, of shape {(*shape, self._width)}")
        return numbers("context", context, (*shape, self._width), n).reshape(n, self._width)

    def _fields(self, context: Any) -> list[Any]:
        """The values of each named field, from a mapping, a frame or a sequence of mappings."""
        names = self._spec.names
        if isinstance(context, list | tuple) and all(isinstance(row, Mapping) for row in context):
            return [list(column) for column in zip(*map(self._fields, context), strict=True)]
        present = context.keys() if hasattr(context, "keys") else None
        present = getattr(context, "column_names", getattr(context, "columns", present))
        if present is None:
            raise ValueError(
                f"this model needs a context with the names {list(names)}, as a mapping or a "
                f"frame, not {'None' if context is None else type(context).__name__}"
            )
        if missing := [name for name in names if name not in present]:
            raise ValueError(f"the context lacks {missing[0]!r}; it has {list(present)}")
        return [context[name] for name in names]

    def _named(self, context: Any, shape: tuple[int, ...], spec: ContextSpec) -> Floats:
        """A single value stands for all the rows."""
        n = math.prod(shape)
        out = np.empty((n, len(self._spec.names)))
        fields = zip(spec.names, spec.categories, self._fields(context), strict=True)
        for j, (name, category, values) in enumerate(fields):
            if is_scalar(values):
                values = [values.item() if hasattr(values, "shape") else values]
            elif len(values) != n:
                raise ValueError(f"context[{name!r}] has {len(values)} values, and needs {n}")
            if category is None:
                out[:, j] = numbers(f"context[{name!r}]", values, (len(values),))
            else:
                out[:, j] = category.codes(values)
        return out

    def _check_support(self, rows: Rows, has_trials: bool) -> None:
        y, name = rows.reward, self._reward.distribution
        if self._lower > -LARGEST:
            refund = " (for a refund, revise its order)" * (self._reward.family.keeps == "amounts")
            require(y >= self._lower, y, f"a {name} reward cannot be below {self._lower:g}{refund}")
        if self._is_positive:
            require(y > 0, y, f"a {name} reward must be above 0")
        if self._upper < LARGEST:
            require(y <= self._upper, y, f"a {name} reward cannot be above {self._upper:g}")
        if self._is_integer:
            # Credit for a conversion is often shared, so totals over trials may hold fractions.
            is_total = self._counts_events and has_trials
            remedy = ", unless it is a total that comes with trials=" * self._counts_events
            require(
                (y == np.floor(y)) | is_total, y, f"a {name} reward must be a whole number{remedy}"
            )
        if self._is_bounded:
            trials = rows.trials
            require(trials == np.floor(trials), trials, "trials must be a whole number")
            problem = "the reward counts successes, so it cannot exceed trials= (1 unless given)"
            require(y <= trials, y, problem)
        elif self.takes_trials:
            require((rows.trials > 0) | (y == 0), y, "with 0 trials the reward must be 0")

    def _check_design(self, action: Ints, context: Floats) -> None:
        """A feature map such as a logarithm can fail on a context that is itself finite."""
        design = self._nonlinear_design
        if design is None or not len(action):
            return
        noise = design.noise(action, context)
        terms = np.column_stack([design.features(context), design.offset(action, context), noise])
        problem = "the context must give the model finite features and a positive noise scale"
        require((np.abs(terms) <= LARGEST).all(axis=1) & (noise > 0), context, problem)
        if self._advice and not terms[:, :-2].any(axis=1).all():
            warn(f"A context gives no features at all, so nothing is learned there. {self._advice}")

    def subset(self, name: str, labels: Any, ignore_unknown: bool = False) -> Ints:
        """The sorted distinct codes of a collection of labels."""
        if is_scalar(labels) or isinstance(labels, Mapping):
            raise ValueError(f"{name}= takes a collection of labels, such as [{labels!r}]")
        if ignore_unknown:
            codes = np.sort(np.fromiter(map(self._labels.find, labels), np.int64))
            codes = codes[codes.searchsorted(0) :]
        else:
            try:
                codes = np.sort(self._labels.codes(labels))
            except RowError as error:
                raise ValueError(f"{name}=: {error.problem}") from None
        repeats = np.flatnonzero(codes[1:] == codes[:-1])
        return np.delete(codes, repeats) if len(repeats) else codes


def _distinct(values: Any) -> Iterator[Any]:
    """Of one field of a context, with None if some are missing. It is read only if asked for."""
    index, listed = factorise([values] if is_scalar(values) else values)
    yield from (listed[i] if i >= 0 else None for i in np.unique(index).tolist())
