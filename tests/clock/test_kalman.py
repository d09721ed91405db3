"""The clock's Gaussian algebra, against dense conditioning."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.gaussian.choice import ANY
from pgm_bandits.gaussian.protocol import Potentials
from pgm_bandits.gaussian.random import new_stream
from pgm_bandits.posterior.posterior import inference_of
from validation.clock import exactness
from validation.oracles.kalman import filtered

FACTORS = np.array([1.0, *exactness.SETTINGS])
EVERY = np.arange(9)


@pytest.fixture(scope="module")
def solver():
    return inference_of(exactness.prior()).compiled.engine.solver


def clock_covariance(action, period, other_action, other_period, clock=exactness.SETTINGS):
    move, lasts, jump, wander = clock
    gap, is_same = (
        np.abs(np.subtract.outer(period, other_period)),
        np.equal.outer(action, other_action),
    )
    level = jump**2 * (gap == 0) + wander**2 * np.exp(-gap / 20)
    return move**2 * is_same * np.exp(-gap / lasts) + level


def covariance(action, period, other_action, other_period):
    lasting = exactness.LASTING[np.ix_(action, other_action)]
    return lasting + clock_covariance(action, period, other_action, other_period)


def potentials(seed, n=40, periods=(0, 1, 2, 5, 6, 30)):
    rng = np.random.default_rng(seed)
    keys = rng.permutation(
        np.unique(np.c_[rng.integers(8, size=n), rng.choice(periods, n)], axis=0)
    )
    precision = 10 ** rng.uniform(-2, 3, len(keys))
    return Potentials(keys[:, 0], keys[:, 1:].astype(float), precision, rng.normal(size=len(keys)))


def dense(rows, action, period):
    seen = rows.action, rows.context[:, 0]
    gain = np.linalg.solve(
        covariance(*seen, *seen) + np.diag(1 / rows.precision), covariance(*seen, action, period)
    ).T
    spread = covariance(action, period, action, period) - gain @ covariance(*seen, action, period)
    return gain @ rows.target, spread


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 60), st.integers(-5, 40))
def test_any_period_past_or_to_come_has_the_dense_moments(solver, seed, n, period):
    rows = potentials(seed, n)
    mean, spread = dense(rows, EVERY, np.full(9, period))
    ours = solver.gaussian(FACTORS, rows).moments(np.array([float(period)]))
    np.testing.assert_allclose(ours, [mean, spread.diagonal()], atol=1e-9)


def test_a_log_gives_what_a_kalman_filter_does():
    assert exactness.kalman_error(0) < 1e-8


def test_the_log_evidence_is_the_kalman_filters(solver):
    rows = potentials(0)
    rows = rows._replace(precision=np.full(len(rows.action), 4.0))
    period = rows.context[:, 0].astype(int)
    expected = filtered(
        exactness.LASTING, exactness.SETTINGS, rows.action, period, rows.target, 0.5, 30
    )[2]
    found = solver.batch(*rows[:2]).marginals(FACTORS, *rows[2:])[2]
    assert found - len(period) * np.log(2 * np.pi / 4) / 2 == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("period", [2, 31])
def test_draws_have_the_dense_covariance(solver, period):
    gaussian, n = solver.gaussian(FACTORS, rows := potentials(1)), 40_000
    draws = gaussian.values(gaussian.sample(n, np.random.default_rng(0)), np.array([float(period)]))
    mean, spread = dense(rows, EVERY, np.full(9, period))
    sd = np.sqrt(spread.diagonal())
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 4 / n**0.5
    assert np.abs((np.cov(draws.T) - spread) / np.outer(sd, sd)).max() < 4 * (2 / n) ** 0.5


def test_a_period_in_play_follows_a_jump_of_the_level(solver):
    """Three actions' rows rise by 2. The others should rise with them, as dense algebra has it."""
    action, period = np.tile(EVERY, 10), np.repeat(np.arange(10.0), 9)
    past = Potentials(action, period[:, None], np.full(90, 50.0), 0.1 * action)
    now = Potentials(
        np.array([0, 3, 6]), np.full((3, 1), 10.0), np.full(3, 60.0), 2 + 0.3 * np.arange(3)
    )
    present = solver.gaussian(FACTORS, past).present(10.0)
    for _ in range(6):
        for one, context, precision, target in zip(*now, strict=True):
            present.add_one(one, context, np.ones(1), precision / 6, target)
    mean, spread = dense(
        Potentials._make(map(np.concatenate, zip(past, now, strict=True))), EVERY, np.full(9, 10)
    )
    assert mean[1] > 0.8
    assert np.abs((present.moments()[0] - mean) / np.sqrt(spread.diagonal())).max() < 0.3


