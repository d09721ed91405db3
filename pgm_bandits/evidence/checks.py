"""Checks on everything that a user passes in. Nothing here changes any state."""

import math
from collections.abc import Callable, Collection, Mapping, Set
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.errors import RowError
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.modelling.structure import Family, Structure

LARGEST = 1e100  # of any number, so that a weight times a square cannot overflow
NO_CONTEXT = np.empty(0)

_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})


class Checks:
    """Turns arguments into codes and float64 arrays for one model, or says what is wrong."""

    def __init__(
        self, structure: Structure, labels: Labels, extra: Callable[[Rows], None] | None = None
    ) -> None:
        self._extra = extra
        self._labels = labels
        self._reward = reward = structure.reward
        self._width = structure.context_dim
        self._is_binomial = reward.family is Family.BINOMIAL
        self._counts_events = reward.family in (Family.BINOMIAL, Family.POISSON)
        self.takes_trials = self._counts_events or reward.uses_trials
        self._lower = 0.0 if self._counts_events else max(reward.lower, -LARGEST)
        self._upper = LARGEST if self._counts_events else min(reward.upper, LARGEST)
        self._upper_of_one_trial = 1.0 if self._is_binomial else self._upper
        self._is_integer = reward.integer or self._counts_events
        design = structure.tree.design if structure.tree else None
        self._nonlinear_design = None if design is None or design.matrices else design

    def quick_row(self, action: Any, reward: Any, context: Any) -> Row | None:
        """One plainly good row, in a fraction of a microsecond. None leaves it to `rows`."""
        if type(reward) not in _PLAIN_NUMBERS or self._nonlinear_design or self._extra:
            return None
        code = self._labels.find(action)
        if code < 0 or (type(reward) is int and abs(reward) > LARGEST):
            return None
        if not self._lower <= (value := float(reward)) <= self._upper_of_one_trial:
            return None
        if self._is_integer and not value.is_integer():
            return None
        if self._width is None:
            return Row(code, value, NO_CONTEXT, 1.0, 1.0) if context is None else None
        return Row(code, value, context, 1.0, 1.0) if self._is_clean_context(context) else None

    def rows(self, action: Any, reward: Any, context: Any, weight: Any, trials: Any) -> Rows:
        """One row or many. A bad value raises `RowError` for its row."""
        if isinstance(action, Set | Mapping):
            raise ValueError("action must be one label or a sequence, in the order of the rewards")
        is_one = _is_scalar(action)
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
            self._contexts(context, shape),
            ones if weight is None else _amounts("weight", weight, shape),
            ones if trials is None else _amounts("trials", trials, shape),
        )
        self.verify(rows, trials is not None)
        return rows

    def verify(self, rows: Rows, has_trials: bool = True) -> None:
        """Check that finite rows of the right shape are possible under this model."""
        self._check_support(rows, has_trials)
        self._check_design(rows.action, rows.context)
        if self._extra and rows.size:
            self._extra(rows)

    def context(self, context: Any) -> Floats:
        """The ``(p,)`` context of one decision."""
        if self._width is None and context is None:
            return NO_CONTEXT
        if self._nonlinear_design is None and self._is_clean_context(context):
            return context
        try:
            return self.contexts(context, ())[0]
        except RowError as error:
            raise ValueError(error.problem) from None

    def contexts(self, context: Any, shape: tuple[int, ...]) -> Floats:
        """The ``(n, p)`` contexts of a batch of decisions."""
        contexts = self._contexts(context, shape)
        if self._nonlinear_design is not None:
            self._check_design(np.zeros(len(contexts), np.int64), contexts)
        return contexts

    def _is_clean_context(self, context: Any) -> bool:
        return (
            type(context) is np.ndarray
            and context.shape == (self._width,)
            and context.dtype == np.float64
            and context.flags.carray
            and math.hypot(*context.tolist()) <= LARGEST
        )

    def _contexts(self, context: Any, shape: tuple[int, ...]) -> Floats:
        n = math.prod(shape)
        if self._width is None:
            if context is not None:
                raise ValueError(
                    "a context was given, but the model was compiled without one; "
                    "leave it out, or compile a model that uses it with context_dim="
                )
            return np.empty((n, 0))
        if n == 0 and (context is None or np.size(context) == 0):
            return np.empty((0, self._width))
        if context is None:
            raise ValueError(f"this model needs a context, of shape {(*shape, self._width)}")
        return numbers("context", context, (*shape, self._width), n).reshape(n, self._width)

    def _check_support(self, rows: Rows, has_trials: bool) -> None:
        y, name = rows.reward, self._reward.distribution
        if self._lower > -LARGEST:
            require(y >= self._lower, y, f"a {name} reward cannot be below {self._lower:g}")
        if self._upper < LARGEST:
            require(y <= self._upper, y, f"a {name} reward cannot be above {self._upper:g}")
        if self._is_integer:
            # Credit for a conversion is often shared, so totals over trials may hold fractions.
            is_total = self._counts_events and has_trials
            remedy = ", unless it is a total that comes with trials=" * self._counts_events
            require(
                (y == np.floor(y)) | is_total, y, f"a {name} reward must be a whole number{remedy}"
            )
        if self._is_binomial:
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

    def subset(self, name: str, labels: Any) -> Ints:
        """The sorted distinct codes of a collection of labels."""
        if _is_scalar(labels) or isinstance(labels, Mapping):
            raise ValueError(f"{name}= takes a collection of labels, such as [{labels!r}]")
        try:
            codes = np.sort(self._labels.codes(labels))
        except RowError as error:
            raise ValueError(f"{name}=: {error.problem}") from None
        repeats = np.flatnonzero(codes[1:] == codes[:-1])
        return np.delete(codes, repeats) if len(repeats) else codes


