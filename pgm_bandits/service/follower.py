"""An agent that learns a journal's lessons, each exactly once."""

import logging
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.errors import RowError, StateFileError
from pgm_bandits.service.databases.protocol import Unavailable
from pgm_bandits.service.joining import Membership
from pgm_bandits.service.journal import Journal, RowChange
from pgm_bandits.service.vocabulary import Vocabulary

_STEPS = 1024  # decays in a half-life; each costs a refit

log = logging.getLogger("pgm_bandits")


def age_at(forgetting: Sequence[Sequence[float]], time: ArrayLike) -> Floats:
    """``A(t)``: the half-lives from the journal's start to ``t``, each span at its own rate.

    Evidence of age ``A`` gives a row that was decided at ``t`` the weight ``2^(A(t) - A)``.
    """
    age, end = np.zeros(np.shape(time)), math.inf
    for since, rate in reversed(forgetting):
        age += rate * (np.minimum(time, end) - since).clip(0)
        end = since
    return age


class Follower:
    """One edition of a state, and how far it has come. One thread at a time may advance it."""

    def __init__(
        self, words: Vocabulary, edition: str, journal: Journal, membership: Membership
    ) -> None:
        self.agent, self.vocabulary, self.edition = words.agent, words, edition
        self._journal = journal
        self.journal_name, self.place, self.default_reward = membership
        if discount := learner_of(self.agent).log_decay - self.place.log_decay:
            self.place.discounts.append([self.place.latest, discount])
        self.is_lost = False  # whether the evidence may no longer be what `place` says
        self._forgetting = journal.status(self.place.lesson).forgetting
        for changes in self.place.take_back():  # this edition may have the items that they need
            self._learn(changes)

    @property
    def version(self) -> str:
        """Replicas with the same version have learned the same rewards."""
        return f"{self.edition}.{self.place.lesson}"

    def catch_up(self) -> None:
        """Close the windows that are due, forget by the clock, and learn the new lessons.

        The journal is consulted first, so that a lost replica says why for as long as that holds.
        """
        place, journal = self.place, self._journal
        try:
            status = journal.status(place.lesson)
            status.require_mark(place.mark)
            if self.is_lost:
                raise StateFileError("this replica has lost its place in the journal")
            place.mark = place.mark or status.mark
            if status.first_due is not None and status.first_due <= status.now:
                journal.settle(status.now)
                status = journal.status(place.lesson)
            self._forgetting = status.forgetting
            # In steps, which all replicas take alike.
            age = math.floor(age_at(status.forgetting, status.now) * _STEPS) / _STEPS
            if age > place.age:
                self.agent.decay(2 ** (place.age - age))
                place.age = age
            for changes, mark in journal.lessons(place.lesson, place.mark, status.head):
                self._learn(changes)
                place.lesson, place.mark = place.lesson + 1, mark
        except BaseException as error:
            self.is_lost |= not isinstance(error, Unavailable)
            raise

    def _learn(self, changes: list[RowChange]) -> None:
        new, revised, aside = [], [], []
        for change in changes:
            self.place.latest = max(self.place.latest, change.time)
            if (action := self.vocabulary.label(change.action)) is None:
                aside.append(change)
            elif change.old is None:
                new.append(change._replace(action=action))
            else:
                revised.append(change._replace(action=action))
        aside += self._apply(new) + self._apply(revised)
        if aside and not self.place.n_waiting:
            log.warning(
                "Rewards that this model cannot take, such as one of %r, wait for one that can",
                aside[0].action,
            )
        self.place.set_aside(aside)

    def _apply(self, changes: list[RowChange]) -> list[RowChange]:
        """All are new, or all are revisions. Returns those that the model refuses."""
        if not changes:
            return []
        times, action, contexts, old, new = map(list, zip(*changes, strict=True))
        time = np.array(times)
        weight = np.exp2(age_at(self._forgetting, time) - self.place.age)
        for latest, discount in self.place.discounts:
            weight[time <= latest] *= math.exp(discount)
        context = self.vocabulary.many(contexts)
        try:
            if old[0] is None:
                self.agent.update(action, new, context, weight=weight)
            else:
                self.agent.revise(action, old, new, context, weight=weight)
        except RowError:  # which changes nothing, so halve and try again
            half = len(changes) // 2
            return self._apply(changes[:half]) + self._apply(changes[half:]) if half else changes
        return []
