"""Recognise the rows of a log that were applied before, by fingerprints kept in the state."""

from dataclasses import dataclass, field, replace
from typing import Any, NotRequired, TypedDict

import numpy as np

from pgm_bandits.base.arrays import Arrays
from pgm_bandits.cli.events import USUAL_DAYS, Applied, Events
from pgm_bandits.cli.files.hashing import Hashes
from pgm_bandits.cli.files.log_files import UNKNOWN, LogFile
from pgm_bandits.cli.files.output import count, say
from pgm_bandits.cli.options import Seen
from pgm_bandits.cli.overlap import overlapped, sample_of

SHORTEST_PREFIX = 20  # rows; two logs may well begin alike for fewer, by chance
SAMPLES_KEPT = 200  # logs


class LastLine(TypedDict):
    """A line that had no end, so that its writer may not have finished it."""

    digest: str  # of the rows above
    cells: list[float] | None  # the reward, the item's hash and other numbers, if it was applied


class Fingerprint(TypedDict):
    """What a state remembers of a log, to know it if it comes again."""

    name: str
    rows: int
    digest: str  # the sum of the rows' hashes, so their order does not matter
    decay: NotRequired[float]  # the agent's `log_decay`, if all these rows were applied just then
    skipped: NotRequired[list[str]]  # hashes of the unknown items, whose rows are still to apply
    sample: NotRequired[list[str]]  # hashes of some rows, less their rewards
    last: NotRequired[LastLine]


Match = tuple[Fingerprint, bool]  # and whether its last line is still as it was


@dataclass
class Changes:
    """What some logs would add to a state, or revise in it."""

    logs: list[LogFile] = field(default_factory=list)  # with only what is new in use
    revisions: list[Applied] = field(default_factory=list)
    has_new_log: bool = False  # else the job is being run again
    has_new_records: bool = False

    @property
    def n_rows(self) -> int:
        return sum(int(log.used.sum()) for log in self.logs)

    @property
    def n_revised(self) -> int:
        return sum(len(each.rows) for each in self.revisions)


class History:
    """A view of the state's memory and its attachments."""

    def __init__(self, memory: dict[str, Any], attachments: Arrays | None = None) -> None:
        self._applied: list[Fingerprint] = memory.setdefault("logs", [])
        self._events = Events(attachments or {}, memory.get("expire", USUAL_DAYS))
        self._undated: list[Fingerprint] = []

    def rows_seen(self, log: LogFile) -> int:
        return max((each["rows"] for each, _ in self._matches(log)), default=0)

    def sift(self, logs: list[LogFile], seen: Seen) -> Changes:
        """What the logs add to those before. They are recorded as applied."""
        changes, has_events = Changes(), any(log.columns.event for log in logs)
        for log in logs if has_events else []:  # before any of these is on record
            is_new, earlier = _split(log, self._matches(log), with_rows=True)
            changes.has_new_records |= any([self._events.adopt(each) for each in earlier])
            if seen is not Seen.APPLY:
                self._check_overlap(log, is_new & ~self._events.has(log))
        for log in logs:
            matches, fingerprint = self._matches(log), self._fingerprint(log)
            is_repeat = any(is_whole and x["rows"] == len(log) for x, is_whole in matches)
            changes.has_new_log |= seen is Seen.APPLY or not is_repeat
            if not has_events:
                is_new, _ = _split(log, matches)
                if seen is not Seen.APPLY:
                    changes.revisions += _skip(log, is_new, *matches[-1], seen) if matches else []
                    self._check_overlap(log, is_new)
                    log = replace(log, used=log.used & is_new)
                self._undated.append(fingerprint)
            changes.logs.append(log)
            if not len(log):
                say(f"{log.path} has no rows.")
            elif not is_repeat:
                self._applied.append(fingerprint)
        if has_events:
            changes.logs, changes.revisions = self._events.sift(logs)
        changes.revisions = [x for x in map(_of_known_weight, changes.revisions) if len(x.rows)]
        return changes

    def save(self, attachments: Arrays, log_decay: float) -> None:
        """Call it after any decay, since that does not touch the new rows."""
        self._events.save(attachments, log_decay)
        for each in self._undated:
            each["decay"] = log_decay
        for each in self._applied[:-SAMPLES_KEPT]:
            each.pop("sample", None)

    def _matches(self, log: LogFile) -> list[Match]:
        """The logs that this one is or has grown from, shortest first."""
        n = len(log)
        possible = [x for x in self._applied if x["rows"] == n or SHORTEST_PREFIX <= x["rows"] < n]
        digests = _digests(log, [x["rows"] - cut for x in possible for cut in (0, 1)])
        whole = [(x, True) for x in possible if x["digest"] == digests[x["rows"]]]
        cut = [
            (x, False)
            for x in possible
            if x["rows"] >= SHORTEST_PREFIX and x["digest"] != digests[x["rows"]]
            if "last" in x and x["last"]["digest"] == digests[x["rows"] - 1]
        ]
        return sorted(cut + whole, key=lambda match: match[0]["rows"])

    def _check_overlap(self, log: LogFile, is_new: np.ndarray) -> None:
        sampled = [each for each in self._applied if "sample" in each]
        i = overlapped(log, is_new, [_unhex(x["sample"]) for x in sampled]) if sampled else None
        if i is None:
            return
        name = sampled[i]["name"]
        fact = f"{log.path} seems to overlap {name}, which was applied before"
        if log.columns.event:
            raise ValueError(
                f"{fact}, without --event or so long ago that its events expired. Give {name} as "
                "it was then, ahead of this log. To count the rows again, pass --seen apply."
            )
        say(
            f"warning: {fact}, so the rows that they share now count twice. With --event "
            "COLUMN, a repeated row changes nothing and a new reward replaces the old one."
        )

    def _fingerprint(self, log: LogFile) -> Fingerprint:
        n = len(log)
        digests = _digests(log, [max(n - 1, 0), n])
        found: Fingerprint = {"name": log.path.name, "rows": n, "digest": digests[n]}
        if not log.used.all():
            found["skipped"] = _hex(
                np.unique(log.get("item", log.among("code", np.array([UNKNOWN]))))
            )
        if len(sample := sample_of(log)):
            found["sample"] = _hex(sample)
        if n and log.file.source.ends_in_mid_line:
            cells = _cells(log, n - 1)
            if log.columns.event:  # half an id may be another's, and then it added no event
                alike = log.among("event", log.get("event", np.array([n - 1])))
                cells = None if len(alike) > 1 or self._events.has(log)[-1] else cells
            found["last"] = {"digest": digests[n - 1], "cells": cells}
        return found


