"""A checked log of decisions."""

from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.evidence.numbers import numbers, require
from pgm_bandits.modelling.labels import Labels

SMALLEST_PROPENSITY = 1e-50  # so that a weight times a reward cannot overflow


class DecisionLog(NamedTuple):
    action: Ints  # (n,) codes
    reward: Floats  # (n,)
    propensity: Floats  # (n,)
    context: Floats  # (n, p), with p = 0 without context

    @property
    def size(self) -> int:
        return len(self.action)

    @property
    def is_clicks(self) -> bool:
        return bool(np.isin(self.reward, (0, 1)).all())

    def reward_range(self) -> tuple[float, float]:
        """What a reward might be. A log without a click does not rule one out."""
        return (0.0, 1.0) if self.is_clicks else (self.reward.min(), self.reward.max())


def checked_log(
    labels: Labels, action: Any, reward: Any, propensity: Any, context: Any
) -> DecisionLog:
    if isinstance(action, str) or not hasattr(action, "__len__") or len(action) < 2:
        raise ValueError("an offline estimate needs a sequence of at least 2 logged actions")
    codes = labels.codes(action)
    n = len(codes)
    propensity = numbers("propensity", propensity, (n,))
    problem = "a propensity is the chance of an action that was taken: above 0 and at most 1"
    require((propensity >= SMALLEST_PROPENSITY) & (propensity <= 1), propensity, problem)
    if context is None:
        context = np.empty((n, 0))
    elif np.ndim(context) == 2:
        context = numbers("context", context, (n, np.shape(context)[1]), n)
    else:
        raise ValueError(f"context has shape {np.shape(context)}, but needs one row per action")
    return DecisionLog(codes, numbers("reward", reward, (n,)), propensity, context)
