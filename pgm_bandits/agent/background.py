"""A refit in a thread of its own, on a copy of the evidence, while the agent goes on serving."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from pgm_bandits.engines.protocol import Player
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row

Change = Callable[[Evidence, Player | None], None]  # of some evidence, and of its player if given
# A `Row` waits as a plain tuple, which the garbage collector stops tracking. Thousands of tracked
# objects would bring on a full collection, and that holds up every thread for a tenth of a second.
Missed = Change | tuple[Any, ...]

# The agent may change as fast as the thread can replay. So after some rounds the thread takes the
# agent's lock, for a few changes at a time, and lets it serve in between.
_FREE_ROUNDS, _AT_ONCE, _PAUSE = 4, 64, 2e-4


class Job(threading.Thread):
    """It makes a player, replays on it what has changed meanwhile, and hands it to ``finish``.

    The replay also goes into the job's own copy of the evidence, so each row counts once in both.
    If it ``has_folded`` old periods, that copy is ready to take the place of the ``source``.
    """

    def __init__(
        self,
        lock: Any,
        make: Callable[[Evidence], Player],
        source: Evidence,
        fold: Callable[[Evidence], Evidence],
        finish: Callable[["Job", Player | Exception], None],
    ) -> None:
        super().__init__(name="pgm-bandits refit")
        self._agent_lock, self._make, self._fold, self._finish = lock, make, fold, finish
        self.source, self.evidence, self.has_folded = source, source.copy(), False
        self._missed: deque[Missed] = deque()
        self.is_stale = False  # whether a change came that only another refit can follow

    def note(self, change: Missed, is_followed: bool) -> None:
        """The caller holds the lock."""
        self._missed.append(change)
        self.is_stale |= not is_followed

    def run(self) -> None:
        try:
            folded = self._fold(self.evidence)
            self.evidence, self.has_folded = folded, folded is not self.evidence
            player = self._make(self.evidence)
            for _ in range(_FREE_ROUNDS):
                self._replay(player, len(self._missed))
            while not self._hand_over(player):
                time.sleep(_PAUSE)
        except Exception as error:
            with self._agent_lock:
                self._finish(self, error)

    def _hand_over(self, player: Player) -> bool:
        with self._agent_lock:
            self._replay(player, min(len(self._missed), _AT_ONCE))
            if is_level := not self._missed:
                self._finish(self, player)
            return is_level

    def _replay(self, player: Player, count: int) -> None:
        for _ in range(count):
            change = self._missed.popleft()
            if isinstance(change, tuple):
                self.evidence.add_one(row := Row(*change))
                player.observe_one(self.evidence, row)
            else:
                change(self.evidence, player)
