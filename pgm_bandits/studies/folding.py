"""Choosing which nodes of a large tree to show, so that it fits on a page."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Label

_CHILDREN_AT_FIRST = 3  # of each opened node, so that one wide family cannot take all the rows


class Folded(NamedTuple):
    """One row of the picture."""

    name: str | None  # None for a row that stands for the siblings not shown
    depth: int
    above: int  # the parent's row
    folded: int  # the actions hidden in this row
    n: float
    mean: float
    std: float


def fold(summary: Any, under: Sequence[Label] | None, max_rows: int) -> list[Folded]:
    """At most ``max_rows`` rows, in depth-first order, from a ``Posterior.summary`` frame."""
    tree = _Branches(summary)
    top = tree.root if under is None else tree.find(under)
    shown = _open_best_first(tree, top, max_rows)
    rows: list[Folded] = []
    stack: list[tuple[int, int, int, bool]] = [(top, 0, -1, False)]
    while stack:
        node, depth, above, is_rest = stack.pop()
        children, visible = tree.children[node], shown.get(node, 0)
        if is_rest:
            rest = children[visible:]
            hidden, n = int(tree.size[rest].sum()), tree.n[rest].sum()
            rows.append(Folded(None, depth, above, hidden, n, np.nan, np.nan))
            continue
        if 0 < visible < len(children):
            stack.append((node, depth + 1, len(rows), True))
        stack += [(child, depth + 1, len(rows), False) for child in children[:visible][::-1]]
        name = str(tree.paths[node][-1]) if tree.paths[node] else "all"
        hidden = int(tree.size[node]) if children and not visible else 0
        rows.append(Folded(name, depth, above, hidden, tree.n[node], *tree.moments[node]))
    return rows


class _Branches:
    """The summary as a tree, with children ordered by the best action under them."""

    def __init__(self, summary: Any) -> None:
        self.paths: list[tuple[Label, ...]] = list(summary["path"])
        self.index = {path: node for node, path in enumerate(self.paths)}
        is_action, n = summary["is_action"].to_numpy(), summary["n"].to_numpy(float)
        moments = summary[["mean", "std"]].to_numpy(float)
        # Where the summary has only actions, their categories are added without an estimate.
        parent = []
        for path in self.paths:  # which grows as parents are added
            if path and self.index.setdefault(path[:-1], len(self.paths)) == len(self.paths):
                self.paths.append(path[:-1])
            parent.append(self.index[path[:-1]] if path else -1)
        added = len(self.paths) - len(n)
        self.moments = np.pad(moments, ((0, added), (0, 0)), constant_values=np.nan)
        self.size = np.pad(is_action.astype(np.int64), (0, added))
        self.n = np.pad(np.where(is_action, n, 0.0), (0, added))
        self.best = np.where(self.size > 0, np.nan_to_num(self.moments[:, 0]), -np.inf)
        self.children: defaultdict[int, list[int]] = defaultdict(list)
        for node in sorted(range(len(parent)), key=lambda node: -len(self.paths[node])):
            self.children[node].sort(key=lambda child: -self.best[child])
            if (above := parent[node]) >= 0:
                self.children[above].append(node)
                self.size[above] += self.size[node]
                self.n[above] += self.n[node]
                self.best[above] = max(self.best[above], self.best[node])
        self.root = self.index[()]
        if self.root >= len(n) and len(self.children[self.root]) == 1:
            self.root = self.children[self.root][0]

    def find(self, path: Sequence[Label]) -> int:
        path = (path,) if isinstance(path, str | int) else path  # a top category's name
        if tuple(path) not in self.index:
            example = self.paths[min(1, len(self.paths) - 1)]
            raise ValueError(f"under= takes the path of a node, such as {example!r}, not {path!r}")
        return self.index[tuple(path)]


def _open_best_first(tree: _Branches, top: int, max_rows: int) -> dict[int, int]:
    """The number of children shown under each opened node."""
    shown: dict[int, int] = {}
    spare = max_rows - 1

    def show(node: int, wanted: int) -> list[int]:
        """Show up to ``wanted`` children of ``node`` if there is room, and return the new ones."""
        nonlocal spare
        children, before = tree.children[node], shown.get(node, 0)
        room = spare + before + (0 < before < len(children))  # "the rest" takes a row too
        after = len(children) if len(children) <= min(room, wanted + 1) else min(room - 1, wanted)
        if after <= before:
            return []
        shown[node], spare = after, room - after - (after < len(children))
        return children[before:after]

    # First go deep, towards the best actions. Then spend what is left on more siblings.
    queue = [(0.0, 0, top)]
    while queue:
        _, depth, node = heapq.heappop(queue)
        for child in show(node, max(max_rows // 4, 2) if node == top else _CHILDREN_AT_FIRST):
            heapq.heappush(queue, (-tree.best[child], depth + 1, child))
    pending = list(shown)
    for node in pending:  # which grows as children are shown
        pending += show(node, max_rows)
    return shown
