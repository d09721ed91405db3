"""Amounts: a chance times a size."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.families import amounts
from pgm_bandits.posterior.posterior import inference_of
from tests.examples import T_COVARIANCE, T

TREE = pb.Hierarchy.balanced(10, 2)
COLUMNS = {"action": "sku", "reward": "y"}
pytestmark = pytest.mark.filterwarnings("error::pgm_bandits.ApproximationWarning")


@pytest.fixture(scope="module")
def prior():
    return pb.compile(pb.presets.amounts(TREE), actions=TREE)


@pytest.fixture(scope="module")
def small():
    return pb.compile(pb.presets.amounts(T, base_rate=0.3, size=20, scales=0.5), actions=T)


def shop(seed, n):
    """The truth, and a log whose orders are log-normal, which the model does not assume."""
    rng = np.random.default_rng(seed)
    logit, log_size = np.repeat(rng.normal(0, 0.5, (2, 10)), 10, axis=1) + rng.normal(
        0, 0.4, (2, 100)
    )
    rate, size, sku = special.expit(logit - 2.5), 30 * np.exp(log_size), rng.integers(100, size=n)
    y = (rng.random(n) < rate[sku]) * size[sku] * rng.lognormal(-0.5, 1, n)
    return rate * size, pd.DataFrame({"sku": sku, "y": y, "day": rng.integers(14, size=n)})


def covered(posterior, truth):
    low, high = np.quantile(posterior.sample(1000, seed=0), [0.05, 0.95], axis=0)
    assert low.min() > 0
    return (low < truth) & (truth < high)


@pytest.mark.parametrize("as_totals", [False, True])
def test_intervals_hold_for_single_rewards_and_for_daily_totals(prior, as_totals):
    hits = []
    for seed in range(4):
        truth, log = shop(seed, 20_000)
        if as_totals:
            log = log.groupby(["sku", "day"]).y.agg(y="sum", n="size").reset_index()
        posterior = prior.condition_frame(log, **COLUMNS, trials="n" if as_totals else None)
        hits.append(covered(posterior, truth))
    assert 0.84 < np.mean(hits) < 0.975  # 0.9, with a standard error of about 0.02


def test_the_fit_is_that_of_importance_sampling_at_its_shape(small):
    action, y = np.repeat([0, 1, 2], [12, 8, 3]), np.zeros(23)
    y[[0, 1, 2, 3, 12, 13]] = 31, 12, 55, 20, 8, 14
    posterior = small.condition(np.array(T.actions)[action], y)
    shape, rng = inference_of(posterior).fit.diagnostics.figures["shape"], np.random.default_rng(0)
    logit, log_size = rng.multivariate_normal(np.zeros(3), T_COVARIANCE / 4, (2, 200_000))
    rate, size = special.expit(logit + special.logit(0.3)), 20 * np.exp(log_size)
    log_weight = stats.bernoulli.logpmf(y > 0, rate[:, action]).sum(axis=1)
    log_weight += stats.gamma.logpdf(y[y > 0], shape, scale=size[:, action[y > 0]] / shape).sum(
        axis=1
    )
    mean = (weight := special.softmax(log_weight)) @ (rate * size)
    sd = np.sqrt(weight @ (rate * size - mean) ** 2)
    assert np.abs((posterior.mean() - mean) / sd).max() < 0.06
    assert posterior.std() == pytest.approx(sd, rel=0.1)
    wins = np.bincount((rate * size).argmax(axis=1), weight)
    assert posterior.best().set_index("label").p_best[list(T.actions)].tolist() == pytest.approx(
        wins, abs=0.025
    )
    assert pb.HierTS(posterior, seed=0).propensities() == pytest.approx(wins, abs=0.025)
    leaves = posterior.summary().query("is_action")
    assert leaves["rate"].tolist() == pytest.approx(weight @ rate, rel=0.03)
    assert leaves["size"].tolist() == pytest.approx(weight @ size, rel=0.05)


def test_the_density_of_a_total_has_its_draws_moments():
    rate, size, n = np.array([[0.1]]), np.array([[20.0]]), np.array([30.0])
    draws = amounts.simulated(np.tile(rate, 50_000), size, 0.8, n, np.random.default_rng(0))
    y = np.linspace(1e-3, 2000, 200_001)
    density = np.exp(amounts.log_density(rate, size, 0.8, y, n))[0] * (y[1] - y[0])
    none = np.exp(amounts.log_density(rate, size, 0.8, np.zeros(1), n)).item()
    assert (none + density.sum(), none) == pytest.approx((1, np.mean(draws == 0)), abs=0.004)
    assert (density @ y, density @ y**2) == pytest.approx(
        (draws.mean(), np.mean(draws**2)), rel=0.03
    )


def test_one_huge_order_is_data_and_a_refund_takes_it_back(prior):
    _, log = shop(0, 20_000)
    agent = pb.HierTS(before := prior.condition_frame(log, **COLUMNS), seed=0)
    worst = int(before.mean().argmin())
    agent.update(worst, 3000.0)
    assert (
        before.mean()[worst]
        < agent.posterior.mean()[worst]
        < (3000 + log.y[log.sku == worst].sum()) / 200
    )
    with pytest.raises(ValueError, match=r"row 0.*refund"):
        agent.update(worst, -3000.0)
    with pytest.raises(ValueError, match="nothing to revise"):
        agent.revise(worst, 5000.0, 0.0)
    agent.revise(worst, 3000.0, 0.0)
    wanted = before.condition(worst, 0.0)
    np.testing.assert_allclose(agent.posterior.mean(), wanted.mean(), rtol=1e-4)
    assert agent.propensities()[worst] < 0.01


@pytest.fixture(scope="module")
def by_store():
    _, log = shop(1, 3000)
    log = log.assign(store=log.day % 3).query("sku < 5").assign(sku=lambda x: x.sku.astype(str))
    return pb.from_formula("y ~ (1 | sku) + (1 | store)", log, action="sku"), log


@pytest.mark.slow
@pytest.mark.parametrize("model", ["preset", "formula"])
def test_it_works_wherever_a_model_does(model, small, by_store, tmp_path):
    prior, log = by_store if model == "formula" else (small, shop(1, 150)[1])
    at = {"store": 1} if model == "formula" else None
    if model == "preset":
        log["sku"] = np.array(T.actions)[log.sku % 3]
    agent = pb.HierTS(prior, seed=0, horizon="auto")
    for row in log[:40].itertuples():
        agent.update(row.sku, row.y, at and {"store": row.store + 3 * (row.Index % 2)})
    agent.update_frame(log[40:], **COLUMNS)
    agent.revise(log.sku.iloc[50], log.y.iloc[50], 25.0, at and {"store": log.store.iloc[50]})
    agent.decay(0.9)
    agent.save(tmp_path / "agent.npz")
    loaded = pb.HierTS.load(tmp_path / "agent.npz")
    for each in agent, loaded:
        each.update(prior.actions[0], 12.5, at)
    assert loaded.select_many(30, at) == agent.select_many(30, at)
    assert learner_of(loaded).evidence.kind == "amounts" and loaded.posterior.method == "ep"
    assert (
        agent.decide(at, k=2, values=np.arange(1.0, len(prior.actions) + 1)).propensities.min() > 0
    )
    agent.migrate(prior)
    posterior = agent.posterior
    np.testing.assert_allclose(posterior.mean(at), loaded.posterior.mean(at), rtol=0.05)
    assert posterior.predict(prior.actions[1], at)["mean"].item() == pytest.approx(
        posterior.mean(at)[1]
    )
    assert not prior.check(log, **COLUMNS).warnings
    assert np.isfinite(pb.compare({"a": prior}, log, **COLUMNS, folds=2).elpd).all()
    assert any(name.startswith("size.") for name in posterior.sample_sites(2))
    assert posterior.to_arviz(log, **COLUMNS).log_likelihood["reward"].shape[-1] == len(log)
    assert pb.simulate(prior, rounds=30, runs=2, contexts=at and (lambda rng: at)).regret.min() >= 0


@pytest.mark.parametrize(
    ("draw", "preset", "named"),
    [
        (lambda rng: (rng.random(400) < 0.05) * rng.lognormal(3, 1, 400), "gaussian", "'amounts'"),
        (lambda rng: rng.standard_t(2.5, 4000), "gaussian", "'student_t'"),
        (lambda rng: rng.poisson(4, 400) * (rng.random(400) < 0.6), "counts", "'zero_inflated"),
        (lambda rng: rng.negative_binomial(5, 0.2, 400), "counts", "'negative_binomial'"),
    ],
)
def test_check_names_the_right_family(draw, preset, named):
    y = draw(np.random.default_rng(0))
    log = pd.DataFrame({"sku": np.resize(T.actions, len(y)), "y": y})
    settings = {"size": y.std()} if preset == "gaussian" else {}
    with pytest.warns(pb.ApproximationWarning, match=named):
        pb.compile(getattr(pb.presets, preset)(T, **settings), actions=T).check(log, **COLUMNS)
