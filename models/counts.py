"""Orders per hour on display: Poisson counts, with the exposure given as trials.

Verdict: a Gaussian tree prior with a reward that is not Gaussian
Engine: ep
"""

import jax.numpy as jnp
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


def model(action, context=None, reward=None, trials=1.0):
    log_rate = pb.tree_normal("log_rate", tree, scale=0.5)
    numpyro.sample("reward", dist.Poisson(trials * jnp.exp(log_rate[action])), obs=reward)


def prior():
    return pb.compile(model, actions=tree)


if __name__ == "__main__":
    print(prior().explain())
