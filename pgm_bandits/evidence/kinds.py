"""The kinds of evidence, and which one a model gets."""

from pgm_bandits.evidence.counts import BinomialCounts, PoissonCounts
from pgm_bandits.evidence.moments import Moments
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.regression import Regression
from pgm_bandits.evidence.row_log import RowLog
from pgm_bandits.modelling.structure import Family, Structure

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
    is_linear = family is Family.NORMAL and tree and tree.design.matrices is not None
    return (Regression if is_linear else RowLog)(structure.n_actions, structure.context_dim)
