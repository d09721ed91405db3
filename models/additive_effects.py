"""Nested effects that add up, as a regression would put it, with known noise per shop.

Verdict: a Gaussian tree
Engine: exact
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

SHOPS = ["Leeds", "York", "Hull", "Bath", "Exeter"]
REGION_OF_SHOP = np.array([0, 0, 0, 1, 1])
NOISE = np.array([2.0, 3.0, 3.0, 4.0, 2.5])


def model(action, context=None, reward=None):
    intercept = numpyro.sample("intercept", dist.Normal(50.0, 10.0))
    region = numpyro.sample("region", dist.Normal(0.0, 5.0).expand([2]))
    shop = numpyro.sample("shop", dist.Normal(0.0, 2.0).expand([len(SHOPS)]))
    sales = numpyro.deterministic("sales", intercept + region[REGION_OF_SHOP] + shop)
    numpyro.sample("reward", dist.Normal(sales[action], jnp.asarray(NOISE)[action]), obs=reward)


def prior():
    return pb.compile(model, actions=SHOPS)


if __name__ == "__main__":
    print(prior().explain())
