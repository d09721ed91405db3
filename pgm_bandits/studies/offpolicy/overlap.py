"""Whether the log covers what the target would do."""

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.studies.offpolicy.chances import Target
from pgm_bandits.studies.offpolicy.data import DecisionLog
from pgm_bandits.studies.offpolicy.intervals import mean_interval

NOTICEABLE = 0.01  # a share of the target's choices, or of the weight
FEW_ROWS, SMALL_SHARE, MANY_ROWS = 30, 0.05, 1_000  # of effective rows
FAR = 1.3  # a mean weight this many times too large or small, whatever chance can explain
TINY_PROPENSITY = 1e-3  # 10 wins in 10,000 draws, which is an error of 30%
HEAVY = 10.0  # a weight


def effective_size(weight: Floats) -> float:
    """``(Σ w)² / Σ w²``: how many equally weighted rows would be as informative."""
    return float(weight.sum() ** 2 / (weight @ weight)) if weight.any() else 0.0


def weight_surplus(log: DecisionLog, weight: Floats) -> float:
    """The mean weight less 1, or 0 if chance can explain the gap.

    Weights average 1 when the propensities are right and the logger might take any action that
    the target might. A deficit is the share of the target's choices that the log cannot show.
    """
    sums = log.by_slate(weight) * (log.slate.max() + 1) / log.size
    low, high = mean_interval(sums, (0.0, max(sums.max(), 1.0)), 0.999)
    return 0.0 if low - 1e-4 <= 1 <= high + 1e-4 else float(weight.mean() - 1)


def overlap_problems(policy: Target, log: DecisionLog, weight: Floats, labels: Labels) -> list[str]:
    """Whole sentences, each with a remedy that applies to this log."""
    problems, is_uniform = [], _is_uniform(log, len(labels))
    more_rows = "The log is uniform already, so it needs more rows, or fewer available actions."
    unseen = np.bincount(policy.situation, minlength=len(policy.draws)) @ policy.chance / log.size
    unseen[log.action] = 0.0
    if unseen.sum() > NOTICEABLE:
        problems.append(
            f"Poor overlap: {unseen.sum():.1%} of the target's choices are actions that the log "
            f"never shows, such as {labels.values[int(unseen.argmax())]!r}. "
            + (more_rows if is_uniform else "Log some traffic on them, or exclude them.")
        )
    size = effective_size(weight)
    if size < min(SMALL_SHARE * log.size, MANY_ROWS) or size < min(FEW_ROWS, log.size / 2):
        problems.append(
            f"Poor overlap: the {log.size:,} rows count for only {size:,.1f} equally weighted "
            "ones. Log more rows, or log under a policy nearer to the target."
        )
    mean, surplus = weight.mean(), weight_surplus(log, weight)
    if surplus < -NOTICEABLE:
        problems.append(
            f"Poor overlap: the weights average {mean:.3g}, not 1, so the log says nothing of "
            f"about {-surplus:.0%} of the target's choices, and the intervals allow any reward "
            "there. If some actions were not on offer, give each row's available ones"
            + ("." if is_uniform else "; otherwise log with a floor.")
        )
    elif surplus > NOTICEABLE:
        problems.append(
            f"The weights average {mean:.3g}, not 1, which inflates IPS. Check that each "
            "propensity is the logger's chance of that row's action in its position, and that no "
            "rows were removed."
        )
    elif log.size >= FEW_ROWS and not 1 / FAR < mean < FAR:
        problems.append(
            f"The weights average {mean:.3g}, far from 1, since a few rows decide it. Trust the "
            "intervals and not the values, or log more rows."
        )
    shaky = (log.propensity < TINY_PROPENSITY) & (weight > HEAVY)
    # Equal propensities are no Monte Carlo estimates.
    if (
        weight[shaky].sum() > NOTICEABLE * weight.sum()
        and np.ptp(log.propensity)
        and not is_uniform
    ):
        problems.append(
            f"Propensities too small to trust: {weight[shaky].sum() / weight.sum():.0%} of the "
            f"weight is on {shaky.sum():,} of the rows, with propensities from "
            f"{log.propensity[shaky].min():.2g} to {TINY_PROPENSITY:g}. If those are Monte Carlo "
            "estimates, log the exact ones of decide(); if they are exact, raise the floor."
        )
    return problems


def _is_uniform(log: DecisionLog, n_actions: int) -> bool:
    """Whether the logger spread its choices evenly over what was available, to four digits."""
    even = 1 / np.array([n_actions if codes is None else len(codes) for codes in log.menus])
    return bool(np.allclose(log.propensity, even[log.menu], rtol=1e-3, atol=5.1e-5))
