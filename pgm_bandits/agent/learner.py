"""An agent's evidence and running posterior, and the rules that keep the two in step."""

import re

from pgm_bandits.base.errors import warn
from pgm_bandits.engines.protocol import Diagnostics, Player
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.misfits import misfits

_SHORTEST_RETRY = 20  # rows


class Learner:
    """The evidence always changes first, and a refit replaces the player only once it succeeds.

    So whatever fails or is interrupted, no reward is lost. Not thread-safe: `HierTS` locks.
    """

    def __init__(
        self, compiled: Compiled, evidence: Evidence, player: Player, refit_every: int | None
    ) -> None:
        self.compiled = compiled
        self.evidence = evidence
        self.player = player
        self.refit_every = refit_every
        self.is_stale = False  # the evidence has changed in a way that the player has not seen
        self._failure: str | None = None  # of the last refit
        self._retry_at = 0  # after a failure, the size of evidence to wait for
        self._next_prior_check = evidence.size + 1
        self._said: set[str] = set()

    def copy(self) -> "Learner":
        state = {name: array.copy() for name, array in self.current().state().items()}
        evidence = self.evidence.copy()
        player = self.compiled.engine.resume(evidence, state)
        twin = Learner(self.compiled, evidence, player, self.refit_every)
        twin.is_stale = self.is_stale
        return twin

    def add_one(self, row: Row) -> None:
        was_stale, self.is_stale = self.is_stale, True
        self.evidence.add_one(row)
        if not was_stale:
            self.player.observe_one(self.evidence, row)
            self.is_stale = False
        if was_stale or self.player.pending or self.evidence.size >= self._next_prior_check:
            self._maintain()

    def add(self, rows: Rows) -> None:
        if not rows.size:
            return
        was_stale, self.is_stale = self.is_stale, True
        self.evidence.add(rows)
        if not was_stale:
            self.player.observe(self.evidence, rows)
            self.is_stale = False
        self._maintain()

    def merge(self, evidence: Evidence) -> None:
        if evidence.counts().any():
            self.is_stale, self._next_prior_check, self._retry_at = True, 0, 0
            self.evidence.merge(evidence)
            self._maintain()

    def decay(self, factor: float) -> None:
        """The refit waits for the next use, so that many decays in a row cost one."""
        self.is_stale, self._retry_at = True, 0
        self.evidence.decay(factor)

    def current(self) -> Player:
        if self.is_stale:
            self._refit()
        return self.player

    def _maintain(self) -> None:
        if self.is_stale or self._is_due():
            self._refit()
        if self.evidence.size >= self._next_prior_check:
            self._next_prior_check = 2 * self.evidence.size + 1
            if self.compiled.recipe is not None:
                self._say(misfits(self.compiled.recipe, self.evidence))

    def _is_due(self) -> bool:
        player = self.player
        if not player.pending:
            return False
        cadence = self.refit_every or player.cadence(self.evidence.size - player.pending)
        return player.pending >= cadence or player.is_degenerate()

    def diagnostics(self) -> Diagnostics:
        found = self.current().diagnostics()
        problems = [self._failure] if self._failure else []
        if self.is_stale:
            problems.append("Until a refit succeeds, choices ignore the latest evidence.")
        return Diagnostics(found.figures, (*found.problems, *problems))

    def _refit(self) -> None:
        if self.evidence.size < self._retry_at:
            return
        try:
            player = self.player.refit(self.evidence)
        except Exception as error:
            # Raising would tell the caller that the rewards were refused, and invite a resend.
            self._retry_at = self.evidence.size + max(_SHORTEST_RETRY, self.player.pending)
            self._failure = (
                f"A refit failed, so the previous fit stays; no reward is lost. {error!r}"
            )
            self._say([self._failure])
            return
        self.player, self.is_stale, self._failure = player, False, None
        self._say(list(player.diagnostics().problems))

    def _say(self, problems: list[str]) -> None:
        """Warn once for each kind of problem, whatever its figures."""
        for problem in problems:
            kind = re.sub(r"[-+.,e]*\d+", "", problem)
            if kind not in self._said:
                self._said.add(kind)
                warn(problem)
