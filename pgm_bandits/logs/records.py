"""A small record of each row that has a stamp, so that a repeat of it is known, or revises it."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array

from pgm_bandits.base.arrays import Arrays, Ints
from pgm_bandits.base.names import names_events
from pgm_bandits.logs.identity import Hashes, Kind, hash_rows
from pgm_bandits.logs.reading import Log

TELLING = 10  # rows that agree beyond chance
COPIED = 20  # rows that repeat earlier ones in their order
HASHES = "stamp", "setting", "item"  # a batch's other columns are amounts


def today() -> int:
    return int(time.time() // 86_400)


@dataclass
class Batch:
    """The records of rows that were applied together."""

    name: str  # of their log
    digest: str | None  # of their log, if it applied them all
    by: list[str]  # `Identity.by`
    is_given: bool  # `Identity.is_given`
    day: int  # on which a log last held one of them
    decay: float | None  # the agent's `log_decay` when they were applied, if it is known
    columns: Arrays  # stamp, setting, reward, and any weight and trials
    setting: str = "setting"  # the log's column that the settings are to be compared with
    latest: float | None = None  # of an export's rows, whose records also have the column "item"

    def __len__(self) -> int:
        return len(self.columns["stamp"])

    def keep(self, which: np.ndarray | slice) -> None:
        self.columns = {name: values[which] for name, values in self.columns.items()}


def pack(batches: Iterable[Batch]) -> tuple[list[dict[str, Any]], Arrays]:
    """JSON for each batch, and each column of all those that have it, end to end."""
    entries, parts = [], dict[str, list[np.ndarray]]()
    for batch in batches:
        entries.append(vars(batch) | {"columns": [*batch.columns], "rows": len(batch)})
        for name, values in batch.columns.items():
            parts.setdefault(name, []).append(values)
    return entries, {
        name: _narrow(np.concatenate(x) if x[1:] else x[0]) for name, x in parts.items()
    }


def _narrow(values: np.ndarray) -> np.ndarray:
    """Clicks, and most counts, need only a byte."""
    if values.dtype.kind != "f" or not 0 <= values.min() <= values.max() <= 255:
        return values
    return small if np.array_equal(small := values.astype(np.uint8), values) else values


def unpack(entries: list[dict[str, Any]], arrays: Arrays) -> Iterator[Batch]:
    """The reverse of `pack`."""
    rest = dict(arrays)
    for entry in map(dict, entries):
        n, columns = entry.pop("rows"), {}
        for name in entry.pop("columns"):
            columns[name], rest[name] = rest[name][:n], rest[name][n:]
        yield Batch(**entry, columns=columns)


def from_events(events: np.ndarray, by: list[str]) -> Iterator[Batch]:
    """The records that version 0.2 kept with ``--event``. Their settings cover their amounts."""
    groups = pd.DataFrame({"day": events["day"], "decay": events["decay"]})
    for (day, decay), rows in groups.groupby(["day", "decay"], dropna=False).indices.items():
        own = events[rows]
        columns = {"stamp": own["event"], "setting": own["setting"], "reward": own["reward"]}
        known = None if np.isnan(decay) else float(decay)
        yield Batch("an earlier log", None, by, True, int(day), known, columns, "whole setting")


class Pairs(NamedTuple):
    """Rows of a log, in ascending order, and the places of their records in one batch."""

    batch: Batch
    rows: Ints
    places: Ints
    is_sure: bool  # else they may be other events that look alike


def on_record(log: Log, is_open: np.ndarray, batches: list[Batch]) -> Iterator[Pairs]:
    """Find the records of the rows that are open. Each row is paired once at the most."""
    assert log.identity is not None
    if not batches:
        return
    stamps = np.concatenate([batch.columns["stamp"] for batch in batches])
    rows = np.flatnonzero(is_open & log.among("stamp", stamps))
    ours = {key: log.get(key, rows) for key in log.stored if "setting" in key or key == "stamp"}
    ours["reward"] = log.amounts(rows)["reward"]
    is_hit = np.split(_isin(stamps, ours["stamp"]), np.cumsum([*map(len, batches)]))
    is_left = np.ones(len(rows), bool)
    for batch, places in zip(batches, map(np.flatnonzero, is_hit), strict=False):
        if not len(places):
            continue
        own = np.flatnonzero(is_left & _isin(ours["stamp"], batch.columns["stamp"][places]))
        new = ours["stamp"][own], ours.get(batch.setting, ours["setting"])[own], ours["reward"][own]
        old = tuple(batch.columns[key][places] for key in ("stamp", "setting", "reward"))
        partner = _partners(new, old, (3, 2))
        # A total keeps its partner when the text beside it changes, as a campaign's status does.
        # If all of it has, under the same names, this is the report of another device, say.
        if log.identity.kind is Kind.TOTALS and (
            partner.max(initial=-1) >= 0 or batch.by != log.identity.by
        ):
            partner = _partners(new, old, (3, 2, 1))
        if log.identity.kind is Kind.NAMED and (partner < 0).any():
            raise _two_events(log, rows[own[partner < 0]])
        verdict = _verdict(log, batch, new, old, partner) if (partner >= 0).any() else False
        if verdict is not False:
            own, partner = own[partner >= 0], partner[partner >= 0]
            is_left[own] = False
            yield Pairs(batch, rows[own], places[partner], verdict is True)


Shared = tuple[np.ndarray, ...]  # the stamps, settings and rewards of rows whose stamps recur


def _partners(new: Shared, old: Shared, widths: tuple[int, ...]) -> Ints:
    """For each new row its old one, or -1. They are paired on so many columns, in turn."""
    partner, is_free = np.full(len(new[0]), -1), np.ones(len(old[0]), bool)
    new, old = ((x[0], x[1].astype(np.uint64), hash_array(x[2] + 0.0)) for x in (new, old))
    for width in widths:
        left, free = np.flatnonzero(partner < 0), np.flatnonzero(is_free)
        found = _pair(hash_rows(new[:width])[left], hash_rows(old[:width])[free])
        partner[left[found >= 0]] = taken = free[found[found >= 0]]
        is_free[taken] = False
    return partner


def _pair(new: Hashes, old: Hashes) -> Ints:
    """Where the k-th row with each hash finds the k-th with it in ``old``, or -1."""

    def numbered(hashes: Hashes) -> Hashes:
        if pd.Index(hashes).is_unique:
            return hashes
        return hashes + pd.Series(hashes).groupby(hashes).cumcount().to_numpy(np.uint64)

    return pd.Index(numbered(old)).get_indexer(numbered(new))


def _verdict(log: Log, batch: Batch, new: Shared, old: Shared, partner: Ints) -> bool | None:
    """Whether the paired rows are the same events, or None if that cannot be told.

    Two servers share seconds, and row numbers start again in each file, so some rows pair by
    chance. Where logs overlap, all the rows that could pair do. Shuffling shows what chance gives.
    """
    identity, is_paired = log.identity, partner >= 0
    assert identity is not None
    if identity.is_given:
        return True
    change = new[2][is_paired] - old[2][partner[is_paired]]
    # Without a date a stamp may recur. Late rewards rise, and other events' fall as often.
    has_fallen = not identity.is_dated and (change < 0).sum() > max(np.count_nonzero(change) / 4, 2)
    if identity.kind is Kind.TOTALS:
        return None if has_fallen or batch.by != identity.by else True
    shuffled = np.random.default_rng(0).permutation(new[1])
    chance = _partners((new[0], shuffled, new[2]), old, (2,)) >= 0
    gain, misses = is_paired.sum() - chance.sum(), (_pair(new[0], old[0]) >= 0).sum() - len(change)
    if gain >= TELLING and misses > gain / 9:
        return None if gain > max(misses / 2, 4 * len(change) ** 0.5) else False
    if gain < TELLING:  # then only rows that are alone with their stamp and setting can tell
        keys = batch.columns["stamp"] ^ batch.columns["setting"], new[0] ^ new[1]
        if misses or any(len(pd.unique(x)) < 0.95 * len(x) for x in keys):
            return False
        places = np.flatnonzero(_isin(batch.columns["stamp"], new[0]))
        if len(change) < len(log) and np.count_nonzero(np.diff(places) > 1) >= TELLING:
            return None  # scattered, as when a single item leaves chance nothing to miss
    return None if has_fallen else True


def copies(log: Log) -> np.ndarray:
    """A mask of the rows that come again further down in the same log, where the last counts."""
    is_copy, identity = np.zeros(len(log), bool), log.identity
    if identity is None:
        return is_copy
    stamps = log.get("stamp")
    if not identity.ids:  # neighbours may well share a moment
        stamps = stamps[np.diff(stamps, prepend=~stamps[:1]) != 0]
    stamps.sort()
    if not (stamps[1:] == stamps[:-1]).any():
        return is_copy
    rows = np.flatnonzero(log.used)
    if log.file.source.ends_in_mid_line and not identity.is_given:  # half an id may be another's
        rows = rows[:-1]
    stamp, is_told = log.get("stamp", rows), identity.kind is not Kind.GUESSED
    key = pd.Index(stamp ^ log.get("setting" if is_told else "key", rows))
    is_again = key.duplicated("last")
    is_shared = pd.Index(stamp).duplicated("last") & ~is_again
    if identity.kind is Kind.NAMED and is_shared.any():
        raise _two_events(log, rows[is_shared])
    if identity.kind is Kind.TOTALS:  # in reports that were joined, the settled totals recur whole
        whole = pd.Index(log.get("row", rows)).duplicated() & (log.amounts(rows)["reward"] > 1)
        is_proved = whole.sum() > max(is_again.sum() / 10, 1)
    elif identity.is_given or (any(map(names_events, identity.ids)) and not is_shared.any()):
        is_proved = True
    else:  # a timestamp may be shared, so its rows are copies only if they recur in their order
        follows = (
            (np.diff(pd.factorize(key)[0]) == 1) & (np.diff(stamp) != 0) & key.duplicated()[1:]
        )
        is_proved = follows.sum() >= max(COPIED, is_again.sum() / 2)
    is_copy[rows[is_again]] = is_proved
    return is_copy


def _two_events(log: Log, rows: Ints) -> ValueError:
    problem = (
        f"another row has the same {log.columns.event}, but not the same item and context. If "
        "these are two events, name the columns that tell them apart, as in --event id,position."
    )
    return ValueError(log.remark(rows, problem))


def _isin(values: Hashes, known: Hashes) -> np.ndarray:
    return pd.Index(values).isin(known)
