"""Tell whoever waits at a terminal that numba is compiling, since it takes a minute or so."""

import sys
from functools import cache

from numba.core import event

from pgm_bandits.cli.files.output import say


class _Notice(event.Listener):
    is_due = True

    def on_start(self, _: event.Event) -> None:
        if self.is_due and sys.stderr.isatty():
            self.is_due = False
            say("Compiling for this machine, which may take a minute. Later runs reuse it ...")

    def on_end(self, _: event.Event) -> None:
        pass


@cache
def announce_compiling() -> None:
    """From now on. numba has no such event for a kernel that it finds in its cache."""
    event.register("numba:compile", _Notice())
