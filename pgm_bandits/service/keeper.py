"""The work behind a replica: following the journal, taking up new states, and saving snapshots."""

import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from pgm_bandits.agent.hierts import learner_of, state_of
from pgm_bandits.base.errors import StateFileError
from pgm_bandits.logs.ranges import Limits
from pgm_bandits.service.databases.protocol import Unavailable
from pgm_bandits.service.follower import Follower, log
from pgm_bandits.service.joining import Role, join
from pgm_bandits.service.journal import Journal
from pgm_bandits.service.stores import Store
from pgm_bandits.service.terms import Default
from pgm_bandits.service.timing import checked_period, set_clock
from pgm_bandits.service.vocabulary import Vocabulary
from pgm_bandits.service.warming import warm

_POLL = 0.2  # seconds, as are the next two
_POLL_WHEN_STUCK = 5.0
_SNAPSHOT_EVERY = 60.0


class Keeper:
    """It keeps one `Follower` up to date, in a thread of its own. `lock` is held for each step."""

    _thread: threading.Thread | None

    def __init__(
        self,
        store: Store,
        journal: Journal,
        default: Default | None,
        half_life: float | None,
        largest: Limits | None,
        period: str | None,
    ) -> None:
        self._period = checked_period(period)
        self._store, self._journal, self._default, self._largest = store, journal, default, largest
        self._stamp = store.stamp()
        self._follower = self._follow(half_life)
        self.is_state_refused = False
        self._not_learning: str | None = None  # why, as is the next
        self._not_saved: str | None = None
        self._reset()
        if hasattr(os, "register_at_fork"):
            # The last to register is the first to run, so a step can finish before the agent and
            # the database take their own locks.
            os.register_at_fork(
                before=_weakly(self._pause),
                after_in_parent=_weakly(self._resume),
                after_in_child=_weakly(self._reset),
            )
        self.current()

    def current(self) -> Follower:
        """No thread comes along in a fork, so a child starts its own when it first serves."""
        if self._thread is None:
            with self.lock:
                if self._thread is None:
                    name = "pgm-bandits replica"
                    self._thread = threading.Thread(target=self._run, name=name, daemon=True)
                    self._thread.start()
        return self._follower

    def sync(self) -> Follower:
        """Take up any new state, and learn all that is due."""
        with self.lock:
            try:
                self._take_up_the_state()
                self._follower.catch_up()
            except Unavailable:
                raise  # health asks the database itself
            except Exception as error:
                is_ours = isinstance(error, StateFileError)
                self._not_learning = str(error) if is_ours else "learning failed; the log says why"
                raise
            self._not_learning = None
            return self._follower

    def sync_if_idle(self) -> Follower:
        """Learn what is due, unless a long step is under way. It cannot fail."""
        if self.lock.acquire(timeout=_POLL):
            try:
                with suppress(Exception):  # the thread meets it too, and reports it
                    self._follower.catch_up()
            finally:
                self.lock.release()
        return self.current()

    def save(self, is_last: bool = True) -> None:
        with self.lock:
            if (ours := self._follower).is_lost or self.is_state_refused:
                return
            try:
                self._store.save(ours, is_last)
                self._not_saved = None
            except Unavailable as error:  # of which health learns from the database itself
                log.error("No snapshot was saved: %s", error)
            except (OSError, ValueError) as error:
                log.error("No snapshot was saved: %s", error)
                self._not_saved = _unsaved(error)

    def problem(self) -> str | None:
        """Why it cannot learn, or cannot save what it learns."""
        try:
            self._store.probe()
        except OSError as error:
            return self._not_learning or _unsaved(error)
        return self._not_learning or self._not_saved

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join()
        with suppress(Unavailable):
            self.sync()
        self.save()

    def _follow(self, half_life: float | None = None) -> Follower:
        edition, agent = self._store.read()
        set_clock(agent, self._period)
        state_of(agent).reseed(secrets.randbits(63))
        learner_of(agent).background = True
        words = Vocabulary(agent, self._largest)
        membership = join(self._journal, words, Role.SERVES, self._default, half_life)
        follower = Follower(words, edition, self._journal, membership)
        warm(words)
        follower.catch_up()
        with suppress(ValueError):  # this starts any refit that the lessons have made due
            agent.decide(words.example(), time=words.now)
        learner_of(agent).wait()
        return follower

    def _take_up_the_state(self) -> None:
        """The old edition serves until the new one has caught up, or for good if it cannot."""
        old = self._follower
        stamp: tuple[Any, ...] = ()
        try:
            stamp = self._store.stamp()
            if stamp == self._stamp and not old.is_lost:
                return
            if old.is_lost or self._store.edition() != old.edition:
                self._follower = self._follow()
                log.info("Serving a new state, as model %s", self._follower.version)
            self.is_state_refused = False
        except Unavailable:
            raise
        except Exception as error:
            self.is_state_refused = True
            if stamp != self._stamp:
                log.error("The state cannot be served, so the last one stays: %s", error)
        self._stamp = stamp

    def _run(self) -> None:
        pause, trouble, saved_at = _POLL, None, time.monotonic()
        while not self._closing.wait(pause):
            try:
                self.sync()
                if time.monotonic() > saved_at + _SNAPSHOT_EVERY:
                    saved_at = time.monotonic()
                    self.save(is_last=False)
            except Exception as error:
                if type(error) is not trouble:
                    log.error("Not learning: %s", error)
                trouble = type(error)
                pause = _POLL if trouble is Unavailable else _POLL_WHEN_STUCK
            else:
                if trouble:
                    log.info("Learning again")
                pause, trouble = _POLL, None

    def _pause(self) -> None:
        """A child must not inherit half a lesson."""
        self._paused.enter_context(self.lock)

    def _resume(self) -> None:
        self._paused.pop_all().close()

    def _reset(self) -> None:
        """At the start, and in a child, where the parent's threads may have held anything."""
        self.lock, self._paused, self._closing = threading.RLock(), ExitStack(), threading.Event()
        self._thread = None


def _weakly(method: Callable[[], None]) -> Callable[[], None]:
    """A hook for forks cannot be removed, and must not keep a closed replica's model alive."""
    reference = weakref.WeakMethod(method)
    return lambda: alive() if (alive := reference()) else None


def _unsaved(error: Exception) -> str:
    reason = getattr(error, "strerror", None) or "the log says why"
    return f"the state cannot be saved in its folder: {reason}"
