"""``--under`` and ``--values``, as an agent takes them."""

from pathlib import Path

from pgm_bandits.agent.hierts import HierTS, learner_of
from pgm_bandits.base.arrays import Label
from pgm_bandits.cli import state
from pgm_bandits.cli.files.items import LabelReader, plain


def category(agent: HierTS, text: str) -> tuple[Label, ...]:
    """The path ``A > B``, with numbers where the tree has them."""
    path, tree = tuple(map(plain, text.split(">"))), learner_of(agent).compiled.hierarchy
    if tree is None or not any(part.lstrip("-").isdecimal() for part in path):
        return path
    whole = (path, (*map(str, tree.nodes[0]), *path))  # a named root may be left out
    return next((node for node in tree.nodes if tuple(map(str, node)) in whole), path)


def values(agent: HierTS, reference: str, skip_unknown: bool) -> dict[Label, float]:
    """``FILE:COLUMN`` by item. The file names its items as the logs or the catalogue do."""
    from pgm_bandits.cli.files.numbers import read_numbers
    from pgm_bandits.cli.files.opening import TableFile
    from pgm_bandits.cli.files.text import InputFile

    file, _, name = reference.rpartition(":")
    if not file:
        raise ValueError(f"--values takes FILE:COLUMN, such as items.csv:price, not {reference!r}")
    memory = state.memory(agent)
    layout, action = memory.get("catalogue") or {}, memory.get("columns", {}).get("action")
    recipe = learner_of(agent).compiled.recipe
    keys = [
        action or (recipe and recipe.settings.get("action")) or "action",
        *(layout.get("id") or layout.get("levels", [])[-1:]),
    ]
    table = TableFile(InputFile(Path(file)), [[key, name] for key in dict.fromkeys(keys)]).whole()
    cells, labels = (
        table.text(next(filter(table.has, keys))).to_pylist(),
        LabelReader(agent.actions),
    )
    found: dict[Label, float] = {}
    for row, value in enumerate(read_numbers(table, [name])[:, 0].tolist()):
        if (code := labels.code(cells[row])) < 0:
            if not skip_unknown:
                problem = labels.problem(cells[row])
                raise table.error(row, f"{problem} To leave it out, pass --skip-unknown.")
        elif found.setdefault(agent.actions[code], value) != value:
            raise table.error(row, f"{cells[row]!r} has another {name} above. Keep one.")
    return found
