"""A tree of 100 actions whose edges are Student-t."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from validation.approximate import trees

SHAPE, SCALES, DF = (10, 10), (0.5, 1.0, 0.3), 4.0


def model(action, context=None, reward=None):
    root = numpyro.sample("root", dist.StudentT(DF, 0.0, SCALES[0]))
    group = numpyro.sample("group", dist.StudentT(DF, jnp.repeat(root, 10), SCALES[1]))
    leaf = numpyro.sample("leaf", dist.StudentT(DF, jnp.repeat(group, 10), SCALES[2]))
    numpyro.sample("reward", dist.Normal(leaf[action], 1.0), obs=reward)


def draw_truth(rng: np.random.Generator) -> np.ndarray:
    return trees.draw_leaves(SHAPE, SCALES, lambda n: rng.standard_t(DF, n))
