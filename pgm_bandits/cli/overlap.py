"""Notice that two logs share rows, from the keys of a few rows of the earlier one."""

import numpy as np

from pgm_bandits.base.arrays import Ints
from pgm_bandits.cli.files.hashing import Hashes
from pgm_bandits.cli.files.log_files import LogFile
from pgm_bandits.cli.files.tables import column_key

SAMPLED = 12  # rows at each end of a log, and as many between


def sample_of(log: LogFile) -> Hashes:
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


def overlapped(log: LogFile, is_new: np.ndarray, samples: list[Hashes]) -> int | None:
    """The last of the samples that the new rows share, whatever their rewards are now."""
    rows = _alone(log, np.concatenate(samples))
    found = log.get("key", rows[is_new[rows]])
    for i, sample in reversed(list(enumerate(samples))):
        hit = np.isin(sample, found)
        # Ids that start again in each file give a few scattered hits. An overlap gives a run.
        if hit.mean() > 0.5 or any(x[:4].all() or x[:SAMPLED].sum() >= 8 for x in (hit, hit[::-1])):
            return i
    return None


def _alone(log: LogFile, keys: Hashes) -> Ints:
    """The rows that have one of these keys, and share it with no other row."""
    rows = log.among("key", keys)
    _, first, counts = np.unique(log.get("key", rows), return_index=True, return_counts=True)
    return np.sort(rows[first[counts == 1]])
