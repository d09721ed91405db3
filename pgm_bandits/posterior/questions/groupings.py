"""The ways to group a log's rows, in which a model might have missed an effect."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgm_bandits.base.arrays import Ints
from pgm_bandits.base.groups import distinct_rows
from pgm_bandits.base.names import names_labels, suggests, term_name
from pgm_bandits.modelling.contexts import ContextSpec

_DATE = r"\d{4}-\d\d-\d\d[T ]"
_EPOCH, _DAY = 1e8, 86_400  # in seconds
MOST_COLUMNS = 8


class Grouping(NamedTuple):
    """One way to group a log's rows."""

    name: str  # as a formula would write it
    group: Ints  # (n,)
    note: str = ""  # on a column that is still to be made


def likely_columns(columns: dict[str, Any], context: ContextSpec) -> dict[str, Any]:
    """Times, ids, categories and text. Other numbers may be outcomes, which explain all."""
    times = [name for name, x in columns.items() if _is_time(name) or x.dtype.kind == "M"]
    others = [each.name for each in context.categories if each]
    others += [name for name, x in columns.items() if names_labels(name) or x.dtype.kind in "OUT"]
    # A column that is empty on some rows may well be an outcome too, such as the time of a click.
    whole = [name for name in dict.fromkeys(times + others) if not pd.isna(columns[name]).any()]
    return {name: columns[name] for name in whole}


def groupings(
    action: Ints, action_name: str, columns: dict[str, Any]
) -> tuple[list[Grouping], list[str]]:
    """By action, by each column, and by both; and the columns that could be used.

    Of those that group alike, the first is kept.
    """
    action_name = term_name(action_name)
    found, used = [Grouping(action_name, pd.factorize(action)[0])], []
    for column, values in columns.items():
        days = _days(column, values)
        codes = pd.factorize(values if days is None else days, use_na_sentinel=False)[0]
        name, note = (
            (term_name(column), "")
            if days is None
            else ("day", f", where day is the date of {column}")
        )
        if 2 * codes.max() < len(codes) and len(found) < 2 * MOST_COLUMNS:  # so not an id
            used.append(column)
            both = distinct_rows(action, codes)[0]
            found += [Grouping(name, codes, note), Grouping(f"{action_name}:{name}", both, note)]
    kept: list[Grouping] = []
    for each in found:
        if each.group.any() and not any(np.array_equal(each.group, x.group) for x in kept):
            kept.append(each)
    return kept, used


def _is_time(name: str) -> bool:
    return suggests(name, "moment", "time") or "date" in name.lower()


def _days(name: str, values: Any) -> Any:
    """The dates of a column of moments, or None if it is not one."""
    if values.dtype.kind == "M":
        days = values.astype("datetime64[D]")
        return None if (days == values).all() else days
    if values.dtype.kind in "iuf":
        if not (_is_time(name) and values.min() > _EPOCH):
            return None
        return values // (_DAY * 1000 ** int(np.log10(values.min() / _EPOCH) // 3))
    if re.match(_DATE, str(values[0])):
        return pd.Series(values).astype(str).str[:10].to_numpy()
    return None


def named_columns(by: Sequence[str] | str, present: Sequence[str]) -> list[str]:
    names = [by] if isinstance(by, str) else list(by)
    if missing := [name for name in names if name not in present]:
        raise ValueError(f"by= names {missing[0]!r}, but the log's columns are {list(present)}")
    if len(names) > MOST_COLUMNS:
        raise ValueError(f"by= takes at most {MOST_COLUMNS} columns at a time")
    return names
