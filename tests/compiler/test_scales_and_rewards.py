"""Trees with unknown scales, and rewards that are not Gaussian."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.scipy.special import expit
from numpyro import handlers
from numpyro.infer.reparam import LocScaleReparam
from scipy import stats

import pgm_bandits as pb
from pgm_bandits.families.table import NORMAL, OTHER, named
from pgm_bandits.modelling.structure import Verdict
from pgm_bandits.posterior.posterior import inference_of
from tests.compiler.oracle import (
    GROUP,
    G,
    K,
    analyse,
    dense_evidence,
    leaves,
    moments,
    normal,
    observe,
    reference_covariance,
    rows,
    tree_evidence,
)

PRICE = np.linspace(-1, 2, K)
INF = np.inf


def half_normal(name, shape=()):
    return numpyro.sample(name, dist.HalfNormal(1.0).expand(shape))


def level_scales(action, context, reward):
    scales = numpyro.sample("scales", dist.HalfCauchy(2.0), sample_shape=(4,))
    observe(leaves(scales=scales)[action], reward, half_normal("noise"))


def log_scale(action, context, reward):
    tau = jnp.exp(normal("log_tau"))
    observe((jnp.asarray(PRICE) * leaves(scales=(1.0, tau, tau, 2 * tau)))[action], reward)


def horseshoe(action, context, reward):
    local = numpyro.sample("local", dist.HalfCauchy(half_normal("tau")).expand([K]))
    observe((normal("mu", 2.0) + local * normal("z", shape=(K,)))[action], reward)


def action_noise(action, context, reward):
    observe(leaves()[action], reward, half_normal("noise", (K,))[action] / (1 + action))


def context_noise(action, context, reward):
    mean = normal("slope", 1, half_normal("tau"), (K,))[action] * jnp.tanh(context[:, 0])
    observe(mean + leaves()[action], reward, half_normal("noise") * jnp.exp(context[:, 1]))


def lkj(action, context, reward):
    factor = half_normal("sd", (2,))[:, None] * numpyro.sample("corr", dist.LKJCholesky(2, 2.0))
    with numpyro.plate("groups", G):
        mu = dist.MultivariateNormal(np.array([1.0, -1.0]), scale_tril=factor)
        group = numpyro.sample("group", mu)
    theta = group[GROUP] + normal("z", shape=(K, 2)) @ factor.T
    observe(theta[action, 0] + theta[action, 1] * context[:, 0], reward)


partly_centred = handlers.reparam(level_scales, {"theta": LocScaleReparam(0.5)})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "p", "sizes"),
    [
        (level_scales, None, {"scales": 4, "noise": 1}),
        (partly_centred, None, {"scales": 4, "noise": 1}),
        (log_scale, None, {"log_tau": 1}),
        (horseshoe, None, {"tau": 1, "local": K}),
        (action_noise, None, {"noise": K}),
        (context_noise, 2, {"tau": 1, "noise": 1}),
        (lkj, 1, {"sd": 2, "corr": 1}),
    ],
)
def test_the_evidence_at_given_scales_is_numpyros(model, p, sizes):
    structure = analyse(model, K, p)
    assert structure.verdict is Verdict.UNKNOWN_SCALES
    assert f"{next(iter(sizes))!r} is an unknown scale" in structure.obstacle
    tree, data = structure.tree, rows(p=p or 0)
    assert tree.scales.sizes == sizes

    u = np.random.default_rng(1).normal(0, 0.5, sum(sizes.values()))
    sites = tree.site_values(np.zeros((1, tree.n_columns)), u[None])
    fixed = {name: sites[name][0] for name in sizes}
    assert tree.scales.law.tape is not None
    log_jacobian = u[tree.scales.is_log].sum()
    if "corr" in fixed:
        log_jacobian += np.log1p(-(fixed["corr"][1, 0] ** 2))
    expected = dense_evidence(model, *data, fixed) + log_jacobian
    assert tree_evidence(tree, *data, u) == pytest.approx(expected, rel=1e-10)


PRIORS = {
    "half_cauchy": (dist.HalfCauchy(2.0), stats.halfcauchy(scale=2)),
    "half_normal": (dist.HalfNormal(1e-4), stats.halfnorm(scale=1e-4)),
    "exponential": (dist.Exponential(1e-5), stats.expon(scale=1e5)),
    "log_normal": (dist.LogNormal(1.0, 2.0), stats.lognorm(2, scale=np.e)),
    "gamma": (dist.Gamma(2.0, 3.0), stats.gamma(2, scale=1 / 3)),
    "inverse_gamma": (dist.InverseGamma(2.0, 3.0), stats.invgamma(2, scale=3)),
    "uniform": (dist.Uniform(0.0, 50.0), stats.uniform(0, 50)),
}


@pytest.mark.parametrize("name", PRIORS)
def test_the_usual_priors_are_written_down_and_sampled(name):
    ours, theirs = PRIORS[name]

    def model(action, reward):
        precision = numpyro.sample("s", ours)
        observe(leaves(scales=(1.0, 1.0, precision, 2 / jnp.sqrt(precision)))[action], reward)

    prior = pb.compile(model, actions=K)
    assert inference_of(prior).compiled.structure.scales.law.tape is not None
    assert stats.kstest(prior.sample_sites(500, seed=0)["s"], theirs.cdf).pvalue > 1e-3


def shared_noise(action, reward):
    """One Gaussian value under a sum of two scales, which no product of atoms gives."""
    z, (a, b) = normal("z", shape=(K,)), half_normal("s", (2,))
    observe((a * z + b * z)[action], reward)


def through_erf(action, reward):
    observe((jax.scipy.special.erf(half_normal("s")) * normal("z", shape=(K,)))[action], reward)


@pytest.mark.parametrize("model", [shared_noise, through_erf])
def test_scales_that_no_tape_holds_are_traced(model):
    prior, data = pb.compile(model, actions=K), rows()
    tree = inference_of(prior).compiled.structure.tree
    assert tree.scales.law.tape is None and prior.method == "marginal"
    draws = prior.sample_sites(500, seed=0)["s"].reshape(500, -1)
    assert stats.kstest(draws[:, 0], stats.halfnorm.cdf).pvalue > 1e-3
    u = np.log(draws)
    fixed = {"s": tree.site_values(np.zeros((1, K)), u[:1])["s"][0]}
    expected = dense_evidence(model, *data, fixed) + u[0].sum()
    assert tree_evidence(tree, *data, u[0]) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    ("mean", "noise", "reason"),
    [
        (lambda a, x, h: leaves()[a] * h, lambda x, h: 1 + x**2, "'h' .* moves the mean"),
        (lambda a, x, h: leaves()[a] + h * jax.nn.relu(x - 99), lambda x, h: 1.0, "moves the mean"),
        (lambda a, x, h: leaves(loc=0)[a] * jnp.exp(-x / h), lambda x, h: 1.0, "numbers alone"),
        (lambda a, x, h: leaves()[a], lambda x, h: h + x**2, "noise mixes the context with site"),
    ],
)
def test_scales_that_do_more_than_scale_are_general(mean, noise, reason):
    def model(action, context, reward):
        h, x = half_normal("h"), context[:, 0]
        observe(mean(action, x, h), reward, noise(x, h))

    structure = analyse(model, K, 1)
    assert (structure.verdict, structure.tree) == (Verdict.GENERAL, None)
    assert re.search(reason, structure.obstacle), structure.obstacle


@pytest.mark.parametrize(
    "gain",
    [
        lambda h: jnp.where(h * np.linspace(1, 2, K) > 40, 2.0, 1.0),
        lambda h: h ** (np.arange(K) / K),
    ],
    ids=["switching", "powers"],
)
def test_a_scale_that_weighs_the_actions_differently_makes_no_tree(gain):
    """The first is a tree for all the likely values of its scale."""

    def model(action, reward):
        observe((gain(half_normal("h")) * leaves(loc=0))[action], reward)

    prior, (action, context, reward) = pb.compile(model, actions=K), rows()
    compiled = inference_of(prior).compiled
    assert compiled.structure.verdict is Verdict.NOT_A_TREE_UNKNOWN_SCALES
    evidence, engine = compiled.new_evidence(), compiled.engine
    evidence.add(compiled.checks.rows(action, reward, None, None, None))
    for h in 0.5, 30.0:
        log_prior, factors = engine.scales.law.evaluate(np.log([[h]]))
        found = log_prior + engine.likelihood(evidence, None).log_evidences(factors)
        wanted = dense_evidence(model, action, context, reward, {"h": h}) + np.log(h)
        assert found.item() == pytest.approx(wanted, rel=1e-10)


def rewarded(fn, prior=leaves):
    def model(action, reward, trials):
        numpyro.sample("y", fn(prior(), action, trials), obs=reward)

    return analyse(model, K, None)


@pytest.mark.parametrize(
    ("fn", "family", "uses_trials"),
    [
        (lambda t, a, n: dist.Bernoulli(logits=t[a]), named("binomial"), False),
        (lambda t, a, n: dist.Bernoulli(jax.nn.sigmoid(t[a])), named("binomial"), False),
        (lambda t, a, n: dist.Bernoulli(1 / (1 + jnp.exp(-t[a]))), named("binomial"), False),
        (lambda t, a, n: dist.Binomial(n, logits=t[a]), named("binomial"), True),
        (lambda t, a, n: dist.Binomial(n.astype(int), expit(t)[a]), named("binomial"), True),
        (lambda t, a, n: dist.Poisson(jnp.exp(t[a])), named("poisson"), False),
        (lambda t, a, n: dist.Poisson(n * jnp.exp(t)[a]), named("poisson"), True),
        (lambda t, a, n: dist.Poisson(jnp.exp(t[a] + jnp.log(n))), named("poisson"), True),
        (lambda t, a, n: dist.Poisson(jnp.exp(t[a] + 1) * n / np.e), named("poisson"), True),
    ],
)
def test_clicks_and_counts_keep_their_tree(fn, family, uses_trials):
    structure = rewarded(fn)
    reward = structure.reward
    assert structure.verdict is Verdict.OTHER_REWARD
    assert (reward.family, reward.uses_trials, reward.integer) == (family, uses_trials, True)
    assert (reward.site, reward.likelihood_sites, reward.lower) == ("y", ("y",), 0)
    mean, covariance = moments(structure.tree, np.arange(K), np.zeros((K, 0)))
    np.testing.assert_allclose(mean, 0.3)
    np.testing.assert_allclose(covariance, reference_covariance())


def test_clicks_with_unknown_scales():
    structure = rewarded(
        lambda t, a, n: dist.Bernoulli(logits=t[a]), lambda: leaves(scales=half_normal("s", (4,)))
    )
    assert structure.verdict is Verdict.OTHER_REWARD
    assert structure.tree.scales.sizes == {"s": 4}


@pytest.mark.parametrize(
    ("fn", "family", "support", "reason"),
    [
        (lambda t, a, n: dist.Gumbel(t[a]), "other", (-INF, INF), "Gumbel, not Normal"),
        (lambda t, a, n: dist.Weibull(jnp.exp(t[a]), 2), "other", (0, INF), "Weibull"),
        (lambda t, a, n: dist.Binomial(10, logits=t[a]), "other", (0, 10), "count other than"),
        (lambda t, a, n: dist.Binomial(2 * n, logits=t[a]), "other", (0, INF), "count other than"),
        (lambda t, a, n: dist.Poisson(n**2 * jnp.exp(t[a])), "other", (0, INF), "not proportional"),
        (lambda t, a, n: dist.Poisson(jnp.exp(n * t[a])), "other", (0, INF), "not proportional"),
        (lambda t, a, n: dist.Bernoulli(logits=t[a] + n), "other", (0, 1), "depend on trials"),
        (lambda t, a, n: dist.Bernoulli(0.9 * expit(t[a])), "binomial", (0, 1), "its link is not"),
        (lambda t, a, n: dist.Poisson(1 + jnp.exp(t[a])), "poisson", (0, INF), "its link is not"),
    ],
)
def test_other_rewards_on_a_tree(fn, family, support, reason):
    structure = rewarded(fn)
    assert (structure.verdict, structure.tree) == (Verdict.GENERAL, None)
    assert structure.reward.family.name == family
    assert (structure.reward.lower, structure.reward.upper) == support
    assert reason in structure.obstacle


@pytest.mark.parametrize(
    ("prior", "fn", "family"),
    [
        (dist.Beta(2, 2), lambda t, a, n: dist.Bernoulli(t[a]), named("binomial")),
        (dist.Gamma(2, 2), lambda t, a, n: dist.Poisson(t[a] * n), named("poisson")),
        (dist.Logistic(), lambda t, a, n: dist.Normal(t[a]), NORMAL),
        (dist.Laplace(), lambda t, a, n: dist.Normal(t[a] * n), OTHER),
        (dist.Normal(), lambda t, a, n: dist.Poisson(jnp.exp(t[a] - t.max())), named("poisson")),
    ],
)
def test_general_priors_still_have_a_family(prior, fn, family):
    structure = rewarded(fn, lambda: numpyro.sample("theta", prior.expand([K])))
    assert (structure.verdict, structure.tree) == (Verdict.GENERAL, None)
    assert structure.reward.family is family
