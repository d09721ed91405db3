"""The priors that ``compare`` ranks, each made as ``fit`` would make it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pgm_bandits.base.arrays import Label
from pgm_bandits.cli.checking import rows_of
from pgm_bandits.cli.files.catalogue import build_tree, read_rows
from pgm_bandits.cli.files.log_files import LogFile, LogReader
from pgm_bandits.cli.files.opening import open_table
from pgm_bandits.cli.files.output import say
from pgm_bandits.cli.formula import Items, usual_formula, with_context, with_reward
from pgm_bandits.cli.options import CatalogueColumns, Columns, Decimal
from pgm_bandits.cli.priors import Start, formula_prior_for, prior_for
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.formulas.syntax import parse
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.posterior import inference_of


@dataclass
class Candidates:
    catalogue: Path
    logs: list[Path]
    columns: Columns
    formulas: list[str]
    family: str | None
    encoding: str | None
    decimal: Decimal | None
    skip_unknown: bool

    def __post_init__(self) -> None:
        rewards = [with_reward(formula, self.columns) for formula in self.formulas]
        if any(other != rewards[0] for other in rewards):
            raise ValueError("the formulas must all have the same left side, to be compared.")
        if rewards:
            self.columns, self.family = rewards[0], self.family or parse(self.formulas[0]).family
        self._files = [open_table(log, self.columns.names(), self.encoding) for log in self.logs]
        self._texts = self._files[0].text_columns(self.columns.context)

    def read(
        self, layouts: Mapping[str, CatalogueColumns | None], by_id: CatalogueColumns, seed: int
    ) -> dict[str, tuple[Compiled, Rows]]:
        """Each tree, each formula and the flat model, with its own reading of the logs."""
        tables = {name: read_rows(self.catalogue, x, self.encoding) for name, x in layouts.items()}
        items = Items(
            *next(iter(tables.values()), None) or read_rows(self.catalogue, by_id, self.encoding)
        )
        flat = copy.copy(items)
        flat.levels = []
        tree = Hierarchy.from_paths((label,) for label in dict.fromkeys(items.labels))
        makers = {
            name: partial(self._usual, Items(*table), build_tree(*table)[0])
            for name, table in tables.items()
        }
        makers |= {formula: partial(self._of_formula, formula, items) for formula in self.formulas}
        makers["flat"] = partial(self._usual, flat, tree)
        found = {}
        for number, (name, make) in enumerate(makers.items(), 1):
            say(f"Candidate {number} of {len(makers)}: {name}")
            start = make(seed)
            compiled = inference_of(start.prior).compiled
            found[name] = compiled, rows_of(compiled, start.logs, [None] * len(start.logs))
        return found

    def _usual(self, items: Items, tree: Hierarchy, seed: int) -> Start:
        if self._texts:
            return self._of_formula(usual_formula(self.columns, self._texts, items), items, seed)
        return prior_for(tree, self.columns, self._read, self.family, {}, seed=seed)

    def _of_formula(self, formula: str, items: Items, seed: int) -> Start:
        columns = with_context(formula, self.columns, items, self._files)
        return formula_prior_for(
            items, columns, self._read, formula, self.family, seed=seed, decimal=self.decimal
        )

    def _read(self, labels: Sequence[Label], columns: Columns) -> list[LogFile]:
        reader = LogReader(labels, columns, self.decimal, self.skip_unknown)
        return [reader.read(file) for file in self._files]
