"""A saved agent, and what was typed about it, as the agent takes it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgm_bandits.base.arrays import Label
from pgm_bandits.cli.options import numbers
from pgm_bandits.logs.columns import split
from pgm_bandits.tables.labels import plain

if TYPE_CHECKING:
    from pgm_bandits.agent.hierts import HierTS


def load(path: Path, model: str | None = None, seed: int | None = None) -> "HierTS":
    from pgm_bandits.logs.models import load_state

    return load_state(path, model, seed)


def context(agent: "HierTS", text: str | None) -> Any:
    """``--context``. A name that is repeated gives a value for each slot."""
    from pgm_bandits.logs.states import Notes

    notes, cells = Notes.of(agent), split(text)
    spec, names = notes.context, notes.columns().context
    given: dict[Any, list[str]] = {}
    if names and any("=" in cell for cell in cells):
        for name, _, value in (cell.partition("=") for cell in cells):
            given.setdefault(name.strip(), []).append(plain(value))
    elif len(cells) == spec.width:
        names = names or list(range(spec.width))  # type: ignore[arg-type]
        given = {name: [plain(cell)] for name, cell in zip(names, cells, strict=False)}
    is_whole = given.keys() == set(names) and len(given) == spec.width
    if not is_whole or (len(cells) != spec.width and not spec.names):
        form = ",".join([f"{name}=X" for name in names] or ["X"] * spec.width)
        raise ValueError(
            f"this model needs --context {form}" if spec.width else "this model takes no --context"
        )
    if not spec.names:
        return numbers([given[name][0] for name in names], "--context") or None
    fields = {
        name: [x or None for x in given[name]] if category else numbers(given[name], "--context")
        for name, category in zip(names, spec.categories, strict=True)
    }
    return {name: values if len(values) > 1 else values[0] for name, values in fields.items()}


def category(agent: "HierTS", text: str) -> tuple[Label, ...]:
    """The path ``A > B``, with numbers where the tree has them."""
    from pgm_bandits.agent.hierts import learner_of

    path, tree = tuple(map(plain, text.split(">"))), learner_of(agent).compiled.hierarchy
    if tree is None or not any(part.lstrip("-").isdecimal() for part in path):
        return path
    whole = (path, (*map(str, tree.nodes[0]), *path))  # a named root may be left out
    return next((node for node in tree.nodes if tuple(map(str, node)) in whole), path)
