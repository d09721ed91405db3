"""Read a catalogue file, in any of its three layouts, into a `Hierarchy`."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

import numpy as np
import pyarrow as pa

from pgm_bandits.base.arrays import Label
from pgm_bandits.base.remarks import caution, count, say
from pgm_bandits.modelling.hierarchy import Hierarchy, with_levels
from pgm_bandits.tables.delimited import DELIMITERS
from pgm_bandits.tables.opening import TableFile
from pgm_bandits.tables.paths import SEPARATOR, Layout, item_paths, split_ids
from pgm_bandits.tables.table import TEXT, MissingColumn, RawTable, holds
from pgm_bandits.tables.text import InputFile

GUESSES: list[Layout] = [
    {"id": ["id"], "parent": ["parent_id"]},
    {"id": ["id"], "path": ["path"]},
    {"path": ["path"]},
]


@dataclass(frozen=True)
class Catalogue:
    """A catalogue's table, with all its columns, and how to read the tree from it.

    A layout that is only an ``id`` gives items in no category. Labels are text, unless
    ``integers`` asks for ``7`` (but never ``007``) to be a number.
    """

    table: RawTable
    layout: Layout
    integers: bool = False

    @classmethod
    def read(cls, source: InputFile, layout: Layout | None) -> "Catalogue":
        """With no layout, one is found from the usual column names."""
        given = dict(layout or {})
        join = {"join": given.pop("join")} if "join" in given else {}
        layouts = [given] if given else GUESSES
        wanted = [[name for names in each.values() for name in names] for each in layouts]
        try:
            table = TableFile(source, wanted if given else [wanted[0], wanted[2]]).whole()
        except MissingColumn as error:
            listed = _list_of_paths(source) if source.is_text else None
            if listed is None or not holds(listed.names, wanted[-1]):
                if not given:
                    error.add_note("Name the columns with --levels, --path or --parent.")
                raise
            say(f"{source.path} has no header, and is read as a list of paths.")
            return cls(listed, layouts[-1] | join)
        if not len(table):
            raise ValueError(f"{source.path} has a header and no items.")
        found = (x for x, names in zip(layouts, wanted, strict=True) if holds(table.names, names))
        return cls(table, next(found) | join)

    @property
    def id_column(self) -> str:
        """The column that names the items, if one does."""
        return (self.layout.get("id") or self.layout.get("levels") or [""])[-1]

    @property
    def tree(self) -> Hierarchy:
        return self._built[0]

    @cached_property
    def _built(self) -> tuple[Hierarchy, list[int]]:
        """The tree, and each action's first row."""
        table, layout, label = self.table, self.layout, self._label
        if "parent" in layout:
            if "join" in layout:
                raise ValueError("--join is for --levels and --path, since ids never repeat.")
            rows, parents = _parents(table, *layout["id"], *layout["parent"])
            edges = ((label(parents[x]) if parents[x] else None, label(x)) for x in rows)
            tree = Hierarchy.from_edges(edges)
            return tree, [rows[str(action)] for action in tree.actions]
        if layout.keys() == {"id"}:
            table.ids(self.id_column)
            layout = {"levels": layout["id"]}
        items, (join,) = item_paths(table, layout), layout.get("join", [None])
        paths = ((*path[:-1], label(path[-1])) for path in items) if self.integers else items
        tree, names = Hierarchy.from_paths(paths, join=join), layout.get("levels", [])
        names = [*dict.fromkeys(names + layout.get("id", []))]
        is_named = len(names) == tree.depth[-1] and "path" not in layout
        return with_levels(tree, names if is_named else ()), list(items.values())

    def _label(self, text: str) -> Label:
        return int(text) if self.integers and re.fullmatch("0|-?[1-9][0-9]*", text) else text

    @property
    def levels(self) -> list[str]:
        """A column of `items` for each depth of categories: the user's own, if each has one."""
        tree = self.tree
        is_even = not tree.nodes[0] and (tree.depth[tree.leaves] == tree.depth[-1]).all()
        return [*tree.levels[:-1]] if is_even else self._numbered

    @property
    def _numbered(self) -> list[str]:
        depth = int(self.tree.depth[-1]) + len(self.tree.nodes[0])
        return [f"level_{j}" for j in range(1, depth)]

    @cached_property
    def items(self) -> RawTable:
        """A row for each action, in their order, with its categories as ``level_1`` and on."""
        table, nodes = self.table.take(np.array(self._built[1])), list(self.tree.nodes)
        depths = zip_longest(*(nodes[leaf][:-1] for leaf in self.tree.leaves), fillvalue="")
        columns = [*(pa.array(map(str, x), TEXT) for x in depths), *table.columns]
        return replace(table, names=self._numbered + table.names, columns=columns)

    def flat(self, name: str) -> "Catalogue":
        """The same items in no category, as the one column ``name``."""
        labels = pa.array(map(str, self.tree.actions), TEXT)
        return Catalogue(replace(self.items, names=[name], columns=[labels]), {"id": [name]})

    def owns(self, name: str) -> bool:
        """Whether each item has one value of it. A report's other columns belong to its rows."""
        if self.layout.keys() != {"id"} or not self.table.has(name):
            return self.items.has(name)
        columns = (self.table.text(x).to_pylist() for x in (self.id_column, name))
        return len(set(zip(*columns, strict=True))) == len(self.items)

    def __str__(self) -> str:
        tree = self.tree
        categories = len(tree.nodes) - len(tree.leaves) - (tree.nodes[0] == ())
        among = f" in {categories:,} categor{'y' if categories == 1 else 'ies'}" * bool(categories)
        return f"{self.table.path}: {count(len(tree.leaves), 'item')}{among}"


