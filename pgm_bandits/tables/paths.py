"""The items of a catalogue that gives a path on each row, in one column or in several."""

import re
import unicodedata

from pgm_bandits.base.remarks import caution, say
from pgm_bandits.tables.table import RawTable

SEPARATOR = ">"
ID_AND_PATH = re.compile(r"(\S*[\d/]\S*?)(?:\s+[-–—]\s|\s*:\s|\s*\t)\s*(\S.*)")

# Column names under "levels", "path" or "parent", and perhaps "id"; and perhaps a "join".
Layout = dict[str, list[str]]
TextPath = tuple[str, ...]
FirstRows = dict[TextPath, int]  # each path's first row


class RepeatedLabel(ValueError):
    """Items in two categories have the same name."""


def split_ids(texts: list[str]) -> tuple[list[str], list[str]]:
    """The ids and paths of ``12 - A > a1`` or ``id/12 : A > a1``. No ids unless all have one."""
    found, paths = [], []
    for text in texts:
        if not (match := ID_AND_PATH.fullmatch(text)):
            return [], texts
        found.append(match[1])
        paths.append(match[2])
    tops = {path.partition(SEPARATOR)[0].strip() for path in paths}
    # "10 - Audio > hp-1" and "10 - Audio > hp-2" are two items in a numbered category.
    return (found, paths) if len(set(found)) == len(texts) > len(tops) else ([], texts)


def item_paths(table: RawTable, layout: Layout) -> FirstRows:
    """Each item's path and row, in the file's order. Rows with children are categories."""
    rows = _parts(table, layout)
    paths = [row if all(row) else tuple(filter(None, row)) for row in rows]
    if "id" in layout:
        paths = _with_ids(table, paths, table.ids(*layout["id"]).to_pylist())
    if empty := [row for row, path in enumerate(paths) if not path]:
        raise table.error(empty[0], "the row names no item. Correct it or remove it.", empty[1:])
    # A shop's variant rows repeat the item, and leave its categories blank.
    bare = [row for row, path in enumerate(paths) if len(path) == 1 and not rows[row][0]]
    placed = {path[-1] for path in paths if len(path) > 1} if bare else set()
    variants = {row for row in bare if paths[row][0] in placed}
    if "levels" in layout:
        _check_top_level(table, layout["levels"][0], rows, variants)
    first: FirstRows = {}
    for row, path in enumerate(paths):
        if row not in variants:
            first.setdefault(path, row)
    categories = _categories(first)
    items = {path: row for path, row in first.items() if path not in categories}
    if "join" not in layout:
        _check_labels(table, items, has_ids="id" in layout)
    _warn_of_lookalikes(table, categories)
    _warn_of_several_categories(table, categories)
    is_short = "levels" in layout and "id" not in layout
    _warn_of_strays(table, items, {r for r, x in enumerate(rows) if is_short and not x[-1]})
    return items


def _parts(table: RawTable, layout: Layout) -> list[TextPath]:
    if "levels" in layout:
        return list(zip(*(table.text(name).to_pylist() for name in layout["levels"]), strict=True))
    found, texts = split_ids(table.text(*layout["path"]).to_pylist())
    if found:
        say(table.remark(0, f"taking {found[0]!r}, and its like below, as no part of the path."))
    return [tuple(map(str.strip, text.split(SEPARATOR))) for text in texts]


def _with_ids(table: RawTable, paths: list[TextPath], names: list[str]) -> list[TextPath]:
    """An id is an item in its row's category, unless every node has a row of its own."""
    distinct = dict.fromkeys(paths, 0)
    is_taxonomy = False
    if len(distinct) >= max(3, 0.95 * len(paths)) and () not in distinct:
        inner = _categories(distinct)
        is_taxonomy = sum(path in distinct for path in inner) > 0.9 * len(inner)
    if is_taxonomy:
        say(
            f"{table.path} has a row for each category, so the rows without children are the items."
        )
        return [x if x in inner else (*x[:-1], name) for x, name in zip(paths, names, strict=True)]
    rows = list(zip(paths, names, strict=True))
    filled = {x for x, name in rows if x[-1:] != (name,)}
    # A path may end in its own id. But item 7 may as well lie in category 7, among others.
    is_whole = (x[-1:] == (name,) and not (x in filled and name.isdecimal()) for x, name in rows)
    return [x if whole else (*x, name) for (x, name), whole in zip(rows, is_whole, strict=True)]


def _categories(rows: FirstRows) -> FirstRows:
    """Every path that another extends, with the first row under it."""
    categories: FirstRows = {}
    for path, row in rows.items():
        while (path := path[:-1]) and path not in categories:
            categories[path] = row
    return categories


def _check_top_level(table: RawTable, name: str, rows: list[TextPath], variants: set[int]) -> None:
    """A blank here could mean "as above", as merged cells leave it, or "no category"."""
    if blank := [i for i, row in enumerate(rows) if not row[0] and any(row) and i not in variants]:
        problem = (
            f"{name} is empty. Fill it in, or move the row's values left "
            "if it belongs at the top of the tree."
        )
        raise table.error(blank[0], problem, blank[1:])


def _check_labels(table: RawTable, items: FirstRows, *, has_ids: bool) -> None:
    first: dict[str, int] = {}
    again = [
        (row, path[-1]) for path, row in items.items() if first.setdefault(path[-1], row) != row
    ]
    if again:
        row, label = again[0]
        problem = (
            f"{label!r} is already on {table.place(first[label])}, in another category. Keep one, "
            f"or pass {'' if has_ids else '--id COLUMN to label items by their ids, or '}"
            "--join / to label them by their whole paths."
        )
        raise RepeatedLabel(table.remark(row, problem, [other for other, _ in again[1:]]))


def _warn_of_strays(table: RawTable, items: FirstRows, short: set[int]) -> None:
    """A total, a footnote or an empty category reads as an item, and would be served."""
    loose: dict[int, TextPath] = {row: path for path, row in items.items() if len(path) == 1}
    lacking = {row: path for path, row in items.items() if row in short and len(path) > 1}
    is_ragged = len(items) // 2 < len(lacking) < len(items)
    for strays, is_usual, why in [
        (loose, len(loose) == len(items), "in no category"),
        (lacking, is_ragged, "although its last level is empty"),
    ]:
        if strays and not is_usual:
            row, *more = strays
            problem = f"{strays[row][-1]!r} is taken as an item {why}."
            caution(table.remark(row, problem, more))


def _warn_of_several_categories(table: RawTable, categories: FirstRows) -> None:
    """WooCommerce files an item twice as ``A > B, C > D``."""
    tops = {path[0] for path in categories}
    if lists := [x for x in categories if tops.intersection(x[-1].split(", ")[1:])]:
        problem = (
            f"{lists[0][-1]!r} is taken as one category. If the row lists several, keep only one."
        )
        rows = list(dict.fromkeys(categories[path] for path in lists))
        caution(table.remark(rows[0], problem, rows[1:]))


def _warn_of_lookalikes(table: RawTable, categories: FirstRows) -> None:
    """Sibling categories that differ only in case, spacing or punctuation are probably one."""
    first: dict[TextPath, TextPath] = {}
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
        caution(table.remark(row, problem, [twin[0] for twin in twins[1:]]))
