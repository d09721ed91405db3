"""The NumPy rules at the values where NumPy and XLA part ways, against XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import lax

import pgm_bandits as pb
from pgm_bandits.base.float64 import float64
from pgm_bandits.compiler.graph.evaluate import evaluate
from pgm_bandits.compiler.graph.jaxprs import capture

INTEGERS = ["int8", "uint8", "int32", "uint32", "int64", "uint64"]


def edges(dtype):
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        values = [limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 7, limits.max]
        return np.array([value for value in values if value >= limits.min], dtype)
    sizes = np.array([0, 0.7, 1, 2.5, 127.5, 300, 2.0**31, 2.0**63, 2.0**64, 1e30, np.inf, np.nan])
    with np.errstate(over="ignore"):
        return np.concatenate([sizes, -sizes, np.nextafter(sizes[1:], 0)]).astype(dtype)


def assert_as_xla(function, x):
    with float64():
        nodes = capture(lambda supply: function(supply("x", x.shape, x.dtype)))
        for ours, theirs in zip(evaluate(nodes, {"x": x}), jax.jit(function)(x), strict=True):
            np.testing.assert_array_equal(ours, np.asarray(theirs), strict=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_and_remainder(dtype):
    operations = (lax.div, lax.rem, jnp.floor_divide, jnp.mod)
    pairs = np.stack(np.meshgrid(edges(dtype), edges(dtype)))
    assert_as_xla(lambda x: [operation(x[0], x[1]) for operation in operations], pairs)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int64", "uint64"])
def test_casts(dtype):
    assert_as_xla(lambda x: [x.astype(target) for target in [*INTEGERS, "bool"]], edges(dtype))


def test_a_compiled_prior_has_the_means_that_the_model_computes():
    def offset(action):
        stock = jnp.array([np.nan, 3.0, 1e30])[action].astype(jnp.int8)
        return stock + 10.0 * lax.div(action + 5, action) + 100.0 * lax.rem(action + 5, action)

    def model(action, context=None, reward=None):
        theta = numpyro.sample("theta", dist.Normal().expand([3]))
        numpyro.sample("reward", dist.Normal(theta[action] + offset(action)), obs=reward)

    prior = pb.compile(model, actions=3, method="exact")
    np.testing.assert_allclose(prior.mean(), offset(jnp.arange(3)))
