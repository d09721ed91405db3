"""Eight schools against posteriordb.

The model is written centred, the form in which plain NUTS diverges, and compiled with the defaults.
The reference is posteriordb's 10,000 draws. Errors are the largest over `mu`, `tau` and the eight
`theta`, in units of the two runs' combined Monte Carlo standard error.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import pgm_bandits as pb
from validation.approximate.reference import standard_errors
from validation.report import Setup, at_most, judged, skipped


def run(setup: Setup):
    folder = setup.dataset("eight_schools")
    if folder is None:
        yield skipped("Eight schools", "needs eight_schools/ under --data")
        return
    data, published = pd.read_csv(folder / "data.csv"), np.load(folder / "reference_draws.npz")
    sigma = data.sigma.to_numpy(float)

    def model(action, context=None, reward=None):
        mu = numpyro.sample("mu", dist.Normal(0.0, 5.0))
        tau = numpyro.sample("tau", dist.HalfCauchy(5.0))
        with numpyro.plate("schools", 8):
            theta = numpyro.sample("theta", dist.Normal(mu, tau))
        numpyro.sample("reward", dist.Normal(theta[action], jnp.array(sigma)[action]), obs=reward)

    posterior = pb.compile(model, actions=8).condition(range(8), data.y)
    yield judged("Engine", posterior.method, "marginal", posterior.method == "marginal")
    fit = posterior.to_arviz()
    yield at_most("Divergences", int(fit.sample_stats["diverging"].sum()), 0)

    ours = np.dstack([fit.posterior[name].values for name in ("theta", "mu", "tau")])
    names = [*(f"theta[{j}]" for j in range(1, 9)), "mu", "tau"]
    theirs = published["draws"][..., [list(published["names"]).index(n) for n in names]]
    for method, summarise in {"mean": np.mean, "sd": np.std}.items():
        error = np.hypot(*(standard_errors(draws)[method] for draws in (ours, theirs)))
        gap = summarise(ours, axis=(0, 1)) - summarise(theirs.astype(float), axis=(0, 1))
        yield at_most(f"Worst {method}", abs(gap / error).max(), 4, " standard errors")
