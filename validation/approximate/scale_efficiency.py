"""What integrating out the tree gains, on Chem97.

The model has 2,410 schools in 131 authorities and 31,022 pupils. Its two scales and its noise are
unknown, with half-normal priors. The figure is the bulk effective sample size of the worst of the
three, per CPU second, warm-up included. `"marginal"` takes 4,000 draws; its time is that of a
second `condition`. NumPyro runs one chain of 500 + 1,000 transitions, compiled beforehand.
"""

import time

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer.reparam import LocScaleReparam

import pgm_bandits as pb
from validation.approximate.reference import PlainNuts, worst_ess
from validation.report import Setup, at_least, at_most, reported, skipped


def chem97_model(authority_of: np.ndarray):
    def model(action, context=None, reward=None):
        scale = numpyro.sample("scale", dist.HalfNormal(2.0).expand([2]).to_event(1))
        noise = numpyro.sample("noise", dist.HalfNormal(5.0))
        root = numpyro.sample("root", dist.Normal(5.0, 5.0))
        with numpyro.plate("authorities", authority_of.max() + 1):
            authority = numpyro.sample("authority", dist.Normal(root, scale[0]))
        with numpyro.plate("schools", len(authority_of)):
            above = authority[jnp.array(authority_of)]
            school = numpyro.sample("school", dist.Normal(above, scale[1]))
        numpyro.sample("reward", dist.Normal(school[action], noise), obs=reward)

    return model


def scales(sites) -> np.ndarray:
    return np.dstack([sites["scale"], sites["noise"]])


def speed_row(name, draws, seconds, divergences):
    ess = worst_ess(draws)
    return reported(
        name,
        f"{ess / seconds:,.1f} a second ({ess:,.0f} in {seconds:.3g} s, {divergences} divergences)",
    )


def run(setup: Setup):
    folder = setup.dataset("lme4")
    if folder is None or setup.quick:
        yield skipped("Effective samples a second", "needs a full run, and lme4/ under --data")
        return
    table = pd.read_csv(folder / "chem97.csv")
    action, reward = pd.factorize(table.school)[0], table.score.to_numpy(float)
    model = chem97_model(pd.factorize(table.groupby(action).lea.first())[0])

    prior = pb.compile(model, actions=int(action.max()) + 1, method="marginal", draws=4000)
    prior.condition(action, reward)
    start = time.process_time()
    posterior = prior.condition(action, reward)
    seconds = time.process_time() - start
    fit = posterior.to_arviz()
    ours, divergences = scales(fit.posterior), int(fit.sample_stats["diverging"].sum())
    yield speed_row('`"marginal"`', ours, seconds, divergences)

    config = {"authority": LocScaleReparam(0), "school": LocScaleReparam(0)}
    forms = {"centred": model, "non-centred": numpyro.handlers.reparam(model, config)}
    speeds, gaps = [], []
    for name, form in forms.items():
        nuts = PlainNuts(form, ["scale", "noise"], chains=1, warm_up=500, draws=1000)
        found = nuts.run(action=action, reward=reward)
        draws = scales(found.sites)
        yield speed_row(f"NumPyro, {name}", draws, found.seconds, found.divergences)
        speeds.append(worst_ess(draws) / found.seconds)
        error = ours.std(axis=(0, 1)) * np.sqrt(1 / worst_ess(draws) + 1 / worst_ess(ours))
        gaps.append(abs((draws.mean(axis=(0, 1)) - ours.mean(axis=(0, 1))) / error).max())
    yield at_least("Gain over the better", worst_ess(ours) / seconds / max(speeds), 1000, " times")
    yield at_most("Worst gap in a scale's mean", max(gaps), 4, " standard errors")
