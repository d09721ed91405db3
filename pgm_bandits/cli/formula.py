"""``--formula``: which file has each of its columns, and the frames that it is compiled from."""

from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pgm_bandits.cli.files.catalogue import build_tree, labelled
from pgm_bandits.cli.files.numbers import read_numbers
from pgm_bandits.cli.files.opening import TableFile
from pgm_bandits.cli.files.paths import cells, ids
from pgm_bandits.cli.files.tables import TEXT, MissingColumn, RawTable, holds
from pgm_bandits.cli.options import CatalogueColumns, Columns
from pgm_bandits.formulas.syntax import parse

LEVEL = "level_{}"  # the column for a depth of the tree, from 1


class Items:
    """A catalogue's rows, with a column `LEVEL` for each depth of categories if it has a layout."""

    def __init__(self, table: RawTable, layout: CatalogueColumns, integers: bool = False) -> None:
        self.levels: list[str] = []
        self._id = (layout.get("id") or layout.get("levels") or [""])[-1]
        if layout.keys() == {"id"}:
            self.table, self.labels = table, [labelled(x, integers) for x in ids(table, self._id)]
            return
        tree, rows = build_tree(table, layout, integers=integers)
        nodes, table = list(tree.nodes), table.take(np.array(rows))
        paths = [nodes[leaf][:-1] for leaf in tree.leaves]
        self.levels = [LEVEL.format(j + 1) for j in range(max(map(len, paths)))]
        more = [pa.array(map(str, x), TEXT) for x in zip_longest(*paths, fillvalue="")]
        names, columns = self.levels + table.names, more + table.columns
        self.table, self.labels = replace(table, names=names, columns=columns), list(tree.actions)

    def key(self, formula: str, action: str) -> str:
        """What the formula calls an item: as the catalogue does, or else as the log does."""
        return next((x for x in parse(formula).columns if holds([self._id], [x])), action)

    def owns(self, name: str) -> bool:
        """Whether each item has one value of it. A report's other columns belong to its rows."""
        if not self.table.has(name):
            return False
        pairs = set(zip(self.labels, cells(self.table, name), strict=True))
        return len(pairs) == len(set(self.labels))

    def frame(self, key: str, is_number: dict[str, bool], decimal: str | None) -> pd.DataFrame:
        numeric = [name for name in is_number if is_number[name]]
        values: Any = read_numbers(self.table, numeric, decimal).T if numeric else []
        found: dict[str, Any] = dict(zip(numeric, values, strict=True))
        found |= {x: [c or None for c in cells(self.table, x)] for x in is_number if x not in found}
        return pd.DataFrame(found | {key: np.array(self.labels, object)})


def with_reward(formula: str, columns: Columns) -> Columns:
    """The formula's left side names the reward, and perhaps its trials."""
    parsed = parse(formula)
    return columns.overridden(reward=parsed.reward, trials=parsed.trials, failures=parsed.failures)


def with_context(formula: str, columns: Columns, items: Items, logs: list[TableFile]) -> Columns:
    """Whatever the catalogue does not settle is the log's context."""
    parsed, key = parse(formula), items.key(formula, columns.action)
    context = [name for name in parsed.columns if name != key and not items.owns(name)]
    for log in logs:
        if not holds(log.names, context):
            error = MissingColumn(log.path, log.names, [context])
            own = [name for name in items.table.names if items.owns(name)]
            error.add_note(f"The catalogue has one value for each item of {own[:30]}.")
            raise error
    texts = logs[0].text_columns(context)
    categories = [name for name in context if name in parsed.categories or name in texts]
    return replace(columns, context=context, categories=categories)


def usual_formula(columns: Columns, texts: list[str], items: Items) -> str:
    """The tree, and each context column both overall and within each top category."""
    top, terms = items.levels[:1], [f"(1 | {'/'.join([*items.levels, _name(columns.action)])})"]
    for name in columns.context:
        x = _name(name)
        if name in texts:
            terms += [f"(1 | {x})", *(f"(1 | {x}:{level})" for level in top)]
        else:
            terms += [x, *(f"(0 + {x} | {level})" for level in top)]
    return f"{_name(columns.reward)} ~ {' + '.join(terms)}"


def _name(column: str) -> str:
    return column if column.isidentifier() and column.isascii() else f"`{column}`"
