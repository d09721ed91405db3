"""Progress bars, shown on a terminal only."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_NOTICEABLE, _LONG = 3e8, 5e9  # counted work, in rough nanoseconds


def progress(description: str, total: int | None = None, *, unit: str = "it") -> Any:
    """A bar on stderr that appears once the job has taken a second, and vanishes at its end."""
    from tqdm import tqdm

    return tqdm(desc=description, total=total, unit=unit, disable=None, delay=1.0, leave=False)


@contextmanager
def steps(
    description: str, total: int, work: float, remedy: str
) -> Iterator[Callable[[int], None]]:
    """A function that counts about ``total`` steps, each of this ``work``, on a bar.

    A job that will be long first says what would make it short. A quick one makes no bar at all.
    """
    if total * work < _NOTICEABLE:
        yield lambda _: None
        return
    with progress(description, total, unit=" steps") as bar:
        if total * work > _LONG and not bar.disable:
            bar.write(f"{description} will take a while. {remedy}", file=bar.fp)

        def advance(n: int) -> None:
            bar.total = max(bar.total, bar.n + n)
            bar.update(n)

        yield advance
