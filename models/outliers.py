"""A Gaussian tree under rewards with outliers.

Verdict: a Gaussian tree prior with a reward that is not Gaussian
Engine: ep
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
    theta = pb.tree_normal("theta", tree)
    numpyro.sample("reward", dist.StudentT(4.0, theta[action], 1.0), obs=reward)


def prior():
    return pb.compile(model, actions=tree)


if __name__ == "__main__":
    print(prior().explain())
