"""Slates that are filled a place at a time, with at most so many actions from one category."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints, Stream
from pgm_bandits.evidence.numbers import count
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.random import next_seed
from pgm_bandits.modelling.categories import ancestors
from pgm_bandits.modelling.hierarchy import Hierarchy

_EVEN_RUN = 16  # slates behind the chances of an even choice under limits


def by_depth(max_per: Any, tree: Hierarchy | None) -> tuple[tuple[int, int], ...]:
    """``max_per=`` as pairs of a depth and its limit, the deepest first."""
    if tree is None:
        raise ValueError("max_per= needs a prior that was compiled with a Hierarchy as actions=")
    depths: dict[Any, int] = {str(depth): depth for depth in range(1, tree.depth[-1])}
    depths |= {name: depth for depth, name in enumerate(tree.levels[:-1], 1)}
    found: dict[int, int] = {}
    for level, most in (max_per if isinstance(max_per, Mapping) else {1: max_per}).items():
        if (depth := depths.get(str(level) if isinstance(level, Integral) else level)) is None:
            known = [*tree.levels[:-1]]
            raise ValueError(
                f"max_per= has the level {level!r}, but "
                + (
                    f"the levels are {known}, or their depths from 1"
                    if known
                    else "no item has a category"
                )
            )
        found[depth] = min(count("a limit in max_per=", most, 1), found.get(depth, most))
    return tuple(sorted(found.items(), reverse=True))


class Limits:
    """The categories nest, so every way of filling a slate reaches the same length."""

    def __init__(self, tree: Hierarchy, most: tuple[tuple[int, int], ...]) -> None:
        self.by_depth = [(ancestors(tree, depth), limit) for depth, limit in most]

    def room(self, allowed: Ints) -> int:
        """The length of the longest slate."""
        size = np.ones(len(allowed))
        for category, limit in self.by_depth:
            nodes, first, which = np.unique(category[allowed], True, True)
            allowed, size = allowed[first], np.bincount(which, size, len(nodes)).clip(max=limit)
        return int(size.sum())


def length(k: int, choice: Choice, n_actions: int) -> int:
    """Of a slate for ``k`` places."""
    if choice.limits and k > 1:
        return min(k, choice.limits.room(choice.codes(n_actions)))
    return min(k, choice.count(n_actions))


def after(choice: Choice, slate: Ints) -> Choice:
    """What the ``choice`` for a slate's last place leaves for the next."""
    gone = slate[-1:]
    for category, limit in choice.limits.by_depth if choice.limits else ():
        if np.count_nonzero(category[slate] == category[slate[-1]]) >= limit:
            gone = np.flatnonzero(category == category[slate[-1]])
    if choice.available is not None:
        return choice._replace(available=np.setdiff1d(choice.available, gone, assume_unique=True))
    return choice._replace(exclude=np.union1d(choice.filter()[0], gone))


def even_slates(n: int, k: int, choice: Choice, n_actions: int, stream: Stream) -> Ints:
    """``n`` slates, in which each place is as likely to take any action that is left for it."""
    if choice.limits and k > 1:
        slates = np.empty((n, k), np.int64)
        for slate in slates:
            left = choice
            for place in range(k):
                slate[place] = even_slates(1, 1, left, n_actions, stream).item()
                left = after(left, slate[: place + 1])
        return slates
    rng, size = np.random.default_rng(next_seed(stream)), choice.count(n_actions)
    if k == 1:
        ranks = rng.integers(size, size=(n, 1))
    else:
        ranks = np.array([rng.choice(size, k, replace=False) for _ in range(n)])
    codes, keep = choice.filter()
    if keep:
        return codes[ranks]
    return ranks + (codes - np.arange(len(codes))).searchsorted(ranks, "right")


def even_chances(
    slate: Ints, is_even: bool, choice: Choice, n_actions: int, stream: Stream
) -> Floats | float:
    """That `even_slates` gives each of these actions its place. ``is_even`` if it made them.

    With limits that depends on the earlier places, so it is an average over a run of slates. The
    served one is the first of the run, which keeps ``1 / chance`` an unbiased weight.
    """
    if not choice.limits or len(slate) == 1:
        return 1 / choice.count(n_actions)
    run, total = even_slates(_EVEN_RUN, len(slate), choice, n_actions, stream), np.zeros(len(slate))
    run[0] = slate if is_even else run[0]
    for each in run:
        left = choice
        for place, action in enumerate(slate):
            codes, keep = left.filter()
            total[place] += ((action in codes) == keep) / left.count(n_actions)
            left = after(left, each[: place + 1])
    return total / _EVEN_RUN
