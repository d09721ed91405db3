"""Each family against NumPyro's own distribution, and through the compiler."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.nn import sigmoid
from jax.scipy.special import ndtr
from scipy import special

import pgm_bandits as pb
from pgm_bandits.base.float64 import float64
from pgm_bandits.compiler.analysis import analyse
from pgm_bandits.families.table import FAMILIES, named
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.posterior.posterior import inference_of
from tests.examples import T

# name: the distribution given η, the trials and a positive k, and the own parameters that k gives
WRITTEN = {
    "binomial": (lambda eta, n, k: dist.Binomial(n, logits=eta), lambda k: []),
    "poisson": (lambda eta, n, k: dist.Poisson(n * jnp.exp(eta)), lambda k: []),
    "probit": (lambda eta, n, k: dist.Binomial(n, ndtr(eta)), lambda k: []),
    "negative_binomial": (
        lambda eta, n, k: dist.NegativeBinomial2(n * jnp.exp(eta), k),
        lambda k: [k],
    ),
    "beta_binomial": (
        lambda eta, n, k: dist.BetaBinomial(k * (p := sigmoid(eta)), (1 - p) * k, n),
        lambda k: [k],
    ),
    "zero_inflated_poisson": (
        lambda eta, n, k: dist.ZeroInflatedPoisson(1 / (1 + k), n * jnp.exp(eta)),
        lambda k: [1 / (1 + k)],
    ),
    "gamma": (lambda eta, n, k: dist.Gamma(k, k / jnp.exp(eta)), lambda k: [k]),
    "log_normal": (lambda eta, n, k: dist.LogNormal(eta, 2 / k), lambda k: [2 / k]),
    "student_t": (lambda eta, n, k: dist.StudentT(2 + k, eta, k / 3), lambda k: [2 + k, k / 3]),
    "ordered_logistic": (
        lambda eta, n, k: dist.OrderedLogistic(eta, k * jnp.array([-0.5, 0.1, 0.3])),
        lambda k: [-0.5 * k, 0.1 * k, 0.3 * k],
    ),
}


def test_every_family_is_tested_here():
    assert {family.name for family in FAMILIES} == {"normal", "amounts", "toy", *WRITTEN}


@pytest.mark.parametrize("name", WRITTEN)
def test_densities_slopes_and_draws_are_numpyros(name):
    family, (written, own_of), rng = named(name), WRITTEN[name], np.random.default_rng(0)
    eta = rng.normal(0, 1.2, 200)
    n = rng.choice([1.0, 3, 12, 40, 900], 200) if family.trials else np.ones(200)
    own = np.array(own_of(2.5), float)
    draws = family.draw(np.tile(eta, (2000, 1)), n, own, rng)
    y = draws[0]
    with float64():

        def density(eta):
            value = y.astype(int) if family.is_discrete else y
            return written(eta, n, 2.5).log_prob(value)

        theirs, slope = map(
            np.asarray, jax.jit(lambda x: jax.jvp(density, (x,), (x * 0 + 1,)))(eta)
        )
    np.testing.assert_allclose(family.log_density(eta[None], y, n, own)[0], theirs, atol=1e-5)
    np.testing.assert_allclose(family._terms(eta[None], y, n, own)[1, 0], slope, atol=1e-5)
    z = (draws.mean(axis=0) - n * family.expected(eta, own)) / (
        draws.std(axis=0) / 2000**0.5 + 1e-3
    )
    assert abs(z.mean()) < 4 / 200**0.5 and np.abs(z).max() < 5


@pytest.mark.parametrize("name", WRITTEN)
@given(st.floats(-3, 3), st.floats(0.02, 2), st.floats(0.7, 20), st.integers(0, 999))
def test_the_one_quadrature_serves_it(name, mean, sd, k, seed):
    family, own = named(name), np.array(WRITTEN[name][1](k), float)
    n, rng = np.array([7.0 if family.trials else 1.0]), np.random.default_rng(seed)
    y = family.draw(mean + sd * rng.normal(size=1), n, own, rng)
    eta = mean + sd * np.linspace(-9, 9, 20_001)
    log_weight = special.log_softmax(-(((eta - mean) / sd) ** 2) / 2)
    wanted = special.logsumexp(log_weight + family.log_density(eta[:, None], y, n, own)[:, 0])
    cavity = np.array([mean]), np.array([sd**2])
    assert family.log_predictive(*cavity, y, n, own) == pytest.approx(wanted, abs=3e-3)
    expected, weight = family.expected(eta, own), np.exp(log_weight)
    moments = weight @ expected, weight @ (expected - weight @ expected) ** 2
    assert np.ravel(family.moments(*cavity, np.zeros(1), own)) == pytest.approx(moments, rel=2e-3)


def model_of(written, prior_of_k=None):
    def model(action, context=None, reward=None, trials=1):
        k = 2.5 if prior_of_k is None else numpyro.sample("k", prior_of_k)
        theta = pb.tree_normal("theta", T, scale=0.5)
        numpyro.sample("reward", written(theta[action], trials, k), obs=reward)

    return model


@pytest.mark.slow
@pytest.mark.parametrize("name", list(WRITTEN)[2:])
def test_the_fit_is_that_of_importance_sampling_from_the_prior(name):
    """With 18 rows and a learned parameter. The weights use NumPyro's density, not ours."""
    family, (written, own_of), rng = named(name), WRITTEN[name], np.random.default_rng(1)
    prior = pb.compile(model_of(written, dist.LogNormal(1.0, 0.3)), actions=T)
    assert (prior.method, inference_of(prior).compiled.structure.reward.family) == ("ep", family)
    action, n = np.repeat([0, 1, 2], [10, 6, 2]), np.full(18, 4.0 if family.trials else 1.0)
    y = family.draw(np.array([0.6, 0.1, -0.5])[action], n, np.array(own_of(2.5), float), rng)
    posterior = prior.condition(np.array(T.actions)[action], y, trials=n if family.trials else None)

    size = 200_000
    covariance = 0.25 * np.array([[3.0, 2, 1], [2, 3, 1], [1, 1, 3]])
    theta, k = rng.multivariate_normal(np.zeros(3), covariance, size), rng.lognormal(1, 0.3, size)
    with float64():

        def weigh(theta, k):
            value = y.astype(int) if family.is_discrete else y
            one = written(theta, 1, k)
            mean = one.probs @ jnp.arange(4) if name == "ordered_logistic" else one.mean
            return written(theta[action], n, k).log_prob(value).sum(), mean

        log_weight, expected = map(np.asarray, jax.jit(jax.vmap(weigh))(theta, k))
    weight = special.softmax(log_weight)
    mean = weight @ expected
    sd = np.sqrt(weight @ (expected - mean) ** 2)
    assert 1 / (weight @ weight) > 600  # so its own errors are about 0.04 sd
    assert np.abs((posterior.mean() - mean) / sd).max() < 0.15
    assert posterior.std() == pytest.approx(sd, rel=0.15)
    evidence = special.logsumexp(log_weight) - np.log(size)
    assert posterior.log_evidence() == pytest.approx(evidence, abs=0.15)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (lambda eta, n, k: dist.Gamma(k, k * jnp.exp(-eta)), "gamma"),
        (lambda eta, n, k: dist.NegativeBinomialLogits(k, eta), "negative_binomial"),
        (lambda eta, n, k: dist.Bernoulli(dist.Normal().cdf(eta)), "probit"),
        (
            lambda eta, n, k: dist.BetaBinomial(sigmoid(eta) * k, sigmoid(-eta) * k, n),
            "beta_binomial",
        ),
    ],
)
def test_other_spellings_are_recognised(written, name):
    compiled = inference_of(pb.compile(model_of(written), actions=T)).compiled
    assert (compiled.engine.name, compiled.structure.reward.family.name) == ("ep", name)


