from functools import cache

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from numpyro.infer.autoguide import AutoDelta, AutoNormal
from scipy import stats
from scipy.special import betaln

import pgm_bandits as pb
from pgm_bandits.base.errors import FitError, ModelError
from pgm_bandits.engines import svi
from pgm_bandits.engines.sampling import low_rank
from pgm_bandits.engines.svi import SviEngine
from pgm_bandits.families.table import NORMAL, named
from tests.engines.handmade import (
    NO_CONTEXT,
    compilations,
    evidence_of,
    rows_of,
    structure_of,
    tree_posterior,
)
from tests.engines.schools import EFFECTS, ORDER, WEAK, K, schools, schools_scale

pytestmark = pytest.mark.slow

TREE = pb.Hierarchy.balanced(10, 2)
LEAVES = np.arange(100)


def gaussian_tree(action, reward):
    numpyro.sample("reward", dist.Normal(pb.tree_normal("theta", TREE)[action], 1.0), obs=reward)


@pytest.fixture(scope="module")
def engine():
    return SviEngine(structure_of(gaussian_tree, 100, NORMAL), seed=0)


def uneven(spread):
    rng = np.random.default_rng(0)
    count, mean = np.floor(np.exp(rng.normal(0, spread, 100))), rng.normal(1, 1.5, 100)
    return count, mean, rows_of(LEAVES, mean, weight=count).informative()


@pytest.mark.parametrize("spread", [0.5, 5.0])
def test_the_default_guide_holds_a_gaussian_tree(engine, spread):
    count, mean, rows = uneven(spread)
    fit = engine.fit(evidence_of(engine.structure, rows))
    true_mean, covariance = tree_posterior(10, 2, count, mean)
    sd = np.sqrt(np.diag(covariance))
    draws = (fit.sample(20_000, NO_CONTEXT, np.random.default_rng(0)) - true_mean) / sd
    assert fit.diagnostics.problems == () and "r_hat" not in fit.diagnostics.figures
    np.testing.assert_allclose(draws.mean(axis=0), 0, atol=0.05)
    np.testing.assert_allclose(np.cov(draws.T), covariance / np.outer(sd, sd), atol=0.06)


def test_a_refit_is_warm_reproducible_and_compiles_nothing(engine):
    evidence, row = evidence_of(engine.structure, uneven(5.0)[2]), rows_of([3], [2.0])
    fit = engine.fit(evidence)
    player = fit.player()
    evidence.add(row)
    player.observe(evidence, row)
    twin = engine.resume(evidence, player.state())
    cold = engine.resume(evidence, {**player.state(), "memory": np.empty(0)})
    with compilations() as compiled:
        player, twin, cold = (p.refit(evidence) for p in (player, twin, cold))
    assert compiled == []
    np.testing.assert_array_equal(player.state()["draws"], twin.state()["draws"])
    assert player.diagnostics().figures["steps"] < cold.diagnostics().figures["steps"]


def coins(action, reward):
    rate = numpyro.sample("rate", dist.Beta(2.0, 3.0).expand([2]).to_event(1))
    numpyro.sample("reward", dist.Bernoulli(rate[action]), obs=reward)


def by_hand(action, reward=None):
    a, b = (numpyro.param(name, jnp.ones(2), constraint=constraints.positive) for name in "ab")
    numpyro.sample("rate", dist.Kumaraswamy(a, b).to_event(1))


COINS = structure_of(coins, 2, named("binomial"), lower=0, upper=1, integer=True)
FLIPS = evidence_of(COINS, rows_of([0, 1], [3, 5], trials=np.array([12, 6])))


@cache
def coins_engine(guide):
    return SviEngine(COINS, seed=0, guide=guide)


@pytest.mark.parametrize("guide", [by_hand, AutoNormal(coins)], ids=["function", "instance"])
def test_a_users_guide_finds_a_conjugate_posterior_and_its_evidence(guide):
    fit = coins_engine(guide).fit(FLIPS)
    a, b = np.array([5, 7]), np.array([12, 4])
    mean, sd = fit.moments(NO_CONTEXT)
    np.testing.assert_allclose(mean, stats.beta.mean(a, b), atol=0.015)
    np.testing.assert_allclose(sd, stats.beta.std(a, b), rtol=0.1)
    log_evidence = (betaln(a, b) - betaln(2, 3)).sum()
    assert fit.diagnostics.figures["elbo"] == pytest.approx(log_evidence, abs=0.06)
    assert getattr(guide, "prototype_trace", None) is None


def test_a_fit_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr(svi, "_MAX_ROUNDS", 1)
    fit = coins_engine(by_hand).fit(FLIPS)
    assert "still rising after 400 steps" in fit.diagnostics.problems[0]


def test_a_guide_class_with_no_spread_is_fitted_and_flagged():
    fit = SviEngine(COINS, seed=0, guide=AutoDelta).fit(FLIPS)
    np.testing.assert_allclose(fit.moments(NO_CONTEXT)[0], [4 / 15, 6 / 9], atol=0.005)
    assert "will not explore" in fit.diagnostics.problems[0]


@pytest.mark.parametrize(
    ("guide", "error", "message"),
    [
        ("normal", ValueError, "takes a NumPyro guide"),
        (lambda action: None, ModelError, "must sample the model's latent site 'rate'"),
        (lambda action: numpyro.sample("rate", dist.Uniform()), ModelError, r"shape \(2,\)"),
    ],
)
def test_a_wrong_guide_is_refused_at_once(guide, error, message):
    with pytest.raises(error, match=message):
        SviEngine(COINS, seed=0, guide=guide)


def test_a_guide_outside_the_support_is_an_error():
    def guide(action):
        numpyro.sample("rate", dist.Normal(numpyro.param("loc", jnp.full(2, 9.0))).to_event(1))

    with pytest.raises(FitError, match="not finite"):
        SviEngine(COINS, seed=0, guide=guide).fit(FLIPS)


@pytest.fixture(scope="module")
def funnel():
    engine = SviEngine(structure_of(schools, K), seed=0, draws=2000)
    return engine, evidence_of(engine.structure, rows_of(ORDER, EFFECTS, weight=WEAK))


def test_a_learned_scale_has_its_true_quantiles(funnel):
    engine, evidence = funnel
    fit = engine.fit(evidence)
    tau, mass = schools_scale(EFFECTS, WEAK)
    levels, figures = np.array([0.05, 0.5, 0.95]), fit.diagnostics.figures
    quantiles = np.interp(levels, mass.cumsum() / mass.sum(), tau)
    drawn = fit.sample_sites(2000, np.random.default_rng(0))["tau"]
    error = np.sqrt(levels * (1 - levels) / figures["ess"])
    assert (np.abs((drawn[:, None] < quantiles).mean(axis=0) - levels) < 4 * error).all()
    assert figures["guide_error"] > 0.4 and figures["ess"] > 600 and not fit.diagnostics.problems
    refitted = fit.player().refit(evidence).diagnostics().figures
    assert "r_hat" in refitted and "guide_error" not in refitted


def test_a_model_wider_than_the_default_guide_goes_straight_to_chains(funnel, monkeypatch):
    monkeypatch.setattr(low_rank, "_MAX_RANK", 1)
    engine, evidence = funnel
    monkeypatch.setattr(engine, "_guide", low_rank.LowRankGuide(engine.batches))
    assert {"r_hat", "guide_error"} & set(engine.fit(evidence).diagnostics.figures) == {"r_hat"}
