"""An agent that learns a journal's lessons, each exactly once."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgm_bandits.agent.hierts import HierTS, learner_of, state_of
from pgm_bandits.agent.storage import contents
from pgm_bandits.agent.storage.archive import Contents
from pgm_bandits.base.arrays import Floats, Ints, Label
from pgm_bandits.base.errors import FitError, RowError, StateFileError
from pgm_bandits.base.remarks import count
from pgm_bandits.evidence.protocol import ROUNDING
from pgm_bandits.logs.served import keys_of, label_hashes
from pgm_bandits.service import records
from pgm_bandits.service.databases.protocol import Unavailable
from pgm_bandits.service.edits import Catalogue, Edit
from pgm_bandits.service.joining import Membership, Role, join
from pgm_bandits.service.journal import Journal, RowChange
from pgm_bandits.service.terms import Default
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
        self.journal_name, self.place, self.default_reward = membership[:3]
        self._exported, self._starts_late = membership.exported, membership.starts_late
        self._note_decays()
        self.is_lost = False  # whether the evidence may no longer be what `place` says
        self._forgetting = (status := journal.status(self.place.lesson)).forgetting
        words.turn_to(status.now)
        self.edits_heeded = self.place.edits  # those whose retirements it knows, if not their items
        self._take_back()

    @classmethod
    def of(
        cls, edition: str, agent: HierTS, journal: Journal, role: Role = Role.VISITS,
        default: Default | None = None,
    ) -> "Follower":  # fmt: skip
        """One for a command that does not serve."""
        words = Vocabulary(agent)
        return cls(words, edition, journal, join(journal, words, role, default))

    def _take_back(self) -> None:
        """This model may have the items that the rewards set aside are waiting for."""
        for changes in self.place.take_back():
            self._learn(changes, is_new=False)

    def _note_decays(self) -> None:
        """Each that a user has made touched the rows so far, of the journal and of exports."""
        place = self.place
        ends = [end for end in self._exported.ends if end[0] > place.latest]
        ends = [(place.latest, place.log_decay), *ends, (0, learner_of(self.agent).log_decay)]
        for (place.latest, before), (_, after) in pairwise(ends):
            place.discounts += [[place.latest, after - before]] * (after != before)

    @property
    def version(self) -> str:
        """Replicas with the same version have learned the same rewards."""
        return f"{self.edition}.{self.place.lesson}"

    def packed(self) -> Contents:
        """A snapshot, to be saved."""
        state = state_of(self.agent)
        self.place.attach(self.agent, self.journal_name)
        with state.learner.lock:
            return contents.pack(state)

    def catch_up(self) -> None:
        """Apply any edits, close the windows that are due, forget by the clock, and learn.

        The journal is consulted first, so that a lost replica says why for as long as that holds.
        """
        place, journal = self.place, self._journal
        try:
            status = journal.status(place.lesson)
            status.require_mark(place.mark)
            if self.is_lost:
                raise StateFileError("this replica has lost its place in the journal")
            place.mark = place.mark or status.mark
            if status.edits > place.edits:
                self._edit()
            status = journal.settle(status)
            self._forgetting = status.forgetting
            self.vocabulary.turn_to(status.now)
            # In steps, which all replicas take alike.
            age = math.floor(age_at(status.forgetting, status.now) * _STEPS) / _STEPS
            if age > place.age:
                self.agent.decay(2 ** (place.age - age))
                place.age = age
            if self._starts_late:
                self._starts_late = False
                for changes in records.taught(journal, place.lesson, place.mark):
                    self._learn(changes)
            for changes, mark in journal.lessons(place.lesson, place.mark, status.head):
                self._learn(changes)
                place.lesson, place.mark = place.lesson + 1, mark
            self.vocabulary.measure()
        except BaseException as error:
            self.is_lost |= not isinstance(error, Unavailable)
            raise

    def heed_edits(self) -> list[Edit]:
        """Retire and reinstate, which any thread may do at once. Returns the edits to complete."""
        done, words = self.place.edits, self.vocabulary
        edits = [Edit(*each) for each in self._journal.edits(done)]
        is_retired: dict[Label | None, bool] = {}
        for _, retire, reinstate in edits:
            is_retired |= dict.fromkeys(map(words.label, retire), True)
            is_retired |= dict.fromkeys(map(words.label, reinstate), False)
        labels = [label for label in is_retired if label is not None]
        with learner_of(self.agent).lock:
            if done + len(edits) >= self.edits_heeded:  # unless another thread has come further
                self.agent.retire([label for label in labels if is_retired[label]])
                self.agent.reinstate([label for label in labels if not is_retired[label]])
                words.coming = {str(label) for edit in edits for label, _ in edit.add}
                self.edits_heeded = done + len(edits)
        return edits

    def _edit(self) -> None:
        """New items take a new model, which the agent fits while it serves with the old one."""
        edits, words, new = self.heed_edits(), self.vocabulary, {}
        wanted = {x: item for edit in edits for x, item in edit.add if words.label(x) is None}
        for label, item in wanted.items():  # which another kind of model may have taken
            with _or_left_out(repr(label)):
                new[label] = Catalogue(self.agent, words.categories).named(item)[1]
        if new:
            with _or_left_out(count(len(new), "item")):
                self.agent.migrate(Catalogue(self.agent, words.categories).prior_with(new.values()))
                self.vocabulary = Vocabulary(self.agent, words.largest, words.now)
                self.heed_edits()
                self._take_back()
        self.place.edits += len(edits)

    def _learn(self, changes: list[RowChange], is_new: bool = True) -> None:
        if not changes:
            return
        times, actions, _, old, new, ids = zip(*changes, strict=True)
        place, time = self.place, np.array(times)
        keys = keys_of([id or "" for id in ids], items := label_hashes(actions))
        is_first = np.array([each is None for each in old])
        if is_new:
            place.latest = max(place.latest, *times)
            place.marks.note(times, keys[is_first] if all(ids) else None)
            place.traffic.add(time, items, old, np.array(new))
        weight = np.exp2(age_at(self._forgetting, time) - place.age)
        for latest, discount in place.discounts:
            weight[time <= latest] *= math.exp(discount)
        labels: list[Any] = [*map(self.vocabulary.label, actions)]
        rows = [x._replace(action=label) for x, label in zip(changes, labels, strict=True)]
        is_taken = np.array([label is not None for label in labels])

        def apply(rows: list[RowChange], weight: Floats, which: np.ndarray) -> None:
            chosen = np.flatnonzero(which & is_taken & (weight > 0))
            is_taken[self._refused(rows, weight, chosen)] = False

        if time.min() <= self._exported.latest:
            # An export has brought some of them already. Each takes the journal's reward, and the
            # rest of its weight, so that from here on it is like any other row.
            own, rewards, decays = self._exported.find(np.where(is_first, time, np.inf), keys)
            held, revised = np.zeros(len(rows)), [*rows]
            held[own] = np.exp(learner_of(self.agent).log_decay - decays)
            held = np.where(np.isnan(held), weight, held)
            for i, reward in zip(own.tolist(), rewards.tolist(), strict=True):
                revised[i] = rows[i]._replace(old=reward)
            apply(revised, held, np.array([x.old != x.new for x in revised]))
            weight = np.where(weight > held * (1 + ROUNDING), weight - held, 0.0)
        apply(rows, weight, is_first)
        apply(rows, weight, ~is_first)
        aside = [changes[i] for i in np.flatnonzero(~is_taken).tolist()]
        if aside and not place.n_waiting:
            log.warning(
                "Rewards that this model cannot take, such as one of %r, wait for one that can",
                aside[0].action,
            )
        place.set_aside(aside)

    def _refused(self, rows: list[RowChange], weight: Floats, chosen: Ints) -> list[int]:
        """Learn the chosen rows, all new or all revisions. Returns those that the model refuses."""
        if not len(chosen):
            return []
        times, action, contexts, old, new, _ = map(
            list, zip(*(rows[i] for i in chosen), strict=True)
        )
        context, time = self.vocabulary.many(contexts), self.vocabulary.when(np.array(times))
        try:
            if old[0] is None:
                self.agent.update(action, new, context, weight=weight[chosen], time=time)
            else:
                self.agent.revise(action, old, new, context, weight=weight[chosen], time=time)
        except RowError:  # which changes nothing, so halve and try again
            if len(chosen) == 1:
                return chosen.tolist()
            return [
                i for half in np.array_split(chosen, 2) for i in self._refused(rows, weight, half)
            ]
        return []


@contextmanager
def _or_left_out(items: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, FitError) as error:
        log.error("This model cannot take %s from the journal's edits: %s", items, error)
