"""Ratings from 0 to 4, with learned cutpoints between them: an ordered logistic.

Verdict: a Gaussian tree prior with a reward that is not Gaussian
Engine: ep
"""

import numpyro
import numpyro.distributions as dist
from numpyro.distributions.transforms import OrderedTransform

import pgm_bandits as pb

tree = pb.Hierarchy.from_paths([("audio", "hp-1"), ("audio", "hp-2"), ("video", "tv-1")])


def model(action, context=None, reward=None):
    theta = pb.tree_normal("theta", tree, scale=0.7)
    rising = dist.TransformedDistribution(dist.Normal().expand([4]), OrderedTransform())
    cutpoints = numpyro.sample("cutpoints", rising)
    numpyro.sample("reward", dist.OrderedLogistic(theta[action], cutpoints), obs=reward)


def prior():
    return pb.compile(model, actions=tree)


if __name__ == "__main__":
    print(prior().explain())
