"""The numbers behind the page's charts and its tree, with positions in percent."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Label
from pgm_bandits.modelling.hierarchy import level_starts
from pgm_bandits.service.page.facts import Facts
from pgm_bandits.service.tallies import MOST_SHOWN, WIDTHS

_MOST_BRANCHES = 500
_MOST_CHILDREN, _MOST_AT_THE_TOP = 12, 200


class Bars(NamedTuple):
    """The tallies in periods of one length, with no gaps."""

    width: int  # in seconds
    starts: list[int]
    decisions: list[float]
    rewarded: list[float]
    reward: list[float]

    @classmethod
    def of(cls, periods: Sequence[Any]) -> "Bars":
        start = np.array([x.start for x in periods])
        width = next((x for x in WIDTHS if np.ptp(start) < MOST_SHOWN * x), WIDTHS[-1])
        bar = start // width - start[0] // width
        sums = (np.bincount(bar, [getattr(x, name) for x in periods]) for name in cls._fields[2:])
        starts = (start[0] // width + np.arange(bar[-1] + 1)) * width
        return cls(width, starts.tolist(), *(each.tolist() for each in sums))


class Band(NamedTuple):
    """The lift over time, or the difference where the lift has no interval."""

    name: str
    times: tuple[float, float]
    bottom: float
    top: float
    zero: float
    line: str  # the points of SVG shapes, as is the next
    area: str

    @classmethod
    def of(cls, periods: Sequence[Any]) -> "Band | None":
        looks = [(x.start, x.gain) for x in periods if x.gain]
        for name in "lift", "difference":
            rows = [
                (start, *(gain[name][key] for key in ("value", "low", "high")))
                for start, gain in looks
                if gain[name]["low"] is not None
            ]
            if len(rows) > 1:
                break
        else:
            return None
        time, value, low, high = np.array(rows)[:: -(1 + len(rows) // 300)][::-1].T
        # The first intervals are so wide that they would flatten the rest.
        later = time >= time[0] + np.ptp(time) / 5
        bottom, top = min(low[later].min(), 0), max(high[later].max(), 0)
        bottom, top = bottom - (top - bottom) / 20, top + (top - bottom) / 20
        x = 100 * (time - time[0]) / np.ptp(time)

        def points(values: np.ndarray) -> list[str]:
            y = (100 * (top - values) / (top - bottom)).clip(-1000, 1000)
            return [f"{a:.2f},{b:.2f}" for a, b in zip(x, y, strict=True)]

        area = " ".join(points(high) + points(low)[::-1])
        zero = 100 * top / (top - bottom)
        return cls(name, (time[0], time[-1]), bottom, top, zero, " ".join(points(value)), area)


@dataclass
class Branch:
    """A category or an item, with its recent traffic."""

    path: tuple[Label, ...]
    name: Label
    showings: float
    reward: float  # for each showing
    is_retired: bool
    n_children: int
    children: list["Branch"] = field(default_factory=list)  # the busiest, as far as there is room


def branches(facts: Facts, under: Sequence[str]) -> Branch | None:
    """The busiest part of the catalogue below a category's path, or an item. None if unknown."""
    words, n_actions = facts.words, len(facts.words.labels)
    if (tree := facts.learner.compiled.hierarchy) is None:
        parent, leaves = np.append(-1, np.zeros(n_actions, int)), np.arange(n_actions) + 1
    else:
        parent, leaves = tree.parent, tree.leaves
    code = np.full(len(parent), -1)
    code[leaves] = np.arange(n_actions)
    sums = np.zeros((2, len(parent)))
    sums[:, leaves] = facts.traffic.sums[:2, :-1]
    starts = level_starts(parent)
    for start, end in zip(starts[-2:0:-1], starts[:1:-1], strict=True):
        for row in sums:
            row[:start] += np.bincount(parent[start:end], row[start:end], start)

    top: int | None = 0
    if under:
        top = words.categories.node(words.categories.path(under if under[1:] else under[0]))
        if top is None and (label := words.label(under[-1])) is not None:
            top = int(leaves[words.labels.find(label)])
    if top is None:
        return None

    def children_of(node: int) -> np.ndarray:
        return np.arange(*parent.searchsorted(np.array([node, node + 1], parent.dtype)))

    def branch(node: int) -> Branch:
        path, (n, total) = tree.nodes[node] if tree else (), sums[:, node].tolist()
        name = words.labels.values[code[node]] if code[node] >= 0 else path[-1] if path else ""
        is_retired = code[node] in facts.retired
        return Branch(path, name, n, total / n if n else 0.0, is_retired, len(children_of(node)))

    # The busiest node that is still closed is opened next.
    root, room = branch(top), _MOST_BRANCHES
    closed = [(0.0, top, root)]
    while closed and room > 0:
        _, node, opened = heapq.heappop(closed)
        nodes = children_of(node)
        most = _MOST_AT_THE_TOP if node == top else _MOST_CHILDREN
        for child in nodes[np.argsort(-sums[0, nodes], kind="stable")[:most]].tolist():
            opened.children.append(each := branch(child))
            if each.n_children and each.showings:
                heapq.heappush(closed, (-each.showings, child, each))
        room -= len(opened.children)
    return root
