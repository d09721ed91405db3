"""Counts with more zeros than one rate explains: a zero-inflated Poisson.

Verdict: a Gaussian tree prior with a reward that is not Gaussian
Engine: ep
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

tree = pb.Hierarchy.from_paths([("audio", "hp-1"), ("audio", "hp-2"), ("video", "tv-1")])


def model(action, context=None, reward=None):
    theta = pb.tree_normal("theta", tree, scale=0.7)
    gate = numpyro.sample("gate", dist.Beta(2.0, 2.0))
    numpyro.sample("reward", dist.ZeroInflatedPoisson(gate, jnp.exp(theta[action])), obs=reward)


def prior():
    return pb.compile(model, actions=tree)


if __name__ == "__main__":
    print(prior().explain())
