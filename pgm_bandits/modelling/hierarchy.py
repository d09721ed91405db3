"""A named tree over the actions, as index arrays."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Any, overload

import numpy as np

from pgm_bandits.base.arrays import Arrays, Ints, Label
from pgm_bandits.modelling import outline

Path = tuple[Label, ...]
MAX_NODES = 2**28  # of a balanced tree: 3 GiB of indices, and far more for any agent on it


class Hierarchy:
    """An immutable rooted tree whose leaves are the actions.

    Build one with `from_paths`, `from_edges`, `from_frame`, `from_networkx` or `balanced`. Nodes
    are numbered breadth first, so parents come first and siblings are adjacent. Names are strings
    or integers.

    Examples
    --------
    >>> tree = Hierarchy.from_paths([("audio", "hp-1"), ("audio", "hp-2"), ("tv-1",)])
    >>> tree.actions
    ('hp-1', 'hp-2', 'tv-1')
    >>> tree.parent.tolist(), tree.leaves.tolist()
    ([-1, 0, 0, 1, 1], [3, 4, 2])
    """

    def __init__(self, parts: outline.Outline, levels: Sequence[str] = ()) -> None:
        if not isinstance(parts, outline.Outline):
            raise ValueError("Build a Hierarchy with Hierarchy.from_paths or another constructor.")
        self._parent, self._leaves = _read_only(parts.parent), _read_only(parts.leaves)
        self._names, self._actions = parts.names, parts.actions
        self._levels = tuple(map(str, levels))

    @classmethod
    def from_paths(
        cls, paths: Iterable[Sequence[Label]], *, join: str | None = None
    ) -> "Hierarchy":
        """Build a tree from each action's path. The root is implied, even over one top category.

        Parameters
        ----------
        paths
            One sequence of names per action, from the top down. Lengths may differ, and
            categories under different parents may share a name. A path that another one extends
            is a category.
        join
            By default an action's label is the last part of its path. If those repeat, give a
            separator such as ``"/"`` to label it by the whole path.
        """
        return cls(outline.read_paths(paths, join))

    @classmethod
    def from_edges(cls, edges: Iterable[tuple[Label | None, Label]]) -> "Hierarchy":
        """Build a tree from ``(parent, child)`` pairs of unique names, in any order.

        Nodes without children are the actions, in the order of their first mention. A parent of
        None or NaN marks a top node, which is needed only for an action that is in no category.
        A single top node is the root; several go under an implied one.
        """
        return cls(outline.read_edges(outline.checked_edges(edges)))

    @classmethod
    def from_frame(
        cls, frame: Any, levels: Sequence[str], *, join: str | None = None
    ) -> "Hierarchy":
        """Build a tree from a table with a row per action. Repeated paths count once.

        Parameters
        ----------
        frame
            A pandas, Polars, PyArrow or Dask table.
        levels
            The columns that make a row's path, the top first. A shorter path leaves its last
            columns null or empty.
        join
            As in `from_paths`.
        """
        return cls(outline.read_paths(outline.frame_paths(frame, levels), join), levels)

    @classmethod
    def from_networkx(cls, graph: Any) -> "Hierarchy":
        """Build a tree from a directed graph whose edges lead from parent to child.

        The actions are in the graph's node order. A node that is a tuple is read as a path, and
        named by its last part.
        """
        if not graph.is_directed():
            raise ValueError("The graph has no directions. Pass networkx.bfs_tree(graph, root).")
        return cls(outline.read_edges(graph.edges(), graph.nodes))

    @classmethod
    def balanced(cls, branching: int, height: int) -> "Hierarchy":
        """Build a full tree with the actions ``0 .. branching**height - 1``, siblings adjacent.

        The root is implied, and each other node is named by its position within its depth.
        """
        for name, value, least in (("branching", branching, 1), ("height", height, 0)):
            if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
                raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}.")
        names = _Positions(int(branching), int(height))
        parent = np.arange(-1, len(names) - 1, dtype=np.int32)
        parent //= names.branching
        leaves = np.arange(names.starts[-2], len(names), dtype=np.int32)
        return cls(outline.Outline(parent, names, leaves, range(len(leaves))))

    @property
    def actions(self) -> Sequence[Label]:
        """The ``K`` labels in code order, which is the order given."""
        return self._actions

    @property
    def nodes(self) -> Sequence[Path]:
        """The ``M`` nodes' paths, each built when asked for. An implied root's is ``()``."""
        return _Paths(self)

    @property
    def parent(self) -> Ints:
        """Each node's parent, ``(M,)``: non-decreasing, with -1 at the root, which is node 0."""
        return self._parent

    @property
    def depth(self) -> Ints:
        """Each node's depth, ``(M,)``: 0 at the root."""
        return self._depth

    @property
    def leaves(self) -> Ints:
        """Each action's node, ``(K,)``."""
        return self._leaves

    @property
    def levels(self) -> tuple[str, ...]:
        """The name of each depth from 1: its column's, if it came from one, or else ``level_1``."""
        unnamed = range(len(self._levels) + 1, self.depth[-1] + 1)
        return (*self._levels, *(f"level_{depth}" for depth in unnamed))[: self.depth[-1]]

    def to_networkx(self) -> Any:
        """The tree as a ``networkx.DiGraph`` that `from_networkx` reads back.

        An action's node is its label. A category's is its name, or its path if another node has
        that name, and an implied root's is ``()``.
        """
        import networkx as nx

        keys: list[Any] = list(self._names)
        labels = dict(zip(self.leaves.tolist(), self.actions, strict=True))
        uses = Counter(labels.get(node, name) for node, name in enumerate(keys))
        for node, name in enumerate(keys):
            if node in labels:
                keys[node] = labels[node]
            elif name is None or uses[name] > 1:
                keys[node] = self.nodes[node]
        graph = nx.DiGraph()
        graph.add_nodes_from(key for node, key in enumerate(keys) if node not in labels)
        graph.add_nodes_from(self.actions)
        graph.add_edges_from(zip((keys[i] for i in self.parent[1:]), keys[1:], strict=True))
        return graph

    @cached_property
    def _depth(self) -> Ints:
        starts = level_starts(self.parent)
        return _read_only(np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Hierarchy):
            return NotImplemented
        return self is other or (
            np.array_equal(self.parent, other.parent)
            and np.array_equal(self.leaves, other.leaves)
            and all(a == b for a, b in zip(self.actions, other.actions, strict=True))
            and all(a == b for a, b in zip(self._names, other._names, strict=True))
        )

    def __hash__(self) -> int:
        return hash((len(self.parent), self.actions[0], self.actions[-1]))

    def __repr__(self) -> str:
        sizes = f"actions={len(self.leaves):,}, nodes={len(self.parent):,}"
        return f"Hierarchy({sizes}, height={self.depth[-1]})"


