"""Plain NumPyro NUTS, which the approximate engines are held against."""

import time
from typing import NamedTuple

import arviz as az
import jax
import numpy as np
import xarray as xr
from numpyro.infer import MCMC, NUTS


class Reference(NamedTuple):
    sites: dict[str, np.ndarray]  # each (chains, draws, ...)
    divergences: int
    seconds: float  # of CPU, warm-up included and compiling not


class PlainNuts:
    """Samples in float64, and compiles once for each shape of data."""

    def __init__(self, model, keep, *, chains, warm_up, draws, **options) -> None:
        def chain(key, data):
            kernel = NUTS(model, **options)
            mcmc = MCMC(kernel, num_warmup=warm_up, num_samples=draws, progress_bar=False)
            mcmc.run(key, **data)
            sites = mcmc.get_samples()
            return {name: sites[name] for name in keep}, mcmc.get_extra_fields()["diverging"]

        def all_chains(data):
            keys = jax.random.split(jax.random.PRNGKey(0), chains)
            return jax.lax.map(lambda key: chain(key, data), keys)

        self._sample = jax.jit(all_chains)

    def run(self, **data) -> Reference:
        with jax.enable_x64(True):
            data = jax.tree.map(np.array, data)
            compiled = self._sample.lower(data).compile()
            start = time.process_time()
            sites, diverging = jax.tree.map(np.array, compiled(data))
        return Reference(sites, int(diverging.sum()), time.process_time() - start)


def _by_column(diagnostic, draws) -> np.ndarray:
    return diagnostic(xr.Dataset({"x": (("chain", "draw", "column"), draws)})).x.values


def worst_ess(draws) -> float:
    """The least bulk effective size among the columns of ``(chains, draws, n)``."""
    return float(_by_column(az.ess, draws).min())


def standard_errors(draws) -> dict[str, np.ndarray]:
    """The Monte Carlo errors of each column's mean and sd."""
    draws = np.array(draws, float)
    squares = (draws - draws.mean(axis=(0, 1))) ** 2
    # ArviZ 0.23's own error of an sd fails when numba is installed.
    in_sd = _by_column(az.mcse, squares) / (2 * draws.std(axis=(0, 1)))
    return {"mean": _by_column(az.mcse, draws), "sd": in_sd}
