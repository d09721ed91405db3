"""Read a catalogue file, in any of its three layouts, into a `Hierarchy`."""

import re
import unicodedata
from pathlib import Path

from pgm_bandits.base.arrays import Label
from pgm_bandits.cli.files.items import plain
from pgm_bandits.cli.files.output import say
from pgm_bandits.cli.files.tables import Table, read_table
from pgm_bandits.cli.options import CatalogueColumns
from pgm_bandits.modelling.hierarchy import Hierarchy

SEPARATOR = ">"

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
    """The tree, and the layout that was given or else found from the usual column names.

    Labels are text, unless ``integers`` asks for ``7`` (but never ``007``) to be a number.
    """
    layouts = [layout] if layout else GUESSES
    wanted = [[name for names in each.values() for name in names] for each in layouts]
    try:
        table = read_table(path, wanted if layout else [wanted[0], wanted[2]], encoding)
    except ValueError as error:
        if layout is None and "has no column" in str(error):
            error.add_note("Name the catalogue's columns with --levels, --path or --parent.")
        raise
    layout = next(x for x, names in zip(layouts, wanted, strict=True) if all(map(table.has, names)))
    if not len(table):
        raise ValueError(f"{path} has a header and no items.")

    def label(text: str) -> Label:
        return int(text) if integers and re.fullmatch("0|-?[1-9][0-9]*", text) else text

    if "parent" in layout:
        edges = _edges(table, *layout["id"], *layout["parent"])
        return Hierarchy.from_edges((label(a) if a else None, label(b)) for a, b in edges), layout
    paths = _paths(table, layout)
    _check_paths(table, paths)
    return Hierarchy.from_paths((*path[:-1], label(path[-1])) for path in paths), layout


def _cells(table: Table, name: str) -> list[str]:
    return [plain(cell) for cell in table.text(name).tolist()]


def _ids(table: Table, name: str) -> list[str]:
    ids = _cells(table, name)
    if empty := [row for row, cell in enumerate(ids) if not cell]:
        raise table.error(empty[0], f"{name} is empty. Correct the row or remove it.", empty[1:])
    return ids


def _paths(table: Table, layout: CatalogueColumns) -> list[tuple[str, ...]]:
    if "levels" in layout:
        rows = list(zip(*(_cells(table, name) for name in layout["levels"]), strict=True))
        # A blank here could mean "as above", as merged cells leave it, or "no category".
        if headless := [i for i, row in enumerate(rows) if not row[0] and any(row)]:
            problem = (
                f"{layout['levels'][0]} is empty. Fill it in, or move the row's values left "
                "if it belongs at the top of the tree."
            )
            raise table.error(headless[0], problem, headless[1:])
    else:
        cells = _cells(table, *layout["path"])
        rows = [tuple(map(str.strip, cell.split(SEPARATOR))) for cell in cells]
    paths = [tuple(filter(None, row)) for row in rows]
    if "id" in layout:
        ids = _ids(table, *layout["id"])
        paths = [
            path if path[-1:] == (item,) else (*path, item)
            for path, item in zip(paths, ids, strict=True)
        ]
    if empty := [row for row, path in enumerate(paths) if not path]:
        raise table.error(empty[0], "the row names no item. Correct it or remove it.", empty[1:])
    return paths


def _rows_by_id(table: Table, ids: list[str]) -> dict[str, int]:
    rows: dict[str, int] = {}
    if again := [row for row, item in enumerate(ids) if rows.setdefault(item, row) != row]:
        item = ids[again[0]]
        problem = f"{item!r} is already on {table.place(rows[item])}. List each id once."
        raise table.error(again[0], problem, again[1:])
    return rows


def _check_paths(table: Table, paths: list[tuple[str, ...]]) -> None:
    categories: dict[tuple[str, ...], int] = {}
    for row, path in enumerate(paths):
        while (path := path[:-1]) and path not in categories:
            categories[path] = row
    if both := [row for row, path in enumerate(paths) if path in categories]:
        path = paths[both[0]]
        problem = (
            f"{path[-1]!r} is an item here and a category on {table.place(categories[path])}. "
            "Add the item that this row lacks, or remove the row."
        )
        raise table.error(both[0], problem, both[1:])
    _rows_by_id(table, [path[-1] for path in paths])
    _warn_of_lookalikes(table, categories)
    # A total or a footnote reads as such an item, and would be served.
    loose = [row for row, path in enumerate(paths) if len(path) == 1]
    if 0 < len(loose) < len(paths):
        problem = f"{paths[loose[0]][0]!r} is taken as an item in no category."
        say(f"warning: {table.remark(loose[0], problem, loose[1:])}")


def _warn_of_lookalikes(table: Table, categories: dict[tuple[str, ...], int]) -> None:
    """Sibling categories that differ only in case, spacing or punctuation are probably one."""
    first: dict[tuple[str, ...], tuple[str, ...]] = {}
    twins = []
    for path, row in categories.items():
        name = re.sub(r"[\s.,_-]", "", unicodedata.normalize("NFKC", path[-1])).casefold()
        if (other := first.setdefault((*path[:-1], name), path)) != path:
            twins.append((row, path, other))
    if twins:
        row, path, other = twins[0]
        problem = (
            f"{path[-1]!r} and {other[-1]!r}, on {table.place(categories[other])}, are taken as "
            "two categories. If they are one, spell them alike."
        )
        say(f"warning: {table.remark(row, problem, [twin[0] for twin in twins[1:]])}")


def _edges(table: Table, id_name: str, parent_name: str) -> list[tuple[str, str]]:
    ids, parents = _ids(table, id_name), _cells(table, parent_name)
    rows = _rows_by_id(table, ids)
    # pandas writes whole numbers as 1.0 in a column with blanks, which this one always has.
    parents = [x if x in rows or x.removesuffix(".0") not in rows else x[:-2] for x in parents]
    if orphans := [row for row, parent in enumerate(parents) if parent and parent not in rows]:
        problem = (
            f"{parent_name} is {parents[orphans[0]]!r}, which is no row's {id_name}. "
            f"Add that row, or leave {parent_name} empty at the top of the tree."
        )
        raise table.error(orphans[0], problem, orphans[1:])
    reached_from: dict[str, str] = {}
    for start in ids:
        node = start
        while node and node not in reached_from:
            reached_from[node] = start
            node = parents[rows[node]]
            if reached_from.get(node) == start:
                raise table.error(rows[node], f"{node!r} is its own ancestor. Break the cycle.")
    return list(zip(parents, ids, strict=True))
