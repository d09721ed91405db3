"""From a request's labels, category and values to the `Choice` that a player takes."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from pgm_bandits.agent.limits import Limits, by_depth
from pgm_bandits.base.arrays import NONE, Floats, Ints
from pgm_bandits.base.errors import RowError
from pgm_bandits.evidence.numbers import is_scalar, numbers
from pgm_bandits.gaussian.choice import ANY, Choice, Values
from pgm_bandits.modelling.categories import actions_below, find_node
from pgm_bandits.posterior.compiled import Compiled

_MOST_KEPT = 2**22  # codes in the categories that are remembered
_MOST_LIMITS = 8


class Requests:
    """For one compiled model and its ``retired`` actions. It remembers what is slow to work out."""

    def __init__(self, compiled: Compiled, retired: Ints = NONE) -> None:
        self._compiled, self.retired = compiled, retired
        self._categories: dict[Any, Choice] = {}
        self._kept = 0
        self._limits = lru_cache(_MOST_LIMITS)(Limits)
        self._last_values: tuple[bool, Any, Values, Ints] | None = None

    def choice(
        self, available: Any, exclude: Any, under: Any, values: Any, ignore_unknown: bool,
        max_per: Any = None,
    ) -> Choice:  # fmt: skip
        if max_per is not None:
            choice = self.choice(available, exclude, under, values, ignore_unknown)
            tree = self._compiled.hierarchy
            return choice._replace(limits=self._limits(tree, by_depth(max_per, tree)))
        if available is exclude is under is values is None and not len(self.retired):
            return ANY
        subset, n_actions = self._compiled.checks.subset, len(self._compiled.labels)
        banned = NONE if exclude is None else subset("exclude", exclude, ignore_unknown)
        choice = ANY if under is None else self._category(under)
        codes = choice.available
        if available is not None:
            listed = subset("available", available, ignore_unknown)
            codes = _less(listed, self.retired) if codes is None else listed[_is_in(listed, codes)]
            choice = ANY
        if codes is not None:
            choice = choice._replace(available=_less(codes, banned))
        elif len(self.retired):
            more = _less(banned, self.retired)
            choice = Choice(
                exclude=np.insert(self.retired, self.retired.searchsorted(more), more)
                if len(more)
                else self.retired
            )
        elif len(banned):
            choice = Choice(exclude=banned)
        if not choice.count(n_actions):
            raise ValueError(
                "no action is available: available= is empty, or exclude= covers it"
                + ", with the retired actions" * bool(len(self.retired))
                + ", or under= leaves none" * (under is not None)
            )
        if values is None:
            return choice
        worth, lacking = self._values(values, ignore_unknown)
        codes, keep = choice.filter()
        if len(lacking) and len(needed := lacking[_is_in(lacking, codes) == keep]):
            raise self._lacks(needed, "may be chosen", ", or exclude it")
        return choice._replace(values=worth)

    def values_of(self, logged: Ints, values: Any) -> Floats:
        """Every action's, as long as the ``logged`` ones have one."""
        worth, lacking = self._values(values, False)
        if len(needed := np.intersect1d(lacking, logged)):
            raise self._lacks(needed, "were logged")
        return worth.by_action

    def _lacks(self, codes: Ints, which: str, otherwise: str = "") -> ValueError:
        return ValueError(
            f"values= lacks {len(codes):,} of the actions that {which}, such as "
            f"{self._compiled.labels.values[codes[0]]!r}; give each a value{otherwise}"
        )

    def _category(self, path: Any) -> Choice:
        path = (path,) if is_scalar(path) else tuple(path)
        if path not in self._categories:
            hierarchy, tree = self._compiled.hierarchy, self._compiled.structure.tree
            if hierarchy is None:
                raise ValueError(
                    "under= needs a prior that was compiled with a Hierarchy as actions="
                )
            node = find_node(hierarchy, path)
            codes = actions_below(hierarchy, node)
            is_branch = tree is not None and tree.follows_hierarchy and len(codes) > 1
            if self._kept > _MOST_KEPT:
                self._categories, self._kept = {}, 0
            self._kept += len(codes)
            self._categories[path] = Choice(_less(codes, self.retired), under=node * is_branch)
        return self._categories[path]

    def _values(self, given: Any, ignore_unknown: bool) -> tuple[Values, Ints]:
        """The values, and the actions that have none. Equal ones are converted only once."""
        last = self._last_values
        if last is None or last[0] != ignore_unknown or not _is_same(given, last[1]):
            by_action, lacking = self._converted(given, ignore_unknown)
            link = self._compiled.structure.reward.family.link.code
            kept = _copied(given) if hasattr(given, "items") else by_action
            last = self._last_values = ignore_unknown, kept, Values(by_action, link), lacking
        return last[2], last[3]

    def _converted(self, given: Any, ignore_unknown: bool) -> tuple[Floats, Ints]:
        labels = self._compiled.labels
        try:
            if not hasattr(given, "items"):
                return numbers("values", given, (len(labels),)).copy(), NONE
            given = dict(given.items())
            amounts = numbers("values", list(given.values()), (len(given),))
            if ignore_unknown:
                codes = np.fromiter(map(labels.find, given), np.int64, len(given))
            else:
                codes = labels.codes(list(given))
        except RowError as error:
            raise ValueError(f"values=, entry {error.row}: {error.problem}") from None
        by_action = np.full(len(labels) + 1, np.nan)  # the last takes the unknown labels
        by_action[codes] = amounts
        return np.nan_to_num(by_action[:-1]), np.flatnonzero(np.isnan(by_action[:-1]))


def _copied(given: Any) -> Any:
    """Of a mapping or a pandas Series."""
    return dict(given) if isinstance(given, Mapping) else given.copy()


def _is_same(given: Any, kept: Any) -> bool:
    if isinstance(given, Mapping) or isinstance(kept, Mapping):
        return isinstance(given, Mapping) and isinstance(kept, Mapping) and given == kept
    if hasattr(given, "items") or hasattr(kept, "items"):
        return type(given) is type(kept) and given.equals(kept)
    return np.array_equal(given, kept)


def _is_in(codes: Ints, others: Ints) -> np.ndarray:
    """Which of ``codes`` are among the sorted ``others``."""
    if not len(others):
        return np.zeros(len(codes), bool)
    return others.take(others.searchsorted(codes), mode="clip") == codes


def _less(codes: Ints, others: Ints) -> Ints:
    """Sorted ``codes`` without sorted ``others``, in time that follows the shorter where it can."""
    if not len(others):
        return codes
    if len(others) >= len(codes):
        return codes[~_is_in(codes, others)]
    return np.delete(codes, codes.searchsorted(others[_is_in(others, codes)]))
