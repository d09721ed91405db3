"""The weighted sample of the scales, against quadrature of a dense Gaussian's evidence."""

import itertools
from functools import cache

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import pgm_bandits as pb
from pgm_bandits.engines.mixtures import fit
from pgm_bandits.posterior.posterior import inference_of

pytestmark = pytest.mark.filterwarnings("error::pgm_bandits.ApproximationWarning")

K, ROWS = 24, 4
PRIORS = {
    "half_normal": (lambda: dist.HalfNormal(1.0), stats.halfnorm()),
    "half_cauchy": (lambda: dist.HalfCauchy(1.0), stats.halfcauchy()),
    "exponential": (lambda: dist.Exponential(2.0), stats.expon(scale=0.5)),
    "log_normal": (lambda: dist.LogNormal(-1.0, 1.0), stats.lognorm(1.0, scale=np.exp(-1))),
    "gamma": (lambda: dist.Gamma(2.0, 3.0), stats.gamma(2, scale=1 / 3)),
    "uniform": (lambda: dist.Uniform(0.0, 3.0), stats.uniform(0, 3)),
}


def groups_of(n_groups):
    return np.arange(K) % n_groups


@cache
def prior(name, n_groups):
    def model(action, reward=None):
        scale = numpyro.sample("scale", PRIORS[name][0]().expand([2]))
        group = numpyro.sample("group", dist.Normal(0.0, scale[0]).expand([n_groups]))
        theta = numpyro.sample("theta", dist.Normal(group[groups_of(n_groups)], scale[1]))
        numpyro.sample("reward", dist.Normal(theta[action], 1.0), obs=reward)

    return pb.compile(model, actions=K)


def means_of(n_groups, scales):
    rng = np.random.default_rng(1)
    means = scales[0] * rng.normal(size=n_groups)[groups_of(n_groups)]
    return means + np.hypot(scales[1], ROWS**-0.5) * rng.normal(size=K)


def quadrature(name, n_groups, means, points=70):
    """On a grid of the priors' quantiles: the scales, their weights, and the actions' moments."""
    levels = PRIORS[name][1].ppf((np.arange(points) + 0.5) / points)
    scales, same = np.array(list(itertools.product(levels, levels))), groups_of(n_groups)
    group, item = scales.T[:, :, None, None] ** 2
    covariance = group * (same[:, None] == same) + item * np.eye(K)
    total = covariance + np.eye(K) / ROWS
    inverse = np.linalg.inv(total)
    log_weight = -(np.linalg.slogdet(2 * np.pi * total)[1] + means @ inverse @ means) / 2
    weight, gain = special.softmax(log_weight), covariance @ inverse
    mean, variance = gain @ means, np.einsum("sii->si", gain) / ROWS
    sd = np.sqrt(weight @ (variance + mean**2) - (weight @ mean) ** 2)
    return scales, weight, weight @ mean, sd, special.logsumexp(log_weight) - 2 * np.log(points)


@pytest.mark.parametrize(
    ("name", "n_groups", "truth"),
    [
        *((name, 6, (0.8, 0.5)) for name in PRIORS),
        ("half_normal", 6, (0.0, 0.0)),
        ("half_cauchy", 6, (1.0, 0.0)),
        ("half_normal", 1, (1.0, 1.0)),
        ("half_cauchy", 1, (1.0, 0.3)),
    ],
)
@pytest.mark.slow
def test_the_posterior_is_that_of_quadrature(name, n_groups, truth):
    means = means_of(n_groups, truth)
    posterior = prior(name, n_groups).condition(range(K), means, weight=np.full(K, ROWS))
    scales, weight, mean, sd, log_evidence = quadrature(name, n_groups, means)
    assert posterior.method == "marginal" and "NUTS" not in posterior.explain()
    # A standard error is about 0.01 sd: the scales explain little of it, and draws are stratified.
    assert np.abs((posterior.mean() - mean) / sd).max() < 0.04
    assert np.abs(posterior.std() / sd - 1).max() < 0.04
    per_row = (np.log(ROWS) + (ROWS - 1) * np.log(2 * np.pi)) / 2  # a mean stands for its rows
    assert posterior.log_evidence() == pytest.approx(log_evidence - K * per_row, abs=0.05)
    ours = np.log1p(posterior.sample_sites(4000, seed=0)["scale"])
    centre = weight @ np.log1p(scales)
    spread = np.sqrt(weight @ (np.log1p(scales) - centre) ** 2)
    assert np.abs((ours.mean(axis=0) - centre) / spread).max() < 0.1  # 4 standard errors
    assert np.abs(ours.std(axis=0) / spread - 1).max() < 0.12


