"""Recognise the rows of a log that were applied before, by fingerprints kept in the state."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.cli.files.hashing import Hashes
from pgm_bandits.cli.files.log_files import UNKNOWN, LogFile
from pgm_bandits.cli.files.output import count, say
from pgm_bandits.cli.files.tables import column_key
from pgm_bandits.cli.options import Seen

SHORTEST_PREFIX = 20  # rows; two logs may well begin alike for fewer, by chance
SAMPLED = 12  # rows at each end of a log, and as many between
SAMPLES_KEPT = 200  # logs
LONG_AGO = -1  # the batch of a row whose decay since is not known


class LastLine(TypedDict):
    """A line that had no end, so that its writer may not have finished it."""

    digest: str  # of the rows above
    cells: list[float] | None  # the item's hash and the numbers, if the row was applied


class Fingerprint(TypedDict):
    name: str
    rows: int
    digest: str  # the sum of the rows' hashes, so their order does not matter
    batch: NotRequired[int]  # which command applied it
    skipped: NotRequired[list[str]]  # hashes of the unknown items, whose rows are still to apply
    sample: NotRequired[list[str]]  # hashes of some rows, less their rewards
    last: NotRequired[LastLine]
    has_events: NotRequired[bool]


class Revision(NamedTuple):
    """Rows of a log that were applied before, in these batches, with other rewards."""

    log: LogFile
    rows: Ints
    old: Floats
    batch: Ints


@dataclass
class Changes:
    logs: list[LogFile] = field(default_factory=list)  # with only what is new in use
    revisions: list[Revision] = field(default_factory=list)
    earlier: list[Revision] = field(default_factory=list)  # for --event: rows that came before
    has_new_log: bool = False  # else the job is being run again

    @property
    def n_rows(self) -> int:
        return sum(int(log.used.sum()) for log in self.logs)


class History:
    """A view of the state's memory. Each command that writes the state makes one batch."""

    def __init__(self, memory: dict[str, Any]) -> None:
        self._applied: list[Fingerprint] = memory.setdefault("logs", [])
        self._decays: list[float] = memory.setdefault("decays", [])  # just before each batch
        self.batch = len(self._decays)

    def close(self, decay: float) -> None:
        self._decays.append(decay)
        for each in self._applied[:-SAMPLES_KEPT]:
            each.pop("sample", None)

    def weights(self, batch: Ints) -> Floats:
        """After `close`, what decay has left of a row of each batch. NaN for `LONG_AGO`."""
        left = np.cumprod([1.0, *self._decays[:0:-1]])[::-1]
        return np.append(left, np.nan)[batch]

    def rows_seen(self, log: LogFile) -> int:
        return max((each["rows"] for each, _ in self._matches(log)), default=0)

    def sift(self, logs: list[LogFile], seen: Seen) -> Changes:
        """What the logs add to those before. Their fingerprints are recorded."""
        changes = Changes()
        for log in logs:
            matches, fingerprint = self._matches(log), self._fingerprint(log)
            latest, is_whole = matches[-1] if matches else (None, False)
            is_new = self._unapplied(log, matches, changes)
            if log.columns.event:
                self._check_overlap(log, is_new, seen)
            elif seen is not Seen.APPLY:
                if latest:
                    _announce(log, latest, seen, int((log.used & is_new)[: latest["rows"]].sum()))
                if latest and not is_whole:
                    changes.revisions += _complete_last_line(log, latest)
                self._check_overlap(log, is_new, seen)
                log = replace(log, used=log.used & is_new)
            changes.logs.append(log)
            if not len(log):
                say(f"{log.path} has no rows.")
            is_repeat = latest is not None and is_whole and latest["rows"] == len(log)
            changes.has_new_log |= seen is Seen.APPLY or not is_repeat
            if len(log) and not is_repeat:
                self._applied.append(fingerprint)
        return changes

    def _matches(self, log: LogFile) -> list[tuple[Fingerprint, bool]]:
        """The logs that this one is or has grown from, shortest first; and if in full."""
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

    def _unapplied(
        self, log: LogFile, matches: list[tuple[Fingerprint, bool]], changes: Changes
    ) -> np.ndarray:
        """A mask of the rows that no matching log applied. Those of known items count as done."""
        is_new, start = np.ones(len(log), bool), 0
        for each, is_whole in matches:
            end = each["rows"] - (not is_whole and each["last"]["cells"] is None)
            is_new[start:end] = False
            if skipped := each.get("skipped"):
                waiting = _among(log, "item", _unhex(skipped))
                waiting = waiting[(start <= waiting) & (waiting < end)]
                is_new[waiting] = True
                each["skipped"] = _hex(np.unique(log.get("item", waiting[~log.used[waiting]])))
            if log.columns.event and each.get("batch") != self.batch:
                rows = start + np.flatnonzero((log.used & ~is_new)[start:end])
                batch = LONG_AGO if each.get("has_events") else each.get("batch", LONG_AGO)
                rewards = log.rows(rows).reward
                if not is_whole and len(rows) and rows[-1] == each["rows"] - 1:
                    rewards[-1] = (each["last"]["cells"] or rewards[-2:])[1]
                changes.earlier.append(Revision(log, rows, rewards, np.full(len(rows), batch)))
                each["has_events"] = True
            start = max(start, end)
        return is_new

    def _check_overlap(self, log: LogFile, is_new: np.ndarray, seen: Seen) -> None:
        """Look for rows that came before in another log, whatever their rewards are now."""
        event = log.columns.event
        sampled = [
            x for x in self._applied if "sample" in x and not (event and x.get("has_events"))
        ]
        if not sampled or seen is Seen.APPLY:
            return
        rows = _alone(log, np.concatenate([_unhex(each["sample"]) for each in sampled]))
        found = log.get("key", rows[is_new[rows]])
        for each in reversed(sampled):
            hit = np.isin(_unhex(each["sample"]), found)
            # Ids that start again in each file give a few scattered hits. An overlap gives a run.
            ends = (end[:4].all() or end[:SAMPLED].sum() >= 8 for end in (hit, hit[::-1]))
            if not (any(ends) or hit.mean() > 0.5):
                continue
            fact = f"{log.path} seems to overlap {each['name']}, which was applied before"
            if event:
                raise ValueError(
                    f"{fact} without --event. To record its events, give {each['name']} as it was "
                    "then to `update --event`. To count the rows again, pass --seen apply."
                )
            say(
                f"warning: {fact}, so the rows that they share now count twice. With --event "
                "COLUMN, a repeated row changes nothing and a new reward replaces the old one."
            )
            return

    def _fingerprint(self, log: LogFile) -> Fingerprint:
        n = len(log)
        digests = _digests(log, [max(n - 1, 0), n])
        found: Fingerprint = {"name": log.path.name, "rows": n, "digest": digests[n]}
        found["batch"] = self.batch
        if not log.used.all():
            unknown = np.flatnonzero(np.concatenate([x == UNKNOWN for _, x in log.parts("code")]))
            found["skipped"] = _hex(np.unique(log.get("item", unknown)))
        if len(sample := _sample(log)):
            found["sample"] = _hex(sample)
        if n and log.file.source.ends_in_mid_line:
            cells = _cells(log, n - 1) if log.used[-1] else None
            found["last"] = {"digest": digests[n - 1], "cells": cells}
        if log.columns.event:
            found["has_events"] = True
        return found


