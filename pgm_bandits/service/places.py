"""A state's place in a journal, which is saved with its evidence."""

import gzip
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgm_bandits.agent.hierts import HierTS, learner_of
from pgm_bandits.base.arrays import Arrays
from pgm_bandits.logs.served import MARKS, PLACE, Marks
from pgm_bandits.service.journal import RowChange
from pgm_bandits.service.traffic import ROW, Traffic

_TRAFFIC = "traffic_"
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
    edits: int = 0  # of the catalogue, that it has applied
    traffic: Traffic = field(default_factory=Traffic)
    name: str | None = None  # of its model in the database

    @property
    def progress(self) -> tuple[int, int, float]:
        return self.lesson, self.edits, self.age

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
        if _TRAFFIC + journal in attachments:
            place.traffic = Traffic(attachments[_TRAFFIC + journal].view(ROW))
        return place

    def attach(self, agent: HierTS, journal: str) -> None:
        """Have it saved with the agent."""
        learner = learner_of(agent)
        fields: dict[str, Any] = vars(self) | {"log_decay": learner.log_decay}
        waiting, marks, traffic = map(fields.pop, ("waiting", "marks", "traffic"))
        text = json.dumps(fields).encode() + b"\n" + waiting
        learner.attachments[PLACE + journal] = np.frombuffer(text, np.uint8)
        learner.attachments[MARKS + journal] = marks.as_array()
        learner.attachments[_TRAFFIC + journal] = traffic.rows().view(np.uint8)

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
