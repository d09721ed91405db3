"""The one record of what a state has learned from files, so that each row counts once.

Rows that have a stamp are known one by one for a time (`records`). Every log is known as a whole
for good (`fingerprints`). The rows of a journal that the state follows are known by marks
(`served`). A likely overlap that none of these can resolve is an error.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from pgm_bandits.base.arrays import Arrays, Ints, nest, unnest
from pgm_bandits.base.remarks import caution, count, say
from pgm_bandits.logs import fingerprints, records, served
from pgm_bandits.logs.columns import Seen, split
from pgm_bandits.logs.fingerprints import Applied, Fingerprint
from pgm_bandits.logs.identity import Kind
from pgm_bandits.logs.reading import Log
from pgm_bandits.logs.records import Batch, Pairs
from pgm_bandits.logs.states import Notes
from pgm_bandits.tables.table import column_key

USUAL_DAYS = 90
MOST_GUESSED = 3_000_000  # records of rows whose ids the user did not name
MARKED_LOGS = 1000


@dataclass
class Changes:
    """What some logs would add to a state, or revise in it."""

    logs: list[Log] = field(default_factory=list)  # with only what is new in use
    revisions: list[Applied] = field(default_factory=list)
    has_new_log: bool = False  # else the job is being run again
    has_new_records: bool = False

    @property
    def n_rows(self) -> int:
        return sum(int(log.used.sum()) for log in self.logs)

    @property
    def n_revised(self) -> int:
        return sum(len(each.rows) for each in self.revisions)

    def __bool__(self) -> bool:
        return bool(self.has_new_log or self.has_new_records or self.revisions or self.n_rows)


class Ledger:
    """A working copy of a state's record, which `save` writes back."""

    def __init__(self, notes: Notes) -> None:
        self._notes, saved = notes, notes.read("applied")
        self._logs: list[Fingerprint] = saved.get("logs", [])
        arrays = unnest("applied", notes.attachments)
        self._batches = [*records.unpack(saved.get("batches", []), arrays)]
        if "events" in notes.attachments:
            by = [*map(column_key, split(notes.columns().event))]
            self._batches += records.from_events(notes.attachments["events"], by)
        self._undated: list[Fingerprint] = []
        self._pending: dict[int, tuple[Log, Ints]] = {}  # the rows of each new batch, by its id

    def exported(self) -> served.Exported:
        return served.Exported(self._batches)

    def rows_seen(self, log: Log) -> int:
        """How many of the log's rows the state has learned from, as far as it knows."""
        whole = [each["rows"] for each, _ in fingerprints.matches(log, self._logs)]
        found = records.on_record(log, log.used, self._batches) if log.identity else ()
        return max([sum(len(each.rows) for each in found if each.is_sure), *whole])

    def sift(self, logs: Iterable[Log], seen: Seen) -> Changes:
        """What the logs add to those before. They are recorded as applied."""
        changes = Changes()
        for log in logs:
            if len(log):
                self._sift(log, seen, changes)
            else:
                say(f"{log.path} has no rows.")
                changes.logs.append(log)
                changes.has_new_log = True
        return changes

    def _sift(self, log: Log, seen: Seen, changes: Changes) -> None:
        found = fingerprints.matches(log, self._logs)
        is_repeat = any(is_whole and x["rows"] == len(log) for x, is_whole in found)
        changes.has_new_log |= seen is Seen.APPLY or not is_repeat
        if _describes_items(log):
            log = replace(log, identity=None)
        if (is_served := served.learned_rows(self._notes.attachments, log, seen)).any():
            rows_served = count(int(is_served.sum()), "row")
            say(f"{log.path}: {rows_served} came from the journal, and will count once.")
            log = replace(log, used=log.used & ~is_served)
        is_new = log.used.copy()
        if seen is not Seen.APPLY or (log.identity and log.identity.is_given):
            earlier = list(fingerprints.applied_rows(log, found))
            for each in earlier:
                is_new[each.rows] = False
            if log.identity:
                self._by_rows(log, earlier, is_new, seen, changes)
            elif found:
                _announce(log, found[-1].earlier, is_new, seen)
                changes.revisions += _changed([x for x in earlier if x.amounts], seen)
        if seen is not Seen.APPLY:
            self._refuse_overlap(log, is_new)
        mark = fingerprints.fingerprint(log, is_new[-1] and not _has_half_an_id(log))
        changes.logs.append(added := replace(log, used=is_new))
        if not is_repeat:
            self._logs.append(mark)
            self._undated += [] if log.identity else [mark]
        if (
            log.identity
            and is_new.any()
            and (log.identity.is_given or is_new.sum() <= MOST_GUESSED)
        ):
            rows = np.flatnonzero(is_new)
            self._batches.append(batch := _batch(Applied(log, rows, {}, np.nan), mark["digest"]))
            self._pending[id(batch)] = added, rows

    def _by_rows(
        self, log: Log, earlier: list[Applied], is_new: np.ndarray, seen: Seen, changes: Changes
    ) -> None:
        """Strike from ``is_new`` the rows that are on record, and note those that have changed."""
        assert log.identity is not None
        if earlier:  # they may have left no record, or it may have been dropped
            is_missing = log.used & ~is_new
            for pairs in records.on_record(log, is_missing, self._batches):
                is_missing[pairs.rows] = False
            for each in earlier:
                if len(rows := each.rows[is_missing[each.rows]]):
                    self._batches.insert(0, _batch(each._replace(rows=rows)))
                    changes.has_new_records = True
        # Rows that are as they were in an older copy of this log must not undo a later revision.
        may_revise = log.used.copy() if log.identity.kind is Kind.NAMED else is_new.copy()
        for each in earlier:
            may_revise[each.rows] |= bool(each.amounts)
        is_open = log.used & ~records.copies(log)
        is_new &= is_open
        for pairs in records.on_record(log, is_open, self._batches):
            if not pairs.is_sure and seen is Seen.REFUSE and is_new[pairs.rows].any():
                problem = (
                    f"this looks like a row of {pairs.batch.name}, but may be another event. If "
                    "such rows are repeats, pass --seen skip. If they are new, pass --seen apply."
                )
                raise ValueError(log.remark(pairs.rows, problem))
            is_new[pairs.rows], pairs.batch.day = False, records.today()
            wanted = may_revise[pairs.rows]
            pairs = pairs._replace(rows=pairs.rows[wanted], places=pairs.places[wanted])
            self._revise(log, pairs, is_new, seen, changes)
        if known := int((log.used & ~is_new).sum()):
            names = " and ".join([*log.identity.ids, *log.identity.times])
            say(f"{log.path}: {count(known, 'row')} came before, by {names}, and will count once.")

    def _revise(
        self, log: Log, pairs: Pairs, is_new: np.ndarray, seen: Seen, changes: Changes
    ) -> None:
        batch, rows, places, _ = pairs
        now = log.amounts(rows)
        old = {x: batch.columns[x][places] for x in batch.columns if x not in records.HASHES}
        if batch.setting == "setting":
            old = {role: np.ones(len(rows)) for role in now} | old
        decay = np.nan if batch.decay is None else batch.decay
        if pending := self._pending.get(id(batch)):  # which has only to give way to the later row
            added, own = pending
            is_changed = _differs(now | old, now)
            added.used[own[places[is_changed]]], is_new[rows[is_changed]] = False, True
            self._pending[id(batch)] = added, own[added.used[own]]
            batch.keep(added.used[own])
        elif revised := _changed([Applied(log, rows, now | old, decay)], seen):
            changes.revisions += revised
            for role in old:
                values = np.array(batch.columns.get(role, np.ones(len(batch))), float)
                values[places] = now.get(role, 1.0)
                batch.columns[role] = values

    def _refuse_overlap(self, log: Log, is_new: np.ndarray) -> None:
        by = log.identity and log.identity.by
        compared = {batch.digest for batch in self._batches if batch.by == by}
        others = [each for each in self._logs if each["digest"] not in compared]
        if is_new.any() and (name := fingerprints.overlapped(log, is_new, others)):
            remedy = "Remove the rows that they share, or export a column of times or ids"
            if log.identity:
                remedy = (
                    f"Its rows are not on record. Give {name} as it was then, ahead of this log, "
                    "and name the rows' ids with --event so that all are kept"
                )
            raise ValueError(
                f"{log.path} seems to overlap {name}, which was applied before. {remedy}. If the "
                "rows are all new, pass --seen apply."
            )

    def save(self, log_decay: float) -> None:
        """Call it after any decay, since that does not touch the new rows."""
        for mark in self._undated:
            mark["decay"] = log_decay
        for mark in self._logs[:-MARKED_LOGS]:
            mark.pop("sample", None)
            mark.pop("runs", None)
        oldest = records.today() - self._notes.read("habits").get("expire", USUAL_DAYS)
        kept, room = [], MOST_GUESSED
        for batch in reversed([each for each in self._batches if each.day >= oldest]):
            if id(batch) in self._pending:
                batch.decay = log_decay
            room -= 0 if batch.is_given else len(batch)
            if len(batch) and (batch.is_given or room >= 0):
                kept.append(batch)
        entries, arrays = records.pack(reversed(kept))
        self._notes.write("applied", {"logs": self._logs, "batches": entries})
        attachments = self._notes.attachments
        for name in [x for x in attachments if x == "events" or x.startswith("applied/")]:
            del attachments[name]
        attachments |= nest("applied", arrays)