@pytest.mark.parametrize(
    "written",
    [
        lambda eta, n, k: dist.Gamma(jnp.exp(eta), k),  # whose shape moves, and not its scale
        lambda eta, n, k: dist.Gamma(k, k / (1 + jnp.exp(eta))),
        lambda eta, n, k: dist.NegativeBinomial2(jnp.exp(eta), k * n),
        lambda eta, n, k: dist.NegativeBinomial2(jnp.exp(eta) + n, k),
        lambda eta, n, k: dist.BetaBinomial(k * (p := sigmoid(eta)), k * (2 - p), n),
        lambda eta, n, k: dist.BetaBinomial(k * (p := sigmoid(eta)), 2 * k * (1 - p), n),
        lambda eta, n, k: dist.Bernoulli(0.9 * ndtr(eta)),
        lambda eta, n, k: dist.StudentT(4.0, eta, jnp.exp(eta)),
        lambda eta, n, k: dist.ZeroInflatedPoisson(sigmoid(eta), jnp.exp(eta)),
    ],
)
def test_near_misses_are_not(written):
    assert analyse(model_of(written), 3, ContextSpec(), T).latent is None


@pytest.mark.parametrize(
    ("name", "reward"),
    [("gamma", 0.0), ("log_normal", -1.0), ("ordered_logistic", 4), ("negative_binomial", 0.5)],
)
def test_a_reward_out_of_range_is_refused_by_row_also_after_a_load(name, reward, tmp_path):
    pb.HierTS(pb.compile(model_of(WRITTEN[name][0]), actions=T)).save(tmp_path / "agent.npz")
    agent = pb.HierTS.load(tmp_path / "agent.npz")
    with pytest.raises(ValueError, match="row 1"):
        agent.update(["a1", "a2"], [1, reward])
    with pytest.raises(ValueError, match="row 0"):
        agent.update("a1", reward)
    assert "none yet" in agent.explain()


@pytest.mark.parametrize("name", list(WRITTEN)[2:])
def test_a_formula_takes_it_and_loads_without_its_model(name, tmp_path):
    family, rng = named(name), np.random.default_rng(2)
    log = pd.DataFrame({"sku": rng.choice(["a", "b"], 600), "store": rng.integers(4, size=600)})
    log["n"], own = 6.0 if family.trials else 1.0, np.array(WRITTEN[name][1](2.5), float)
    eta = np.where(log.sku == "a", 0.6, -0.2)
    log["y"] = family.draw(eta, log.n.to_numpy(), own, rng) + (name == "ordered_logistic")
    start = {"count": "cbind(y, n - y) ~", "exposure": "y ~ offset(log(n)) +", None: "y ~"}
    formula = f"{start[family.trials]} (1 | sku) + (1 | store)"
    prior = pb.from_formula(formula, log, action="sku", family=name)
    pb.HierTS(prior.condition_frame(log, action="sku", reward="y")).save(tmp_path / "agent.npz")
    posterior = pb.HierTS.load(tmp_path / "agent.npz").posterior
    truth = family.expected(np.array([0.6, -0.2]), own) + (name == "ordered_logistic")
    assert posterior.method == "ep" and inference_of(posterior).compiled.structure.model is None
    assert (np.abs(posterior.mean({"store": 0}) - truth) < 3.5 * posterior.std({"store": 0})).all()
    assert not posterior.check(log, action="sku", reward="y").warnings
