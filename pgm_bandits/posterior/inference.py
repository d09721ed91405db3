"""A compiled model, some evidence, and the fit to it: what stands behind a `Posterior`."""

from functools import cached_property
from typing import Self

from pgm_bandits.base.errors import warn
from pgm_bandits.engines.protocol import Fit
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.posterior.compiled import Compiled, Pooling
from pgm_bandits.posterior.misfits import misfits


class Inference:
    """The package's own view of a posterior, in codes. Nothing may change its evidence."""

    def __init__(self, compiled: Compiled, evidence: Evidence) -> None:
        self.compiled = compiled
        self.evidence = evidence
        # Kept, so that the many agents of a simulation share one engine for each baseline.
        self.baselines: dict[Pooling, Inference] = {}

    @cached_property
    def fit(self) -> Fit:
        fit = self.compiled.engine.fit(self.evidence)
        for problem in fit.diagnostics.problems:
            warn(problem)
        return fit

    def fitted(self) -> Self:
        """Fit now, so that the wait and any warning come where the evidence was given."""
        _ = self.fit
        return self


def infer(compiled: Compiled, evidence: Evidence) -> Inference:
    """Fit new evidence, with a warning if a preset ill suits it."""
    if compiled.recipe is not None:
        for problem in misfits(compiled.recipe, evidence):
            warn(problem)
    return Inference(compiled, evidence).fitted()
