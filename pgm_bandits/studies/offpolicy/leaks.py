"""Whether a target has learned from the log that is to judge it, which would flatter it.

Evidence keeps sums and not rows, so the rows can be recognised only where the sums give them away.
"""

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.groups import distinct_rows
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Rows

_TELLING = 10  # cells that agree to the last digit, with none that disagrees


def refuse_learned(name: str, evidence: Evidence, log: Rows) -> None:
    """Raise if the evidence is that of the log, or plainly holds it or a part of it."""
    learned = evidence.rows()
    if not learned.size:
        return
    width = evidence.levels.width  # the log's rows have no times to compare
    learned, log = (rows._replace(context=rows.context[:, :width]) for rows in (learned, log))
    both = learned.followed_by(log)
    is_logged = np.arange(both.size) >= learned.size
    # A regression's evidence keeps no contexts, so the actions alone are tried as well.
    keys = [(both.action,), (both.action, both.context)][: 1 + bool(both.context.size)]
    cells = [distinct_rows(*key)[0] for key in keys]
    # If a repeated cell's reward never varies, any two logs agree, and there is no noise to learn.
    finest = cells[-1][is_logged]
    if np.bincount(finest).max() > 1 and not _varies(finest, log.reward, both.size)[0].any():
        return
    if any(_share_rows(cell, both, is_logged) for cell in cells):
        raise ValueError(
            f"{name} has learned from rows of this log, so every estimate would flatter it. "
            "Evaluate it on rows that it has not seen: hold some out, or evaluate before updating"
        )


def _share_rows(cell: np.ndarray, rows: Rows, is_logged: np.ndarray) -> bool:
    def sums(values: Floats) -> tuple[np.ndarray, np.ndarray]:
        values = rows.weight * values
        return np.bincount(cell, values * ~is_logged), np.bincount(cell, values * is_logged)

    (known, logged), (ours, theirs) = sums(rows.trials), sums(rows.reward)
    is_even = np.isclose(known, logged, 1e-9, 0) & (logged > 0)
    if not ((known <= logged) | is_even).all() and not ((known >= logged) | is_even).all():
        return False  # neither holds the other
    size = np.add(*sums(np.abs(rows.reward)))
    if (np.abs(ours - theirs) > 1e-9 * size)[is_even].any():
        return False
    reward = rows.reward[is_logged]
    varies, example = _varies(cell[is_logged], reward, len(logged))
    values, counts = np.unique(reward, return_counts=True)
    is_unusual = varies | (example != values[counts.argmax()])  # a lone 0 agrees by chance
    telling = int((is_even & is_unusual).sum())
    return telling >= _TELLING or bool(telling and is_even[known + logged > 0].all())


def _varies(cell: np.ndarray, reward: Floats, n_cells: int) -> tuple[np.ndarray, Floats]:
    """Whether each cell has different rewards, and one of them."""
    example = np.zeros(n_cells)
    example[cell] = reward
    return np.bincount(cell, reward != example[cell], n_cells) > 0, example