def with_levels(tree: Hierarchy, levels: Sequence[str]) -> Hierarchy:
    """The same tree, with these names for its depths."""
    named = copy(tree)
    named._levels = tuple(levels)  # noqa: SLF001
    return named


def level_starts(parent: Ints) -> list[int]:
    """The first node at each depth of a breadth-first tree, and then the number of nodes."""
    starts = [0]
    while starts[-1] < len(parent):
        starts.append(int(parent.searchsorted(parent.dtype.type(starts[-1]))))
    return starts


def pack(tree: Hierarchy) -> tuple[dict[str, Any], Arrays]:
    """The tree as JSON-able fields and arrays, for `unpack`."""
    names = tree._names  # noqa: SLF001
    if isinstance(names, _Positions):
        return {"branching": names.branching, "height": len(names.starts) - 2}, {}
    fields: dict[str, Any] = {"names": list(names), "levels": tree.levels}
    if tree.actions != tuple(names[leaf] for leaf in tree.leaves.tolist()):
        fields["actions"] = list(tree.actions)
    return fields, {"parent": tree.parent, "leaves": tree.leaves}


def unpack(fields: dict[str, Any], arrays: Arrays) -> Hierarchy:
    """Rebuild what `pack` gave. Raises ``ValueError`` if the arrays are not such a tree."""
    if "branching" in fields:
        return Hierarchy.balanced(fields["branching"], fields["height"])
    parent, leaves, names = arrays["parent"], arrays["leaves"], tuple(fields["names"])
    nodes = np.arange(len(names))
    if not (
        parent.shape == nodes.shape
        and np.array_equal(parent < 0, nodes == 0)
        and np.all(parent < nodes)
        and np.all(np.diff(parent) >= 0)
        and np.array_equal(np.sort(leaves), nodes[~np.isin(nodes, parent)])
    ):
        raise ValueError("The hierarchy's arrays do not describe a breadth-first tree.")
    actions = tuple(fields.get("actions") or (names[leaf] for leaf in leaves.tolist()))
    parts = outline.Outline(parent.copy(), names, leaves.copy(), actions)
    return Hierarchy(parts, fields.get("levels", ()))


def _read_only(indices: Ints) -> Ints:
    indices = np.asarray(indices, np.int32)
    indices.flags.writeable = False
    return indices


class _Positions(Sequence[Label | None]):
    """A balanced tree's names, computed so that no object is kept per node."""

    def __init__(self, branching: int, height: int) -> None:
        self.branching, self.starts = branching, [0]
        for depth in range(height + 1):
            self.starts.append(self.starts[-1] + branching**depth)
            if self.starts[-1] + height - depth > MAX_NODES:
                raise ValueError(
                    f"A tree of branching {branching} and height {height} has more than "
                    f"{MAX_NODES:,} nodes, which is the limit. Lower one of them."
                )

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, node: Any) -> Any:
        node = range(len(self))[node]
        if node == 0 and len(self) > 1:
            return None
        return node - self.starts[bisect_right(self.starts, node) - 1]


class _Paths(Sequence[Path]):
    """The nodes' paths. Holding them all would take memory quadratic in a chain's length."""

    def __init__(self, tree: Hierarchy) -> None:
        self._parent, self._names = tree.parent, tree._names  # noqa: SLF001

    def __len__(self) -> int:
        return len(self._parent)

    @overload
    def __getitem__(self, node: int) -> Path: ...
    @overload
    def __getitem__(self, node: slice) -> Sequence[Path]: ...
    def __getitem__(self, node: int | slice) -> Path | Sequence[Path]:
        chosen = range(len(self))[node]
        if isinstance(chosen, range):
            return tuple(self[each] for each in chosen)
        return outline.path_to(chosen, self._parent, self._names)

    def __iter__(self) -> Iterator[Path]:
        starts, level = level_starts(self._parent), [self[0]]
        yield from level
        for above, first, end in zip(starts, starts[1:], starts[2:], strict=False):
            parents = enumerate((self._parent[first:end] - above).tolist(), first)
            level = [(*level[i], self._names[node]) for node, i in parents]  # type: ignore[arg-type]
            yield from level

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"({', '.join(map(repr, self[:20]))}{', ...' if len(self) > 20 else ''})"
