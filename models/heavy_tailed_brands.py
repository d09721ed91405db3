"""Brands cut across the categories, and a few of them matter far more than the rest.

Verdict: Gaussian given its local scales, but not a tree
Engine: gibbs
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

tree = pb.Hierarchy.balanced(5, 2)
BRAND_OF_ITEM = np.arange(25) % 6


def model(action, context=None, reward=None):
    item = pb.tree_normal("item", tree, scale=[1.0, 0.5, 0.2], tails=4)
    brand = numpyro.sample("brand", dist.Laplace(0.0, 0.3).expand([6]))
    numpyro.sample("reward", dist.Normal((item + brand[BRAND_OF_ITEM])[action], 1.0), obs=reward)


def prior():
    return pb.compile(model, actions=tree)


if __name__ == "__main__":
    print(prior().explain())
