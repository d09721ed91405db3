"""The paper's contextual bandit: a vector of correlated coefficients at every node.

Verdict: a Gaussian tree
Engine: exact
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

tree = pb.Hierarchy.balanced(branching=3, height=2)
COV = np.array([[1.0, 0.5, 0.0], [0.5, 1.0, 0.0], [0.0, 0.0, 0.25]])


def model(action, context=None, reward=None):
    theta = pb.tree_normal("theta", tree, scale=[1.0, 0.5, 0.25], cov=COV)
    numpyro.sample("reward", dist.Normal((theta[action] * context).sum(-1), 0.5), obs=reward)


def prior():
    return pb.compile(model, actions=tree, context_dim=3)


if __name__ == "__main__":
    print(prior().explain())
