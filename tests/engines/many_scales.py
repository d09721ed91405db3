"""Models with many scales, or awkward ones, as the files in tests/saved/scales-v2 were made."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

K = 40


def _half_normal(name, shape=()):
    return numpyro.sample(name, dist.HalfNormal(1.0).expand(shape))


def _observe(scale, action, reward, noise=1.0):
    theta = numpyro.sample("theta", dist.Normal(numpyro.sample("mu", dist.Normal()), scale))
    numpyro.sample("reward", dist.Normal(theta[action], noise), obs=reward)


def horseshoe(action, reward=None):
    local = numpyro.sample("local", dist.HalfCauchy(_half_normal("tau")).expand([K]))
    _observe(local, action, reward)


def fourteen(action, reward=None):
    scale, noise = (_half_normal(name, (7,))[np.arange(K) % 7] for name in ("scale", "noise"))
    _observe(scale, action, reward, noise[action])


def no_tape(action, reward=None):
    _observe(jax.scipy.special.erf(_half_normal("scale")) * np.ones(K), action, reward)


def two_for_each(action, reward=None):
    _observe(_half_normal("first", (K,)) * _half_normal("second", (K,)), action, reward)


def student_slopes(action, context, reward=None):
    theta = numpyro.sample("theta", dist.StudentT(8.0).expand([K, 2]))[action]
    numpyro.sample("reward", dist.Normal(theta[:, 0] + theta[:, 1] * context[:, 0]), obs=reward)
