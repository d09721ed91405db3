"""What a state remembers of each log as a whole, for as long as the state lasts.

A digest shows that a log has come again, or has grown. A few marks show that another log overlaps
it, though not which rows they share.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from pgm_bandits.base.arrays import Arrays, Ints
from pgm_bandits.base.remarks import caution
from pgm_bandits.logs.columns import split
from pgm_bandits.logs.identity import Hashes, hash_rows
from pgm_bandits.logs.reading import UNKNOWN, Log
from pgm_bandits.tables.table import holds

SHORTEST_PREFIX = 20  # rows; two logs may well begin alike for fewer, by chance
SAMPLED = 12  # rows at each end of a log, and as many between
STRETCH = 1 << 16  # rows, in which runs are looked for at a time
DOUBLINGS = 5  # so that a run holds 32 changes of the reward


class LastLine(TypedDict):
    """A line that had no end, so that its writer may not have finished it."""

    digest: str  # of the rows above
    cells: list[float] | None  # the reward, the item's hash and other numbers, if it was applied


class Fingerprint(TypedDict):
    """A log that was applied. Its hashes are in hexadecimal."""

    name: str
    rows: int
    digest: str  # the sum of the rows' hashes, so their order does not matter
    decay: NotRequired[float]  # the agent's `log_decay`, if all these rows were applied just then
    skipped: NotRequired[list[str]]  # the unknown items, whose rows are still to apply
    sample: NotRequired[list[str]]  # marks: some rows, less their rewards
    runs: NotRequired[list[str]]  # marks: some runs of rows, in their order
    last: NotRequired[LastLine]


class Applied(NamedTuple):
    """Rows of a log that were applied before, with the amounts that they had then."""

    log: Log
    rows: Ints
    amounts: Arrays
    decay: float  # the agent's `log_decay` then, or NaN if it is not known


class Match(NamedTuple):
    """An earlier log that a log is, or has grown from."""

    earlier: Fingerprint
    is_whole: bool  # else its last line has changed since


def matches(log: Log, applied: list[Fingerprint]) -> list[Match]:
    """Shortest first."""
    n = len(log)
    possible = [x for x in applied if x["rows"] == n or SHORTEST_PREFIX <= x["rows"] < n]
    digests = _digests(log, [x["rows"] - cut for x in possible for cut in (0, 1)])
    whole = [Match(x, True) for x in possible if x["digest"] == digests[x["rows"]]]
    cut = [
        Match(x, False)
        for x in possible
        if x["rows"] >= SHORTEST_PREFIX and x["digest"] != digests[x["rows"]]
        if "last" in x and x["last"]["digest"] == digests[x["rows"] - 1]
    ]
    return sorted(cut + whole, key=lambda match: match.earlier["rows"])


def applied_rows(log: Log, found: list[Match]) -> Iterator[Applied]:
    """The rows that each of these logs applied. A line that was half written comes by itself.

    Rows that were skipped, and whose item is known now, are struck off as about to be applied.
    """
    start = 0
    for earlier, is_whole in found:
        end, decay = earlier["rows"] - (not is_whole), earlier.get("decay", np.nan)
        rows = np.arange(start, end)
        if skipped := earlier.get("skipped"):
            is_waiting = log.among("item", _unhex(skipped))[rows]
            waiting, rows = rows[is_waiting], rows[~is_waiting]
            earlier["skipped"] = _hex(np.unique(log.get("item", waiting[~log.used[waiting]])))
            if log.used[waiting].any():
                earlier.pop("decay", None)
        rows = rows[log.used[rows]]
        yield Applied(log, rows, {}, decay)
        if not is_whole and start <= end and (cells := earlier["last"]["cells"]):
            is_mended = earlier is not found[-1].earlier  # by a longer copy
            yield _half_line(log, end, (is_mended and _cells(log, end)) or cells, decay)
            end += 1
        start = max(start, end)


def _half_line(log: Log, row: int, cells: list[float], decay: float) -> Applied:
    rows, fixed = np.array([row]), slice(1, 2 + len(log.columns.context_numbers))
    if cells[fixed] != (_cells(log, row) or [])[fixed]:
        caution(log.remark(rows, "its item or context was cut short, and counts as it stood then."))
        return Applied(log, rows, {}, np.nan)
    numbers = dict(zip(log.columns.numeric, np.array([[cells[0], *cells[2:]]]).T, strict=False))
    return Applied(log, rows, log.columns.amounts(numbers), decay)


def fingerprint(log: Log, adds_last: bool) -> Fingerprint:
    """``adds_last`` says whether the last row is about to be applied as a new one."""
    n = len(log)
    digests = _digests(log, [n - 1, n])
    found: Fingerprint = {"name": log.path.name, "rows": n, "digest": digests[n]}
    if not log.used.all():
        unknown = np.flatnonzero(log.among("code", np.array([UNKNOWN])))
        found["skipped"] = _hex(np.unique(log.get("item", unknown)))
    if sample := _hex(_sample(log)):
        found["sample"] = sample
    if not (sample and log.identity):
        ends = (_runs(log, start)[1] for start in {0, max(n - STRETCH, 0)})
        found["runs"] = _hex(np.concatenate([x[_spread(len(x), 6)] for x in map(_alone, ends)]))
    if log.file.source.ends_in_mid_line:
        found["last"] = {
            "digest": digests[n - 1],
            "cells": _cells(log, n - 1) if adds_last else None,
        }
    return found


def overlapped(log: Log, is_new: np.ndarray, applied: Collection[Fingerprint]) -> str | None:
    """The name of a log whose marks lie among the rows that seem new."""
    sampled = [each for each in applied if "sample" in each]
    if sampled and not _lists_items(log):
        keys = np.concatenate([_unhex(each["sample"]) for each in sampled])
        found = _keys_alone(log, keys, is_new)
        for each in reversed(sampled):
            hit = np.isin(_unhex(each["sample"]), found)
            # Ids that start again in each file give a few scattered hits. An overlap gives a run.
            ends = (x[:4].all() or x[:SAMPLED].sum() >= 8 for x in (hit, hit[::-1]))
            if hit.mean() > 0.5 or any(ends):
                return each["name"]
    names = {int(run, 16): each["name"] for each in applied for run in each.get("runs", [])}
    for start in range(0, len(log) if names else 0, STRETCH // 2):
        last, runs = _runs(log, start)
        if len(hits := np.intersect1d(runs[is_new[last]], np.fromiter(names, np.uint64))):
            return names[int(hits[0])]
    return None


def _sample(log: Log) -> Hashes:
    """The keys of a few rows, if an unused column, such as a time or an id, tells rows apart."""
    n, columns = len(log), log.columns
    if holds(["", *split(columns.action), *columns.numeric], log.file.names):
        return np.empty(0, np.uint64)
    ends = np.arange(min(SAMPLED, n))
    rows = np.unique([*ends, *_spread(n, SAMPLED + 2), *(n - 1 - ends)])
    rows = rows[log.used[rows]]
    if columns.trials:  # an ad that was not shown has the same row every day
        rows = rows[log.get(f"number {columns.trials}", rows) > 0]
    keys = log.get("key", rows)
    keys = keys[np.isin(keys, _keys_alone(log, keys, log.used))]
    return keys if len(keys) >= max(4, 0.75 * len(rows)) else keys[:0]


def _lists_items(log: Log) -> bool:
    """Whether it has a row for each item and no date, so that its keys are the same every day."""
    if log.identity or log.columns.trials or len(log) > len(log.labels):
        return False
    return len(np.unique(codes := log.get("code"))) == len(codes)


def _keys_alone(log: Log, keys: Hashes, among: np.ndarray) -> Hashes:
    """Those of these keys that just one row has, if that is ``among`` these."""
    rows = np.flatnonzero(log.among("key", keys))
    found = log.get("key", rows)
    return np.intersect1d(_alone(found), found[among[rows]])


def _runs(log: Log, start: int) -> tuple[Ints, Hashes]:
    """The last row and the hash of each run in a stretch of rows.

    Rows with nothing to tell them apart recur all the time, and so do rows of no clicks in some
    fixed order. But the places at which the reward changes do not.
    """
    rows = np.arange(start, min(start + STRETCH, len(log)))
    rows = rows[1:][np.diff(log.get(f"number {log.columns.reward}", rows)) != 0]
    runs = hash_rows([log.get("row", rows[1:]), np.diff(rows).astype(np.uint64)])
    for step in 2 ** np.arange(DOUBLINGS):
        runs = hash_rows([runs[:-step], runs[step:]])
    return rows[len(rows) - len(runs) :], runs


def _alone(hashes: Hashes) -> Hashes:
    """Those that occur once, in their order."""
    _, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    return hashes[np.sort(first[counts == 1])]


def _spread(n: int, most: int) -> Ints:
    """Positions from the first to the last of ``n``, evenly spaced."""
    return np.linspace(0, n - 1, min(n, most), dtype=int)


def _cells(log: Log, row: int) -> list[float] | None:
    reward, *others = (f"number {name}" for name in log.columns.numeric)
    cells = [log.get(key, np.array([row])).item() for key in (reward, "item", *others)]
    return cells if log.used[row] else None


def _digests(log: Log, lengths: list[int]) -> dict[int, str]:
    """The digest of the first ``n`` rows, for each ``n``."""
    digests, total = {0: f"{0:016x}"}, np.uint64(0)
    for start, hashes in log.parts("row") if lengths else ():
        sums = hashes.cumsum() + total
        digests |= {n: f"{sums[n - 1 - start]:016x}" for n in lengths if 0 < n - start <= len(sums)}
        total = sums[-1] if len(sums) else total
    return digests


def _hex(hashes: Hashes) -> list[str]:
    return [f"{value:016x}" for value in hashes.tolist()]


def _unhex(texts: list[str]) -> Hashes:
    return np.array([int(text, 16) for text in texts], np.uint64)
