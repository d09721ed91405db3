"""Clicks on a tree of products, where each country has its own taste and each slot its own pull.

Verdict: a Gaussian prior that is no tree, and a reward that is not Gaussian
Engine: ep
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

PATHS = [
    ("audio", "hp-1"),
    ("audio", "hp-2"),
    ("audio", "sp-1"),
    ("video", "tv-1"),
    ("video", "tv-2"),
]
DEPARTMENT = [0, 0, 0, 1, 1]
COUNTRIES, SLOTS = ["de", "fr", None], ["top", "side"]  # None takes every other country

tree = pb.Hierarchy.from_paths(PATHS)


def model(action, context, reward=None):
    appeal = pb.tree_normal("appeal", tree, loc=-3.0, scale=[1.0, 0.5, 0.3])
    slot = numpyro.sample("slot", dist.ZeroSumNormal(1.0, (len(SLOTS),)))
    spread = numpyro.sample("spread", dist.HalfNormal(0.5))
    taste = numpyro.sample("taste", dist.Normal(0.0, spread).expand([2, len(COUNTRIES)]))
    logits = appeal[action] + slot[context["slot"]]
    logits += taste[jnp.array(DEPARTMENT)[action], context["country"]]
    numpyro.sample("reward", dist.Bernoulli(logits=logits), obs=reward)


def prior():
    return pb.compile(model, actions=tree, context={"country": COUNTRIES, "slot": SLOTS})


if __name__ == "__main__":
    print(prior().explain())
