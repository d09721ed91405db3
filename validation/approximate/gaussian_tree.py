"""NUTS and SVI, forced onto a Gaussian tree of 100 actions.

Every edge and the noise have variance 1, and the answer comes from dense conditioning. *Sparse*
data have about one row per action. *Uneven* data have a log-normal number, from none to thousands.
NUTS's errors are in ArviZ's Monte Carlo standard errors; the largest of 100 exceeds 4 less than
once in 100 tries. A guide's errors are the worst over all actions, or all pairs of siblings, in
20,000 draws. Two of NumPyro's guides, fitted by the same engine, show why the default is its own.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.autoguide import AutoLowRankMultivariateNormal, AutoNormal

import pgm_bandits as pb
from validation.approximate import trees
from validation.approximate.reference import standard_errors
from validation.report import Setup, judged, reported

WIDE, DEEP = (10, 10), (5, 5, 2, 2)


def compiled(shape, **options) -> pb.Posterior:
    tree = trees.hierarchy(shape)

    def model(action, context=None, reward=None):
        numpyro.sample("reward", dist.Normal(pb.tree_normal("theta", tree)[action]), obs=reward)

    return pb.compile(model, actions=tree, **options)


def cases(prior, shape, setup):
    """Each data set's name, its posterior, and the exact mean and covariance."""
    for kind in setup.size(quick=["uneven"], full=["sparse", "uneven"]):
        rng = np.random.default_rng(0)
        truth = trees.draw_leaves(shape, np.ones(len(shape) + 1), rng.standard_normal)
        count = rng.poisson(1.0 if kind == "sparse" else rng.lognormal(0, 4, 100), 100)
        action = np.repeat(np.arange(100), count)
        reward = rng.normal(truth[action])
        mean = np.bincount(action, reward, 100) / np.maximum(count, 1)
        name = f"{' × '.join(map(str, shape))}, {kind}"
        yield name, prior.condition(action, reward), *trees.dense_posterior(shape, count, mean)


def nuts_rows(shape, setup):
    for name, posterior, mean, covariance in cases(compiled(shape, method="nuts"), shape, setup):
        draws, sd = posterior.to_arviz().posterior["expected_reward"], np.sqrt(np.diag(covariance))
        errors = standard_errors(draws)
        in_mean = abs(posterior.mean() - mean) / errors["mean"]
        in_sd = abs(posterior.std() - sd) / errors["sd"]
        measured = f"means {in_mean.max():.1f}, sds {in_sd.max():.1f} standard errors"
        yield judged(f"NUTS, {name}", measured, "≤ 4", max(in_mean.max(), in_sd.max()) <= 4)


def guide_rows(shape, setup, guide=None):
    parent = trees.ancestors(shape)[-2]
    prior = compiled(shape, method="svi", guide=guide)
    for name, posterior, mean, covariance in cases(prior, shape, setup):
        draws, sd = posterior.sample(20_000, seed=0), np.sqrt(np.diag(covariance))
        in_mean = abs((draws.mean(axis=0) - mean) / sd).max()
        in_sd = abs(draws.std(axis=0) / sd - 1).max()
        gaps = abs(np.corrcoef(draws.T) - covariance / np.outer(sd, sd))
        in_correlation = gaps[parent[:, None] == parent].max()
        measured = f"means {in_mean:.2f} sd, sds {in_sd:.0%}, correlations {in_correlation:.2f}"
        if guide is None:
            is_close = in_mean <= 0.15 and in_sd <= 0.2 and in_correlation <= 0.1
            yield judged(f"Default guide, {name}", measured, "≤ 0.15 sd, 20%, 0.1", is_close)
        else:
            yield reported(f"`{guide.__name__}`, {name}", measured)


def run(setup: Setup):
    for shape in setup.size(quick=[WIDE], full=[WIDE, DEEP]):
        yield from nuts_rows(shape, setup)
        yield from guide_rows(shape, setup)
    for guide in setup.size(quick=[], full=[AutoNormal, AutoLowRankMultivariateNormal]):
        yield from guide_rows(WIDE, setup, guide)
