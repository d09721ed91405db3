"""Positive amounts whose logarithms are Gaussian.

Verdict: a Gaussian tree prior with a reward that is not Gaussian
Engine: ep
"""

import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

tree = pb.Hierarchy.from_paths([("audio", "hp-1"), ("audio", "hp-2"), ("video", "tv-1")])


def model(action, context=None, reward=None):
    theta = pb.tree_normal("theta", tree, scale=0.7)
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    numpyro.sample("reward", dist.LogNormal(theta[action], noise), obs=reward)


def prior():
    return pb.compile(model, actions=tree)


if __name__ == "__main__":
    print(prior().explain())
