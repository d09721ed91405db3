"""A compiled model, some evidence, and the fit to it: what stands behind a `Posterior`."""

from typing import Self

from pgm_bandits.base.arrays import NONE, Arrays, Ints
from pgm_bandits.base.errors import warn
from pgm_bandits.engines.protocol import Fit
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.posterior.binding import with_levels
from pgm_bandits.posterior.compiled import Compiled, Pooling
from pgm_bandits.posterior.misfits import misfits, refuse_means


class Inference:
    """The package's own view of a posterior, in codes. Nothing may change its evidence."""

    def __init__(self, compiled: Compiled, evidence: Evidence, retired: Ints = NONE) -> None:
        self.compiled = with_levels(compiled, evidence.levels)
        self.evidence = compiled.folded(evidence)
        self.retired = retired  # the actions that cannot be served, and so cannot be best
        self._fit: Fit | None = None
        # Kept, so that the many agents of a simulation share one engine for each baseline.
        self.baselines: dict[Pooling, Inference] = {}

    @property
    def fit(self) -> Fit:
        # Threads that come at once may each fit. A lock could be left held by a fork.
        if self._fit is None:
            self._fit = self.compiled.engine.fit(self.evidence)
            for problem in self._fit.diagnostics.problems:
                warn(" ".join(filter(None, [self.compiled.structure.advice, problem])))
        return self._fit

    def refreshed(self, state: Arrays) -> Self:
        """Take in place of the fit what `Engine.refresh` makes of a player's state."""
        self._fit = self.compiled.engine.refresh(self.evidence, state)
        return self

    def fitted(self) -> Self:
        """Fit now, so that the wait and any warning come where the evidence was given."""
        _ = self.fit
        return self


def infer(compiled: Compiled, evidence: Evidence, retired: Ints = NONE) -> Inference:
    """Fit new evidence, with a warning if a preset ill suits it."""
    refuse_means(compiled, evidence)
    for problem in misfits(compiled, evidence):
        warn(problem)
    return Inference(compiled, evidence, retired).fitted()
