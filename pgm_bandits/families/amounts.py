"""Money: whether anything is spent, times how much. Each part has a predictor of its own.

The parts are independent, so ``engines/amounts.py`` fits each as an ordinary model. The first is of
clicks. The second is `Sizes`.
"""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.families import links
from pgm_bandits.families.family import Family, log_factorial
from pgm_bandits.families.other import Other
from pgm_bandits.families.poisson import sums
from pgm_bandits.families.tilting import Sums

USUAL_RATE, USUAL_ORDER = 0.1, 10.0  # where nothing else is known
_HIGHEST_RATE = 0.99


class Amounts(Other):
    """No one ``η`` describes it, so it has no likelihood in the sense of the other families."""

    name = "amounts"
    titles = ("amounts", "hurdle_gamma")
    link = links.log
    trials = "exposure"
    keeps = "amounts"

    def units(self, y: Floats, n: Floats) -> dict[str, Any]:
        """The predictor is written for the chance. ``order`` is the usual amount spent."""
        orders = y[(y > 0) & (n == 1)]
        order = orders.mean() if len(orders) else y[y > 0].min() if (y > 0).any() else USUAL_ORDER
        rate = (min(y.sum() / order, n.sum()) + 0.5) / (n.sum() + 1) if len(y) else USUAL_RATE
        rate = min(rate, _HIGHEST_RATE)
        return {"centre": math.log(rate / (1 - rate)), "size": 1.0, "order": float(order)}


class Sizes(Family):
    """Gamma orders with the mean ``exp(η)``, as totals.

    For a shape ``k``, ``y`` is ``k`` times their number, and ``n`` is ``k`` times their sum. That
    is Poisson's likelihood in ``-η``. It targets the mean, so it survives a wrong shape.
    """

    name = "sizes"
    spellings = ()
    link = links.log
    keeps = "totals"

    @staticmethod
    def likelihood(y: float, n: float, own: Any, eta: float) -> tuple[float, float, float]:
        ratio = n * math.exp(min(-eta, 400.0))
        return -y * eta - ratio, ratio - y, ratio

    @staticmethod
    def on_grid(y: float, n: float, mean: float, sd: float) -> Sums:
        mass, first, second, third, slopes, product = sums(y, n, -mean, sd)
        return mass, -first, second, -third, -slopes, product

    def log_constant(self, y: Floats, n: Floats, own: Floats) -> Any:
        return 0 * y

    def draw(self, eta: Floats, n: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        return self.link.expected(eta)  # `simulated` scatters them, knowing the shape


def simulated(rate: Any, size: Any, shape: Any, n: Any, rng: np.random.Generator) -> Floats:
    """The totals of ``n`` decisions, each of which has an order with the chance ``rate``."""
    return rng.gamma(shape * rng.binomial(np.ceil(n).astype(np.int64), rate), size / shape)


def log_density(rate: Floats, size: Floats, shape: float, y: Floats, n: Floats) -> Floats:
    """Of ``(m,)`` totals. One above 0 is taken as gamma, which is exact for a single decision."""
    log_none = n * np.log1p(-rate.clip(max=1 - 1e-16))
    some = -np.expm1(log_none).clip(max=-1e-300)
    orders = n * rate / some  # given that there is one; and their variance:
    variance = (n * rate * (1 - rate + n * rate) / some - orders**2).clip(0)
    k, given = orders**2 / (orders / shape + variance), np.where(y > 0, y, 1.0)
    ratio, log_gamma = k * given / (orders * size), log_factorial((k - 1).ravel()).reshape(k.shape)
    return np.where(y > 0, np.log(some / given) + k * np.log(ratio) - ratio - log_gamma, log_none)
