"""Everything about a compiled model that evidence does not change."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from pgm_bandits.base.arrays import Floats
from pgm_bandits.engines.protocol import Engine
from pgm_bandits.evidence.checks import Checks
from pgm_bandits.evidence.kinds import new_evidence
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.modelling.clock import Clock
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.modelling.recipes import Recipe
from pgm_bandits.modelling.structure import Structure

# What the actions share: the model's tree, only its root (FlatTS), or nothing (TS).
Pooling = Literal["tree", "root", "none"]


class Options(NamedTuple):
    """How the model was asked to be compiled."""

    method: str = "auto"
    seed: int = 0
    draws: int | None = None
    guide: Callable[..., Any] | None = None
    pooling: Pooling = "tree"
    clock: Clock | None = None


@dataclass(frozen=True)
class Compiled:
    """Shared by a prior, all its posteriors and all their agents."""

    structure: Structure
    labels: Labels
    hierarchy: Hierarchy | None
    recipe: Recipe | None  # set if the model is a preset or a formula
    options: Options
    engine: Engine
    why: str  # this engine, and not a better one

    @cached_property
    def checks(self) -> Checks:
        return Checks(self.structure, self.labels, self.engine.check_rows)

    @cached_property
    def fingerprint(self) -> Floats:
        return self.engine.fingerprint()

    def new_evidence(self) -> Evidence:
        return new_evidence(self.structure)

    def folded(self, evidence: Evidence) -> Evidence:
        """The same evidence, or a copy in which the periods that have grown old are pooled."""
        if not (periods := evidence.periods and evidence.periods.folded()):
            return evidence
        folded = self.new_evidence()
        folded.periods, folded.levels = periods, evidence.levels
        folded.merge(evidence)
        return folded
