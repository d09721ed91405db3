"""Click rates drawn from a Beta distribution around their category's.

Verdict: a general model
Engine: nuts
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

CATEGORY_OF_ITEM = np.repeat(np.arange(3), 4)


def model(action, context=None, reward=None):
    with numpyro.plate("categories", 3):
        category = numpyro.sample("category", dist.Beta(4.0, 16.0))
    with numpyro.plate("items", len(CATEGORY_OF_ITEM)):
        rate = numpyro.sample("rate", dist.BetaProportion(category[CATEGORY_OF_ITEM], 50.0))
    numpyro.sample("reward", dist.Bernoulli(rate[action]), obs=reward)


def prior():
    return pb.compile(model, actions=len(CATEGORY_OF_ITEM), method="nuts")


if __name__ == "__main__":
    print(prior().explain())
