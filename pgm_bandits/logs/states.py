"""State files: what they remember of their logs, and taking turns to write them."""

import copy
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

import pgm_bandits as pb
from pgm_bandits.agent.storage import archive
from pgm_bandits.base.arrays import Arrays
from pgm_bandits.base.remarks import say
from pgm_bandits.logs.columns import Columns
from pgm_bandits.modelling.contexts import ContextSpec


@dataclass
class Notes:
    """JSON among an agent's attachments, since its metadata is the user's to fill or replace.

    ``habits`` says how its files are read: their ``columns``, the ``catalogue``'s layout, the
    ``model`` and ``method`` that were asked for, the days until records ``expire``, and the
    ``largest`` values allowed. ``applied`` belongs to the `Ledger`.
    """

    attachments: Arrays = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)  # where 0.2 kept both, under "cli"
    settings: dict[str, Any] = field(default_factory=dict)  # of a preset or a formula
    context: ContextSpec = field(default_factory=ContextSpec)

    @classmethod
    def of(cls, agent: "pb.HierTS") -> "Notes":
        from pgm_bandits.agent.hierts import learner_of

        learner = learner_of(agent)
        recipe, context = learner.compiled.recipe, learner.compiled.structure.context
        return cls(learner.attachments, agent.metadata, recipe.settings if recipe else {}, context)

    @classmethod
    def saved(cls, path: Path) -> "Notes":
        """The habits alone, without the wait for the agent."""
        header = archive.read_header(path)
        with archive.damage_named(path), np.load(path) as arrays:
            found = (
                {"habits": arrays["attachments/habits"]} if "attachments/habits" in arrays else {}
            )
            settings = header.get("preset", {}).get("settings", {})
            context = ContextSpec.from_json(header.get("context"))
        return cls(found, header["metadata"], settings, context)

    def read(self, name: str) -> dict[str, Any]:
        if name in self.attachments:
            return json.loads(self.attachments[name].tobytes())
        old = copy.deepcopy(self.metadata.get("cli", {}))
        applied = {"logs": old.pop("logs", [])}
        if applied["logs"] and "columns" in old:
            old["columns"]["by_spelling"] = True
        return applied if name == "applied" else old

    def write(self, name: str, content: dict[str, Any]) -> None:
        both = {each: self.read(each) for each in ("habits", "applied") if "cli" in self.metadata}
        self.metadata.pop("cli", None)
        for each, value in (both | {name: content}).items():
            self.attachments[each] = np.frombuffer(json.dumps(value).encode(), np.uint8)

    def remember(self, **habits: Any) -> None:
        """None leaves a habit as it is."""
        given = {name: value for name, value in habits.items() if value is not None}
        self.write("habits", self.read("habits") | given)

    def columns(self) -> Columns:
        """Those that the logs usually have. A model that names its columns fills in for them."""
        roles = ("action", "reward", "trials", "failures") if "formula" in self.settings else ()
        names = self.read("habits").get("columns") or {x: self.settings[x] for x in roles}
        return Columns(**names).for_context(self.context)

    def context_names(self) -> tuple[str, ...]:
        """A context that is read by position has its log's names, or else made-up ones."""
        names, width = self.columns().context, self.context.width
        return tuple(names if len(names) == width else (f"context_{j}" for j in range(width)))

    def layout(self) -> dict[str, list[str]]:
        """That of the catalogue, as far as it is known."""
        own = {"id": [self.settings["action"]]} if "formula" in self.settings else {}
        return self.read("habits").get("catalogue") or own


def is_state(path: Path) -> bool:
    """A pipe is not looked into, since it can be read only once."""
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    return "header.json" in zipfile.ZipFile(path).namelist()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Let one writer in at a time. Readers need no lock, since a save is atomic."""
    if not path.resolve().parent.is_dir():
        raise ValueError(f"{path}: the folder {path.parent} does not exist")
    lock = FileLock(f"{path.resolve()}.lock")
    try:
        lock.acquire(timeout=1.0)
    except Timeout:
        say(f"Waiting for another command that is writing {path} ...")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def editing(path: archive.FilePath, **options: Any) -> Iterator["pb.HierTS"]:
    """Load a saved agent, and save it when the block ends, unless that is with an error.

    Meanwhile commands and servers wait for their turn to write the file, so nothing is lost.
    ``options`` are those of `HierTS.load`.
    """
    Path(path).stat()  # fail before leaving a lock file beside a mistyped name
    with locked(Path(path)):
        agent = pb.HierTS.load(path, **options)
        yield agent
        agent.save(path)
