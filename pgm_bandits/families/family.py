"""All that the package knows about how a reward scatters around its predictor ``η``.

Below, ``y`` is a reward and ``n`` its trials. ``own`` holds the family's own parameters, such as a
shape, in the order of its spellings. The family's log density is split in two: `Family.likelihood`
is the part that depends on ``η``, and `Family.log_constant` is the rest.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.jit import callback, kernel, plain
from pgm_bandits.families import tilting
from pgm_bandits.families.links import Link

_USUAL_CLICK_RATE = 0.05  # where a log cannot tell


@kernel
def log_factorial(x: Floats) -> Floats:
    """``log Γ(x + 1)``, for ``(m,)`` values."""
    return np.array([math.lgamma(each + 1.0) for each in x])


class Spelling(NamedTuple):
    """One way to write a family in NumPyro, by which the compiler recognises it."""

    distribution: str  # the exact class
    predictor: str  # the parameter that holds η ...
    through: Literal["identity", "log", "logit", "probit", "odds"] = "identity"  # ... as this link
    over: str | None = None  # of the parameter alone, or of its ratio to this one
    own: tuple[str, ...] = ()  # with "odds", the sum of the two comes first
    total: str | None = None  # the parameter that must be the trials


class Family(ABC):
    """A subclass sets the attributes and defines the abstract methods. It holds no state."""

    name: ClassVar[str]  # in saved files
    titles: ClassVar[tuple[str, ...]] = ()  # what a formula's ``family=`` calls it; ours first
    spellings: ClassVar[tuple[Spelling, ...]]
    link: ClassVar[Link]  # from η to the expected reward, up to `gain`
    # Trials are the most that a reward can be, or multiply its mean, or do not apply.
    trials: ClassVar[Literal["count", "exposure"] | None] = None
    # What is kept of the rewards of one action and context; see ``evidence/kinds.py``.
    keeps: ClassVar[Literal["moments", "totals", "amounts", "rows"]] = "rows"
    is_discrete: ClassVar[bool] = False
    is_positive: ClassVar[bool] = False  # whether 0 is impossible
    # Optional and quicker: ``(y, n, mean, sd) ->`` the sums of ``tilting.sums_on_grid``.
    on_grid: ClassVar[Callable[..., Any] | None] = None

    @staticmethod
    @abstractmethod
    def likelihood(y: float, n: float, own: Any, eta: float) -> tuple[float, float, float]:
        """The log density less its constant, its slope in ``η``, and minus its curvature.

        numba compiles it. The last only guides searches, so any positive stand-in will do.
        """

    @abstractmethod
    def log_constant(self, y: Floats, n: Floats, own: Floats) -> Any:
        """The rest of each row's log density."""

    @abstractmethod
    def draw(self, eta: Floats, n: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        """New rewards, shaped like ``eta``. The rows run along its last axis."""

    def written(self, eta: Any, n: Any, units: dict[str, Any]) -> Any:
        """For a family with `titles`: its NumPyro distribution, with priors on what is its own."""
        raise NotImplementedError

    def units(self, y: Floats, n: Floats) -> dict[str, Any]:
        """For `written` and a formula's priors: about where ``η`` lies, and how far it spreads."""
        if self.trials == "count":
            is_telling = len(y) and (y <= n).all()  # or else they are totals of unnamed trials
            mean = (y.sum() + 0.5) / (n.sum() + 1) if is_telling else _USUAL_CLICK_RATE
        elif self.trials == "exposure":
            mean = (y.sum() + 0.5) / (n.sum() or 0.5)
        else:
            mean = y.mean() if len(y) else 1.0
        return {"centre": float(self.link.inverse(np.array([mean])).item()), "size": 1.0}

    def pooled(self, y: Any) -> tuple[Any, Any]:
        """What `likelihood` takes for ``y``, and a key.

        Rows with equal keys and trials act as one at their average, so `likelihood` must be linear
        among them.
        """
        return y, y

    def vector(self, own: Floats) -> Floats:
        """What `likelihood` takes for ``own``."""
        return plain(own)

    def gain(self, own: Floats) -> float:
        """The expected reward over the link's."""
        return 1.0

    def expected(self, eta: Floats, own: Floats) -> Floats:
        """The mean reward of one trial, which must rise with ``η``."""
        gain = self.gain(own)
        return self.link.expected(eta) if gain == 1 else gain * self.link.expected(eta)

    def moments(
        self, mean: Floats, variance: Floats, skew: Floats, own: Floats
    ) -> tuple[Floats, Floats]:
        """The mean and variance of `expected`, from three moments of ``η``."""
        (mean, variance), gain = self.link.moments(mean, variance, skew), self.gain(own)
        return gain * mean, gain**2 * variance

    def noise(self, eta: Floats, own: Floats) -> Floats:
        """About the sd with which one trial measures ``η``."""
        ones = np.ones(len(eta))
        return self._terms(eta[None], self.expected(eta, own), ones, own)[2, 0].clip(1e-260) ** -0.5

    def log_density(self, eta: Floats, y: Floats, n: Floats, own: Floats) -> Floats:
        """Of ``(m,)`` rows under ``(S, m)`` values of ``η``."""
        return self._terms(eta, y, n, own)[0] + self.log_constant(y, n, own)

    def log_predictive(
        self, mean: Floats, variance: Floats, y: Floats, n: Floats, own: Floats
    ) -> Floats:
        """``log ∫ p(y | η) N(η; mean, variance) dη`` for each row."""
        lines = np.column_stack([self.pooled(y)[0], n, np.ones(len(y))])
        masses = tilting.log_masses(
            self.code, self.vector(own), lines, *map(plain, (mean, variance))
        )
        return masses + self.log_constant(y, n, own)

    def _terms(self, eta: Floats, y: Floats, n: Floats, own: Floats) -> Floats:
        rows = map(plain, (self.pooled(y)[0], n, eta))
        return tilting.terms(self.code, self.vector(own), *rows)

    @cached_property
    def _callbacks(self) -> tuple[Any, Any]:
        on_grid = type(self).on_grid
        return callback(self.likelihood, 3, takes_vector=True), on_grid and callback(on_grid, 6)

    @cached_property
    def code(self) -> tuple[int, int]:
        """The addresses of `likelihood` and `on_grid` as machine code, which the kernels call."""
        likelihood, on_grid = self._callbacks
        return likelihood.address, on_grid.address if on_grid else 0

    def __reduce__(self) -> Any:
        """An address means nothing to another process, which has the family in its own table."""
        from pgm_bandits.families.table import named

        return named, (self.name,)