@pytest.mark.parametrize("truth", [(0.8, 0.5), (0.0, 0.0), (1.0, 0.0)])
def test_five_weighted_values_of_two_scales_do_for_a_dear_model(truth, monkeypatch):
    monkeypatch.setattr(fit, "_DEAR", 0)
    means = means_of(6, truth)
    posterior = prior("half_normal", 6).condition(range(K), means, weight=np.full(K, ROWS))
    _, _, mean, sd, _ = quadrature("half_normal", 6, means)
    assert len(list(inference_of(posterior).fit.components())) <= 5
    assert np.abs((posterior.mean() - mean) / sd).max() < 0.1
    assert np.abs(posterior.std() / sd - 1).max() < 0.06


def test_a_running_agent_chooses_by_the_weighted_scales():
    """Whether the odd item out beats its rival hangs on the scales, so wrong weights show."""
    means, group = np.zeros(K), groups_of(6)
    means[group == 0], means[1] = 0.9, 1.6
    agent = pb.HierTS(prior("half_normal", 6), seed=0)
    agent.update(range(K), means, weight=np.full(K, ROWS))
    draws = agent.posterior.sample(40_000, seed=0)
    chosen = [agent.select(available=[0, 1]) for _ in range(20_000)]
    assert np.mean(chosen) == pytest.approx(np.mean(draws[:, 1] > draws[:, 0]), abs=0.03)


def test_correlated_slopes_match_plain_monte_carlo(n=40_000):
    def model(action, context, reward=None):
        sd = numpyro.sample("sd", dist.HalfNormal(1.0).expand([2]))
        factor = sd[:, None] * numpyro.sample("correlation", dist.LKJCholesky(2))
        theta = (numpyro.sample("z", dist.Normal().expand([8, 2])) @ factor.T)[action]
        numpyro.sample("y", dist.Normal(theta[:, 0] + theta[:, 1] * context[:, 0], 0.5), obs=reward)

    rng, x = np.random.default_rng(0), np.array([[1.0, -1], [1, 0], [1, 2]])
    reward = np.outer(rng.normal(size=8), x @ [1.0, 0.7]) + 0.5 * rng.normal(size=(8, 3))
    posterior = pb.compile(model, actions=8, context_dim=1).condition(
        np.repeat(range(8), 3), reward.ravel(), np.tile(x[:, 1:], (8, 1))
    )
    sd, rho = np.abs(rng.normal(size=(n, 2, 1))), rng.uniform(-1, 1, n)
    covariance = sd * sd.mT * (np.eye(2) + rho[:, None, None] * (1 - np.eye(2)))
    inverse = np.linalg.inv(x @ covariance @ x.T + np.eye(3) / 4)
    misfit = np.einsum("ai,sij,aj->s", reward, inverse, reward)
    weight = special.softmax(4 * np.linalg.slogdet(inverse)[1] - misfit / 2)
    mean = reward @ np.einsum("s,si,sij->j", weight, [1.0, -3] @ covariance @ x.T, inverse)
    assert np.abs((posterior.mean([-3.0]) - mean) / posterior.std([-3.0])).max() < 0.06
    ours = posterior.sample_sites(4000, seed=0)["correlation"][:, 1, 0]
    assert abs(ours.mean() - weight @ rho) < 0.15 * ours.std() and ours.mean() > 0.5
