"""Four estimates of a policy's mean reward, from importance weights ``w = π(a | x) / p``."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import ndtri

from pgm_bandits.base.arrays import Floats
from pgm_bandits.studies.offpolicy import overlap
from pgm_bandits.studies.offpolicy.chances import Target
from pgm_bandits.studies.offpolicy.data import DecisionLog
from pgm_bandits.studies.offpolicy.intervals import Bounds, mean_interval, ratio_interval
from pgm_bandits.studies.offpolicy.reward_models import Predictions

if TYPE_CHECKING:
    import pandas as pd


class Estimate(NamedTuple):
    """A mean reward per decision, its interval, and the effective number of rows behind it.

    ``value`` is NaN where the log cannot support one. The interval still bounds the truth.
    """

    value: float
    low: float
    high: float
    ess: float


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`.

    ``logged`` is the logging policy's own mean reward. ``lift`` is ``doubly_robust`` less that,
    with an interval that pairs the two on each row.
    """

    logged: Estimate
    ips: Estimate
    snips: Estimate
    doubly_robust: Estimate
    replay: Estimate
    warnings: tuple[str, ...]
    lift: Estimate

    def to_frame(self) -> "pd.DataFrame":
        """A row per estimate of a mean reward: its ``value``, ``low``, ``high`` and ``ess``."""
        import pandas as pd

        names = pd.Index(["logged", "ips", "snips", "doubly_robust", "replay"], name="estimate")
        return pd.DataFrame([getattr(self, name) for name in names], index=names)

    def __str__(self) -> str:
        table = self.to_frame().to_string(float_format="{:.4g}".format, na_rep="none")
        value, low, high, _ = self.lift
        point = "somewhere" if math.isnan(value) else f"{value:+.4g},"
        lift = f"Lift over the logged policy: {point} from {low:+.4g} to {high:+.4g}."
        return "\n".join([table, lift, *self.warnings])


def estimates(
    policy: Target, log: DecisionLog, w: Floats, q: Predictions, kept: np.ndarray,
    support: overlap.Support, level: float,
) -> dict[str, Estimate]:  # fmt: skip
    """IPS is the mean of ``w r``, SNIPS ``Σ w r / Σ w``, and DR the mean of ``q_π + w (r - q)``.

    The lift is DR less ``r``, row by row. Slates, not rows, are taken to be independent.
    """
    r, (lowest, highest) = log.reward, log.reward_range()
    size = overlap.effective_size(w)
    # Rows that share their draws share their Monte Carlo error, which their scatter cannot show.
    sharing = (np.bincount(policy.situation)[policy.situation] - 1) / policy.draws[policy.situation]
    draw_error = ndtri((1 + level) / 2) * math.sqrt(sharing @ q.spread) / log.size

    def finish(value: float, bounds: Bounds, credited: Bounds, ess: float) -> Estimate:
        """Widen for the draws, and for missing choices, whose reward was taken as ``credited``."""
        shifts = support.missing * np.subtract((lowest, highest), credited)
        low = value - math.hypot(value - bounds[0], draw_error) + shifts.min()
        high = value + math.hypot(bounds[1] - value, draw_error) + shifts.max()
        return Estimate(float(value), float(min(low, value)), float(max(high, value)), ess)

    def supported(estimate: Estimate, least: float, most: float) -> Estimate:
        """Bounds alone, within what is possible, if the log cannot support a point."""
        if support.has_point and not overlap.is_too_few(estimate.ess, log):
            return estimate
        low, high = np.clip(estimate[1:3], least, most).tolist()
        return Estimate(math.nan, low, high, estimate.ess)

    def linear(base: Floats | float, slope: Floats) -> tuple[float, Bounds]:
        """The mean of ``base + slope r``, and its interval."""
        scale = (log.slate.max() + 1) / log.size
        ends = [base + slope * end for end in (lowest, highest)]
        least, most = (scale * log.by_slate(pick(ends, axis=0)) for pick in (np.min, np.max))
        terms = scale * log.by_slate(base + slope * r)
        return float(terms.mean()), mean_interval(terms, (least.min(), most.max()), level)

    def normalised(weight: Floats) -> Estimate:
        if not weight.any():
            return Estimate(math.nan, float(lowest), float(highest), 0.0)
        total, earned = log.by_slate(weight), log.by_slate(weight * r)
        mean = np.divide(earned, total, out=np.zeros_like(total), where=total > 0)
        bounds = ratio_interval(total[total > 0], mean[total > 0], (lowest, highest), level)
        return finish(earned.sum() / total.sum(), bounds, bounds, overlap.effective_size(weight))

    def as_rate(estimate: Estimate) -> Estimate:
        value, low, high, ess = estimate
        return Estimate(value, min(max(low, 0.0), value), max(min(high, 1.0), value), ess)

    logged, bounds = linear(0.0, np.ones(log.size))
    found = {
        "ips": finish(*linear(0.0, w), (0.0, 0.0), size),
        "snips": normalised(w),
        "doubly_robust": finish(*linear(q.target - w * q.logged, w), (logged, logged), size),
        "replay": normalised(kept.astype(float)),
    }
    if log.is_clicks:
        found = {name: as_rate(estimate) for name, estimate in found.items()}
    lift = finish(*linear(q.target - w * q.logged, w - 1), (logged, logged), size)
    return {name: supported(estimate, lowest, highest) for name, estimate in found.items()} | {
        "logged": Estimate(logged, *bounds, float(log.size)),
        "lift": supported(lift, lowest - bounds[1], highest - bounds[0]),
    }
