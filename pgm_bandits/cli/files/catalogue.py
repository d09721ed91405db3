"""Read a catalogue file, in any of its three layouts, into a `Hierarchy`."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from pgm_bandits.base.arrays import Label
from pgm_bandits.cli.files.delimited import DELIMITERS
from pgm_bandits.cli.files.opening import TableFile
from pgm_bandits.cli.files.output import count, say
from pgm_bandits.cli.files.paths import SEPARATOR, cells, ids, item_paths, split_ids
from pgm_bandits.cli.files.tables import TEXT, MissingColumn, RawTable, holds
from pgm_bandits.cli.files.text import InputFile
from pgm_bandits.cli.options import CatalogueColumns
from pgm_bandits.modelling.hierarchy import Hierarchy

GUESSES: list[CatalogueColumns] = [
    {"id": ["id"], "parent": ["parent_id"]},
    {"id": ["id"], "path": ["path"]},
    {"path": ["path"]},
]


def read_catalogue(
    path: Path,
    layout: CatalogueColumns | None,
    encoding: str | None = None,
    *,
    integers: bool = False,
) -> tuple[Hierarchy, CatalogueColumns]:
    """The tree, and the layout that was given or else found from the usual column names."""
    table, layout = read_rows(path, layout, encoding)
    return build_tree(table, layout, integers=integers)[0], layout


def read_rows(
    path: Path, layout: CatalogueColumns | None, encoding: str | None = None
) -> tuple[RawTable, CatalogueColumns]:
    """The catalogue's table, with all its columns, and its layout."""
    given = dict(layout or {})
    join = {"join": given.pop("join")} if "join" in given else {}
    layouts = [given] if given else GUESSES
    wanted = [[name for names in each.values() for name in names] for each in layouts]
    source = InputFile(path, encoding)
    try:
        table = TableFile(source, wanted if given else [wanted[0], wanted[2]]).whole()
    except MissingColumn as error:
        listed = _list_of_paths(source) if source.is_text else None
        if listed is None or not holds(listed.names, wanted[-1]):
            if not given:
                error.add_note("Name the catalogue's columns with --levels, --path or --parent.")
            raise
        say(f"{path} has no header, and is read as a list of paths.")
        return listed, layouts[-1] | join
    if not len(table):
        raise ValueError(f"{path} has a header and no items.")
    layout = next(x for x, names in zip(layouts, wanted, strict=True) if all(map(table.has, names)))
    return table, layout | join


def build_tree(
    table: RawTable, layout: CatalogueColumns, *, integers: bool = False
) -> tuple[Hierarchy, list[int]]:
    """The tree, and each action's row: ``table.take(rows)`` has the items' other columns."""
    label = partial(labelled, integers=integers)
    if "parent" in layout:
        if "join" in layout:
            raise ValueError("--join is for --levels and --path, since ids never repeat.")
        rows, parents = _parents(table, *layout["id"], *layout["parent"])
        edges = ((label(parents[x]) if parents[x] else None, label(x)) for x in rows)
        tree = Hierarchy.from_edges(edges)
        return tree, [rows[str(action)] for action in tree.actions]
    items, (join,) = item_paths(table, layout), layout.get("join", [None])
    paths = ((*path[:-1], label(path[-1])) for path in items) if integers else items
    return Hierarchy.from_paths(paths, join=join), list(items.values())


def labelled(text: str, integers: bool) -> Label:
    """Labels are text, unless ``integers`` asks for ``7`` (but never ``007``) to be a number."""
    return int(text) if integers and re.fullmatch("0|-?[1-9][0-9]*", text) else text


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
    nodes, above = ids(table, id_name), cells(table, parent_name)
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
        say(f"warning: {table.remark(loose[0], problem, loose[1:])}")
    return rows, parents


def describe(tree: Hierarchy) -> str:
    categories = len(tree.nodes) - len(tree.leaves) - (tree.nodes[0] == ())
    noun = "category" if categories == 1 else "categories"
    return f"{count(len(tree.leaves), 'item')} in {categories:,} {noun}"
