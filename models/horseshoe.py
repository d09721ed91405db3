"""Most items are like their category, and a few are not at all. Each has a noise of its own.

Verdict: a Gaussian tree given its unknown scales
Engine: gibbs
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

CATEGORY_OF_ITEM = np.repeat(np.arange(4), 10)


def model(action, context=None, reward=None):
    overall = numpyro.sample("overall", dist.HalfNormal(0.3))
    with numpyro.plate("categories", 4):
        category = numpyro.sample("category", dist.Normal(0.0, 1.0))
    with numpyro.plate("items", len(CATEGORY_OF_ITEM)):
        local = numpyro.sample("local", dist.HalfCauchy(overall))
        item = numpyro.sample("item", dist.Normal(category[CATEGORY_OF_ITEM], local))
        noise = numpyro.sample("noise", dist.LogNormal(0.0, 0.5))
    numpyro.sample("reward", dist.Normal(item[action], noise[action]), obs=reward)


def prior():
    return pb.compile(model, actions=len(CATEGORY_OF_ITEM))


if __name__ == "__main__":
    print(prior().explain())
