"""What the model earns over the control group, with intervals that hold however often one looks.

The groups are compared among the decisions of one share, where the assignment is a fair lottery,
and the shares are then averaged by their decisions. Units are hashed into *buckets*, and the
variance is that between buckets, so a unit's visits may depend on each other in any way.

The interval is an asymptotic confidence sequence on Robbins' normal mixture: at the information
``t`` it spans ``z`` standard errors, where ``z² = (1 + 1/(ρ² t)) log((1 + ρ² t) / α²)``.
"""

import math
from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

from pgm_bandits.base.arrays import Floats

GROUPS = "model", "control"
BUCKETS = 256
SUMS = len(GROUPS), 2, BUCKETS  # the shape of one share's sums, of decisions and of rewards

_ALPHA = 0.05
_RHO_SQUARED = 0.01  # so z is from 3 to 3.6 while the smaller group has 200 to 100,000 decisions
_FEWEST_BUCKETS = 5  # effective ones in each group, for any interval
_ROUNDING = 1e-9

Gain = dict[str, dict[str, Any]]


def estimate(sums: Floats) -> Gain:
    """What ``GET /gain`` answers, from ``(shares, *SUMS)``. What cannot be told yet is None."""
    is_compared = (np.count_nonzero(sums[:, :, 0], axis=2) > 1).all(axis=1)
    found: Gain = {name: dict.fromkeys(["value", "low", "high"]) for name in ("difference", "lift")}
    if not is_compared.any():  # as in a trial run
        pairs = zip(GROUPS, sums.sum(axis=(0, 3)).tolist(), strict=True)
        return {
            x: {"decisions": int(n), "reward": y / n if n else None} for x, (n, y) in pairs
        } | found
    count, total = sums[is_compared, :, 0], sums[is_compared, :, 1]  # (shares, 2, BUCKETS)
    n = count.sum(axis=2)
    mean, weight = total.sum(axis=2) / n, n.sum(axis=1) / n.sum()
    model, control = (weight @ mean).tolist()
    sizes = zip(GROUPS, n.sum(axis=0).tolist(), (model, control), strict=True)
    found = {name: {"decisions": int(size), "reward": y} for name, size, y in sizes} | found
    found["difference"]["value"] = difference = model - control
    found["lift"]["value"] = difference / control if control > 0 else None

    shares = np.einsum("s,sgb->gb", weight, count / n[..., None])
    buckets = 1 / (shares**2).sum(axis=1).max()
    (own, shared), (_, theirs) = _covariance(
        count, total - mean[..., None] * count, weight
    ).tolist()
    least = _ROUNDING * (abs(model) + abs(control))
    sd = math.sqrt(max(own - 2 * shared + theirs, 0))
    if buckets < _FEWEST_BUCKETS or max(sd, abs(difference)) <= least:
        return found
    z = _reach(1 / (weight**2 @ (1 / n).sum(axis=1)), buckets - 1)
    found["difference"] |= {"low": difference - z * sd, "high": difference + z * sd}
    # Fieller's interval: the ratios r at which model - r control is within z errors of 0.
    a, b, c = control**2 - z * z * theirs, model * control - z * z * shared, model**2 - z * z * own
    if control > 0 and a > 0:
        root = math.sqrt(max(b * b - a * c, 0))
        found["lift"] |= {"low": (b - root) / a - 1, "high": (b + root) / a - 1}
    return found


def verdict(gain: Gain) -> str:
    """What an estimate shows, for people."""
    low, high = gain["difference"]["low"], gain["difference"]["high"]
    if low is not None:
        return (
            "A proved gain." if low > 0 else "A proved loss." if high < 0 else "Too early to tell."
        )
    if gain["model"]["decisions"]:
        return "There are too few units or rewards to compare the groups yet."
    if gain["control"]["decisions"]:
        return "So far all units get their baseline. To measure the gain, lower --holdout."
    return "No closed decision has had a control group. To measure the gain, serve with --holdout."


def _covariance(count: Floats, residual: Floats, weight: Floats) -> Floats:
    """Of the two groups' means, ``(2, 2)``, by leaving out one bucket at a time.

    A small group that has yet to meet a large order looks both poorer and steadier than it is. So
    neither group is taken to vary less than the two do together.
    """
    n = count.sum(axis=2)
    moves = residual / (n[..., None] - count)
    overall = np.einsum("s,sgb->gb", weight, moves)
    variance = n * (moves**2).sum(axis=2)  # of one decision
    pooled = (n * variance).sum(axis=1, keepdims=True) / n.sum(axis=1, keepdims=True)
    return overall @ overall.T + np.diag(weight**2 @ ((pooled - variance).clip(0) / n))


def _reach(information: float, freedom: float) -> float:
    """``z``, widened as Student's t is, since the standard error is itself an estimate."""
    scaled = _RHO_SQUARED * information
    z = math.sqrt((1 + 1 / scaled) * math.log((1 + scaled) / _ALPHA**2))
    return -float(stdtrit(freedom, max(ndtr(-z), 1e-100)))
