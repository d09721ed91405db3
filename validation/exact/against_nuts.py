"""The exact posterior against NUTS.

NumPyro's own NUTS runs on the same model function and the same 40 rows: 4 chains of 2,000 draws,
after 500 of warm-up. The tree is ragged, with 7 actions of which one has no data. Each action's
mean and sd is compared in units of ArviZ's Monte Carlo standard error, and so is the sd of each gap
between neighbouring actions in 100,000 of our draws, which tests their correlation.
"""

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import xarray as xr
from numpyro.infer import MCMC, NUTS

import pgm_bandits as pb
from validation.report import Setup, at_most, judged

TREE = pb.Hierarchy.from_paths(
    [("a", "x", 0), ("a", "x", 1), ("a", "y", 2), ("a", 3), ("b", 4), ("b", 5), (6,)]
)
CONTEXT = np.array([0.8, -0.6])


def scalar(action, context=None, reward=None):
    theta = pb.tree_normal("theta", TREE, loc=1.0, scale=[1.0, 0.8, 0.5, 0.3])
    numpyro.sample("reward", dist.Normal(theta[action], 1.0), obs=reward)


def contextual(action, context=None, reward=None):
    cov = [[1.0, 0.6], [0.6, 1.0]]
    theta = pb.tree_normal("theta", TREE, loc=[1.0, -1.0], scale=[1.0, 0.8, 0.5, 0.3], cov=cov)
    numpyro.sample("reward", dist.Normal((theta[action] * context).sum(-1), 1.0), obs=reward)


def compare(model, draws: int) -> dict[str, float]:
    """The largest errors in Monte Carlo standard errors, and the chains' diagnostics."""
    rng, has_context = np.random.default_rng(0), model is contextual
    action = rng.choice([0, 0, 0, 2, 3, 3, 4, 5, 6], 40)
    reward, context = rng.normal(action / 3), rng.normal(size=(40, 2)) if has_context else None
    x = CONTEXT if has_context else None
    prior = pb.compile(model, actions=TREE, context_dim=2 if has_context else None, method="exact")
    exact = prior.condition(action, reward, context)

    # Mapped over their keys, the four chains are compiled only once.
    def chain(key):
        mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=draws, progress_bar=False)
        mcmc.run(key, action=action, context=context, reward=reward)
        return mcmc.get_samples()["theta"], mcmc.get_extra_fields()["diverging"]

    keys = jax.random.split(jax.random.PRNGKey(0), 4)
    theta, diverging = map(np.array, jax.jit(lambda keys: jax.lax.map(chain, keys))(keys))
    values = (theta @ x if has_context else theta).astype(float)
    chains = xr.Dataset(
        {
            "value": (("chain", "draw", "action"), values),
            "gap": (("chain", "draw", "pair"), np.diff(values)),
        }
    )
    mean, sd = chains.mean(("chain", "draw")), chains.std(("chain", "draw"))
    # By the delta method, since ArviZ 0.23's own method="sd" fails when numba is installed.
    mean_error, sd_error = az.mcse(chains), az.mcse((chains - mean) ** 2) / (2 * sd)
    gap_sd = np.diff(exact.sample(100_000, x, seed=0)).std(axis=0)
    return {
        "mean": float(abs((mean.value - exact.mean(x)) / mean_error.value).max()),
        "sd": float(abs((sd.value - exact.std(x)) / sd_error.value).max()),
        "sd of a gap": float(abs((sd.gap - gap_sd) / sd_error.gap).max()),
        "r_hat": float(az.rhat(chains).value.max()),
        "divergences": int(diverging.sum()),
    }


def run(setup: Setup):
    for model in setup.size(quick=[contextual], full=[scalar, contextual]):
        name, found = model.__name__.capitalize(), compare(model, 2000)
        for key in ("mean", "sd", "sd of a gap"):
            yield at_most(f"{name}: worst {key}", found[key], 4, " standard errors")
        measured = f"R-hat {found['r_hat']:.3f}, {found['divergences']} divergences"
        is_sound = found["r_hat"] < 1.01 and found["divergences"] == 0
        yield judged(f"{name}: the chains", measured, "R-hat < 1.01, none", is_sound)
