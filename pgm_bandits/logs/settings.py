"""What a log says of the model that it needs: its units, and the meaning of its columns."""

import math
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.names import names_labels, suggests
from pgm_bandits.evidence.choosing import Pieces
from pgm_bandits.families.amounts import USUAL_ORDER
from pgm_bandits.logs.reading import Log
from pgm_bandits.tables.numbers import holds_numbers, loose_numbers
from pgm_bandits.tables.table import RawTable, as_text, holds


def choose_settings(preset: str, pieces: Pieces) -> dict[str, Any]:
    """Where the data lie, so that the prior suits their units."""
    origin, total, events, trials = None, 0.0, 0.0, 0.0
    sums: Any = 0.0  # of the reward and each context column about the origin, and of their squares
    for rows in pieces():
        weight = np.ones(len(rows.reward)) if rows.weight is None else _bounded(rows.weight, 0)
        if not weight.any():
            continue
        values = _bounded(
            np.vstack([rows.reward, *([] if rows.context is None else rows.context.T)])
        )
        origin = values[:, weight.argmax()] if origin is None else origin
        shifted = values - origin[:, None]
        sums += np.array([shifted @ weight, shifted**2 @ weight])
        total += weight.sum()
        events += float(weight @ values[0].clip(0))
        trials += float(weight.sum() if rows.trials is None else weight @ _bounded(rows.trials, 0))
    if origin is None:
        return {}
    shift, square = sums / total
    spread = np.sqrt(np.maximum(square - shift**2, 0))
    centres, sizes = zip(*map(_rounded, (origin + shift).tolist(), spread.tolist()), strict=True)
    settings: dict[str, Any] = {"centre": centres[0], "size": sizes[0]}
    if preset == "clicks":
        settings = {"base_rate": float((min(events, trials) + 0.5) / (trials + 1))}
    elif preset == "counts":
        settings = {"base_rate": float((events + 0.5) / (trials or 1))}
    elif preset == "amounts":
        order = _usual_order(pieces)
        rate = (min(events / order, trials) + 0.5) / (trials + 1)
        settings = {"base_rate": float(f"{min(rate, 0.99):.4g}"), "size": float(f"{order:.4g}")}
    if len(centres) > 1:
        settings |= {"context_centre": list(centres[1:]), "context_size": list(sizes[1:])}
    return settings


def _usual_order(pieces: Pieces) -> float:
    """The mean of the single rewards above 0. A log of totals has only its least as a bound."""
    orders, total, least = 0, 0.0, math.inf
    for rows in pieces():
        is_spent = (reward := _bounded(rows.reward, 0)) > 0
        single = reward[is_spent & (rows.trials is None or rows.trials == 1)]
        orders, total = orders + len(single), total + float(single.sum())
        least = min(least, float(reward[is_spent].min(initial=math.inf)))
    return total / orders if orders else least if least < math.inf else USUAL_ORDER


def _bounded(values: Floats, lowest: float = -1e100) -> Floats:
    """A bad row must not stop the choice, since the model that is chosen will name its line."""
    return np.nan_to_num(values.clip(lowest, 1e100), copy=False)


def _rounded(mean: float, sd: float) -> tuple[float, float]:
    """A centre and size, to four digits of the size, so that the rows' order cannot change them."""
    size = sd or abs(mean) or 1.0
    digits = 3 - math.floor(math.log10(size))
    return round(mean, digits), round(size, digits)


def is_category(top: RawTable, name: str, kind: str | None) -> bool:
    """Whether a column of the context holds labels. Where it could be either, the user must say."""
    if kind or not len(top):
        return kind == "category"
    if not holds_numbers(top.column(name)):
        return True
    cells = top.text(name).unique()
    cells = cells.filter(pc.not_equal(cells, ""))
    if not pc.all(pc.match_substring_regex(cells, r"^[0-9]+(\.0)?$")).as_py():
        return False
    if names_labels(name) or pc.any(pc.match_substring_regex(cells, "^0[0-9]")).as_py():
        return True
    if suggests(name, "quantity") or len(cells) <= 2:  # for two values the models are the same
        return False
    raise ValueError(
        f"{top.path}: {name} holds whole numbers, which may be labels or amounts. Say which, with "
        f"--context {shlex.quote(f'{name}:category')} or {shlex.quote(f'{name}:number')}."
    )


def refuse_bare_totals(log: Log) -> None:
    """Totals without their trials would rank items by volume, and not by rate."""
    columns = log.columns
    names = [x for x in log.file.names if suggests(x, "trials") and not holds(columns.names(), [x])]
    if columns.trials is not None or columns.failures or columns.weight or not names:
        return
    top = log.file.top
    rows = np.flatnonzero(log.used[: len(top)])
    reward = log.amounts(rows)["reward"]
    for name in names if len(rows) and reward.min() >= 0 and reward.max() > 1 else []:
        trials = np.fmax(*loose_numbers(as_text(top.columns[top.names.index(name)].take(rows))))
        if np.mean(reward <= trials) > 0.9 and np.any(reward < trials):
            raise ValueError(
                f"{log.path} has a column {name!r}. If its rows are totals, pass --trials "
                f"{shlex.quote(name)}. If each is a single reward, pass --trials ''."
            )


def refuse_means(logs: Sequence[Log], is_first: bool, is_chosen: bool) -> None:
    """A weight makes a row so many copies, and a mean scatters far less than its rewards do.

    So noise that is learned from means is too small, and none at all if an item has just one.
    ``is_first`` says that the state has no other rows, and ``is_chosen`` that the user did not
    name the model.
    """
    weighted = [rows for log in logs if log.columns.weight for rows in log.pieces()]
    if not weighted:
        return
    action, reward, weight = (np.concatenate([x[j] for x in weighted]) for j in (0, 1, 3))
    if np.median(weight) < 2:
        return
    n_distinct = len(np.unique(action + 1j * reward))
    is_constant = is_first and n_distinct == len(np.unique(action))
    is_fractional = np.mean(reward % 1 != 0) > 0.5 and not (weight % 1).any()
    is_rate = reward.min() >= 0 and reward.max() <= 1
    is_mean = is_fractional and (
        is_rate or (np.median(weight) >= 10 and n_distinct > len(reward) / 2)
    )
    if is_constant or (is_mean and is_chosen):
        columns = logs[0].columns
        raise ValueError(
            f"{logs[0].path}: {columns.reward} looks like a mean of {columns.weight} rewards, and "
            "means cannot tell the noise. For a rate, give the total as the reward, with --trials "
            f"{shlex.quote(columns.weight or '')}. Else give single rewards, or the sd of one "
            "with --set noise=SD."
            + " If a row is so many equal rewards, fit with --model gaussian."
            * (not is_constant)
        )
