"""An item may be in two categories, and then takes the average of their effects.

Verdict: Gaussian, but not a tree
Engine: exact
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

CATEGORIES = ["audio", "sport", "video"]
ITEMS = {
    "speaker": ["audio"],
    "running earbuds": ["audio", "sport"],
    "football": ["sport"],
    "action camera": ["sport", "video"],
    "television": ["video"],
}
SHARE = np.array([[(each in its) / len(its) for each in CATEGORIES] for its in ITEMS.values()])


def model(action, context=None, reward=None):
    category = numpyro.sample("category", dist.Normal(0.0, 1.0).expand([len(CATEGORIES)]))
    item = numpyro.sample("item", dist.Normal(SHARE @ category, 0.5))
    numpyro.sample("reward", dist.Normal(item[action], 1.0), obs=reward)


def prior():
    return pb.compile(model, actions=list(ITEMS))


if __name__ == "__main__":
    print(prior().explain())
