"""Whether a log's rewards have the shape that the model's family gives them.

A learned noise hides a wrong family from any test of dispersion. But its replicas still differ from
the log in plain ways: they go below zero, or lack its zeros or its outliers.
"""

from types import SimpleNamespace

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.evidence.choosing import choose_family
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.families.family import Family
from pgm_bandits.families.table import NORMAL

_FAR = 4.0  # sds of the residuals, which one Gaussian reward in 16,000 passes
_SURE = 4.5  # standard errors
_MATTERS = 0.05  # as a share of the rows


class Shapes:
    """Counts of the rewards below zero, at zero and far out, in a log and in its replicas."""

    def __init__(self, rows: Rows, family: Family) -> None:
        self._rows, self._family = rows, family
        self._counts: list[Floats] = []  # for each block of draws: (log or replica, 3, draws)

    def add(self, expected: Floats, replica: Floats) -> None:
        _, reward, _, weight, trials = self._rows
        both = np.array([np.broadcast_to(reward, replica.shape), replica])
        residual = np.abs(both - expected * trials)
        is_far = residual > _FAR * np.sqrt(residual**2 @ weight / weight.sum())[..., None]
        self._counts.append(np.stack([x @ weight for x in (both < 0, both == 0, is_far)], axis=1))

    def wrong_family(self) -> str | None:
        """A sentence that names the right one, if there is clearly a better."""
        rows, family, total = self._rows, self._family, self._rows.weight.sum()
        (below, zeros, far), again = (counts := np.concatenate(self._counts, axis=2)).mean(axis=2)
        error = _SURE * np.sqrt(counts[1].var(axis=1) + 1)
        if family is NORMAL and not below and again[0] > _MATTERS * total:
            log = SimpleNamespace(action=rows.action, reward=rows.reward, trials=None)
            name, reason = choose_family(lambda: [log])
            if name != "gaussian":
                return (
                    f"A Gaussian puts {again[0] / total:.0%} of these rewards below 0, so its "
                    f"intervals will not hold. Use the family {name!r}, since {reason}."
                )
        if family is NORMAL and far - again[2] > max(error[2], 1e-3 * total):
            return (
                f"{far:,.0f} rewards lie over {_FAR:g} sds out, where a Gaussian has "
                f"{again[2]:.2g}. Use the family 'student_t', so that they sway it less."
            )
        if family.name == "poisson" and zeros - again[1] > max(error[1], _MATTERS * total):
            return (
                f"{zeros / total:.0%} of the rewards are 0, where Poisson counts would have "
                f"{again[1] / total:.0%}. Use the family 'negative_binomial' if they scatter more "
                "throughout, or else 'zero_inflated_poisson'."
            )
        return None
