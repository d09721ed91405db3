"""A ragged catalogue in one line, with a scale for each depth.

Verdict: a Gaussian tree
Engine: exact
"""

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
    theta = pb.tree_normal("theta", tree, loc=10.0, scale=[2.0, 1.5, 1.0, 0.5])
    numpyro.sample("reward", dist.Normal(theta[action], 3.0), obs=reward)


def prior():
    return pb.compile(model, actions=tree)


if __name__ == "__main__":
    print(prior().explain())
