import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgm_bandits.base.errors import FitError
from pgm_bandits.engines.sampling import chains
from pgm_bandits.engines.sampling.chains import Nuts
from pgm_bandits.engines.sampling.convergence import diagnose
from pgm_bandits.engines.sampling.metric import diagonal_metric, fit_metric, probe_metric
from tests.engines.handmade import compilations

START = np.random.default_rng(0).normal(size=(50, 3))
SDS = np.array([1e-3, 1.0, 1e3])
CORRELATION = np.array([[1, 0.99, 0], [0.99, 1, 0], [0, 0, 1]])
PRECISION = np.linalg.inv(CORRELATION * np.outer(SDS, SDS))


def gaussian_behind_a_wall(u, data):
    mean, precision, wall = data
    return jnp.where(u[0] < wall, -0.5 * (u - mean) @ precision @ (u - mean), -jnp.inf)


@pytest.fixture(scope="module")
def nuts():
    return Nuts(gaussian_behind_a_wall)


def data(mean=(0.0, 0.0, 0.0), precision=PRECISION, wall=np.inf):
    return np.array(mean), precision, np.float64(wall)


def assert_matches(run, mean, precision):
    white = (run.draws.reshape(-1, 3) - mean) @ np.linalg.cholesky(precision)
    error = 1 / np.sqrt(run.diagnostics.figures["ess"])
    assert error < 0.06
    np.testing.assert_allclose(white.mean(axis=0), 0, atol=4 * error)
    np.testing.assert_allclose(np.cov(white.T), np.eye(3), atol=8 * error)
    assert run.diagnostics.problems == ()


def test_a_badly_scaled_gaussian_is_sampled_in_few_steps(nuts):
    mean = (0.5, -20.0, 3e4)
    run = nuts.run(data(mean), START, seed=0, chains=4, draws=500)
    assert_matches(run, mean, PRECISION)
    assert run.stats["n_steps"].shape == (4, 500)
    assert run.stats["n_steps"].mean() < 10
    assert not jax.config.jax_enable_x64


def test_a_warm_run_follows_new_data_without_compiling(nuts):
    before = nuts.run(data(), START, seed=0, chains=1, draws=200).draws[0]
    mean = 2 * SDS
    with compilations() as compiled:
        run = nuts.run(data(mean, 400 * PRECISION), before, seed=1, chains=2, draws=700, warm=True)
    assert compiled == []
    assert_matches(run, mean, 400 * PRECISION)


def test_the_seed_decides_the_draws(nuts):
    a, b, c = (nuts.run(data(), START, seed=s, chains=2, draws=60).draws for s in (1, 1, 2))
    np.testing.assert_array_equal(a, b)
    assert not np.isin(a, c).any()
    assert not np.isin(a[0], a[1]).any()


def test_impossible_starts_are_skipped_and_a_wall_is_reported(nuts):
    start = np.vstack([np.full((30, 3), np.nan), START])
    run = nuts.run(data(precision=np.eye(3), wall=0.0), start, seed=0, chains=2, draws=200)
    assert (run.draws[..., 0] < 0).all()
    assert any("diverged" in problem for problem in run.diagnostics.problems)


def test_no_possible_start_is_an_error(nuts):
    with pytest.raises(FitError, match="not finite at any starting point"):
        nuts.run(data(wall=-100.0), START, seed=0, chains=1, draws=10)


@given(st.integers(1, 20), st.integers(0, 2**32))
def test_the_metric_whitens_a_gaussian_from_points_that_are_not_its_draws(size, seed):
    rng = np.random.default_rng(seed)
    root = (np.eye(size) + 2 * rng.random((size, 1))) * np.exp(rng.normal(size=(size, 1)))
    points = 3 + rng.normal(size=(200, size)) @ root.T * 2
    gradients = -points @ np.linalg.inv(root @ root.T)
    metric = fit_metric(points, gradients, diagonal_metric(np.ones(size)))
    assert np.linalg.cond(metric.whiten(root.T)) < 2
    np.testing.assert_allclose(metric.colour(metric.whiten(points)), points, atol=1e-9)


def test_a_large_metric_finds_the_tight_directions_that_few_draws_cannot():
    """Twenty sums of 150 coordinates each are known 100 times better than the rest."""
    rng, sums = np.random.default_rng(0), np.eye(20).repeat(150, axis=0) / np.sqrt(150)

    def energy_gradient(u):
        return u + (1e4 - 1) * u @ sums @ sums.T

    draws = (noise := rng.normal(size=(75, 3000))) - 0.99 * noise @ sums @ sums.T
    metric = probe_metric(
        draws, energy_gradient(draws), diagonal_metric(np.ones(3000)), energy_gradient
    )
    v = rng.normal(size=3000)
    for _ in range(30):  # the power method, for the largest curvature that is left
        pulled = energy_gradient(metric.colour(v / np.linalg.norm(v))) * metric.scale
        v = pulled + (pulled @ metric.basis * metric.stretch) @ metric.basis.T
    assert np.linalg.norm(v) < 2.5 and metric.scale.min() > 0.6


def test_a_large_model_is_sampled_in_few_steps(monkeypatch, nuts):
    monkeypatch.setattr(chains, "LARGE", 0)
    run = nuts.run(data(), START, seed=0, chains=4, draws=500)
    assert_matches(run, np.zeros(3), PRECISION)
    assert run.stats["n_steps"].mean() < 10


def independent():
    return np.random.default_rng(0).normal(size=(4, 500, 2)), np.zeros((4, 500), bool)


def problems(draws, diverging, **options):
    return " ".join(diagnose(draws, {"diverging": diverging}, **options).problems)


def test_independent_draws_pass():
    draws, diverging = independent()
    found = diagnose(draws, {"diverging": diverging})
    assert found.problems == ()
    assert found.figures["ess"] == pytest.approx(2000, rel=0.2)


def test_a_frozen_chain_is_caught_without_any_divergence():
    draws, diverging = independent()
    draws[2] = draws[2, 0]
    assert "1 of 4 chains hardly moved" in problems(draws, diverging, brief=True)


def test_brief_chains_are_forgiven_what_long_ones_are_not():
    draws, diverging = independent()
    draws[0, :, 1] += 1.5
    diverging[0, :20] = True
    assert "R-hat" in problems(draws, diverging)
    assert "20 of 2000" in problems(draws, diverging)
    assert problems(draws, diverging, brief=True) == ""
    assert "worth only" in problems(draws[1:, :20], diverging[1:, :20])
