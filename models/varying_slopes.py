"""Intercepts and slopes whose scales, correlation and noise are all learned.

Verdict: a Gaussian tree given its unknown scales
Engine: marginal
"""

import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

tree = pb.Hierarchy.balanced(branching=4, height=2)


def model(action, context=None, reward=None):
    scale = numpyro.sample("scale", dist.HalfNormal(1.0).expand([3, 2]).to_event(2))
    correlation = numpyro.sample("correlation", dist.LKJCholesky(2, concentration=2.0))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    theta = pb.tree_normal("theta", tree, scale=scale, scale_tril=correlation)
    mean = theta[action, 0] + theta[action, 1] * context[:, 0]
    numpyro.sample("reward", dist.Normal(mean, noise), obs=reward)


def prior():
    return pb.compile(model, actions=tree, context_dim=1)


if __name__ == "__main__":
    print(prior().explain())
