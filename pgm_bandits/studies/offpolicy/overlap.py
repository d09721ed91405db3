"""Whether the log covers what the target would do, and so whether it can give a point estimate."""

import math
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.studies.offpolicy.chances import Target
from pgm_bandits.studies.offpolicy.data import DecisionLog
from pgm_bandits.studies.offpolicy.intervals import mean_interval

# Shares of the target's choices that are missing: worth a word, and too many for a point.
NOTICEABLE, TOO_MANY = 0.01, 0.05
FEW_ROWS, SMALL_SHARE, MANY_ROWS = 30, 0.05, 1_000  # of effective rows
FEWEST_ROWS, SMALLEST_SHARE = 10, 0.02  # below both of which there is no point
FAR = 1.5  # a mean weight this many times too large or small, whatever chance can explain
TINY_PROPENSITY = 1e-3  # 10 wins in 10,000 draws, which is an error of 30%
HEAVY = 10.0  # a weight


class Support(NamedTuple):
    """What the log can say of the target."""

    missing: float  # the share of its choices that no row stands for; negative if some count twice
    has_point: bool
    problems: tuple[str, ...]  # whole sentences, each with a remedy that applies to this log


def effective_size(weight: Floats) -> float:
    """``(Σ w)² / Σ w²``: how many equally weighted rows would be as informative."""
    return float(weight.sum() ** 2 / (weight @ weight)) if weight.any() else 0.0


def is_too_few(effective: float, log: DecisionLog) -> bool:
    """Whether a handful of the log's rows would decide an estimate."""
    return effective < min(FEWEST_ROWS, SMALLEST_SHARE * log.size)


def support_of(policy: Target, log: DecisionLog, weight: Floats, labels: Labels) -> Support:
    """Weights average 1 if the propensities are right and the logger might do what the target does.

    A deficit is the share of the target's choices that the log cannot show.
    """
    mean, size = float(weight.mean()), effective_size(weight)
    sums = log.by_slate(weight) * (log.slate.max() + 1) / log.size
    low, high = mean_interval(sums, (0.0, max(sums.max(), 1.0)), 0.999)
    is_far = mean < 1 / 2 or (log.size >= FEW_ROWS and not 1 / FAR < mean < FAR)
    # A heavy row shows in the intervals by itself, but the lack of one does not.
    missing = 1 - mean if (is_far and mean < 1) or not low - 1e-4 <= 1 <= high + 1e-4 else 0.0
    never, example = _never_logged(policy, log, weight)
    missing = max(missing, never) if never else missing
    has_point = not (is_far or abs(missing) > TOO_MANY or is_too_few(size, log))

    problems, is_uniform = [], _is_uniform(log, len(labels))
    remedy = "Log with a floor, or under a policy nearer to the target."
    if is_uniform:
        remedy = "The log is uniform already, so it needs more rows, or fewer available actions."
    if policy.draws.min() < len(labels) and np.mean(weight == 0) > 1 / 2:
        remedy += " If the target spreads over many actions, give it more draws."
    if missing > NOTICEABLE:
        such_as = f", such as {labels.values[example]!r}" * (example >= 0)
        problems.append(
            f"Poor overlap: the log says nothing of about {missing:.0%} of the target's "
            f"choices{such_as}, and the intervals allow any reward there. If some actions were not "
            f"on offer, give each row's available ones. {remedy}"
        )
    elif missing < -NOTICEABLE or is_far:
        problems.append(
            f"The weights average {mean:.3g}, not 1, and the intervals allow for that. Unless a "
            "few rows decide it, check that each propensity is the logger's chance of that row's "
            "action in its position, and that no rows were removed."
        )
    if size < min(SMALL_SHARE * log.size, MANY_ROWS) or size < min(FEW_ROWS, log.size / 2):
        problems.append(
            f"Poor overlap: the {log.size:,} rows count for only {size:,.1f} equally weighted "
            f"ones. {remedy}"
        )
    shaky = (log.propensity < TINY_PROPENSITY) & (weight > HEAVY)
    # Equal propensities are no Monte Carlo estimates.
    is_uneven = np.ptp(log.propensity) and not is_uniform
    if is_uneven and weight[shaky].sum() > TOO_MANY * weight.sum():
        problems.append(
            f"Propensities too small to trust: {weight[shaky].sum() / weight.sum():.0%} of the "
            f"weight is on {shaky.sum():,} of the rows, with propensities from "
            f"{log.propensity[shaky].min():.2g} to {TINY_PROPENSITY:g}. If those are Monte Carlo "
            "estimates, log the exact ones of decide(); if they are exact, raise the floor."
        )
    if not has_point:
        problems[0] += " This log gives bounds, and no estimate between them."
    return Support(missing, has_point, tuple(problems))


def _never_logged(policy: Target, log: DecisionLog, weight: Floats) -> tuple[float, int]:
    """The target's share on actions that the logger could not take, and an absent action, or -1.

    On a large catalogue most actions are absent by chance, and the weights of those that came once
    stand for them (Good and Turing). Only what is absent beyond that is missing. This finds a small
    share that the noise of the mean weight would hide.
    """
    absent = np.bincount(policy.situation, minlength=len(policy.draws)) @ policy.chance / log.size
    absent[log.action] = 0.0
    once = weight[np.bincount(log.action)[log.action] == 1] / log.size
    excess = absent.sum() - once.sum()
    is_clear = excess > 4 * math.sqrt(2 * (once @ once)) + 5 / log.size
    return excess * is_clear, int(absent.argmax()) if absent.any() else -1


def _is_uniform(log: DecisionLog, n_actions: int) -> bool:
    """Whether the logger spread its choices evenly over what was available, to four digits."""
    even = 1 / np.array([n_actions if codes is None else len(codes) for codes in log.menus])
    return bool(np.allclose(log.propensity, even[log.menu], rtol=1e-3, atol=5.1e-5))
