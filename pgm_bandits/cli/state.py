"""State files: what the command line remembers in them, and loading and locking them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pgm_bandits as pb
from pgm_bandits.agent.storage import archive
from pgm_bandits.base.errors import NeedsModel
from pgm_bandits.cli import options
from pgm_bandits.cli.files.output import say
from pgm_bandits.modelling import hierarchy


def memory(agent: "pb.HierTS") -> dict[str, Any]:
    """Our part of the metadata: how the files are read, the model, and the `History`."""
    return agent.metadata.setdefault("cli", {})


def saved_memory(path: Path) -> dict[str, Any]:
    """`memory`, without loading the agent."""
    return archive.read_metadata(path).get("cli", {})


def is_state(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" and not path.suffix.lower().startswith((".xl", ".ods"))


def load(path: Path, model: str | None = None, seed: int | None = None) -> "pb.HierTS":
    """The model's name inside the file is only ever shown. Code runs if the user names it."""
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


def context_values(agent: "pb.HierTS", text: str | None) -> list[float] | None:
    """The numbers in ``--context``, in the model's order."""
    from pgm_bandits.agent.hierts import learner_of

    width = learner_of(agent).compiled.structure.context_dim or 0
    names = memory(agent).get("columns", {}).get("context", [])
    cells = options.names(text)
    if names and any("=" in cell for cell in cells):
        given = {name.strip(): value for name, _, value in (x.rpartition("=") for x in cells)}
        cells = [given[name] for name in names] if given.keys() == set(names) else []
    if len(cells) != width or len(options.names(text)) != width:
        form = ",".join([f"{name}=X" for name in names] or ["X"] * width)
        raise ValueError(
            f"this model needs --context {form}" if width else "this model takes no --context"
        )
    return options.numbers(cells, "--context") or None
