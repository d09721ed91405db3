"""An agent's evidence and running posterior, and the rules that keep the two in step."""

import math
import re
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from pgm_bandits.agent.background import Change, Job, Missed
from pgm_bandits.base.arrays import Arrays, Floats
from pgm_bandits.base.errors import warn
from pgm_bandits.engines.protocol import Diagnostics, Player
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.posterior.binding import with_levels
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.misfits import misfits

_SHORTEST_RETRY = 20  # rows


class Learner:
    """The evidence always changes first, and a refit replaces the player only once it succeeds.

    So whatever fails or is interrupted, no reward is lost. Callers hold `lock`.
    """

    def __init__(
        self, compiled: Compiled, evidence: Evidence, player: Player, refit_every: int | None
    ) -> None:
        self.lock = threading.RLock()
        self.refit_every = refit_every
        self.background = False  # whether refits run in a thread of their own
        self.log_decay = (
            0.0  # the sum of the logs of all decays, which tells what an old row weighs
        )
        self.version = 0  # rises whenever the evidence changes
        self.attachments: Arrays = {}  # saved with the agent, for the command line's records
        self._said: set[str] = set()
        self.move(compiled, evidence, player)

    def move(self, compiled: Compiled, evidence: Evidence, player: Player) -> None:
        """Take up another model."""
        self.compiled, self.evidence, self.player = compiled, evidence, player
        self.is_stale = False  # the evidence has changed in a way that the player has not seen
        self.left = player.block  # decisions until the player's draw of the scales is spent
        self.version += 1
        self._phase: float | None = None
        self._job: Job | None = None
        self._due: tuple[Player | None, int] = None, 0  # a player, and its cadence
        self._failure: str | None = None  # of the last refit
        self._retry_at = 0  # after a failure, the size of evidence to wait for
        self._next_prior_check = evidence.size + 1

    @property
    def seen(self) -> float:
        """The trials learned from, whatever their weight."""
        return self.evidence.extent.trials

    def copier(self) -> Callable[[], "Learner"]:
        """A function that makes an independent copy of this moment, and needs no lock."""
        state = {name: array.copy() for name, array in self.current().state().items()}
        compiled, evidence, refit_every = self.compiled, self.evidence.copy(), self.refit_every
        counters = self.is_stale, self.left, self.log_decay, dict(self.attachments)

        def copy() -> Learner:
            twin = Learner(compiled, evidence, compiled.engine.resume(evidence, state), refit_every)
            twin.is_stale, twin.left, twin.log_decay, twin.attachments = counters
            return twin

        return copy

    def make_room(self, levels: ContextSpec) -> None:
        """Take on a context whose groups have grown. Mostly that only names a spare effect."""
        ours = self.compiled.structure.context
        if levels is ours:
            return
        if levels.sizes == ours.sizes:
            self.compiled = with_levels(self.compiled, levels)
            if self._job:
                self._job.note(lambda evidence, _: setattr(evidence, "levels", levels), True)
        else:
            try:
                compiled = with_levels(self.compiled, levels.with_room(ours.sizes))
            except ValueError:  # near the limit on a group's size
                compiled = with_levels(self.compiled, levels)
            engine, was_stale = compiled.engine, self.is_stale
            if engine.runs_model:
                player = engine.fit(self.evidence).player()
            else:
                player = engine.resume(self.evidence, self.player.state())
            self.move(compiled, self.evidence, player)
            self.is_stale = was_stale
        self.evidence.levels = self.compiled.structure.context

    def add_one(self, row: Row) -> None:
        if self.is_stale or self._job:
            owned = row._replace(context=row.context.copy())
            self._apply(partial(_add, row.as_rows()), tuple(owned))
            return
        # As `_apply`, less the calls that a round of microseconds would notice.
        self.is_stale = True
        self.version += 1
        self.evidence.add_one(row)
        self.player.observe_one(self.evidence, row)
        self.is_stale = False
        if self.player.pending or self.evidence.size >= self._next_prior_check:
            self._maintain()

    def add(self, rows: Rows) -> None:
        if rows.size:
            self._apply(partial(_add, self._owned(rows)))

    def revise(self, rows: Rows, reward: Floats) -> None:
        """Raises `RowError`, with nothing changed, if the evidence cannot hold the rows."""
        if rows.size:
            had_outliers = self.evidence.outliers is not None  # which cost a player its digits too
            self.evidence.revise(rows, reward)
            rows, reward = self._owned(rows), reward.copy()
            now, later = partial(_follow, rows, reward), partial(_revise, rows, reward)
            self._apply(now, later, is_followed=not had_outliers)

    def merge(self, evidence: Evidence) -> None:
        if evidence.counts().any():
            self.make_room(self.evidence.levels.with_levels(evidence.levels.levels()))
            self._next_prior_check = self._retry_at = 0
            self._apply(lambda ours, _: ours.merge(evidence), is_followed=False)

    def decay(self, factor: float) -> None:
        """The refit waits for the next use, so that many decays in a row cost one."""
        self._retry_at = 0
        self.log_decay += math.log(max(factor, 1e-300))
        self._record(lambda ours, _: ours.decay(factor), is_followed=False)

    def _owned(self, rows: Rows) -> Rows:
        """Rows that wait for a refit must not change with the caller's arrays."""
        return Rows._make(column.copy() for column in rows) if self._job else rows

    def _apply(self, change: Change, later: Missed | None = None, is_followed: bool = True) -> None:
        self._record(change, later, is_followed)
        self._maintain()

    def _record(
        self, change: Change, later: Missed | None = None, is_followed: bool = True
    ) -> None:
        """Make a change, and keep it, or its form for ``later``, for any refit under way."""
        was_stale, self.is_stale = self.is_stale, True
        self.version += 1
        if self._job:
            self._job.note(later or change, is_followed)
        # A stale player that is still serving should learn what it can.
        change(self.evidence, self.player if self.background or not was_stale else None)
        self.is_stale = was_stale or not is_followed

    def turn_to(self, time: Any) -> None:
        """Have the next decisions be for this time, or with a clock and none, for the latest."""
        if time is not None:
            self.player.turn_to(self.compiled.checks.period(time))
        elif self.evidence.periods:
            self.player.turn_to(self.evidence.periods.latest)

    def current(self, decisions: int = 0) -> Player:
        """The player, which is about to serve this many decisions."""
        if self.is_stale:
            self._refit()
        elif self.left <= 0 or (self.player.is_behind and self.evidence.size >= self._retry_at):
            phase, self._phase = self._phase, None
            self._renew(partial(self.player.redraw, phase=phase))
        self.left -= decisions
        return self.player

    def _maintain(self) -> None:
        if self.is_stale or self._is_due():
            self._refit()
        if self.evidence.size >= self._next_prior_check:
            self._next_prior_check = 2 * self.evidence.size + 1
            self._say(misfits(self.compiled, self.evidence))

    def _is_due(self) -> bool:
        player = self.player
        if not player.pending:
            return False
        if self._due[0] is not player:  # the cadence is slow to work out, and never changes
            self._due = player, player.cadence(self.evidence.size - player.pending)
        return player.pending >= (self.refit_every or self._due[1]) or player.is_degenerate()

    def diagnostics(self) -> Diagnostics:
        found = self.current().diagnostics()
        problems = [self._failure] if self._failure else []
        if self.is_stale:
            problems.append("Until a refit succeeds, choices ignore the latest evidence.")
        return Diagnostics(found.figures, (*found.problems, *problems))

    def restart(self, phase: float) -> None:
        """Have the next decision move on to this draw of the scales, if there are any."""
        if math.isfinite(self.left):
            self.left, self._phase = 0, phase

    def _refit(self) -> None:
        if self.evidence.size >= self._retry_at:
            self._renew(self.player.refit)

    def _renew(self, make: Callable[[Evidence], Player]) -> None:
        if self._job:
            return
        if self.background:
            self._job = Job(self.lock, make, self.evidence, self.compiled.folded, self._finish)
            self._job.start()
            return
        try:
            self.evidence = self.compiled.folded(self.evidence)
            player = make(self.evidence)
        except Exception as error:
            self._fail(error)
        else:
            self._adopt(player, is_stale=False)

    def _finish(self, job: Job, result: Player | Exception) -> None:
        if job is not self._job:  # the agent has moved to another model meanwhile
            return
        self._job = None
        if isinstance(result, Exception):
            self._fail(result)
        else:
            if job.has_folded and job.source is self.evidence:
                self.evidence = job.evidence
            self._adopt(result, job.is_stale)
            if self.is_stale or self._is_due():
                self._refit()

    def _adopt(self, player: Player, is_stale: bool) -> None:
        self.player, self.left, self.is_stale, self._failure = player, player.block, is_stale, None
        self._due = None, 0
        self._say(list(player.diagnostics().problems))

    def _fail(self, error: Exception) -> None:
        """Raising would tell the caller that the rewards were refused, and invite a resend."""
        self._retry_at = self.evidence.size + max(_SHORTEST_RETRY, self.player.pending)
        self.left = self.player.block
        self._failure = f"A refit failed, so the previous fit stays; no reward is lost. {error!r}"
        self._say([self._failure])

    def wait(self) -> None:
        """Until no refit is under way. The caller must not hold the lock."""
        while job := self._job:
            job.join()

    def before_fork(self) -> None:
        """Take the lock, at a moment when no refit is under way.

        A refit may hold locks that are not ours: numba's, an import's, or a `cached_property`'s.
        Its thread does not come along, so in the child they would stay held for ever.
        """
        self.lock.acquire()
        while job := self._job:
            self.lock.release()
            try:
                job.join()
            finally:
                self.lock.acquire()

    def after_fork(self) -> None:
        """In the child, where no other thread has come along."""
        self.lock, self._job = threading.RLock(), None

    def _say(self, problems: list[str]) -> None:
        """Warn once for each kind of problem, whatever its figures."""
        for problem in problems:
            kind = re.sub(r"[-+.,e]*\d+", "", problem)
            if kind not in self._said:
                self._said.add(kind)
                warn(problem)


def _add(rows: Rows, evidence: Evidence, player: Player | None) -> None:
    evidence.add(rows)
    if player and rows.size == 1:
        player.observe_one(evidence, rows.row(0))
    elif player:
        player.observe(evidence, rows)


def _revise(rows: Rows, reward: Floats, evidence: Evidence, player: Player | None) -> None:
    evidence.revise(rows, reward)
    _follow(rows, reward, evidence, player)


def _follow(rows: Rows, reward: Floats, evidence: Evidence, player: Player | None) -> None:
    if player:
        player.revise(evidence, rows, reward)
