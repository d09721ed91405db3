"""Student-t steps let an odd item leave its category.

Verdict: a tree with heavy tails, Gaussian given its local scales
Engine: gibbs
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

CATEGORY_OF_ITEM = np.repeat(np.arange(4), 5)


def model(action, context=None, reward=None):
    root = numpyro.sample("root", dist.Normal(0.0, 1.0))
    with numpyro.plate("categories", 4):
        category = numpyro.sample("category", dist.StudentT(4.0, root, 1.0))
    with numpyro.plate("items", len(CATEGORY_OF_ITEM)):
        item = numpyro.sample("item", dist.StudentT(4.0, category[CATEGORY_OF_ITEM], 0.3))
    numpyro.sample("reward", dist.Normal(item[action], 1.0), obs=reward)


def prior():
    return pb.compile(model, actions=len(CATEGORY_OF_ITEM))


if __name__ == "__main__":
    print(prior().explain())
