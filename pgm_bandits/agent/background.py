"""A refit in a thread of its own, on a copy of the evidence, while the agent goes on serving."""

import threading
from collections.abc import Callable
from typing import Any

from pgm_bandits.engines.protocol import Player
from pgm_bandits.evidence.protocol import Evidence

Change = Callable[[Evidence, Player | None], None]  # of some evidence, and of its player if given

_FEW = 16  # changes that are replayed under the lock, while the agent waits
_MOST_CATCHING_UP = 8  # rounds; the agent may be changing as fast as the thread can replay


class Job(threading.Thread):
    """It makes a player, replays on it what has changed meanwhile, and hands it to ``finish``.

    The replay also goes into the job's own copy of the evidence, so each row counts once in both.
    """

    def __init__(
        self,
        lock: Any,
        make: Callable[[Evidence], Player],
        evidence: Evidence,
        finish: Callable[["Job", Player | Exception], None],
    ) -> None:
        super().__init__(name="pgm-bandits refit")
        self._agent_lock, self._make, self._evidence, self._finish = lock, make, evidence, finish
        self._missed: list[Change] = []
        self.is_stale = False  # whether a change came that only another refit can follow

    def note(self, change: Change, is_followed: bool) -> None:
        """The caller holds the lock."""
        self._missed.append(change)
        self.is_stale |= not is_followed

    def run(self) -> None:
        result: Player | Exception
        try:
            result = player = self._make(self._evidence)
            for _ in range(_MOST_CATCHING_UP):
                if len(self._missed) > _FEW:
                    self._replay(player)
        except Exception as error:
            result = error
        with self._agent_lock:
            try:
                if not isinstance(result, Exception):
                    self._replay(result)
            except Exception as error:
                result = error
            self._finish(self, result)

    def _replay(self, player: Player) -> None:
        with self._agent_lock:
            missed, self._missed = self._missed, []
        for change in missed:
            change(self._evidence, player)