def _split(
    log: LogFile, matches: list[Match], with_rows: bool = False
) -> tuple[np.ndarray, list[Applied]]:
    """A mask of the rows that no matching log applied, and if asked, the rows that each did.

    Rows that were skipped, and whose item is known now, are struck off as about to be applied.
    """
    is_new, start, earlier = np.ones(len(log), bool), 0, []
    for each, is_whole in matches:
        half = None if is_whole else each["last"]["cells"]
        end = each["rows"] - (not is_whole and half is None)
        is_new[start:end] = False
        if skipped := each.get("skipped"):
            waiting = log.among("item", _unhex(skipped))
            waiting = waiting[(start <= waiting) & (waiting < end)]
            is_new[waiting] = True
            each["skipped"] = _hex(np.unique(log.get("item", waiting[~log.used[waiting]])))
            if log.used[waiting].any():
                each.pop("decay", None)
        if with_rows and len(rows := start + np.flatnonzero((log.used & ~is_new)[start:end])):
            reward = log.get(f"number {log.columns.reward}", rows)
            if half and rows[-1] == end - 1:
                reward[-1] = half[0]
            earlier.append(
                Applied(log, rows, reward, np.full(len(rows), each.get("decay", np.nan)))
            )
        start = max(start, end)
    return is_new, earlier


def _skip(
    log: LogFile, is_new: np.ndarray, earlier: Fingerprint, is_whole: bool, seen: Seen
) -> list[Applied]:
    """Announce the rows that came before, and correct one that was applied half written."""
    n = earlier["rows"]
    which = "its" if n == len(log) else "its first"
    fact = f"{log.path}: {which} {count(n, 'row')} came before, in {earlier['name']}."
    if seen is Seen.REFUSE:
        raise ValueError(
            f"{fact} Pass --seen skip to leave out what was already applied, "
            "or --seen apply to count it again."
        )
    late = int((log.used & is_new)[:n].sum())
    say(f"{fact} Skipped{f', but for {late:,} whose item was unknown then' * bool(late)}.")
    old, now = None if is_whole else earlier["last"]["cells"], _cells(log, n - 1)
    if old is None or old == now:
        return []
    decay = earlier.get("decay", np.nan) if now and now[1:] == old[1:] else np.nan
    return [Applied(log, np.array([n - 1]), np.array(old[:1]), np.array([decay]))]


def _of_known_weight(revision: Applied) -> Applied:
    log, rows, reward, decay = revision
    if (is_unknown := np.isnan(decay)).any():
        problem = (
            "this row has changed since it was applied, and too little is on record to revise it, "
            "so it counts as it stood then."
        )
        say(f"warning: {log.remark(rows[is_unknown], problem)}")
    return Applied(log, rows[~is_unknown], reward[~is_unknown], decay[~is_unknown])


def _cells(log: LogFile, row: int) -> list[float] | None:
    reward, *others = (f"number {name}" for name in log.columns.numeric())
    cells = [log.get(key, np.array([row])).item() for key in (reward, "item", *others)]
    return cells if log.used[row] else None


def _digests(log: LogFile, lengths: list[int]) -> dict[int, str]:
    """The digest of the first ``n`` rows, for each ``n``."""
    digests, total = {0: f"{0:016x}"}, 0
    for at, hashes in log.parts("row") if lengths else ():
        sums = hashes.cumsum() + np.uint64(total)
        digests |= {n: f"{sums[n - 1 - at.start]:016x}" for n in lengths if at.start < n <= at.stop}
        total = sums[-1] if len(sums) else total
    return digests


def _hex(hashes: Hashes) -> list[str]:
    return [f"{value:016x}" for value in hashes.tolist()]


def _unhex(texts: list[str]) -> Hashes:
    return np.array([int(text, 16) for text in texts], np.uint64)
