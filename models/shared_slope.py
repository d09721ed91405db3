"""A tree of intercepts, and one slope for all actions on a nonlinear feature of the context.

Verdict: a Gaussian tree
Engine: exact
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

tree = pb.Hierarchy.from_paths(
    [
        ("audio", "headphones", "hp-1"),
        ("audio", "headphones", "hp-2"),
        ("audio", "speakers", "sp-1"),
        ("audio", "speakers", "sp-2"),
        ("video", "tv-1"),
        ("video", "tv-2"),
    ]
)


def model(action, context=None, reward=None):
    intercept = pb.tree_normal("intercept", tree)
    slope = numpyro.sample("slope", dist.Normal(0.0, 0.5))
    mean = intercept[action] + slope * jnp.tanh(context[:, 0])
    numpyro.sample("reward", dist.Normal(mean, 1.0), obs=reward)


def prior():
    return pb.compile(model, actions=tree, context_dim=1)


if __name__ == "__main__":
    print(prior().explain())
