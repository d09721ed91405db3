"""Each reward family, against NUTS and in calibration.

A formula's own model of each family, with its default priors, has 6 categories of 6 items and 0 to
40 rows an item. NUTS takes 12,000 draws of the same model, and a row gives the worst gap over the
items' expected rewards. Calibration follows the study of the engines, on a 3 × 3 tree whose scales
and family's parameter are learned, over 100 replicates.
"""

import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.nn import sigmoid
from jax.scipy.special import ndtr
from scipy import stats

import pgm_bandits as pb
from pgm_bandits.families.table import named
from pgm_bandits.posterior.posterior import inference_of
from validation.approximate.calibration import ACTION, DRAWS, LEVEL
from validation.report import Setup, judged

TRIALS = 6.0
# The distribution given η, the trials and a positive k, and the family's own parameters at that k.
FAMILIES = {
    "negative_binomial": (lambda x, n, k: dist.NegativeBinomial2(n * jnp.exp(x), k), lambda k: [k]),
    "beta_binomial": (
        lambda x, n, k: dist.BetaBinomial(k * sigmoid(x), k * sigmoid(-x), n),
        lambda k: [k],
    ),
    "gamma": (lambda x, n, k: dist.Gamma(k, k * jnp.exp(-x)), lambda k: [k]),
    "log_normal": (lambda x, n, k: dist.LogNormal(x, 2 / k), lambda k: [2 / k]),
    "student_t": (lambda x, n, k: dist.StudentT(4.0, x, k / 3), lambda k: [4.0, k / 3]),
    "ordered_logistic": (
        lambda x, n, k: dist.OrderedLogistic(x, k * jnp.array([-0.5, 0.0, 0.3])),
        lambda k: [-0.5 * k, 0.0, 0.3 * k],
    ),
    "probit": (lambda x, n, k: dist.Binomial(n, ndtr(x)), lambda k: []),
    "zero_inflated_poisson": (
        lambda x, n, k: dist.ZeroInflatedPoisson(1 / (1 + k), n * jnp.exp(x)),
        lambda k: [1 / (1 + k)],
    ),
}


def rewards(name: str, eta: np.ndarray, k: float, rng: np.random.Generator) -> dict:
    """The keywords of `condition`."""
    family = named(name)
    trials = np.full(len(eta), TRIALS if family.trials else 1.0)
    reward = family.draw(eta, trials, np.array(FAMILIES[name][1](k), float), rng)
    return {"reward": reward, "trials": trials if family.trials else None}


def against_nuts(name: str) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    truth = np.repeat(rng.normal(0, 0.5, 6), 6) + rng.normal(0, 0.4, 36)
    items = pd.DataFrame({"sku": range(36), "dept": np.repeat(range(6), 6)})
    sku = np.repeat(range(36), rng.choice([0, 3, 10, 40], 36))
    given = rewards(name, truth[sku], 3.0, rng)
    log = pd.DataFrame({"sku": sku, "y": given["reward"], "n": TRIALS})
    start = {"count": "cbind(y, n - y) ~", "exposure": "y ~ offset(log(n)) +", None: "y ~"}
    formula = f"{start[named(name).trials]} (1 | dept/sku)"
    prior = pb.from_formula(formula, log, action="sku", items=items, family=name)
    compiled = inference_of(prior).compiled
    nuts = pb.compile(
        compiled.structure.model, actions=compiled.hierarchy, method="nuts", draws=12_000
    )
    ours, theirs = (each.condition(sku, **given) for each in (prior, nuts))
    gap = np.abs(ours.mean() - theirs.mean()) / theirs.std()
    return gap.max(), np.abs(ours.std() / theirs.std() - 1).max()


def calibration(name: str, replicates: int) -> tuple[float, float]:
    """The least p-value of the ranks, times their number, and the least coverage."""
    tree, rng = pb.Hierarchy.balanced(3, 2), np.random.default_rng(0)

    def model(action, context=None, reward=None, trials=1):
        scale = numpyro.sample("scale", dist.HalfNormal(0.7).expand([2]).to_event(1))
        k = numpyro.sample("k", dist.LogNormal(1.0, 0.4))
        theta = pb.tree_normal("theta", tree, scale=jnp.append(0.7, scale))
        numpyro.sample("reward", FAMILIES[name][0](theta[action], trials, k), obs=reward)

    def quantities(sites):
        theta = sites["theta"]
        leaves = [theta[:, 0], theta[:, 6], theta[:, 1] - theta[:, 2]]
        return np.column_stack([*leaves, sites["scale"], sites["k"]])

    prior, ranks = pb.compile(model, actions=tree), []
    for seed in range(replicates):
        scale, k = np.abs(rng.normal(0, 0.7, 2)), rng.lognormal(1.0, 0.4)
        theta = (
            rng.normal(0, 0.7)
            + np.repeat(rng.normal(0, scale[0], 3), 3)
            + rng.normal(0, scale[1], 9)
        )
        posterior = prior.condition(ACTION, **rewards(name, theta[ACTION], k, rng))
        truth = quantities({"theta": theta[None], "scale": scale[None], "k": [k]})
        below = (quantities(posterior.sample_sites(DRAWS, seed=seed)) < truth).sum(axis=0)
        ranks.append((below + rng.random(len(below))) / (DRAWS + 1))
    p = min(stats.kstest(each, "uniform").pvalue for each in np.transpose(ranks))
    return min(1.0, p * truth.size), (np.abs(np.array(ranks) - 0.5) < 0.45).mean(axis=0).min()


def run(setup: Setup):
    for name in setup.size(quick=["gamma"], full=FAMILIES):
        with warnings.catch_warnings(action="ignore", category=pb.ApproximationWarning):
            mean, sd = against_nuts(name)
            p, covered = calibration(name, setup.size(quick=20, full=100))
        measured = f"means {mean:.2f} sd, sds {sd:.0%}; p = {p:.2g}, covers {covered:.0%} or more"
        target = f"0.15 sd, 15%; p ≥ {LEVEL}"
        yield judged(name, measured, target, mean <= 0.15 and sd <= 0.15 and p >= LEVEL)