def _announce(log: LogFile, earlier: Fingerprint, seen: Seen, late: int) -> None:
    which = "its" if earlier["rows"] == len(log) else "its first"
    fact = f"{log.path}: {which} {count(earlier['rows'], 'row')} came before, in {earlier['name']}."
    if seen is Seen.REFUSE:
        raise ValueError(
            f"{fact} Pass --seen skip to leave out what was already applied, "
            "or --seen apply to count it again."
        )
    say(f"{fact} Skipped{f', but for {late:,} whose item was unknown then' * bool(late)}.")


def _complete_last_line(log: LogFile, earlier: Fingerprint) -> list[Revision]:
    """Correct the row that was applied while its line was half written."""
    rows, old = np.array([earlier["rows"] - 1]), earlier["last"]["cells"]
    if old is None or _cells(log, rows[0]) == old:
        return []
    problem = "this line was half written when it was applied, and counts as it stood then."
    say(f"warning: {log.remark(rows, problem)}")
    return []


def _cells(log: LogFile, row: int) -> list[float]:
    keys = ["item", *(f"number {name}" for name in log.columns.numeric())]
    return [log.get(key, np.array([row])).item() for key in keys]


def _digests(log: LogFile, lengths: list[int]) -> dict[int, str]:
    """The digest of the first ``n`` rows, for each ``n``."""
    digests, total = {0: f"{0:016x}"}, 0
    for at, hashes in log.parts("row") if lengths else ():
        sums = hashes.cumsum() + np.uint64(total)
        digests |= {n: f"{sums[n - 1 - at.start]:016x}" for n in lengths if at.start < n <= at.stop}
        total = sums[-1] if len(sums) else total
    return digests


def _sample(log: LogFile) -> Hashes:
    """The keys of a few rows, if an unused column, such as a time or an id, tells rows apart."""
    roles = map(column_key, ["", log.columns.action, *log.columns.numeric()])
    n = len(log)
    if not n or not set(map(column_key, log.file.names)) - set(roles):
        return np.empty(0, np.uint64)
    ends = np.arange(min(SAMPLED, n))
    rows = np.unique([*ends, *np.linspace(0, n - 1, SAMPLED + 2, dtype=int), *(n - 1 - ends)])
    rows = rows[log.used[rows]]
    if log.columns.trials:  # an ad that was not shown has the same row every day
        rows = rows[log.get(f"number {log.columns.trials}", rows) > 0]
    distinct = np.intersect1d(rows, _alone(log, log.get("key", rows)))
    return log.get("key", distinct if len(distinct) >= max(4, 0.75 * len(rows)) else rows[:0])


def _among(log: LogFile, key: str, wanted: Hashes) -> Ints:
    """The rows whose hash is one of ``wanted``."""
    found = (pc.is_in(hashes, pa.array(wanted)) for _, hashes in log.parts(key))
    return np.flatnonzero(np.concatenate([np.asarray(mask) for mask in found]))


def _alone(log: LogFile, keys: Hashes) -> Ints:
    """The rows that have one of these keys, and share it with no other row."""
    rows = _among(log, "key", keys)
    _, first, counts = np.unique(log.get("key", rows), return_index=True, return_counts=True)
    return np.sort(rows[first[counts == 1]])


def _hex(hashes: Hashes) -> list[str]:
    return [f"{value:016x}" for value in hashes.tolist()]


def _unhex(texts: list[str]) -> Hashes:
    return np.array([int(text, 16) for text in texts], np.uint64)
