"""`Replica`: an agent that records its decisions in a journal, and learns from all who share it."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd

from pgm_bandits.agent.hierts import HierTS
from pgm_bandits.base.arrays import Label
from pgm_bandits.evidence.numbers import share
from pgm_bandits.posterior.posterior import Posterior
from pgm_bandits.service import records, requests
from pgm_bandits.service.databases.addresses import locate
from pgm_bandits.service.databases.protocol import Unavailable
from pgm_bandits.service.edits import Item, checked
from pgm_bandits.service.journal import Journal
from pgm_bandits.service.keeper import Keeper
from pgm_bandits.service.requests import Answer, Outcome, Request
from pgm_bandits.service.stores import StateFile
from pgm_bandits.service.versions import Published
from pgm_bandits.service.views import Views

_MOST_CALLS = 2000  # in a transaction, which must end soon and has a limit on its parameters


class Replica:
    """What ``pgm-bandits serve`` runs in each worker. Threads and forks may share it.

    A thread of its own follows the journal, takes up any state that someone else writes or
    publishes, and saves once a minute. Call `close`, or use it in a ``with`` block. While the
    database is down, methods raise ``ConnectionError``, and may be retried.

    Parameters
    ----------
    state
        A saved agent. Without one, it serves the version that was published to ``database``.
    database
        ``postgresql://...`` or ``sqlite:///...``. The default is ``STATE.sqlite``.
    name
        Tells this model from others in the database.
    window
        The seconds from a decision until it is learned.
    default_reward
        What a decision earns if no reward comes, or ``"none"`` to learn nothing from it. The
        journal remembers it. At first it is 0 for clicks, for counts, and where the state's log
        has many zeros, and ``"none"`` where the log has next to none. Otherwise it must be given.
    period
        That of the model's clock, such as ``"1h"``, or ``"none"``. By default it is the state's own
        if its times are dates, and otherwise a day.
    half_life
        The seconds in which a reward loses half its weight. The journal remembers it, for all
        its replicas, and ``math.inf`` ends it.
    holdout
        The share of units that get their baseline, or else a uniform choice, so that `gain` can
        compare the model with them.
    sticky
        The seconds for which a unit keeps its slate, as long as the request allows all of it.
    largest
        The largest ``"reward"``, or number of a field of the context, that is no mistake. By
        default it is about 1,000 times any that the model has seen or expects.
    load
        Reads the state, as in ``partial(HierTS.load, model=model)``.
    """

    def __init__(
        self,
        state: str | os.PathLike[str] | None = None,
        database: str | None = None,
        *,
        name: str | None = None,
        window: float = 600.0,
        default_reward: float | Literal["none"] | None = None,
        period: str | None = None,
        half_life: float | None = None,
        holdout: float = 0.0,
        sticky: float = 0.0,
        largest: dict[str, float] | None = None,
        load: Callable[[Path], HierTS] = HierTS.load,
    ) -> None:
        window, sticky = _seconds("window", window, 0, 1e10), _seconds("sticky", sticky, 0, 1e10)
        self._rules = requests.Rules(window, share("holdout", holdout), sticky)
        if half_life is not None:
            half_life = _seconds("half_life", half_life, 1, math.inf)
        path = None if state is None else Path(state).absolute()
        self._journal = Journal(locate(path, database), name)
        try:
            if path is None:
                self._journal.open()
            store = StateFile(path, load) if path else Published(self._journal, load)
            self._keeper = Keeper(store, self._journal, default_reward, half_life, largest, period)
        except BaseException:
            self._journal.close()
            raise
        self._views = Views(self._journal)

    def decide(
        self, context: Any = None, *, k: int = 1, id: str | None = None, **choice: Any
    ) -> Answer:
        """As `HierTS.decide`, and recorded. Returns ``{"id", "actions", "propensities"}``.

        An ``id`` that the journal holds gets its first answer again, or ``ValueError`` if the
        request is not the same. ``unit`` names the visitor, and ``baseline`` lists what the shop
        would have shown. With a hold-out the answer also has the ``"group"``.
        """
        return _only(self.decide_many([{"context": context, "k": k, "id": id, **choice}]))

    def reward(self, id: str, reward: float, action: Label | None = None) -> Answer:
        """Record or revise a decision's reward. In a slate, name the ``action`` that earned it.

        Returns ``{"id", "action", "reward"}``. An unknown or pruned id raises ``LookupError``.
        """
        return _only(self.reward_many([{"id": id, "reward": reward, "action": action}]))

    def unshown(self, id: str, actions: Sequence[Label] | None = None) -> Answer:
        """Learn nothing from these places of a slate, or from all, since nobody saw them.

        Say so within the decision's window. A reward for such a place still counts, whenever it
        comes. Returns ``{"id", "actions"}``, with those that are now left out.
        """
        return requests.unshown(self._journal, self._keeper.current().default_reward, id, actions)

    def decide_many(self, calls: Sequence[Request]) -> list[Outcome]:
        """`decide` for each mapping of keywords, sharing commits: its answer, or its error."""
        follower = self._keeper.current()
        return _paged(partial(requests.decide, self._journal, follower, self._rules), calls)

    def reward_many(self, calls: Sequence[Request]) -> list[Outcome]:
        """The same for `reward`, in order."""
        words = self._keeper.current().vocabulary
        return _paged(partial(requests.reward, self._journal, words), calls)

    def edit(
        self,
        *,
        add: Sequence[Item] = (),
        retire: Sequence[Label] = (),
        reinstate: Sequence[Label] = (),
    ) -> Answer:
        """Change the catalogue of all the journal's replicas. On an error nothing changes.

        An item to ``add`` is its path or, for a formula, its columns by name. Returns the labels
        ``{"added", "retired", "reinstated"}``.
        """
        (follower := self._keeper.current()).heed_edits()
        edit = checked(follower.vocabulary, add, retire, reinstate)
        if any(edit):
            self._journal.edit(edit)
        if edit.add:
            self._keeper.sync()
        added = [label for label, _ in edit.add]
        return {"added": added, "retired": edit.retire, "reinstated": edit.reinstate}

    def gain(self) -> Answer:
        """What ``GET /gain`` answers: the two groups, their ``difference``, and the ``lift``."""
        return self._journal.gain()

    @property
    def posterior(self) -> Posterior:
        """A finished fit to the state's evidence and to every window that has closed."""
        return self._keeper.sync().agent.posterior

    def summary(self, context: Any = None) -> pd.DataFrame:
        """The `posterior`'s summary for now, at a context in any form that `decide` takes."""
        words = self._keeper.current().vocabulary
        context = words.one(*words.contexts(context, 1))
        return self.posterior.summary(context, time=words.now)

    def beliefs(self, context: Any = None) -> pd.DataFrame:
        """What ``GET /beliefs`` answers: as `summary`, but from the running fit, and so quickly."""
        return self._views.beliefs(self._keeper.sync(), context)

    def page(self, id: str = "", under: Sequence[str] = ()) -> str:
        """What ``GET /`` answers, with the decision ``id`` and the traffic ``under`` a path."""
        keeper = self._keeper
        refusal = "the newest state cannot be served, so the last one stays; the log says why"
        problems = [keeper.problem(), keeper.is_state_refused and refusal]
        sentences = [f"{x[0].upper()}{x[1:]}." for x in problems if x]
        return self._views.page(keeper.sync_if_idle(), id, under, sentences)

    def health(self) -> Answer:
        """What ``GET /health`` answers. It needs no token, so it names no host, user or file."""
        follower, behind = self._keeper.current(), None
        try:
            behind = self._journal.probe(follower.place.lesson).seconds_behind
            problem = self._keeper.problem()
        except Unavailable as error:
            problem = error.cause
        return {
            "ok": problem is None,
            "journal_reachable": behind is not None,
            "seconds_behind": behind,
            "model": follower.version,
            "state_refused": self._keeper.is_state_refused,
            "set_aside": follower.place.n_waiting,
            "problem": problem,
        }

    def export(self) -> pd.DataFrame:
        """The log that ``pgm-bandits export`` writes."""
        names, rows = records.log(self._journal)
        return pd.DataFrame(rows, columns=names)

    def close(self) -> None:
        """Learn what is due, and save the state."""
        try:
            self._keeper.close()
        finally:
            self._journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _paged(
    handle: Callable[[Sequence[Request]], list[Outcome]], calls: Sequence[Request]
) -> list[Outcome]:
    pages = (calls[start : start + _MOST_CALLS] for start in range(0, len(calls), _MOST_CALLS))
    return [outcome for page in pages for outcome in handle(page)]


def _seconds(name: str, value: Any, least: float, most: float) -> float:
    if not isinstance(value, Real) or not least <= float(value) <= most:
        raise ValueError(f"{name} must be from {least:g} to {most:g} seconds, not {value!r}")
    return float(value)


def _only(outcomes: Sequence[Outcome]) -> Answer:
    if isinstance(outcome := outcomes[0], Exception):
        raise outcome
    return outcome
