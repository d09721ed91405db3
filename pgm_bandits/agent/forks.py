"""Keeping agents usable in a forked process, such as a worker of ``gunicorn --preload``."""

import os
import threading
import weakref
from functools import cache
from typing import Protocol


class Forkable(Protocol):
    """What holds a lock or a thread, and so must be told of a fork."""

    def before_fork(self) -> None: ...

    def after_fork(self, is_child: bool) -> None: ...


_watched: "weakref.WeakSet[Forkable]" = weakref.WeakSet()
_lock = threading.Lock()
_held: list[Forkable] = []


def watch(each: Forkable) -> None:
    """Tell it of every fork, for as long as it lives."""
    _register()
    with _lock:
        _watched.add(each)


@cache
def _register() -> None:
    """On first use, since importing the package must change nothing."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_before,
            after_in_parent=lambda: _after(False),
            after_in_child=lambda: _after(True),
        )


def _before() -> None:
    _lock.acquire()
    _held.extend(_watched)
    for each in _held:
        each.before_fork()


def _after(is_child: bool) -> None:
    while _held:
        _held.pop().after_fork(is_child)
    _lock.release()