def _batch(applied: Applied, digest: str | None = None) -> Batch:
    log, rows, amounts, decay = applied
    assert log.identity is not None
    columns = {key: log.get(key, rows) for key in ("stamp", "setting")}
    columns |= amounts or log.amounts(rows)
    by, is_given, known = log.identity.by, log.identity.is_given, None if np.isnan(decay) else decay
    batch = Batch(log.path.name, digest, by, is_given, records.today(), known, columns)
    if served.is_export(log):
        columns["item"], batch.latest = served.item_hashes(log, rows), served.latest_time(log, rows)
    return batch


def _describes_items(log: Log) -> bool:
    """Whether what looked like a stamp is the item's own id or date, which all its rows share."""
    if log.identity is None or log.identity.kind is not Kind.GUESSED:
        return False
    rows = np.flatnonzero(log.used[:10_000])
    stamp, item = log.get("stamp", rows), log.get("item", rows)
    n_items, n_pairs, n_stamps = (len(np.unique(x)) for x in (item, item ^ stamp, stamp))
    return n_stamps > 1 and n_pairs == n_items < 0.75 * len(rows)


def _has_half_an_id(log: Log) -> bool:
    """Whether an unfinished last line has another row's id, and so adds no event of its own."""
    if not (log.file.source.ends_in_mid_line and log.identity and log.identity.is_given):
        return False
    return log.among("stamp", log.get("stamp", np.array([len(log) - 1]))).sum() > 1


