"""Items with a price and a star rating, whose slopes they all share, on top of a tree.

Verdict: Gaussian given its unknown scales, but not a tree
Engine: marginal
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

tree = pb.Hierarchy.balanced(2, 2)
FEATURES = np.array([[19.0, 4.1], [49.0, 4.6], [25.0, 3.2], [99.0, 4.8]])
STANDARD = (FEATURES - FEATURES.mean(axis=0)) / FEATURES.std(axis=0)


def model(action, context=None, reward=None):
    slopes = numpyro.sample("slopes", dist.Normal(0.0, 1.0).expand([2]))
    spread = numpyro.sample("spread", dist.HalfNormal(1.0))
    unexplained = pb.tree_normal("unexplained", tree, scale=spread)
    mean = unexplained[action] + jnp.asarray(STANDARD)[action] @ slopes
    numpyro.sample("reward", dist.Normal(mean, 1.0), obs=reward)


def prior():
    return pb.compile(model, actions=tree)


if __name__ == "__main__":
    print(prior().explain())
