"""Counts that scatter more than Poisson ones: a negative binomial.

Verdict: a Gaussian tree prior with a reward that is not Gaussian
Engine: ep
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

tree = pb.Hierarchy.from_paths([("audio", "hp-1"), ("audio", "hp-2"), ("video", "tv-1")])


def model(action, context=None, reward=None, trials=1):
    theta = pb.tree_normal("theta", tree, scale=0.7)
    concentration = numpyro.sample("concentration", dist.Gamma(2.0, 0.2))
    mean = trials * jnp.exp(theta[action])
    numpyro.sample("reward", dist.NegativeBinomial2(mean, concentration), obs=reward)


def prior():
    return pb.compile(model, actions=tree)


if __name__ == "__main__":
    print(prior().explain())