def _announce(log: Log, earlier: Fingerprint, is_new: np.ndarray, seen: Seen) -> None:
    """Rows with nothing to tell them apart may be the same on two days, so the user decides."""
    n = earlier["rows"]
    which = "its" if n == len(log) else "its first"
    fact = f"{log.path}: {which} {count(n, 'row')} came before, in {earlier['name']}."
    if seen is Seen.REFUSE:
        raise ValueError(
            f"{fact} Pass --seen skip to leave out what was already applied, "
            "or --seen apply to count it again."
        )
    late = int(is_new[:n].sum())
    say(f"{fact} Skipped{f', but for {late:,} whose item was unknown then' * bool(late)}.")


def _differs(old: Arrays, now: Arrays) -> np.ndarray:
    return np.any([values != now.get(role, 1.0) for role, values in old.items()], axis=0)


def _changed(applied: list[Applied], seen: Seen) -> list[Applied]:
    """The rows among these whose amounts are others now."""
    found = []
    for log, rows, old, decay in applied:
        if not (is_changed := _differs(old, log.amounts(rows))).any():
            continue
        if not np.isnan(decay):
            old = {role: values[is_changed].astype(float) for role, values in old.items()}
            found.append(Applied(log, rows[is_changed], old, decay))
            continue
        problem = "this row has changed, but what it weighs is no longer on record to revise it."
        message = log.remark(rows[is_changed], problem)
        if seen is Seen.REFUSE:
            raise ValueError(f"{message} Fit again, or pass --seen skip to leave it as it was.")
        caution(f"{message} It counts as it was.")
    return found
