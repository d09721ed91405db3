"""A hierarchy non-centred by NumPyro's handler. The spelling leaves the posterior as it was.

Verdict: a Gaussian tree
Engine: exact
"""

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.reparam import LocScaleReparam

import pgm_bandits as pb

GROUP_OF_ARM = np.array([0, 0, 1, 1, 1, 2])


@numpyro.handlers.reparam(config={"group": LocScaleReparam(0), "arm": LocScaleReparam(0)})
def model(action, context=None, reward=None):
    root = numpyro.sample("root", dist.Normal(0.0, 1.0))
    with numpyro.plate("groups", 3):
        group = numpyro.sample("group", dist.Normal(root, 1.0))
    with numpyro.plate("arms", len(GROUP_OF_ARM)):
        arm = numpyro.sample("arm", dist.Normal(group[GROUP_OF_ARM], 0.5))
    numpyro.sample("reward", dist.Normal(arm[action], 1.0), obs=reward)


def prior():
    return pb.compile(model, actions=len(GROUP_OF_ARM))


if __name__ == "__main__":
    print(prior().explain())