def _list_of_paths(source: InputFile) -> RawTable | None:
    """A taxonomy as Google and Shopify publish theirs: comments, then a path on each line."""
    text = enumerate("".join(block for block, _ in source.blocks()).split("\n"), 1)
    lines = {n: x.strip() for n, x in text if x.strip() and not x.lstrip().startswith("#")}
    found, paths = split_ids(list(lines.values()))
    tops = {path.partition(SEPARATOR)[0].strip() for path in paths if SEPARATOR in path}
    has_header = bool(paths) and SEPARATOR not in paths[0] and paths[0] not in tops
    has_columns = any(all(mark in path for path in paths) for mark in DELIMITERS)
    if not tops or has_header or has_columns or any(path[0] == '"' for path in paths):
        return None
    columns = {"path": paths} | ({"id": found} if found else {})
    arrays = [pa.array(column, TEXT) for column in columns.values()]
    return RawTable(source.path, list(columns), arrays, np.array(list(lines)))


def _parents(
    table: RawTable, id_name: str, parent_name: str
) -> tuple[dict[str, int], dict[str, str]]:
    """Each id's row, and its parent or an empty string."""
    nodes, above = table.ids(id_name).to_pylist(), table.text(parent_name).to_pylist()
    known = set(nodes)
    # pandas writes whole numbers as 1.0 in a column with blanks, which this one always has.
    above = [x if x in known or x.removesuffix(".0") not in known else x[:-2] for x in above]
    rows: dict[str, int] = {}
    for row, node in enumerate(nodes):  # an id's other rows may repeat its parent, or omit it
        if node not in rows or (above[row] and not above[rows[node]]):
            rows[node] = row
    parents = {node: above[row] for node, row in rows.items()}
    if torn := [row for row, node in enumerate(nodes) if above[row] not in ("", parents[node])]:
        node = nodes[torn[0]]
        problem = (
            f"{node!r} is already on {table.place(rows[node])}, with another parent. Keep one."
        )
        raise table.error(torn[0], problem, torn[1:])
    if orphans := [row for row, parent in enumerate(above) if parent and parent not in rows]:
        problem = (
            f"{parent_name} is {above[orphans[0]]!r}, which is no row's {id_name}. "
            f"Add that row, or leave {parent_name} empty at the top of the tree."
        )
        raise table.error(orphans[0], problem, orphans[1:])
    reached_from: dict[str, str] = {}
    for start in rows:
        node = start
        while node and node not in reached_from:
            reached_from[node] = start
            node = parents[node]
            if reached_from.get(node) == start:
                raise table.error(rows[node], f"{node!r} is its own ancestor. Break the cycle.")
    categories = set(above) - {""}
    loose = [row for node, row in rows.items() if not parents[node] and node not in categories]
    if loose and categories:  # a total or a footnote reads as such an item, and would be served
        problem = f"{nodes[loose[0]]!r} is taken as an item in no category."
        caution(table.remark(loose[0], problem, loose[1:]))
    return rows, parents
