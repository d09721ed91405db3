"""Reading a tree from paths, edges or a table, and putting its nodes in breadth-first order."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Ints, Label

TOP = 0  # the implied root


class Outline(NamedTuple):
    """A tree as lists. Siblings are ordered by their index."""

    parent: Any  # (M,) indices, -1 at the root
    names: Sequence[Label | None]  # (M,) None for an implied root
    leaves: Any  # (K,) indices, in the actions' order
    actions: Sequence[Label]  # (K,)


def read_paths(paths: Iterable[Sequence[Label]], join: str | None) -> Outline:
    if join is not None and not isinstance(join, str):
        raise ValueError(f"join is the text between a path's parts, such as '/'; got {join!r}.")
    parent, ends = [-1], []
    names: list[Label | None] = [None]
    below: list[dict[Label, int] | None] = [None]  # each node's children by name, if it has any

    def path_of(node: int) -> tuple[Label, ...]:
        return path_to(node, parent, names)

    for row, given in enumerate(paths):
        node = TOP
        for name in _as_path(given, row):
            children = below[node]
            if children is None:
                children = below[node] = {}
            child = children.get(name)
            if child is None:
                child = children[name] = len(parent)
                parent.append(node)
                names.append(name)
                below.append(None)
            node = child
        ends.append(node)
    leaves = [node for node in ends if below[node] is None]  # the others are categories
    actions: dict[Any, int] = {}
    for leaf in leaves:
        label = names[leaf] if join is None else join.join(map(str, path_of(leaf)))
        if actions.get(label) == leaf:
            raise ValueError(f"The path {path_of(leaf)!r} is given twice. Drop the duplicate.")
        if actions.setdefault(label, leaf) != leaf:
            remedy = "Pass join='/' to label actions by their whole path"
            raise ValueError(
                f"The paths {path_of(actions[label])!r} and {path_of(leaf)!r} both give the label "
                f"{label!r}. {remedy if join is None else 'Choose another join'}."
            )
    return _breadth_first(Outline(parent, names, leaves, tuple(actions)), keep_top=True)


def read_edges(
    edges: Iterable[tuple[Hashable, Hashable]], order: Iterable[Hashable] | None = None
) -> Outline:
    """Read edges between keys: labels, path tuples, or None above a top node.

    The actions are in the order of first mention, or else that of ``order``, which lists all keys.
    """
    parent = [-1]
    names: list[Label | None] = [None]
    index: dict[Hashable, int] = {None: TOP}

    def node_of(key: Any) -> int:
        if isinstance(key, tuple) and not key:
            index[key] = TOP
        elif key not in index:
            index[key] = len(parent)
            parent.append(-1)
            names.append(as_label(key[-1] if isinstance(key, tuple) else key, "The graph"))
        return index[key]

    for above, key in edges:
        source, node = node_of(above), node_of(key)
        if node == TOP:
            raise ValueError(f"The implied root cannot be a child, as it is of {above!r}.")
        if parent[node] not in (-1, source):
            raise ValueError(
                f"{key!r} has two parents, {names[parent[node]]!r} and {above!r}. Keep one, or "
                "use Hierarchy.from_paths if they are different nodes that share a name."
            )
        parent[node] = source
    nodes = range(len(parent)) if order is None else [node_of(key) for key in order]
    parent[1:] = [max(above, TOP) for above in parent[1:]]
    categories = {TOP, *parent}
    leaves = [node for node in nodes if node not in categories]
    actions: dict[Any, int] = {}
    for leaf in leaves:
        if actions.setdefault(names[leaf], leaf) != leaf:
            raise ValueError(f"Two actions have the label {names[leaf]!r}. Rename one.")
    keep_top = () in index or parent.count(TOP) > 1
    return _breadth_first(Outline(parent, names, leaves, tuple(actions)), keep_top=keep_top)


def checked_edges(edges: Iterable[Any]) -> Iterator[tuple[Label | None, Label]]:
    for row, edge in enumerate(edges):
        pair = () if isinstance(edge, str) or not isinstance(edge, Iterable) else tuple(edge)
        if len(pair) != 2:
            raise ValueError(f"Edge {row} is {edge!r}; each edge is a (parent, child) pair.")
        above = None if _is_null(pair[0]) else as_label(pair[0], f"Edge {row}")
        yield above, as_label(pair[1], f"Edge {row}")


def frame_paths(frame: Any, levels: Sequence[str]) -> Iterator[tuple[Label, ...]]:
    """The table's distinct rows as paths, less their trailing blanks."""
    import narwhals as nw

    table = nw.from_native(frame, pass_through=True)
    if not isinstance(table, nw.DataFrame | nw.LazyFrame):
        raise ValueError(f"Expected a data frame, got {type(frame).__name__}.")
    columns = table.collect_schema().names()
    if isinstance(levels, str) or not (levels := list(levels)) or len(set(levels)) < len(levels):
        raise ValueError(f"levels is a list of distinct columns, the top first; got {levels!r}.")
    if absent := [level for level in levels if level not in columns]:
        raise ValueError(f"The frame has no column {absent[0]!r}. Its columns are {columns}.")
    rows = table.lazy().select(nw.col(levels)).collect()
    cells = zip(*(_cells(rows.get_column(level)) for level in levels), strict=True)
    yield from dict.fromkeys(_as_path(_trimmed(path), row) for row, path in enumerate(cells))


