"""EP against long NUTS runs, on sparse and uneven clicks.

The tree is 5 × 5 × 5, the base rate 3%, and the true scale 0.5 logits at each depth. A leaf's
trials are log-normal: a few hundred in all for *sparse*, and tens of thousands for *uneven*.
Learned scales have half-normal priors. NumPyro's NUTS runs on the same model, with 4 chains of
6,000 draws. Errors are the worst over the 125 leaves' logits, in 50,000 of our draws, and include
both sides' Monte Carlo error. Click rates are `mean()` and `std()`. Their long tails make NUTS's
sds noisy, so *beyond noise* takes two of its standard errors off each gap. The extreme cases must
give finite results, with no warning, that agree with the counts.
"""

import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import expit, logit

import pgm_bandits as pb
from validation.approximate import trees
from validation.approximate.reference import PlainNuts, standard_errors, worst_ess
from validation.report import Setup, judged

SHAPE, CENTRE = (5, 5, 5), float(logit(0.03))
TREE, LEAVES = trees.hierarchy(SHAPE), np.arange(125)


def observe(scale, action, reward, trials):
    theta = pb.tree_normal("theta", TREE, loc=CENTRE, scale=jnp.append(1.0, scale))
    numpyro.sample("reward", dist.Binomial(trials, logits=theta[action]), obs=reward)


def fixed(action, context=None, reward=None, trials=1):
    observe(jnp.full(3, 0.5), action, reward, trials)


def learned(action, context=None, reward=None, trials=1):
    scale = numpyro.sample("scale", dist.HalfNormal(1.0).expand([3]).to_event(1))
    observe(scale, action, reward, trials)


def against_nuts(model, prior, limit):
    nuts = PlainNuts(model, ["theta"], chains=4, warm_up=500, draws=6000, target_accept_prob=0.9)
    for kind, (centre, spread) in {"sparse": (0.0, 1.5), "uneven": (1.0, 3.0)}.items():
        rng = np.random.default_rng(0)
        truth = CENTRE + trees.draw_leaves(SHAPE, [0, 0.5, 0.5, 0.5], rng.standard_normal)
        trials = np.floor(rng.lognormal(centre, spread, 125))
        clicks = rng.binomial(trials.astype(int), expit(truth))
        posterior = prior.condition(LEAVES, clicks, trials=trials)
        ours = posterior.sample_sites(50_000, seed=0)["theta"]
        found = nuts.run(action=LEAVES, reward=clicks, trials=trials)
        theirs = found.sites["theta"].reshape(-1, 125)
        in_mean = abs((ours.mean(axis=0) - theirs.mean(axis=0)) / theirs.std(axis=0)).max()
        in_sd = abs(ours.std(axis=0) / theirs.std(axis=0) - 1).max()
        yield judged(
            f"{model.__name__.capitalize()} scales, {kind} "
            f"({clicks.sum():,} clicks in {trials.sum():,.0f} trials)",
            f"means {in_mean:.3f} sd, sds {in_sd:.1%} (NUTS: effective size "
            f"{worst_ess(found.sites['theta']):,.0f}, {found.divergences} divergences)",
            f"≤ {limit} sd, {limit:.0%}",
            max(in_mean, in_sd) <= limit,
        )
        rates = expit(found.sites["theta"])
        mean, sd = rates.mean(axis=(0, 1)), rates.std(axis=(0, 1))
        in_mean, in_sd = abs(posterior.mean() - mean) / sd, abs(posterior.std() / sd - 1)
        beyond = (in_sd - 2 * standard_errors(rates)["sd"] / sd).max()
        yield judged(
            "The same, as click rates",
            f"means {in_mean.max():.3f} sd, sds {in_sd.max():.1%} ({beyond:.1%} beyond noise)",
            f"≤ {limit} sd, {limit:.0%} beyond noise",
            max(in_mean.max(), beyond) <= limit,
        )


def extremes(model, prior):
    cases = {
        "no clicks": (LEAVES, np.zeros(125), np.full(125, 1000), 0.0, 1e-3),
        "all clicks": (LEAVES, np.full(125, 1000), np.full(125, 1000), 1.0, 5e-3),
        "a million trials on one leaf": ([0], [200_000], [10**6], 0.2, 1e-4),
    }
    for name, (action, clicks, trials, rate, tolerance) in cases.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", pb.ApproximationWarning)
            posterior = prior.condition(action, clicks, trials=trials)
        mean, sd = posterior.mean(), posterior.std()
        gap = abs(mean[action] - rate).max()
        yield judged(
            f"{model.__name__.capitalize()} scales, {name}",
            f"{gap:.2g} from a rate of {rate:g}, {len(caught)} warnings",
            f"≤ {tolerance:g}, none",
            gap <= tolerance and np.isfinite(mean).all() and (sd > 0).all() and not caught,
        )


def run(setup: Setup):
    for model, limit in (fixed, 0.05), (learned, 0.15):
        prior = pb.compile(model, actions=TREE, method="ep")
        if not setup.quick:
            yield from against_nuts(model, prior, limit)
        yield from extremes(model, prior)
