"""Evidence: the one stored truth about the rewards seen, from which every engine is fitted.

It holds sufficient statistics where they exist, and the rows where they do not. It knows nothing
of the prior or of the noise scale, so it outlives both.
"""

from pgm_bandits.evidence.base import Evidence
from pgm_bandits.evidence.counts import BinomialCounts, Counts, PoissonCounts
from pgm_bandits.evidence.moments import Moments
from pgm_bandits.evidence.regression import Regression
from pgm_bandits.evidence.row_log import RowLog
from pgm_bandits.structure import Family, PlainDesign, Structure

__all__ = ["KINDS", "Counts", "Evidence", "Moments", "RowLog", "new_evidence"]

KINDS: dict[str, type[Evidence]] = {
    cls.kind: cls for cls in (Moments, BinomialCounts, PoissonCounts, Regression, RowLog)
}

_WITHOUT_CONTEXT: dict[Family, type[Evidence]] = {
    Family.NORMAL: Moments,
    Family.BINOMIAL: BinomialCounts,
    Family.POISSON: PoissonCounts,
    Family.OTHER: RowLog,
}


def new_evidence(structure: Structure) -> Evidence:
    """Empty evidence of the most compact kind that loses nothing for this model."""
    family, tree = structure.reward.family, structure.tree
    if structure.context_dim is None:
        return _WITHOUT_CONTEXT[family](structure.n_actions, 0)
    is_linear = family is Family.NORMAL and tree and isinstance(tree.design, PlainDesign)
    return (Regression if is_linear else RowLog)(structure.n_actions, structure.context_dim)
