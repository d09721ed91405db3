"""A small record of each event, so that a repeat changes nothing and a new reward revises it."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints
from pgm_bandits.cli.files.log_files import LogFile

USUAL_DAYS = 90

# `decay` is the agent's `log_decay` when the event was applied: NaN if unknown, inf until `save`.
RECORD = np.dtype(
    [("event", "u8"), ("setting", "u4"), ("day", "i4"), ("reward", "f8"), ("decay", "f8")]
)


class Applied(NamedTuple):
    """Rows of a log that were applied before, with the rewards that they had then."""

    log: LogFile
    rows: Ints
    reward: Floats
    decay: Floats


def today() -> int:
    return int(time.time() // 86_400)


class Events:
    """The records, sorted by the hash of their ids."""

    def __init__(self, attachments: Arrays, days: int = USUAL_DAYS) -> None:
        self._records, self._days = attachments.get("events", np.empty(0, RECORD)), days
        if self._records.dtype != RECORD:
            raise ValueError("the state's record of events is damaged; restore it from a backup")

    def has(self, log: LogFile) -> np.ndarray:
        """A mask of the log's rows whose event is on record."""
        return self._find(log.get("event", np.arange(len(log)))) >= 0

    def adopt(self, earlier: Applied) -> bool:
        """Record rows that were applied but left no record. Returns whether there were any."""
        records = _records_of(earlier.log, earlier.rows)
        records["reward"], records["decay"] = earlier.reward, earlier.decay
        records = records[_last_of_each(records["event"])]
        self._insert(records := records[self._find(records["event"]) < 0])
        return bool(len(records))

    def sift(self, logs: list[LogFile]) -> tuple[list[LogFile], list[Applied]]:
        """The logs with each new event's last row in use, and the rows that revise old ones."""
        rows = [np.flatnonzero(log.used) for log in logs]
        which, row = np.repeat(range(len(logs)), [*map(len, rows)]), np.concatenate(rows)
        incoming = np.concatenate([*map(_records_of, logs, rows)])
        last = _last_of_each(incoming["event"])
        at = self._find(incoming["event"][last])
        new, again, at = last[at < 0], last[at >= 0], at[at >= 0]
        old = self._records[at]
        self._records["day"][at], self._records["reward"][at] = today(), incoming["reward"][again]
        self._insert(incoming[new])

        is_other = self._records["setting"][self._find(incoming["event"])] != incoming["setting"]
        if is_other.any():
            i = which[is_other.argmax()]
            problem = (
                f"another row has the same {logs[i].columns.event}, but not the same item, "
                "context, weight and trials. Only a reward can be revised. If these are two "
                "events, name the columns that tell them apart, as in --event id,position."
            )
            raise ValueError(logs[i].remark(row[is_other & (which == i)], problem))

        changed = np.flatnonzero(old["reward"] != incoming["reward"][again])
        changed = changed[np.argsort(again[changed])]
        fresh, revisions = [], []
        for i, log in enumerate(logs):
            used = np.zeros(len(log), bool)
            used[row[new[which[new] == i]]] = True
            fresh.append(replace(log, used=used))
            if len(own := changed[which[again[changed]] == i]):
                revisions.append(
                    Applied(log, row[again[own]], old["reward"][own], old["decay"][own])
                )
        return fresh, revisions

    def save(self, attachments: Arrays, log_decay: float) -> None:
        """Keep the events that have been in a log lately."""
        records = self._records[self._records["day"] >= today() - self._days]
        records["decay"][records["decay"] == np.inf] = log_decay
        if len(self._records):
            attachments["events"] = records

    def _find(self, ids: np.ndarray) -> Ints:
        """Their places, with -1 where there is none."""
        known = np.ascontiguousarray(self._records["event"])
        at = known.searchsorted(ids)
        return np.where(known.take(at, mode="clip") == ids, at, -1) if len(known) else at - 1

    def _insert(self, records: np.ndarray) -> None:
        at = self._records["event"].searchsorted(records["event"])
        self._records = np.insert(self._records, at, records)


def _records_of(log: LogFile, rows: Ints) -> np.ndarray:
    records = np.empty(len(rows), RECORD)
    records["event"], records["setting"] = log.get("event", rows), log.get("setting", rows)
    records["reward"] = log.get(f"number {log.columns.reward}", rows)
    records["day"], records["decay"] = today(), np.inf
    return records


def _last_of_each(ids: np.ndarray) -> Ints:
    """The place of each distinct id's last occurrence, in the ids' sorted order."""
    return len(ids) - 1 - np.unique(ids[::-1], return_index=True)[1]
