"""State files: what the command line remembers in them, and loading and locking them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pgm_bandits as pb
from pgm_bandits.agent.storage import archive
from pgm_bandits.base.errors import NeedsModel
from pgm_bandits.cli import options
from pgm_bandits.cli.files.output import say
from pgm_bandits.modelling import hierarchy
from pgm_bandits.modelling.contexts import ContextSpec


def memory(agent: "pb.HierTS") -> dict[str, Any]:
    """Our part of the metadata: how the files are read, the model, and the `History`."""
    return agent.metadata.setdefault("cli", {})


def saved_memory(path: Path) -> dict[str, Any]:
    """`memory`, without loading the agent. A model that names its columns fills in for it."""
    header = archive.read_header(path)
    with archive.damage_named(path):
        found, settings = {}, header.get("preset", {}).get("settings", {})
        if "formula" in settings:
            found["columns"] = {x: settings[x] for x in ("action", "reward", "trials", "failures")}
            found["catalogue"] = {"id": [settings["action"]]}
        found |= header["metadata"].get("cli", {})
        spec = ContextSpec.from_json(header.get("context"))
        columns = options.Columns(**found.get("columns", {})).for_context(spec)
        return found | {"columns": asdict(columns)}


def saved_columns(path: Path) -> options.Columns:
    """The columns that the state's logs usually have."""
    return options.Columns(**saved_memory(path)["columns"])


def is_state(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" and not path.suffix.lower().startswith((".xl", ".ods"))


def load(path: Path, model: str | None = None, seed: int | None = None) -> "pb.HierTS":
    """The model's name inside the file is only ever shown. Code runs if the user names it."""
    from pgm_bandits.cli.compiling import announce_compiling

    announce_compiling()
    if model is not None:
        from pgm_bandits.cli.models import load_model

        function, _, _ = load_model(model, _saved_tree(path))
        return pb.HierTS.load(path, model=function, seed=seed)
    try:
        return pb.HierTS.load(path, seed=seed)
    except NeedsModel:
        name = saved_memory(path).get("model")
        origin = f" It was fitted with {name!r}." if name else ""
        message = f"{path} needs its model's code: pass --model FILE.py:FUNCTION.{origin}"
        raise NeedsModel(message) from None


def _saved_tree(path: Path) -> hierarchy.Hierarchy | None:
    from pgm_bandits.agent.storage.model import saved_tree

    contents = archive.read(path)
    with archive.damage_named(path):
        return saved_tree(contents)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Let one writer in at a time. Readers need no lock, since a save is atomic."""
    from filelock import FileLock, Timeout

    target = path.resolve()
    if not target.parent.is_dir():
        raise ValueError(f"{path}: the folder {path.parent} does not exist")
    lock = FileLock(target.with_name(f"{target.name}.lock"))
    try:
        lock.acquire(timeout=1.0)
    except Timeout:
        say(f"Waiting for another command that is writing {path} ...")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def context_values(agent: "pb.HierTS", text: str | None) -> Any:
    """``--context``, as the agent takes it. A name that is repeated gives a value for each slot."""
    from pgm_bandits.agent.hierts import learner_of

    spec, cells = learner_of(agent).compiled.structure.context, options.names(text)
    names = list(spec.names) or memory(agent).get("columns", {}).get("context", [])
    given: dict[Any, list[str]] = {}
    if names and any("=" in cell for cell in cells):
        for name, _, value in (cell.partition("=") for cell in cells):
            given.setdefault(name.strip(), []).append(value.strip())
    elif len(cells) == spec.width:
        names = names or list(range(spec.width))
        given = {name: [cell] for name, cell in zip(names, cells, strict=False)}
    is_whole = given.keys() == set(names) and len(given) == spec.width
    if not is_whole or (len(cells) != spec.width and not spec.names):
        form = ",".join([f"{name}=X" for name in names] or ["X"] * spec.width)
        raise ValueError(
            f"this model needs --context {form}" if spec.width else "this model takes no --context"
        )
    if not spec.names:
        return options.numbers([given[name][0] for name in names], "--context") or None
    fields = {
        name: given[name] if category else options.numbers(given[name], "--context")
        for name, category in zip(names, spec.categories, strict=True)
    }
    return {name: values if len(values) > 1 else values[0] for name, values in fields.items()}
