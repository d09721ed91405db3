"""The kinds of evidence, and which one a model gets."""

from pgm_bandits.evidence.moments import Moments
from pgm_bandits.evidence.orders import Orders
from pgm_bandits.evidence.outliers import Usual
from pgm_bandits.evidence.periods import Periods
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.regression import Regression
from pgm_bandits.evidence.row_log import RowLog
from pgm_bandits.evidence.totals import Totals
from pgm_bandits.modelling.structure import Structure


def new_evidence(structure: Structure) -> Evidence:
    """Empty evidence of the most compact kind that loses nothing for this model."""
    family, sizes = structure.reward.family, (structure.n_actions, structure.row_width)
    evidence: Evidence
    if family.keeps == "moments":
        is_dated = structure.clock is not None
        evidence = Regression(*sizes, is_dated) if is_regression(structure) else Moments(*sizes)
    elif family.keeps == "amounts":
        evidence = Orders(*sizes)
    else:
        evidence = Totals(*sizes, family) if family.keeps == "totals" else RowLog(*sizes, family)
    evidence.levels, evidence.usual = structure.context, _usual(structure)
    evidence.periods = Periods() if structure.clock else None
    return evidence


def _usual(structure: Structure) -> Usual:
    """A sum of squares keeps eight digits beside a reward that lies 10,000 sds out."""
    family, latent = structure.reward.family, structure.latent
    if family.keeps == "amounts":
        return Usual(0.0, 1e4 * structure.reward.order)
    if family.keeps != "moments":
        return (
            Usual(0.0, 1e7) if (family.keeps, family.trials) == ("totals", "exposure") else Usual()
        )
    if latent is None or (design := latent.design.matrices) is None:
        return Usual(0.0, 1e4)
    noise = design.action_noise[0] * (latent.scales.noise[0] if latent.scales else 1.0)
    size = max(abs(noise), abs(latent.loading[:1]).max(initial=0))
    return Usual(float(design.offset_map[0, 0]), 1e4 * float(size))


def is_regression(structure: Structure) -> bool:
    """Whether the rewards are Gaussian, and linear in a context of numbers."""
    latent, context = structure.latent, structure.context
    is_linear = latent is not None and latent.design.matrices is not None
    is_numeric = bool(context.width) and not any(context.sizes)
    return is_linear and is_numeric