def test_a_period_in_play_chooses_with_the_dense_chances(solver):
    action, period = np.tile(EVERY[:8], 6), np.repeat(np.arange(6.0), 8)
    rng, n = np.random.default_rng(0), 20_000
    rows = Potentials(action, period[:, None], np.full(48, 5.0), rng.normal(0, 0.5, 48))
    present = solver.gaussian(FACTORS, rows).present(6.0)
    ours = np.bincount(present.top_many(1, np.empty((n, 0)), ANY, new_stream(0))[:, 0], minlength=9)
    draws = rng.multivariate_normal(*dense(rows, EVERY, np.full(9, 6)), n)
    assert np.abs(ours - np.bincount(draws.argmax(axis=1), minlength=9)).max() < 4 * (n / 2) ** 0.5


@pytest.mark.parametrize("kind", ["segments", "shifting segments", "price"])
def test_beside_a_context_it_is_near_the_dense_posterior(kind):
    """Segments whose mix shifts with time, and a price that changes only with it."""
    rng, k, periods = np.random.default_rng(0), 9, 16

    def model(action, context, reward=None):
        theta = pb.tree_normal("theta", exactness.TREE, scale=list(exactness.SCALES))
        slope = numpyro.sample("slope", dist.Normal())
        numpyro.sample(
            "reward", dist.Normal(theta[action] + slope * context[:, 0], 1.0), obs=reward
        )

    log = pd.MultiIndex.from_product([range(k), range(periods), [0.0, 1.0]]).to_frame(index=False)
    action, period, x = log.to_numpy().T
    action, weight = action.astype(int), np.full(len(x), 30.0)
    if kind == "shifting segments":
        weight *= np.where(x, 0.2 + period / periods, 1.2 - period / periods)
    elif kind == "price":
        x = np.repeat(rng.normal(size=len(x) // 2), 2)
    seen = covariance(action, period, action, period) + np.outer(x, x) + np.diag(1 / weight)
    reward = rng.multivariate_normal(np.zeros(len(x)), seen)
    prior = pb.compile(model, actions=exactness.TREE, context_dim=1, period=1)
    component = exactness.given(
        prior.condition(action, reward, x[:, None], weight=weight, time=period)
    )

    later = np.full(k, periods)
    cross = covariance(action, period, EVERY, later) + x[:, None]
    mean = cross.T @ np.linalg.solve(seen, reward)
    variance = (
        covariance(EVERY, later, EVERY, later) + 1 - cross.T @ np.linalg.solve(seen, cross)
    ).diagonal()
    ours, spread, _ = component.cumulants(np.array([1.0, periods]))
    assert np.abs((ours - mean) / variance**0.5).max() < 0.3
    assert np.abs(np.sqrt(spread / variance) - 1).max() < 0.15

    slope, its_sd = x @ np.linalg.solve(seen, reward), (1 - x @ np.linalg.solve(seen, x)) ** 0.5
    draws = component.gaussian.sample(4000, rng)
    at_one, at_zero = (
        component.predictors(draws, np.array([z, periods]))[:, 0] for z in (1.0, 0.0)
    )
    assert abs(np.mean(at_one - at_zero) - slope) < 0.7 * its_sd
    assert np.std(at_one - at_zero) == pytest.approx(its_sd, rel=0.2)
