"""What a choice asks of a draw: which actions count, how wide to draw, and what each is worth."""

from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints, Stream
from pgm_bandits.base.jit import inline, plain
from pgm_bandits.families.links import rate
from pgm_bandits.gaussian.random import next_seed

_NO_CODES = np.empty(0, np.int64)


class Values:
    """What one unit of each action's reward is worth, ``(K,)``. Agents reuse equal ones."""

    def __init__(self, by_action: Floats, link: int | None) -> None:
        self.by_action, self.link = plain(by_action), link
        self.is_monotone = bool(by_action.min() >= 0)  # a higher η is then never worse
        self.by_branch: Any = None  # a tree's note: each branch's lowest and highest


class Choice(NamedTuple):
    """``available`` and ``exclude`` are sorted distinct codes, and at most one of them is set."""

    available: Ints | None = None
    exclude: Ints | None = None
    temperature: float = 1.0  # multiplies every sd
    values: Values | None = None
    under: int = 0  # a node of the tree that has all of ``available`` below it
    limits: Any = None  # on a slate, which the agent fills a place at a time; kernels ignore them

    def filter(self) -> tuple[Ints, bool]:
        """Codes, and whether they are the allowed ones or the forbidden ones."""
        if self.available is not None:
            return plain(self.available, np.int64), True
        return _NO_CODES if self.exclude is None else plain(self.exclude, np.int64), False

    def count(self, n_actions: int) -> int:
        """How many actions are allowed."""
        if self.available is not None:
            return len(self.available)
        return n_actions - (0 if self.exclude is None else len(self.exclude))

    def codes(self, n_actions: int) -> Ints:
        """The allowed actions."""
        if self.available is not None:
            return self.available
        codes = np.arange(n_actions)
        return codes if self.exclude is None else np.delete(codes, self.exclude)

    def worth(self) -> tuple[Any, Floats] | None:
        """The values, as the kernels take them."""
        return None if self.values is None else (self.values.link, self.values.by_action)


ANY = Choice()


def leaders(expected: Floats, k: int, choice: Choice, stream: Stream) -> Ints:
    """The ``k`` allowed actions that are worth most, best first, with ties in random order."""
    codes = choice.codes(len(expected))
    worth = expected if choice.values is None else expected * choice.values.by_action
    worth = np.fmax(worth[codes], -np.inf)  # NaN comes last
    best = np.flatnonzero(worth >= (worth.max() if k == 1 else np.partition(worth, -k)[-k]))
    if len(best) > 1:
        best = np.random.default_rng(next_seed(stream)).permutation(best)
    return codes[best[np.argsort(-worth[best], kind="stable")[:k]]]


@inline
def worth_of(worth: Any, action: int, eta: float) -> float:
    """What actions are ranked by: η itself if ``worth`` is None."""
    if worth is None:
        return eta
    return worth[1][action] * rate(worth[0], eta)
