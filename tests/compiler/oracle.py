"""Independent accounts of a model, from NumPyro's own density, and of a compiled tree."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats

from pgm_bandits.base.float64 import float64
from pgm_bandits.compiler import analysis
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.structure import by_action

# Twelve actions under five groups under two departments.
GROUP = np.array([0, 0, 0, 1, 1, 2, 2, 2, 3, 3, 4, 4])
DEPARTMENT = np.array([0, 0, 1, 1, 1])
K, G, D = 12, 5, 2


def analyse(model, n_actions, context=None, hierarchy=None):
    """``context`` is None, a number of columns, or named fields."""
    spec = ContextSpec.named(context) if isinstance(context, dict) else ContextSpec(context or 0)
    return analysis.analyse(model, n_actions, spec, hierarchy)


def normal(name, loc=0.0, scale=1.0, shape=None):
    fn = dist.Normal(loc, scale)
    return numpyro.sample(name, fn if shape is None else fn.expand(shape))


def observe(mean, reward, noise=1.0):
    numpyro.sample("reward", dist.Normal(mean, noise), obs=reward)


def leaves(prefix="", scales=(1.5, 0.8, 0.6, 0.4), loc=0.3):
    """The reference tree, centred."""
    mu = normal(prefix + "mu", loc, scales[0])
    department = normal(prefix + "department", mu, scales[1], (D,))
    group = normal(prefix + "group", department[DEPARTMENT], scales[2])
    return normal(prefix + "theta", group[GROUP], scales[3])


def reference_covariance(scales=(1.5, 0.8, 0.6, 0.4)):
    levels = [np.zeros(K), DEPARTMENT[GROUP], GROUP, np.arange(K)]
    return sum(s**2 * (level[:, None] == level) for s, level in zip(scales, levels, strict=True))


def rows(n_actions=K, p=0, seed=0):
    rng = np.random.default_rng(seed)
    action = np.tile(np.arange(n_actions), 2)
    return action, rng.normal(size=(len(action), p)), rng.normal(size=len(action))


def moments(tree, action, context, loading=None):
    """The prior mean and covariance of the rows' predictors, by walking up the tree."""
    loading = tree.loading if loading is None else loading
    weights = tree.design.features(context) @ loading.T * by_action(tree.gain, action)[:, None]
    for row, node in zip(weights, tree.leaf[action], strict=True):
        path = []
        while node >= 0:
            path.append(node)
            node = tree.parent[node]
        row[~np.isin(tree.column_node, path)] = 0
    return tree.design.offset(action, context), weights @ weights.T


def tree_evidence(tree, action, context, reward, u=None):
    """The log density of the rewards, and of ``u`` if there are unknown scales."""
    noise, loading, log_prior = tree.design.noise(action, context), None, 0.0
    if u is not None:
        (log_prior,), (factors,) = tree.scales.law.evaluate(u[None])
        loading, noise = tree.loading_at(factors), noise * by_action(tree.noise_at(factors), action)
    mean, covariance = moments(tree, action, context, loading)
    return (
        stats.multivariate_normal(mean, covariance + np.diag(noise**2)).logpdf(reward) + log_prior
    )


def dense_evidence(model, action, context, reward, fixed=None):
    """The same from NumPyro's log density, which is quadratic in the sites that are not fixed."""
    fixed = fixed or {}

    def terms(action, context, reward):
        context = context if isinstance(context, dict) or context.size else None
        data = {"action": action, "reward": reward}
        data |= {"context": context} if "context" in inspect.signature(model).parameters else {}
        trace = handlers.trace(handlers.seed(model, 0)).get_trace(**data)
        latent = {
            name: jnp.zeros(jnp.shape(site["value"]))
            for name, site in trace.items()
            if site["type"] == "sample" and not site["is_observed"] and name not in fixed
        }
        origin, unravel = ravel_pytree(latent)

        def density(flat):
            return log_density(model, (), data, unravel(flat) | jax.tree.map(jnp.asarray, fixed))[0]

        return *jax.value_and_grad(density)(origin), jax.hessian(density)(origin)

    with float64(), numpyro.validation_enabled(False):
        lowered = jax.jit(terms).lower(action, context, reward)
        quick = lowered.compile({"xla_backend_optimization_level": 0})
        value, slope, hessian = map(np.asarray, quick(action, context, reward))
    log_volume = -np.linalg.slogdet(-hessian / (2 * np.pi))[1] / 2
    return value + slope @ np.linalg.solve(-hessian, slope) / 2 + log_volume
