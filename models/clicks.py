"""Clicks, with a tree on the log-odds and a base rate near 5%.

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
    logit = pb.tree_normal("logit", tree, loc=-3.0, scale=[1.0, 0.5, 0.5, 0.3])
    numpyro.sample("reward", dist.Bernoulli(logits=logit[action]), obs=reward)


def prior():
    return pb.compile(model, actions=tree)


if __name__ == "__main__":
    print(prior().explain())
