"""A checked log of decisions."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.errors import RowError
from pgm_bandits.base.groups import distinct_rows
from pgm_bandits.evidence.numbers import is_scalar, numbers, require
from pgm_bandits.modelling.labels import Labels

SMALLEST_PROPENSITY = 1e-50  # so that a weight times a reward cannot overflow
LONGEST_SLATE = 1_000


class DecisionLog(NamedTuple):
    """A row for each action that was shown. The arrays are ``(n,)``."""

    action: Ints  # codes
    reward: Floats
    propensity: Floats
    place: Ints  # in its slate, from 0
    slate: Ints  # numbered from 0: the rows whose rewards may be alike
    request: Ints  # the rows that are known to answer one request; without ids, each row alone
    menu: Ints  # into ``menus``
    menus: list[Ints | None]  # the distinct sets of available codes, sorted; None for all
    valued_range: tuple[float, float] | None = None  # once the rewards are multiplied by values

    @property
    def size(self) -> int:
        return len(self.action)

    @property
    def k(self) -> int:
        """The length of the longest slate."""
        return int(self.place.max()) + 1

    @property
    def is_clicks(self) -> bool:
        return not self.valued_range and bool(np.isin(self.reward, (0, 1)).all())

    def reward_range(self) -> tuple[float, float]:
        """What a reward might be. A log without a click does not rule one out."""
        if self.is_clicks:
            return 0.0, 1.0
        return self.valued_range or (self.reward.min(), self.reward.max())

    def valued(self, worth: Floats) -> "DecisionLog":
        """With each reward times its action's value."""
        ends = np.outer(self.reward_range(), [worth.min(), worth.max()])
        return self._replace(
            reward=self.reward * worth[self.action], valued_range=(ends.min(), ends.max())
        )

    def by_slate(self, values: Floats) -> Floats:
        """The sum over each slate's rows."""
        return np.bincount(self.slate, values).astype(float)


def checked_log(
    labels: Labels, action: Any, reward: Any, propensity: Any,
    position: Any, slate: Any, available: Any,
) -> DecisionLog:  # fmt: skip
    """The arguments of `evaluate` as a `DecisionLog`, or an error that names the bad one."""
    if isinstance(action, str) or not hasattr(action, "__len__") or len(action) < 2:
        raise ValueError("an offline estimate needs a sequence of at least 2 logged actions")
    codes = labels.codes(action)
    n = len(codes)
    propensity = numbers("propensity", propensity, (n,))
    problem = "a propensity is the chance of an action that was taken: above 0 and at most 1"
    require((propensity >= SMALLEST_PROPENSITY) & (propensity <= 1), propensity, problem)
    place = np.zeros(n, np.int64) if position is None else _places(position, n, len(labels))
    request = np.arange(n) if slate is None else _slates(slate, place)
    # To group rows that are independent costs little, and to part those that are not misleads.
    runs = np.cumsum(np.diff(place, prepend=place[0]) <= 0) - 1
    return DecisionLog(
        codes,
        numbers("reward", reward, (n,)),
        propensity,
        place,
        runs if slate is None and runs[-1] else request,
        request,
        *(
            (np.zeros(n, np.int64), [None])
            if available is None
            else _menus(available, labels, codes)
        ),
    )


def _places(position: Any, n: int, n_actions: int) -> Ints:
    position, most = numbers("position", position, (n,)), min(n_actions, LONGEST_SLATE)
    is_fine = (position >= 1) & (position <= most) & (position == np.floor(position))
    require(is_fine, position, f"a position is a whole number from 1, the top, to {most:,}")
    return position.astype(np.int64) - 1


def _slates(ids: Any, place: Ints) -> Ints:
    if np.shape(ids) != place.shape:
        raise ValueError(f"slate= has shape {np.shape(ids)}, but needs an id for each row")
    slate = pd.factorize(np.asarray(ids))[0]
    if slate.min() < 0:
        raise RowError(int(slate.argmin()), "the slate's id is missing")
    number, first = distinct_rows(slate, place)
    problem = "each row of a slate needs a position of its own; this one is taken"
    if (repeats := np.flatnonzero(first[number] != np.arange(len(slate)))).size:
        raise RowError(int(repeats[0]), problem, len(repeats) - 1)
    return slate


def _menus(available: Any, labels: Labels, action: Ints) -> tuple[Ints, list[Ints | None]]:
    """Equal sets are looked up once, and a set that many rows share is read once."""
    usage = "available= takes a collection of labels for each row, or None where all were"
    if is_scalar(available) or len(available) != len(action):
        raise ValueError(usage)
    given = available.to_pylist() if hasattr(available, "to_pylist") else list(available)
    menu, menus = np.empty(len(action), np.int64), list[Ints | None]()
    by_identity: dict[int, int] = {}
    by_content: dict[Any, int] = {}
    for row, each in enumerate(given):
        if id(each) not in by_identity:
            if each is not None and (is_scalar(each) or isinstance(each, Mapping)):
                raise RowError(row, f"{usage}, not {each!r}")
            key = None if each is None else frozenset(each)
            if key not in by_content:
                by_content[key] = len(menus)
                menus.append(None if key is None else _codes(labels, key, row))
            by_identity[id(each)] = by_content[key]
        menu[row] = by_identity[id(each)]
    if not (is_listed := is_among(action, menu, menus)).all():
        row = int(is_listed.argmin())
        problem = f"{labels.values[action[row]]!r} was shown, but is not among the available"
        raise RowError(row, problem, int((~is_listed).sum()) - 1)
    return menu, menus


def _codes(labels: Labels, listed: Collection[Any], row: int) -> Ints:
    try:
        return np.unique(labels.codes(list(listed)))
    except RowError as error:
        raise RowError(row, f"among the available: {error.problem}") from None


def groups(number: Ints) -> list[Ints]:
    """The rows that have each number from 0."""
    return np.split(np.argsort(number, kind="stable"), np.bincount(number).cumsum()[:-1])


def is_among(action: Ints, which: Ints, sets: list[Ints | None]) -> np.ndarray:
    """Whether each action is in ``sets[which]``, where None holds all."""
    found = np.ones(len(action), bool)
    for rows, codes in zip(groups(which), sets, strict=False):
        if codes is not None:
            found[rows] = np.isin(action[rows], codes)
    return found
