"""Gumbel steps let an item lie far above its category. Fitted variationally, on request.

Verdict: a general model
Engine: svi
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

CATEGORY_OF_ITEM = np.repeat(np.arange(4), 5)


def model(action, context=None, reward=None):
    root = numpyro.sample("root", dist.Normal(0.0, 1.0))
    with numpyro.plate("categories", 4):
        category = numpyro.sample("category", dist.Gumbel(root, 1.0))
    with numpyro.plate("items", len(CATEGORY_OF_ITEM)):
        item = numpyro.sample("item", dist.Gumbel(category[CATEGORY_OF_ITEM], 0.3))
    numpyro.sample("reward", dist.Normal(item[action], 1.0), obs=reward)


def prior():
    return pb.compile(model, actions=len(CATEGORY_OF_ITEM), method="svi")


if __name__ == "__main__":
    print(prior().explain())
