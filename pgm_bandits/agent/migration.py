"""Carrying evidence, by label, from one compiled model to another."""

from dataclasses import replace

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.errors import RowError
from pgm_bandits.evidence.periods import Periods
from pgm_bandits.evidence.protocol import Evidence, Recode
from pgm_bandits.evidence.regression import Regression
from pgm_bandits.evidence.row_log import RowLog
from pgm_bandits.families.table import NORMAL
from pgm_bandits.modelling.clock import UNDATED
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.posterior.compiled import Compiled

_MOST_NAMED = 5
_AGAIN = "condition the new prior on the original log"


def carry(evidence: Evidence, old: Compiled, new: Compiled, *, drop: bool) -> Evidence:
    """New evidence for ``new``, with all that ``evidence`` holds. Raises rather than lose any."""
    carried = new.new_evidence()
    if evidence.periods and old.structure.clock == new.structure.clock:
        carried.periods = Periods(edges=evidence.periods.edges)
    observed = np.flatnonzero(evidence.counts() > 0)
    codes = np.full(len(old.labels), -1)
    codes[observed] = carry_codes(observed, old, new)
    gone = observed[codes[observed] < 0]
    if len(gone) and not drop:
        names = ", ".join(repr(old.labels.values[code]) for code in gone[:_MOST_NAMED].tolist())
        raise ValueError(
            f"the new prior lacks {len(gone)} of the actions that have evidence "
            f"({names}{', ...' * (len(gone) > _MOST_NAMED)}); keep them and use retire() or "
            "exclude= to stop showing them, or pass drop=True to discard their evidence"
        )
    if len(gone) == len(observed):
        carried.extent = replace(evidence.extent)
        return carried
    # A group that grows takes every level that it lacks. One that is new has only missing values.
    held = {name: (None,) for name in carried.levels.names if name not in evidence.levels.names}
    carried.levels = carried.levels.with_levels(held | evidence.levels.levels())
    specs = evidence.levels, carried.levels
    is_positional = specs[0].width and not specs[0].names
    is_by_name = bool(specs[1].names) and not is_positional and specs[0] != specs[1]
    if not is_by_name and specs[0].sizes != specs[1].sizes:
        raise ValueError(
            f"the evidence has {specs[0].width} context columns, but the new model takes "
            f"{specs[1].width}, or other kinds of them; {_AGAIN}"
        )

    before, after = old.structure.clock, new.structure.clock
    if before and after and not (before.unit and after.unit) and before.unit != after.unit:
        raise ValueError(f"one model's times are dates, and the other's are numbers; {_AGAIN}")

    def recode(action: Ints, context: Floats) -> tuple[Ints, Floats]:
        context, period = (context[:, :-1], context[:, -1]) if before else (context, None)
        context = _by_name(context, *specs, drop) if is_by_name else context
        action = np.where(np.isnan(context).any(axis=1), -1, codes[action])
        if after:  # rows that had no time count among the oldest
            period = np.full(len(action), UNDATED) if period is None else period
            context = np.c_[context, after.converted(period, before or after)]
        return action, context

    by_row = isinstance(evidence, RowLog) or (isinstance(evidence, Regression) and is_by_name)
    if carried.kind == evidence.kind and not by_row:
        carried.merge(evidence, recode)
    elif _rows_suffice(evidence, old, new, carried):
        _add_rows(carried, evidence, recode, new)
    else:
        raise ValueError(
            f"the new model needs rows that were not kept: this agent holds {evidence.kind} "
            f"statistics only; {_AGAIN}"
        )
    return carried


def carry_codes(codes: Ints, old: Compiled, new: Compiled) -> Ints:
    """The same actions' codes in the new model, with -1 for those that it lacks."""
    return np.array([new.labels.find(old.labels.values[code]) for code in codes.tolist()], np.int64)


def _by_name(context: Floats, old: ContextSpec, new: ContextSpec, drop: bool) -> Floats:
    """The contexts as the new model codes them. NaN marks a level that is dropped."""
    out = np.empty((len(context), new.width))
    for j, (name, category) in enumerate(zip(new.names, new.categories, strict=True)):
        field = old.names.index(name) if name in old.names else None
        if field is None and category is not None and None in category.levels:
            out[:, j] = category.find(None)
            continue
        if field is None or ((before := old.categories[field]) is None) != (category is None):
            raise ValueError(f"the evidence has no context field like the new {name!r}; {_AGAIN}")
        out[:, j] = context[:, field]
        if before is not None and category is not None:
            levels = context[:, field].astype(int)
            out[:, j] = np.array([category.find(level) for level in before.levels])[levels]
            if (is_gone := out[:, j] < 0).any() and not drop:
                level = before.levels[levels[is_gone][0]]
                raise ValueError(
                    f"the new prior's {name!r} lacks the level {level!r}, which has evidence; "
                    "keep it, list None to take it, or pass drop=True"
                )
            out[is_gone, j] = np.nan
    return out


def _rows_suffice(evidence: Evidence, old: Compiled, new: Compiled, carried: Evidence) -> bool:
    """Whether the evidence's `rows` give the new model the likelihood of the original ones."""
    is_gaussian = old.structure.reward.family is new.structure.reward.family is NORMAL
    if isinstance(evidence, Regression):
        return isinstance(carried, Regression)
    keeps_rows = isinstance(evidence, RowLog) or bool(evidence.levels.width)
    return is_gaussian or (keeps_rows and evidence.is_lossless())


def _add_rows(carried: Evidence, evidence: Evidence, recode: Recode, new: Compiled) -> None:
    strength = evidence.strength(rows := evidence.rows())
    action, context = recode(rows.action, rows.context)
    rows = rows._replace(action=action, context=context).take(action >= 0)
    has_trials = bool((rows.trials != 1).any())
    if has_trials and not new.checks.takes_trials:
        raise ValueError("the evidence has rows with trials, which the new model does not take")
    try:
        new.checks.verify(rows, has_trials)
    except RowError as error:
        raise ValueError(f"the new model cannot take the evidence: {error}") from None
    carried.add(rows, strength[action >= 0])
    carried.size, carried.extent = evidence.size, replace(evidence.extent)
