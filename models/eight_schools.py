"""Eight schools: each estimate has a known error, and the spread of the schools is learned.

Verdict: a Gaussian tree given its unknown scales
Engine: marginal
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

SCHOOLS = list("ABCDEFGH")
STANDARD_ERROR = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])


def model(action, context=None, reward=None):
    mu = numpyro.sample("mu", dist.Normal(0.0, 5.0))
    tau = numpyro.sample("tau", dist.HalfCauchy(5.0))
    with numpyro.plate("schools", len(SCHOOLS)):
        theta = numpyro.sample("theta", dist.Normal(mu, tau))
    error = jnp.asarray(STANDARD_ERROR)[action]
    numpyro.sample("reward", dist.Normal(theta[action], error), obs=reward)


def prior():
    return pb.compile(model, actions=SCHOOLS)


if __name__ == "__main__":
    print(prior().explain())