def count(name: str, value: Any, minimum: int = 0) -> int:
    """A whole number of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def seed_or_none(seed: Any) -> int | None:
    return None if seed is None else count("seed", seed)


def _is_scalar(value: Any) -> bool:
    if isinstance(value, str | bytes) or getattr(value, "shape", None) == ():
        return True
    return not (isinstance(value, Collection) or hasattr(value, "__array__"))


def numbers(name: str, values: Any, shape: tuple[int, ...], n: int | None = None) -> Floats:
    """Finite float64 values of exactly this shape, which make up ``n`` rows."""
    n = math.prod(shape) if n is None else n
    try:
        array = np.asarray(values)
    except ValueError:
        for row, value in enumerate(values):
            if np.shape(value) != shape[1:]:
                problem = f"{name} has shape {np.shape(value)}, not {shape[1:]}"
                raise RowError(row, problem) from None
        raise
    if array.shape != shape:
        advice = ", so reshape it" * (array.size == math.prod(shape))
        raise ValueError(
            f"{name} has shape {array.shape}, but {n} row{'s need' if n != 1 else ' needs'} "
            f"{shape or 'a single number'}; nothing is broadcast{advice}"
        )
    if array.dtype.kind not in "biuf":
        for position, value in enumerate(np.asarray(values, object).flat):
            if not isinstance(value, Real | Decimal | np.bool_):
                column = f" column {position % shape[-1]}" if name == "context" else ""
                problem = f"{name}{column} is {value!r}, not a number"
                raise RowError(position * n // array.size, problem)
            if isinstance(value, int) and abs(value) > LARGEST:
                raise RowError(position * n // array.size, f"{name} is above {LARGEST:g} in size")
    array = np.require(array, np.float64, "C")
    if np.ma.is_masked(values):
        array = np.where(values.mask, np.nan, array)
    if array.size and not -LARGEST <= array.min() <= array.max() <= LARGEST:
        by_row = array.reshape(n, -1)
        problem = f"{name} must be finite, and at most {LARGEST:g} in size"
        shown = by_row if by_row.shape[1] > 1 else by_row[:, 0]
        require((np.abs(by_row) <= LARGEST).all(axis=1), shown, problem)
    return array


def _amounts(name: str, values: Any, shape: tuple[int, ...]) -> Floats:
    array = numbers(name, values, shape).reshape(-1)
    require(array >= 0, array, f"{name} cannot be negative")
    return array


def require(good: np.ndarray, values: Floats, problem: str) -> None:
    """Raise `RowError` for the first row that is not ``good``."""
    if not good.all():
        row = int(good.argmin())
        raise RowError(row, f"{problem}, but is {values[row]}", len(good) - int(good.sum()) - 1)
