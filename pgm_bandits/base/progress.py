"""Telling a user who waits why: progress bars, a long fit's forecast, and kernels compiling."""

import statistics
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

Advance = Callable[[int], None]  # counts some steps as done

_NOTICEABLE = 3e8  # counted work, in rough nanoseconds
_LONG, _SETTLED = 10.0, 1.0  # seconds: worth a word, and enough to tell the pace by
_RECENT = 5  # reports of progress, whose median pace a pause to compile does not sway

_COMPILING = "Compiling for this machine, which may take a minute. Later runs reuse it ..."

_is_within_a_fit = ContextVar("is_within_a_fit", default=False)


def progress(description: str, total: int | None = None, *, unit: str = "it") -> Any:
    """A bar on stderr that appears once the job has taken a second, and vanishes at its end."""
    from tqdm import tqdm

    return tqdm(desc=description, total=total, unit=unit, disable=None, delay=1.0, leave=False)


@cache
def announce_compiling() -> None:
    """From now on, tell a terminal or a notebook once if a kernel of ours is not in the cache."""
    from numba.core import event

    class Notice(event.Listener):
        is_due = True

        def on_start(self, started: event.Event) -> None:
            is_ours = str(started.data["dispatcher"].py_func.__module__).startswith("pgm_bandits")
            is_watched = sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules)
            if self.is_due and is_ours and is_watched:
                self.is_due = False
                print(_COMPILING, file=sys.stderr)

        def on_end(self, _: event.Event) -> None:
            pass

    event.register("numba:compile", Notice())


@contextmanager
def steps(description: str, total: int, work: float | None, remedy: str) -> Iterator[Advance]:
    """A function that counts about ``total`` steps of a fit, each of this ``work`` if it is known.

    A fit that will take over ten seconds says how long, and what would make it short, on stderr
    even if that is no terminal. A quick one, or a part of another, makes no bar at all.
    """
    if _is_within_a_fit.get() or (work is not None and total * work < _NOTICEABLE):
        yield lambda _: None
        return
    token = _is_within_a_fit.set(True)
    try:
        with progress(description, total, unit=" steps") as bar:
            forecast = _Forecast(description, total, remedy, bar)
            forecast.expect(total * (work or 0.0) / 1e9)
            yield forecast.advance
    finally:
        _is_within_a_fit.reset(token)


class _Forecast:
    """Speaks once the end looks far off, and again only if it moves much further."""

    def __init__(self, description: str, total: int, remedy: str, bar: Any) -> None:
        self._description, self._left, self._remedy, self._bar = description, total, remedy, bar
        self._start = self._last = time.monotonic()
        self._paces: deque[float] = deque(maxlen=_RECENT)  # seconds a step
        self._promised = 0.0  # seconds from the start

    def advance(self, n: int) -> None:
        now, bar = time.monotonic(), self._bar
        self._paces.append((now - self._last) / max(n, 1))
        self._last, self._left = now, max(self._left - n, 0)
        bar.total = max(bar.total, bar.n + n)
        bar.update(n)
        if now - self._start > _SETTLED and len(self._paces) >= 3:
            self.expect(self._left * statistics.median_low(self._paces))

    def expect(self, seconds: float) -> None:
        """The fit seems to have this long to go."""
        whole = self._last - self._start + seconds
        if whole > max(_LONG, 2 * self._promised) and seconds > _LONG / 2 and sys.stderr:
            text = f"{self._description} will take about {_spoken(seconds)}"
            text += " more." if self._promised else f". {self._remedy}"
            self._bar.write(text, file=sys.stderr)
            self._promised = whole


def _spoken(seconds: float) -> str:
    if seconds < 90:
        return f"{5 * round(seconds / 5)} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.0f} hours"
