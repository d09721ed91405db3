"""A served reward reaches a state in two ways, from the journal and in an export, and counts once.

A row's *key* is a hash of its decision's id and its action. The ledger has a record of each row
that came in an export, which `Exported` looks up. The rows that came from a journal are too many to
record, so `Marks` keeps the span of their times and a sample of their keys.
"""

import math
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from pgm_bandits.base.arrays import Arrays, Floats, Ints, Label
from pgm_bandits.logs.columns import EXPORT, Seen
from pgm_bandits.logs.identity import Hashes, Kind, hash_rows, hash_text
from pgm_bandits.logs.reading import Log
from pgm_bandits.logs.records import Batch
from pgm_bandits.tables.labels import plain
from pgm_bandits.tables.table import TEXT, holds

PLACE, MARKS = "journal_", "marks_"  # with a journal's name, the attachments that belong to it
MOST_MARKS = 1 << 15
_FEWEST_STRANGERS = 5  # sampled rows, all unknown, that show an export to be another journal's
_DECORATION = re.compile(r"^'(?=[-=+@])|^(-?[0-9]+)\.0$")  # which reading an export removes


def keys_of(ids: Iterable[str], items: Hashes) -> Hashes:
    """Those of a journal's rows, whose actions have these `label_hashes`."""
    texts = [_DECORATION.sub(r"\1", plain(each)) for each in ids]
    return hash_rows([hash_text(pa.array(texts, TEXT))]) ^ items.astype(np.uint32)


def label_hashes(labels: Iterable[Label]) -> Hashes:
    return hash_text(pa.array([*map(str, labels)], TEXT))


def item_hashes(log: Log, rows: Ints) -> np.ndarray:
    """What makes a key of the stamp of each of an export's rows."""
    codes, index = np.unique(log.get("code", rows), return_inverse=True)
    return label_hashes(log.labels[code] for code in codes.tolist()).astype(np.uint32)[index]


def is_export(log: Log) -> bool:
    """One whose ids can be read: a model's own field called ``id`` takes their place."""
    return log.identity is not None and log.identity.kind is Kind.EXPORT


def latest_time(log: Log, rows: Ints) -> float:
    """No later than this were these rows of an export decided."""
    times = log.get("time", rows)
    return time.time() if np.isnan(times).any() else float(times.max() + _rounding(times))


def _rounding(times: Floats) -> float:
    """How far a spreadsheet, or a column of coarser timestamps, may have moved these."""
    ticks = np.round(1e6 * times[~np.isnan(times)]).astype(np.int64)
    step = next(x for x in (60_000_000, 1_000_000, 1000, 1) if not (ticks % x).any())
    return (step + 1) / 2e6


@dataclass
class Marks:
    """The rows that a state has learned from one journal.

    It has every key up to ``limit``. The limit halves as they grow in number, so they stay a fair
    sample of any part of the journal.
    """

    first: float = math.inf
    latest: float = -math.inf
    unmarked: float = -math.inf  # up to this time rows may have come with no id, as in release 0.2
    limit: float = 2.0**64
    keys: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))

    @classmethod
    def within(cls, attachments: Arrays, journal: str, latest: float = math.inf) -> "Marks":
        """``latest`` bounds the rows of a state that followed the journal before it kept marks."""
        if (saved := attachments.get(MARKS + journal)) is not None:
            first, last, unmarked, limit = saved[:4].view(float).tolist()
            return cls(first, last, unmarked, limit, saved[4:])
        return cls(-math.inf, latest, latest) if PLACE + journal in attachments else cls()

    def as_array(self) -> Hashes:
        numbers = np.array([self.first, self.latest, self.unmarked, self.limit])
        return np.concatenate([numbers.view(np.uint64), self.keys])

    def note(self, times: Sequence[float], keys: Hashes | None) -> None:
        self.first, self.latest = min(self.first, *times), max(self.latest, *times)
        if keys is None:
            self.unmarked = max(self.unmarked, *times)
        elif len(keys := keys[keys <= self.limit]):
            self.keys = np.concatenate([self.keys, keys])
        while len(self.keys) > MOST_MARKS:
            self.limit /= 2
            self.keys = self.keys[self.keys <= self.limit]

    def judge(self, times: Floats, keys: Hashes) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the rows that were learned, and of those that may have been."""
        slack = _rounding(times)
        is_near = ~((times < self.first - slack) | (times > self.latest + slack))
        is_marked = np.isin(keys, self.keys)
        is_old = np.nan_to_num(times) <= self.unmarked + slack
        is_untold = is_near & ~is_marked & (is_old | (keys > self.limit))
        witnesses = is_marked[is_near & ~is_untold]
        if len(witnesses) and witnesses.mean() >= 0.9:
            return is_marked & is_near | is_untold, is_marked & ~is_near
        if len(witnesses) >= _FEWEST_STRANGERS and not witnesses.any():
            is_untold[:] = False
        return is_marked & is_near, is_marked & ~is_near | is_untold


def journals_of(attachments: Arrays) -> list[str]:
    """The names of those that a state has followed."""
    return [name.removeprefix(PLACE) for name in attachments if name.startswith(PLACE)]


def learned_rows(attachments: Arrays, log: Log, seen: Seen) -> np.ndarray:
    """A mask of the log's rows that the state has from a journal, which alone may revise them."""
    is_learned, is_doubtful = np.zeros((2, len(log)), bool)
    journals, rows = journals_of(attachments), np.flatnonzero(log.used)
    if not (journals and len(rows) and holds(log.file.names, EXPORT)):
        return is_learned
    if is_export(log):
        times, keys = log.get("time", rows), log.get("stamp", rows) ^ item_hashes(log, rows)
        for journal in journals:
            sure, unsure = Marks.within(attachments, journal).judge(times, keys)
            is_learned[rows[sure]], is_doubtful[rows[unsure]] = True, True
    else:
        is_doubtful[rows] = True
    if seen is Seen.REFUSE and (is_doubtful := is_doubtful & ~is_learned).any():
        problem = (
            "this state may have learned this row as it was served. If the export is of its own "
            "journal, pass --seen skip. If it is another journal's, pass --seen apply."
        )
        raise ValueError(log.remark(np.flatnonzero(is_doubtful), problem))
    return is_learned | (is_doubtful & (seen is Seen.SKIP))


class Exported:
    """The rows that a state has from exports, as its ledger's batches record them."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        own = [batch for batch in batches if batch.latest is not None]
        # When each batch ends, and the agent's `log_decay` when it was applied.
        self.ends = sorted((x.latest or 0.0, x.decay) for x in own if x.decay is not None)
        self.latest = max((x.latest or 0.0 for x in own), default=-math.inf)
        if own:
            keys = np.concatenate([x.columns["stamp"] ^ x.columns["item"] for x in own])
            self._keys, order = np.unique(keys, return_index=True)
            self._reward = np.concatenate([x.columns["reward"] for x in own])[order]
            decays = np.array([x.decay for x in own], float)
            self._decay = decays.repeat([*map(len, own)])[order]

    def find(self, times: Floats, keys: Hashes) -> tuple[Ints, Floats, Floats]:
        """Which of these rows it has, their rewards, and the `log_decay` when they came, or NaN."""
        places = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
        rows = np.flatnonzero((self._keys[places] == keys) & (times <= self.latest))
        return rows, self._reward[places[rows]].astype(float), self._decay[places[rows]]
