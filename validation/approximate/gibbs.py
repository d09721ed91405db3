"""Heavy tails and local scales, against NUTS and in calibration.

Each model has 7 categories of 7 items, with learned scales and 1 to 20 rows an item. The truth has
Student-t steps with 2 degrees of freedom. NUTS takes 12,000 draws of the same model, and a row
gives the worst gap over the items' expected rewards. Amounts are compared by their logs, since
draws cannot pin down the sd of an item whose category has no orders. NUTS is given the orders'
shape, which we take from their variance and not from the gamma likelihood. Calibration follows the
study of the engines, with Student-t steps and learned scales, over 100 replicates.
"""

import re
import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats
from scipy.special import expit

import pgm_bandits as pb
from validation.approximate import calibration, trees
from validation.report import Setup, judged

SHAPE, TRIALS = (7, 7), 10.0
TREE, K = trees.hierarchy(SHAPE), 49


def _scale(name: str):
    return numpyro.sample(name, dist.HalfNormal(1.0))


def _around():
    root = numpyro.sample("root", dist.Normal())
    return numpyro.sample("group", dist.Normal(root, _scale("wide")).expand([7])).repeat(7)


def learned_df(action, reward=None):
    df = 2 + numpyro.sample("df", dist.Gamma(2.0, 0.3))
    item = numpyro.sample("item", dist.StudentT(df, _around(), _scale("narrow")))
    numpyro.sample("reward", dist.Normal(item[action], _scale("noise")), obs=reward)


def centred_horseshoe(action, reward=None):
    local = numpyro.sample("local", dist.HalfCauchy(_scale("narrow")).expand([K]))
    item = numpyro.sample("item", dist.Normal(_around(), local))
    numpyro.sample("reward", dist.Normal(item[action], _scale("noise")), obs=reward)


def noises(action, reward=None):
    noise = numpyro.sample("noise", dist.LogNormal(0.0, _scale("spread")).expand([K]))
    item = numpyro.sample("item", dist.Normal(_around(), _scale("narrow")))
    numpyro.sample("reward", dist.Normal(item[action], noise[action]), obs=reward)


def noises_for_nuts(action, reward=None):
    """The same model, without the funnels in which NUTS diverges."""
    noise = jnp.exp(_scale("spread") * numpyro.sample("z", dist.Normal().expand([K])))
    item = _around() + _scale("narrow") * numpyro.sample("item", dist.Normal().expand([K]))
    numpyro.sample("reward", dist.Normal(item[action], noise[action]), obs=reward)


def crossed(action, reward=None):
    brand = numpyro.sample("brand", dist.Laplace(0.0, 0.3).expand([5]))[np.arange(K) % 5]
    item = numpyro.sample("item", dist.StudentT(4.0, _around(), _scale("narrow")))
    numpyro.sample("reward", dist.Normal((item + brand)[action], _scale("noise")), obs=reward)


def negative_binomial(action, reward=None):
    rate = jnp.exp(numpyro.sample("item", dist.Laplace(_around(), _scale("narrow") / 2)))
    k = numpyro.sample("k", dist.Gamma(3.0, 1.0))
    numpyro.sample("reward", dist.NegativeBinomial2(rate[action], k), obs=reward)


REWARDS = {
    "real": lambda eta, rng: {"reward": rng.normal(eta)},
    "clicks": lambda eta, rng: {
        "reward": rng.binomial(int(TRIALS), expit(eta - 3.5)),
        "trials": np.full(len(eta), TRIALS),
    },
    "counts": lambda eta, rng: {"reward": rng.negative_binomial(3, 3 / (3 + np.exp(eta)))},
    "amounts": lambda eta, rng: {
        "reward": (rng.random(len(eta)) < expit(eta + 1)) * rng.gamma(2, 5 * np.exp(eta / 2))
    },
}
MODELS = {
    "Student-t": (pb.presets.gaussian(TREE, tails=4), "real"),
    "Laplace": (pb.presets.gaussian(TREE, tails="laplace"), "real"),
    "Horseshoe": (pb.presets.gaussian(TREE, tails="horseshoe"), "real"),
    "Student-t, centred, its degrees of freedom learned": (learned_df, "real"),
    "Horseshoe, centred": (centred_horseshoe, "real"),
    "A noise for each action": (noises, "real"),
    "Student-t, crossed with Laplace brands": (crossed, "real"),
    "Clicks, Student-t": (pb.presets.clicks(TREE, tails=4), "clicks"),
    "Clicks, horseshoe": (pb.presets.clicks(TREE, tails="horseshoe"), "clicks"),
    "Counts, Student-t": (pb.presets.counts(TREE, tails=4), "counts"),
    "Negative binomial, Laplace": (negative_binomial, "counts"),
    "Amounts, Student-t": (pb.presets.amounts(TREE, base_rate=0.7, tails=4), "amounts"),
}
CASES = [
    calibration.Case(name, "gibbs", True, has_clicks, has_heavy_tails=True, is_running=is_running)
    for name, has_clicks, is_running in (
        ("Calibration", False, False),
        ("Calibration, clicks", True, False),
        ("Calibration, running", False, True),
        ("Calibration, clicks, running", True, True),
    )
]


def shape_of(posterior: pb.Posterior) -> float:
    return float(re.search(r"shape=([\d.]+)", posterior.explain())[1])


def with_shape(model, shape: float):
    def fixed(action, reward=None):
        with (
            numpyro.handlers.block(hide=["shape"]),
            numpyro.handlers.substitute(data={"shape": shape}),
        ):
            model(action, reward=reward)

    return fixed


def against_nuts(model, kind: str, draws: int) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    truth = trees.draw_leaves(SHAPE, [0, 0.5, 0.3], lambda n: rng.standard_t(2, n))
    action = np.repeat(range(K), rng.choice([1, 3, 8, 20], K))
    given = REWARDS[kind](truth[action], rng)
    ours = pb.compile(model, actions=TREE, method="gibbs").condition(action, **given)
    model = noises_for_nuts if model is noises else model
    model = with_shape(model, shape_of(ours)) if kind == "amounts" else model
    theirs = pb.compile(model, actions=TREE, method="nuts", draws=draws).condition(action, **given)
    if kind == "amounts":
        logs = (np.log(each.sample(draws, seed=0)) for each in (ours, theirs))
        moments = [(each.mean(axis=0), each.std(axis=0)) for each in logs]
    else:
        moments = [(each.mean(), each.std()) for each in (ours, theirs)]
    (mean, sd), (true_mean, true_sd) = moments
    return np.abs((mean - true_mean) / true_sd).max(), np.abs(sd / true_sd - 1).max()


def run(setup: Setup):
    for name in setup.size(quick=["Student-t"], full=MODELS):
        with warnings.catch_warnings(action="ignore", category=pb.ApproximationWarning):
            mean, sd = against_nuts(*MODELS[name], setup.size(quick=4000, full=12_000))
        passed = mean <= 0.15 and sd <= 0.15
        yield judged(name, f"means {mean:.2f} sd, sds {sd:.0%}", "0.15 sd, 15%", passed)
    for case in setup.size(quick=CASES[:1], full=CASES):
        ranks = calibration.ranks(case, setup.size(quick=20, full=100)).values()
        p = min(1.0, len(ranks) * min(stats.kstest(each, "uniform").pvalue for each in ranks))
        covered = min(np.mean(abs(each - 0.5) < 0.45) for each in ranks)
        measured = f"p = {p:.2g}; 90% intervals cover {covered:.0%} or more"
        yield judged(case.name, measured, f"p ≥ {calibration.LEVEL}", p >= calibration.LEVEL)
