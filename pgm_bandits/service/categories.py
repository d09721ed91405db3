"""The categories that a request may name: by a path, by ``"A > B"``, or to exclude, by name."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Label
from pgm_bandits.evidence.numbers import is_scalar
from pgm_bandits.modelling.hierarchy import Hierarchy, level_starts

Key = tuple[str, ...]


class Categories:
    """Names are compared as text, since JSON and a catalogue may disagree on what is a number."""

    def __init__(self, tree: Hierarchy | None) -> None:
        self._tree = tree
        self._by_path: dict[Key, int] = {}
        self._by_name: dict[Key, list[int]] = {}
        if tree is None:
            return
        for node in np.unique(tree.parent[1:]).tolist():
            key = _key(tree.nodes[node])
            self._by_name.setdefault(key[-1:], []).append(node)
            self._by_path[key] = node
            if tree.nodes[0]:  # a named root may be left out
                self._by_path.setdefault(key[1:], node)

    def path(self, given: Any) -> Any:
        """As the agent takes it. If it is no category's, the agent will say what is wrong."""
        forms = _readings(given) if is_scalar(given) else [[*given]]
        for form in forms:
            if self._tree and (node := self.node(form)) is not None:
                return self._tree.nodes[node]
        return forms[-1]

    def node(self, path: Iterable[Any]) -> int | None:
        return self._by_path.get(_key(path))

    def nearest(self, path: Sequence[Label]) -> tuple[Label, ...]:
        """A path that may lead on to new categories, with the tree's own names for the others."""
        for end in range(len(path), -1, -1):
            if self._tree and (node := self.node(path[:end])) is not None:
                return *self._tree.nodes[node], *path[end:]
        return tuple(path)

    def actions(self, names: Iterable[Any]) -> list[Label]:
        """Those below any category that has one of these paths, or one of these names."""
        nodes: list[int] = []
        for key in {_key(form) for name in names for form in _readings(name)}:
            nodes += self._by_name.get(key, ())
            nodes += [self._by_path[key]] if key in self._by_path else ()
        if not nodes or (tree := self._tree) is None:
            return []
        is_below = np.zeros(len(tree.parent), bool)
        is_below[nodes] = True
        for start, end in pairwise(level_starts(tree.parent)[1:]):
            is_below[start:end] |= is_below[tree.parent[start:end]]
        return [tree.actions[code] for code in np.flatnonzero(is_below[tree.leaves]).tolist()]


def _readings(name: Any) -> list[list[Any]]:
    """A category's own name may hold a ``>``, so that reading comes first."""
    if isinstance(name, str) and ">" in name:
        return [[name], [part.strip() for part in name.split(">")]]
    return [[name]]


def _key(path: Iterable[Any]) -> Key:
    return tuple(unicodedata.normalize("NFC", str(name).strip()) for name in path)