def _trimmed(path: tuple[Any, ...]) -> tuple[Any, ...]:
    while path and path[-1] is None:
        path = path[:-1]
    return path


def as_label(value: Any, where: str) -> Label:
    if isinstance(value, str) and value:
        return str(value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)  # pandas holds integers beside blanks as floats
    is_missing = isinstance(value, str) or _is_null(value)
    raise ValueError(
        f"{where} has {'a missing name' if is_missing else 'the name'} ({value!r}). "
        "Every name is a non-empty string or an integer."
    )


def _is_null(value: Any) -> bool:
    return value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>"))


def path_to(node: int, parent: Sequence[int] | Ints, names: Sequence[Any]) -> tuple[Label, ...]:
    parts = []
    while node >= 0 and (name := names[node]) is not None:
        parts.append(name)
        node = int(parent[node])
    return tuple(reversed(parts))


def _cells(column: Any) -> list[Any]:
    """A column's values, with None for blanks."""
    cells = []
    for value, is_null in zip(column.to_list(), column.is_null().to_list(), strict=True):
        cells.append(None if is_null or value == "" or value != value else value)
    return cells


def _as_path(given: Any, row: int) -> tuple[Label, ...]:
    if type(given) is not tuple and (
        isinstance(given, str | bytes | Set | Mapping) or not isinstance(given, Iterable)
    ):
        raise ValueError(
            f"Path {row} is {given!r}; each path is a sequence of names, such as "
            "('audio', 'hp-1'). Split text on its separator first."
        )
    path = tuple(given)
    if not path:
        raise ValueError(f"Path {row} is empty, so its action's label is missing.")
    if {str, int}.issuperset(map(type, path)) and "" not in path:
        return path
    return tuple(as_label(part, f"Path {row}, {path!r},") for part in path)


def _breadth_first(outline: Outline, *, keep_top: bool) -> Outline:
    """Renumber the nodes, with `TOP` as the root or else its only child."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    parent = np.array(outline.parent, np.int32)
    size = len(parent)
    if size == 1:
        raise ValueError("A hierarchy needs at least one action, and none was given.")
    edges = (parent[1:], np.arange(1, size, dtype=np.int32))
    graph = csr_array((np.ones(size - 1), edges), shape=(size, size))
    order = breadth_first_order(graph, TOP, return_predecessors=False)
    if len(order) < size:
        raise _cycle(outline, int(np.setdiff1d(np.arange(size), order)[0]))
    if not keep_top:
        order = order[1:]
    rank = np.full(size + 1, -1, np.int32)  # the last entry maps "no parent" to itself
    rank[order] = np.arange(len(order))
    names = tuple(outline.names[node] for node in order.tolist())
    return Outline(rank[parent[order]], names, rank[outline.leaves], outline.actions)


def _cycle(outline: Outline, node: int) -> ValueError:
    """Name the cycle above a node that the root does not reach."""
    visited: dict[int, int] = {}
    while node not in visited:
        visited[node] = len(visited)
        node = outline.parent[node]
    cycle = [node, *reversed(list(visited)[visited[node] :])]
    shown = " -> ".join(repr(outline.names[member]) for member in cycle[:10])
    more = " -> ..." if len(cycle) > 10 else ""
    return ValueError(f"The edges form a cycle: {shown}{more}. Remove one of them.")
