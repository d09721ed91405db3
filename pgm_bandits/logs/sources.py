"""Open a catalogue and its logs, and settle how their columns name the items.

Only the top of a log is read here, and nothing slow is imported, so a wrong name fails at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pgm_bandits.base.remarks import say
from pgm_bandits.logs.columns import EXPORT, Columns, Reading, split
from pgm_bandits.tables.catalogue import Catalogue
from pgm_bandits.tables.opening import TableFile
from pgm_bandits.tables.paths import Layout, RepeatedLabel
from pgm_bandits.tables.table import MissingColumn, holds
from pgm_bandits.tables.text import InputFile

KINDS = ("category", "number")  # that may follow a context's name, as in store:category


def open_log(
    path: Path, columns: Columns, encoding: str | None = None, more: Sequence[str] = ()
) -> TableFile:
    """A file with these columns and ``more``, or a journal's export."""
    source, usual = InputFile(path, encoding), [*columns.names(), *more]
    whole = [columns.action, *usual[len(split(columns.action)) :]]  # a name may hold a comma
    try:
        return TableFile(source, [usual, whole, [*EXPORT, *columns.context, *more]])
    except MissingColumn:  # name only what the usual log lacks
        return TableFile(source, [usual])


def open_catalogue(
    path: Path, given: Layout, encoding: str | None, usual: Layout | None = None
) -> Catalogue:
    """Column names that are given replace the ``usual`` ones, and so does a join."""
    usual, named = usual or {}, given.keys() - {"join"}
    layout = {role: x for role, x in usual.items() if role == "join" or not named} | given
    if "parent" in named or (named == {"id"} and usual.keys() != {"id"}):
        layout = {"id": ["id"], "parent": ["parent_id"]} | layout
    return Catalogue.read(InputFile(path, encoding), layout)


def with_reward(columns: Columns, formula: str | None) -> Columns:
    """A formula's left side names the reward, and perhaps its trials."""
    if formula is None:
        return columns
    from pgm_bandits.formulas.syntax import parse

    parsed = parse(formula)
    return columns.overridden(reward=parsed.reward, trials=parsed.trials, failures=parsed.failures)


@dataclass(frozen=True)
class Sources:
    """What a model is made from."""

    catalogue: Catalogue
    files: Sequence[TableFile]
    columns: Columns
    reading: Reading
    formula: str | None
    kinds: dict[str, str]  # of the context's columns, where the user has said

    @classmethod
    def open(
        cls, catalogue: Path, layout: Layout, logs: Sequence[Path], columns: Columns,
        reading: Reading, formula: str | None = None,
    ) -> "Sources":  # fmt: skip
        parts = [name.rpartition(":") for name in columns.context]
        kinds = {name: kind for name, _, kind in parts if name and kind in KINDS}
        context = [x[0] if x[0] in kinds else "".join(x) for x in parts]
        columns = with_reward(replace(columns, context=context), formula)
        files = [open_log(log, columns, reading.encoding) for log in logs]
        action, usual = split(columns.action), Layout()
        if formula:  # whose own terms give the categories
            usual = {"levels": action} if len(action) > 1 else {"id": action}
        found = open_catalogue(catalogue, layout, reading.encoding, usual)
        return cls(found, files, columns, reading, formula, kinds).with_whole_paths()

    def with_whole_paths(self) -> "Sources":
        """Where names repeat, as ad groups' do, both files know an item by all its columns."""
        layout, named = self.catalogue.layout, split(self.columns.action)
        path = [*dict.fromkeys(layout.get("levels", []) + layout.get("id", []))]
        is_in_logs = bool(self.files) and all(holds(file.names, path) for file in self.files)
        (join,) = layout.get("join", ["/"])
        if len(path) < 2 or not is_in_logs or not holds(path[-1:], named[-1:]):
            return replace(self, columns=replace(self.columns, join=join))
        if len(named) == 1:
            try:  # the one column may be enough
                labels = set(self.catalogue.tree.actions)
                if "join" not in layout or labels & {*self.files[0].top.text(named[0]).tolist()}:
                    return self
            except RepeatedLabel:
                say(f"Names repeat, so an item is known by {' and '.join(path)} together.")
        catalogue = replace(self.catalogue, layout=layout | {"join": [join]})
        columns = replace(self.columns, action=",".join(path), join=join)
        return replace(self, catalogue=catalogue, columns=columns)
