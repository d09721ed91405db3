"""`Replica`: an agent that records its decisions in a journal, and learns from all who share it."""

import math
import os
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any, Self

import pandas as pd

from pgm_bandits.agent.hierts import HierTS, learner_of, state_of
from pgm_bandits.base.arrays import Label
from pgm_bandits.modelling.structure import Family
from pgm_bandits.posterior.posterior import Posterior
from pgm_bandits.service import requests, snapshots
from pgm_bandits.service.database import Unavailable, locate
from pgm_bandits.service.follower import Follower, log
from pgm_bandits.service.journal import Journal
from pgm_bandits.service.requests import Answer, Outcome, Request
from pgm_bandits.service.vocabulary import Vocabulary

_POLL = 0.2  # seconds, as are the next two
_POLL_WHEN_STUCK = 5.0
_SNAPSHOT_EVERY = 60.0


class Replica:
    """What ``pgm-bandits serve`` runs in each worker. It is safe to share between threads.

    A thread of its own follows the journal, takes up the state file whenever someone else writes
    it, and saves to it once a minute. Call `close`, or use it in a ``with`` block. While the
    database is down, methods raise ``ConnectionError``, and may be retried.

    Parameters
    ----------
    state
        A saved agent.
    database
        ``postgresql://...`` or ``sqlite:///...``. The default is ``STATE.sqlite``.
    window
        The seconds from a decision until it is learned.
    default_reward
        What a decision earns if no reward comes. For clicks and counts that is 0; other models
        by default learn nothing from it.
    half_life
        The seconds in which a reward loses half its weight. The journal remembers it, for all
        its replicas, and ``math.inf`` ends it.
    load
        Reads the state, as in ``partial(HierTS.load, model=model)``.
    """

    def __init__(
        self,
        state: str | os.PathLike[str],
        database: str | None = None,
        *,
        window: float = 600.0,
        default_reward: float | None = None,
        half_life: float | None = None,
        load: Callable[[Path], HierTS] = HierTS.load,
    ) -> None:
        self._path, self._read, self._default = Path(state).absolute(), load, default_reward
        self._window = _seconds("window", window, 0, 1e10)
        if half_life is not None:
            half_life = _seconds("half_life", half_life, 1, math.inf)
        url, self._stamp = locate(self._path, database), snapshots.stamp_of(self._path)
        loaded = self._load()
        self._journal = Journal(url)
        self._follower = self._follow(*loaded, half_life)
        self._is_state_refused = False
        self._lock, self._closing = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="pgm-bandits replica", daemon=True)
        self._thread.start()

    def decide(
        self, context: Any = None, *, k: int = 1, id: str | None = None, **choice: Any
    ) -> Answer:
        """As `HierTS.decide`, and recorded. Returns ``{"id", "actions", "propensities"}``.

        An ``id`` that the journal holds gets its first answer again.
        """
        return _only(self.decide_many([{"context": context, "k": k, "id": id, **choice}]))

    def reward(self, id: str, reward: float, action: Label | None = None) -> Answer:
        """Record or revise a decision's reward. In a slate, name the ``action`` that earned it.

        Returns ``{"id", "action", "reward"}``. An unknown or pruned id raises ``LookupError``.
        """
        return _only(self.reward_many([{"id": id, "reward": reward, "action": action}]))

    def decide_many(self, calls: Sequence[Request]) -> list[Outcome]:
        """`decide` for each mapping of keywords, in one transaction: its answer, or its error."""
        follower = self._follower
        default = 0.0 if _counts_events(follower.agent) else self._default
        return requests.decide(self._journal, follower, calls, self._window, default)

    def reward_many(self, calls: Sequence[Request]) -> list[Outcome]:
        """The same for `reward`, in order."""
        return requests.reward(self._journal, self._follower.vocabulary, calls)

    @property
    def posterior(self) -> Posterior:
        """A finished fit to the state's evidence and to every window that has closed."""
        return self._sync().agent.posterior

    def summary(self, context: Any = None) -> pd.DataFrame:
        """The `posterior`'s summary, at a context in any form that `decide` takes."""
        words = self._follower.vocabulary
        context = words.one(*words.contexts(context, 1))
        return self.posterior.summary(context)

    def health(self) -> Answer:
        """What ``GET /health`` answers."""
        follower, behind = self._follower, None
        with suppress(Unavailable):
            behind = self._journal.status(follower.place.lesson).seconds_behind
        return {
            "ok": behind is not None and not follower.is_lost,
            "journal_reachable": behind is not None,
            "seconds_behind": behind,
            "model": follower.version,
            "state_refused": self._is_state_refused,
            "set_aside": len(follower.place.aside),
        }

    def export(self) -> pd.DataFrame:
        """The log that ``pgm-bandits export`` writes."""
        names, rows = self._journal.log()
        return pd.DataFrame(rows, columns=names)

    def close(self) -> None:
        """Learn what is due, and save the state."""
        self._closing.set()
        self._thread.join()
        try:
            with suppress(Unavailable):
                self._sync()
            self._save()
        finally:
            self._journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load(self) -> tuple[HierTS, str]:
        """The edition is read first: should the file change meanwhile, it is loaded again."""
        edition, agent = snapshots.edition_of(self._path), self._read(self._path)
        state_of(agent).reseed(secrets.randbits(63))
        learner_of(agent).background = True
        if self._default is not None:
            if _counts_events(agent) and self._default != 0:
                raise ValueError("default_reward: with clicks or counts, no reward means 0")
            self._default = Vocabulary(agent).reward("default_reward", self._default, None, {})
        return agent, edition

    def _follow(self, agent: HierTS, edition: str, half_life: float | None = None) -> Follower:
        follower = Follower(agent, edition, self._journal)
        self._journal.declare(follower.vocabulary.fields, half_life)
        follower.catch_up()
        with suppress(ValueError):  # so that no request waits for the kernels to load
            agent.decide(follower.vocabulary.example())
        learner_of(agent).wait()
        return follower

    def _sync(self) -> Follower:
        with self._lock:
            self._take_up_the_state()
            self._follower.catch_up()
            return self._follower

    def _take_up_the_state(self) -> None:
        """The old edition serves until the new one has caught up, or for good if it cannot."""
        old = self._follower
        stamp: tuple[int, ...] = ()
        try:
            stamp = snapshots.stamp_of(self._path)
            if stamp == self._stamp and not old.is_lost:
                return
            if old.is_lost or snapshots.edition_of(self._path) != old.edition:
                self._follower = self._follow(*self._load())
                log.info("Serving a new state, as model %s", self._follower.version)
            self._is_state_refused = False
        except Unavailable:
            raise
        except Exception as error:
            self._is_state_refused = True
            if stamp != self._stamp:
                log.error("The state cannot be served, so the last one stays: %s", error)
        self._stamp = stamp

    def _save(self) -> None:
        with self._lock:
            if (ours := self._follower).is_lost or self._is_state_refused:
                return
            try:
                snapshots.write(
                    self._path, ours.agent, ours.edition, self._journal.name, ours.place
                )
            except (OSError, ValueError) as error:
                log.error("No snapshot was saved, so a restart will replay more: %s", error)

    def _run(self) -> None:
        pause, trouble, saved_at = _POLL, None, time.monotonic()
        while not self._closing.wait(pause):
            try:
                self._sync()
                if time.monotonic() > saved_at + _SNAPSHOT_EVERY:
                    saved_at = time.monotonic()
                    self._save()
            except Exception as error:
                if type(error) is not trouble:
                    log.error("Not learning: %s", error)
                trouble = type(error)
                pause = _POLL if trouble is Unavailable else _POLL_WHEN_STUCK
            else:
                if trouble:
                    log.info("Learning again")
                pause, trouble = _POLL, None


def _counts_events(agent: HierTS) -> bool:
    return learner_of(agent).compiled.structure.reward.family in (Family.BINOMIAL, Family.POISSON)


def _seconds(name: str, value: Any, least: float, most: float) -> float:
    if not isinstance(value, Real) or not least <= float(value) <= most:
        raise ValueError(f"{name} must be from {least:g} to {most:g} seconds, not {value!r}")
    return float(value)


def _only(outcomes: Sequence[Outcome]) -> Answer:
    if isinstance(outcome := outcomes[0], Exception):
        raise outcome
    return outcome
