"""Daily totals of clicks whose rate varies from row to row: a beta-binomial.

Verdict: a Gaussian tree prior with a reward that is not Gaussian
Engine: ep
"""

import jax
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

tree = pb.Hierarchy.from_paths([("audio", "hp-1"), ("audio", "hp-2"), ("video", "tv-1")])


def model(action, context=None, reward=None, trials=1):
    theta = pb.tree_normal("theta", tree, scale=0.7)
    k = numpyro.sample("concentration", dist.LogNormal(4.0, 1.5))
    rate = jax.nn.sigmoid(theta[action] - 3)
    numpyro.sample("reward", dist.BetaBinomial(k * rate, k * (1 - rate), trials), obs=reward)


def prior():
    return pb.compile(model, actions=tree)


if __name__ == "__main__":
    print(prior().explain())
