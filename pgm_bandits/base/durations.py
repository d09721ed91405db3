"""Lengths of time, as people write them."""

import re

_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_NAMES = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hour": "h", "day": "d"}
_NAMES |= {"week": "w", "month": "mo"}
_DURATION = re.compile(r"(\d*\.?\d*) ?([a-z]+?)(?:(?<=\w\w)s)?")


def split_duration(text: str) -> tuple[float, str] | None:
    """``"2 days"`` as ``(2.0, "d")``. The unit ``"mo"`` is a calendar month."""
    if not (found := _DURATION.fullmatch(text.strip().lower())) or found[1] == ".":
        return None
    count, unit = float(found[1] or 1), _NAMES.get(found[2], found[2])
    return (count, unit) if unit in _SECONDS or unit == "mo" else None


def in_seconds(count: float, unit: str) -> float:
    """A month counts as a twelfth of a year."""
    return count * _SECONDS.get(unit, 2_629_746)
