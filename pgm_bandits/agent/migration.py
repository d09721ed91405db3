"""Carrying evidence, by label, from one compiled model to another."""

import numpy as np

from pgm_bandits.base.errors import RowError
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.row_log import RowLog
from pgm_bandits.posterior.compiled import Compiled

_MOST_NAMED = 5


def carry(evidence: Evidence, old: Compiled, new: Compiled, *, drop: bool) -> Evidence:
    """New evidence for ``new``, with all that ``evidence`` holds. Raises rather than lose any."""
    carried = new.new_evidence()
    observed = np.flatnonzero(evidence.counts() > 0)
    recode = np.full(len(old.labels), -1)
    recode[observed] = [new.labels.find(old.labels.values[code]) for code in observed.tolist()]
    gone = observed[recode[observed] < 0]
    if len(gone) and not drop:
        names = ", ".join(repr(old.labels.values[code]) for code in gone[:_MOST_NAMED].tolist())
        raise ValueError(
            f"the new prior lacks {len(gone)} of the actions that have evidence "
            f"({names}{', ...' * (len(gone) > _MOST_NAMED)}); keep them and use exclude= to stop "
            "showing them, or pass drop=True to discard their evidence"
        )
    if len(gone) == len(observed):
        return carried
    if carried.n_columns != evidence.n_columns:
        raise ValueError(
            f"the evidence has {evidence.n_columns} context columns, but the new model takes "
            f"{carried.n_columns}; condition the new prior on the original log"
        )
    if isinstance(evidence, RowLog):
        _add_rows(carried, evidence, recode, new)
    elif type(carried) is type(evidence):
        carried.merge(evidence, recode)
    else:
        raise ValueError(
            f"the new model needs rows that were not kept: this agent holds {evidence.kind} "
            "statistics only; condition the new prior on the original log"
        )
    return carried


def _add_rows(carried: Evidence, log: RowLog, recode: np.ndarray, new: Compiled) -> None:
    rows = log.rows()
    rows = rows._replace(action=recode[rows.action]).take(recode[rows.action] >= 0)
    if not new.checks.takes_trials and (rows.trials != 1).any():
        raise ValueError("the evidence has rows with trials, which the new model does not take")
    try:
        new.checks.verify(rows, bool((rows.trials != 1).any()))
    except RowError as error:
        raise ValueError(f"the new model cannot take the evidence: {error}") from None
    carried.add(rows)
