"""Whether the log covers what the target would do."""

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.studies.offpolicy.chances import Target
from pgm_bandits.studies.offpolicy.data import DecisionLog
from pgm_bandits.studies.offpolicy.intervals import mean_interval

NOTICEABLE = 0.01  # a share of the target's choices, or of the weight
FEW_ROWS, SMALL_SHARE = 30, 0.05  # of effective rows
TINY_PROPENSITY = 1e-3  # 10 wins in 10,000 draws, which is an error of 30%
HEAVY = 10.0  # a weight


def effective_size(weight: Floats) -> float:
    """``(Σ w)² / Σ w²``: how many equally weighted rows would be as informative."""
    return float(weight.sum() ** 2 / (weight @ weight)) if weight.any() else 0.0


def weight_surplus(weight: Floats) -> float:
    """The mean weight less 1, or 0 if chance can explain the gap.

    Weights average 1 when the propensities are right and the logger might take any action that
    the target might. A deficit is the share of the target's choices that the log cannot show.
    """
    low, high = mean_interval(weight, (0.0, max(weight.max(), 1.0)), 0.999)
    return 0.0 if low - 1e-4 <= 1 <= high + 1e-4 else float(weight.mean() - 1)


def overlap_problems(policy: Target, log: DecisionLog, weight: Floats, labels: Labels) -> list[str]:
    """Whole sentences, each with a remedy."""
    problems = []
    unseen = np.bincount(policy.situation) @ policy.chance / log.size
    unseen[log.action] = 0.0
    if unseen.sum() > NOTICEABLE:
        problems.append(
            f"Poor overlap: {unseen.sum():.1%} of the target's choices are actions that the log "
            f"never shows, such as {labels.values[int(unseen.argmax())]!r}. Log some traffic on "
            "them, or exclude them from the target."
        )
    size = effective_size(weight)
    if size < SMALL_SHARE * log.size or size < min(FEW_ROWS, log.size / 2):
        problems.append(
            f"Poor overlap: the {log.size:,} rows count for only {size:,.1f} equally weighted "
            "ones. DecisionLog more rows, under a policy nearer to the target."
        )
    surplus = weight_surplus(weight)
    if surplus < -NOTICEABLE:
        problems.append(
            f"Poor overlap: the weights average {1 + surplus:.3g}, not 1, so the log says nothing "
            f"of about {-surplus:.0%} of the target's choices, or its propensities are too high. "
            "The intervals allow any reward there. DecisionLog under a policy that explores more."
        )
    elif surplus > NOTICEABLE:
        problems.append(
            f"The weights average {1 + surplus:.3g}, not 1, which inflates IPS. Check that each "
            "propensity is the logger's chance of that row's action, and that no rows were removed."
        )
    shaky = (log.propensity < TINY_PROPENSITY) & (weight > HEAVY)
    if weight[shaky].sum() > NOTICEABLE * weight.sum():
        problems.append(
            f"Propensities too small to trust: {weight[shaky].sum() / weight.sum():.0%} of the "
            f"weight is on {shaky.sum():,} of the rows, with propensities from "
            f"{log.propensity[shaky].min():.2g} to {TINY_PROPENSITY:g}. If those are Monte Carlo "
            "estimates, log with more draws; otherwise mix some uniform traffic into the logger."
        )
    return problems
