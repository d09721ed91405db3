"""The state file as a snapshot: it holds the evidence, and its place in the journal.

Replicas write the file, and so do users, as when they change the catalogue. The *edition* tells
the two apart. A snapshot names the edition that it continues, in a header that any other writer
leaves out; a file that names none is a new edition, called after its contents.
"""

import gzip
import hashlib
import io
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from pgm_bandits.agent.hierts import HierTS, learner_of, state_of
from pgm_bandits.agent.storage import archive, contents
from pgm_bandits.base.arrays import Arrays, unnest
from pgm_bandits.logs.served import MARKS, PLACE, Marks
from pgm_bandits.service.journal import RowChange

_ASIDE_AT_ONCE = 5000


@dataclass
class Place:
    """What some evidence holds of one journal."""

    lesson: int = 0  # the last that it has learned
    mark: str | None = None  # that lesson's
    age: float = 0.0  # the half-lives by which it has decayed since the journal began
    # What the model could not take, as gzipped lines of JSON: there may be millions of rows.
    waiting: bytearray = field(default_factory=bytearray)
    n_waiting: int = 0
    # A user may decay the file too. That touches the rows up to the latest that it had learned.
    latest: float = 0.0
    log_decay: float = 0.0  # the learner's, when this place was saved
    discounts: list[list[float]] = field(default_factory=list)  # [[latest, log factor], ...]
    marks: Marks = field(default_factory=Marks)  # by which `update` knows its rows in an export

    @classmethod
    def within(cls, attachments: Arrays, journal: str) -> "Place":
        if (saved := attachments.get(PLACE + journal)) is None:
            return cls()
        text, _, waiting = saved.tobytes().partition(b"\n")
        fields = json.loads(text)
        listed = fields.pop("aside", [])  # as release 0.2 saved them
        place = cls(**fields, waiting=bytearray(waiting))
        place.set_aside(listed)
        place.marks = Marks.within(attachments, journal, place.latest)
        return place

    def attach(self, agent: HierTS, journal: str) -> None:
        """Have it saved with the agent."""
        learner = learner_of(agent)
        fields: dict[str, Any] = vars(self) | {"log_decay": learner.log_decay}
        waiting, marks = fields.pop("waiting"), fields.pop("marks")
        text = json.dumps(fields).encode() + b"\n" + waiting
        learner.attachments[PLACE + journal] = np.frombuffer(text, np.uint8)
        learner.attachments[MARKS + journal] = marks.as_array()

    def set_aside(self, changes: list[RowChange]) -> None:
        if changes:
            self.waiting += gzip.compress(json.dumps(changes).encode() + b"\n")
            self.n_waiting += len(changes)

    def take_back(self) -> Iterator[list[RowChange]]:
        """What was set aside, in order and a batch at a time."""
        waiting, self.waiting, self.n_waiting = self.waiting, bytearray(), 0
        batch: list[RowChange] = []
        for line in gzip.GzipFile(fileobj=io.BytesIO(waiting)):
            batch += (RowChange(*each) for each in json.loads(line))
            if len(batch) >= _ASIDE_AT_ONCE:
                yield batch
                batch = []
        yield batch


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
            with state.learner.lock:
                place.attach(agent, journal)
                packed = contents.pack(state)
            packed.header["edition"] = edition
            # `HierTS.save` takes no lock, and what it has written meanwhile must stand.
            archive.write(path, packed, unless=lambda: stamp_of(path) != stamp)
    except Timeout:
        return
