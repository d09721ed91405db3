import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import pgm_bandits as pb

RAGGED = pb.Hierarchy.from_paths([("A", "x", 0), ("A", "x", 1), ("A", 2), ("B", 3), (4,)])
GAIN = np.array([1.0, -2.0, 0.0, 0.5, 1.0])


def scalar(action, context=None, reward=None):
    scale = numpyro.sample("scale", dist.HalfNormal(1.0).expand([4]))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0).expand([5]))
    mean = GAIN * pb.tree_normal("theta", RAGGED, loc=1.0, scale=scale)
    numpyro.sample("reward", dist.Normal(mean[action], noise[action]), obs=reward)


def vector(action, context=None, reward=None):
    scale = numpyro.sample("scale", dist.HalfNormal(1.0).expand([2]))
    factor = scale[:, None] * numpyro.sample("correlation", dist.LKJCholesky(2, 2.0))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    theta = pb.tree_normal("theta", RAGGED, loc=jnp.array([1.0, -1.0]), scale_tril=factor)[action]
    mean = theta[:, 0] + theta[:, 1] * context[:, 0]
    numpyro.sample("reward", dist.Normal(mean, noise), obs=reward)


@pytest.mark.parametrize(("model", "context_dim"), [(scalar, None), (vector, 1)])
def test_the_integrated_density_is_that_of_the_exact_engine(model, context_dim):
    """Two separate recursions: the fitting solver's, and the one that oracles check."""
    rng = np.random.default_rng(0)
    start = pb.compile(model, actions=RAGGED, context_dim=context_dim)
    assert start.method == "marginal"
    engine, evidence = start._compiled.engine, start._evidence.copy()
    context = rng.normal(size=(30, 1)) if context_dim else None
    rewards, weights = 50 + rng.normal(size=30), rng.uniform(0.5, 2, 30)
    evidence.add(
        start._compiled.checks.rows(rng.integers(4, size=30), rewards, context, weights, None)
    )

    pooled, build = engine.pooled(evidence), engine.builder(evidence, None, False).build

    def exact(u):
        (log_prior,), (factors,) = engine.scales.law.evaluate(u[None])
        rest = pooled.log_rest(engine.latent.noise_at(factors))
        return log_prior + rest + build(factors).gaussian.log_evidence()

    points = rng.normal(size=(4, len(engine.scales.is_log)))
    log_prior, factors = engine.scales.law.evaluate(points)
    solved = log_prior + engine.likelihood(evidence, None).log_evidences(factors)
    np.testing.assert_allclose(solved, list(map(exact, points)), rtol=1e-10)


def test_eight_schools_matches_its_published_posterior(data_dir):
    data = pd.read_csv(data_dir / "eight_schools" / "data.csv")
    published = pd.read_csv(data_dir / "eight_schools" / "reference_summary.csv", index_col=0)
    sigma = jnp.array(data.sigma.to_numpy(float))

    def model(action, context=None, reward=None):
        mu = numpyro.sample("mu", dist.Normal(0, 5))
        tau = numpyro.sample("tau", dist.HalfCauchy(5))
        with numpyro.plate("schools", 8):
            theta = numpyro.sample("theta", dist.Normal(mu, tau))
        numpyro.sample("y", dist.Normal(theta[action], sigma[action]), obs=reward)

    posterior = pb.compile(model, actions=data.school).condition(data.school, data.y)
    draws = posterior.to_arviz()
    assert posterior.method == "marginal"
    assert draws.sample_stats["diverging"].sum() == 0
    names = ["theta", "mu", "tau"]
    ours = az.summary(draws, var_names=names, round_to="none").rename(str)
    ours = ours.loc[published.index]
    error = np.hypot(ours.mcse_mean, published.mcse_mean)
    assert (np.abs(ours["mean"] - published["mean"]) < 4 * error).all()
    assert (np.abs(ours.sd - published.sd) < 4 * np.sqrt(2) * ours.mcse_sd).all()
