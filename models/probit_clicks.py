"""Clicks through a probit link.

Verdict: a Gaussian tree prior with a reward that is not Gaussian
Engine: ep
"""

import numpyro
import numpyro.distributions as dist
from jax.scipy.special import ndtr

import pgm_bandits as pb

tree = pb.Hierarchy.from_paths([("audio", "hp-1"), ("audio", "hp-2"), ("video", "tv-1")])


def model(action, context=None, reward=None):
    theta = pb.tree_normal("theta", tree, scale=0.7)
    numpyro.sample("reward", dist.Bernoulli(ndtr(theta[action] - 1.5)), obs=reward)


def prior():
    return pb.compile(model, actions=tree)


if __name__ == "__main__":
    print(prior().explain())
