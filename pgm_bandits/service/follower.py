"""An agent that learns a journal's lessons, each exactly once."""

import logging
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from pgm_bandits.agent.hierts import HierTS, learner_of
from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.errors import RowError, StateFileError
from pgm_bandits.service.database import Unavailable
from pgm_bandits.service.journal import Journal, RowChange
from pgm_bandits.service.snapshots import Place
from pgm_bandits.service.vocabulary import Vocabulary

_STEPS = 1024  # decays in a half-life; each costs a refit
_MOST_ASIDE = 100_000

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

    def __init__(self, agent: HierTS, edition: str, journal: Journal) -> None:
        self.agent, self.edition, self._journal = agent, edition, journal
        self.vocabulary = Vocabulary(agent)
        self.place = Place.within(learner_of(agent).attachments, journal.name)
        if discount := learner_of(agent).log_decay - self.place.log_decay:
            self.place.discounts.append([self.place.latest, discount])
        self.is_lost = False  # whether the evidence may no longer be what `place` says
        self._forgetting = journal.status(self.place.lesson).forgetting
        aside, self.place.aside = self.place.aside, []
        self._learn(aside)  # this edition may have the items that the last one lacked

    @property
    def version(self) -> str:
        """Replicas with the same version have learned the same rewards."""
        return f"{self.edition}.{self.place.lesson}"

    def catch_up(self) -> None:
        """Close the windows that are due, forget by the clock, and learn the new lessons."""
        if self.is_lost:
            raise StateFileError("this replica has lost its place in the journal")
        place, journal = self.place, self._journal
        status = journal.status(place.lesson)
        if status.first_due is not None and status.first_due <= status.now:
            journal.settle(status.now)
            status = journal.status(place.lesson)
        self._forgetting = status.forgetting
        # In steps, which all replicas take alike.
        age = math.floor(age_at(status.forgetting, status.now) * _STEPS) / _STEPS
        try:
            if age > place.age:
                self.agent.decay(2 ** (place.age - age))
                place.age = age
            for changes in journal.lessons(place.lesson, status.head):
                self._learn(changes)
                place.lesson += 1
        except BaseException as error:
            self.is_lost = not isinstance(error, Unavailable)
            raise

    def _learn(self, changes: list[RowChange]) -> None:
        new, revised, aside = [], [], self.place.aside
        had_none = not aside
        for change in changes:
            self.place.latest = max(self.place.latest, change.time)
            if (action := self.vocabulary.label(change.action)) is None:
                aside.append(change)
            elif change.old is None:
                new.append(change._replace(action=action))
            else:
                revised.append(change._replace(action=action))
        self._apply(new)
        self._apply(revised)
        del aside[:-_MOST_ASIDE]
        if aside and had_none:
            log.warning("Setting aside rewards that this model cannot take, such as %r", aside[0])

    def _apply(self, changes: list[RowChange]) -> None:
        """All are new, or all are revisions. A refusal changes nothing, so halve and try again."""
        if not changes:
            return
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
        except RowError:
            if half := len(changes) // 2:
                self._apply(changes[:half])
                self._apply(changes[half:])
            else:
                self.place.aside += changes
