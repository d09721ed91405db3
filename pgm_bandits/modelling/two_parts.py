"""A model of amounts in NumPyro, from the predictor of one of its parts."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.handlers import scope

from pgm_bandits.modelling.recipes import Model


class HurdleGamma(dist.Distribution):
    """With the chance ``sigmoid(logits)`` a gamma amount of the mean ``size``, and otherwise 0."""

    support = dist.constraints.nonnegative
    pytree_data_fields = ("logits", "size", "concentration")

    def __init__(self, logits: Any, size: Any, concentration: Any) -> None:
        self.logits, self.size, self.concentration = logits, size, concentration
        super().__init__(jnp.shape(logits))

    def _orders(self) -> Any:
        return dist.Gamma(self.concentration, self.concentration / self.size)

    @property
    def mean(self) -> Any:
        return jax.nn.sigmoid(self.logits) * self.size

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        whether, how_much = jax.random.split(key)
        is_spent = dist.BernoulliLogits(self.logits).sample(whether, sample_shape)
        return is_spent * self._orders().sample(how_much, sample_shape)

    def log_prob(self, value: Any) -> Any:
        order = self._orders().log_prob(jnp.where(value > 0, value, 1.0))
        return jnp.where(value > 0, self.logits + order, 0.0) - jax.nn.softplus(self.logits)


def two_parts(predictor: Callable[[Any, Any], Any], centre: float, order: float) -> Model:
    """``predictor(action, context)`` is a logit around ``centre``. Each part samples its own.

    The result's ``half`` is the first part alone. The second differs only in its centre, so the
    compiler proves both by proving that one.
    """

    def model(action: Any, context: Any = None, reward: Any = None) -> None:
        with scope(prefix="rate", divider="."):
            logits = predictor(action, context)
        with scope(prefix="size", divider="."):
            size = jnp.exp(predictor(action, context) - centre + math.log(order))
        shape = numpyro.sample("shape", dist.LogNormal(0.0, 1.5))
        numpyro.sample("reward", HurdleGamma(logits, size, shape), obs=reward)

    def half(action: Any, context: Any = None, reward: Any = None, trials: Any = 1) -> None:
        logits = predictor(action, context)
        numpyro.sample("reward", dist.Binomial(trials, logits=logits), obs=reward)

    vars(model).update(half=half, order=order)
    return model
