"""The state file as a snapshot: it holds the evidence, and its place in the journal.

Replicas write the file, and so do users, as when they change the catalogue. The *edition* tells
the two apart. A snapshot names the edition that it continues, in a header that any other writer
leaves out; a file that names none is a new edition, called after its contents.
"""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from pgm_bandits.agent.hierts import HierTS, state_of
from pgm_bandits.agent.storage import archive, contents
from pgm_bandits.base.arrays import unnest
from pgm_bandits.service.journal import RowChange


@dataclass
class Place:
    """What some evidence holds of one journal."""

    lesson: int = 0  # the last that it has learned
    age: float = 0.0  # the half-lives by which it has decayed since the journal began
    aside: list[RowChange] = field(default_factory=list)  # what the model could not take
    # A user may decay the file too. That touches the rows up to the latest that it had learned.
    latest: float = 0.0
    log_decay: float = 0.0  # the learner's, when this place was saved
    discounts: list[list[float]] = field(default_factory=list)  # [[latest, log factor], ...]

    @classmethod
    def within(cls, attachments: Mapping[str, Any], journal: str) -> "Place":
        if (saved := attachments.get(_key(journal))) is None:
            return cls()
        fields = json.loads(saved.tobytes())
        return cls(**fields | {"aside": [*map(RowChange._make, fields["aside"])]})


def _key(journal: str) -> str:
    return f"journal_{journal}"


def saved_place(path: Path, journal: str) -> Place:
    return Place.within(unnest("attachments", archive.read(path).arrays), journal)


def edition_of(path: Path) -> str:
    with path.open("rb") as file, archive.damage_named(path), zipfile.ZipFile(file) as entries:
        checksums = str([entry.CRC for entry in entries.infolist()]).encode()
        own = hashlib.blake2b(checksums, digest_size=6).hexdigest()
        return json.loads(entries.read("header.json")).get("edition", own)


def stamp_of(path: Path) -> tuple[int, ...]:
    """It changes with every write."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


def write(path: Path, agent: HierTS, edition: str, journal: str, place: Place) -> None:
    """Save, unless the file is busy, is of another edition, or has come as far already."""
    try:
        with FileLock(f"{path.resolve()}.lock", timeout=0):  # which `fit` and `update` hold
            stamp, saved = stamp_of(path), saved_place(path, journal)
            is_ahead = (place.lesson, place.age) > (saved.lesson, saved.age)
            if not is_ahead or edition_of(path) != edition:
                return
            state = state_of(agent)
            text = json.dumps(vars(place) | {"log_decay": state.learner.log_decay})
            with state.learner.lock:
                state.learner.attachments[_key(journal)] = np.frombuffer(text.encode(), np.uint8)
                packed = contents.pack(state)
            packed.header["edition"] = edition
            # `HierTS.save` takes no lock, and what it has written meanwhile must stand.
            archive.write(path, packed, unless=lambda: stamp_of(path) != stamp)
    except Timeout:
        return
