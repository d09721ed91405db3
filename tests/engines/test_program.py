import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density
from scipy import stats

from pgm_bandits.base.errors import ModelError, RowError
from pgm_bandits.base.float64 import float64
from pgm_bandits.engines.nuts import NutsEngine
from pgm_bandits.engines.sampling.batches import Batches
from pgm_bandits.engines.sampling.latents import Centring
from pgm_bandits.engines.sampling.program import Program, pad
from pgm_bandits.families.table import NORMAL, OTHER, named
from tests.engines.handmade import NO_CONTEXT, rows_of, structure_of

sample = numpyro.sample


def plates_and_shapes(action, reward):
    scale = sample("scale", dist.HalfNormal(1.0))
    top = sample("top", dist.Laplace(1.0, scale), sample_shape=(3,))
    with numpyro.plate("actions", 3):
        theta = sample("theta", dist.StudentT(2 + scale, top, scale))
    with handlers.scale(scale=0.5):
        shift = sample("shift", dist.Normal(top[0], 2.0))
    numpyro.factor("tilt", -(shift**2))
    with numpyro.plate("rows", len(action)):
        mean = numpyro.deterministic("mean", theta[action] + shift)
        sample("reward", dist.Normal(mean, scale), obs=reward)


def random_walk(action, reward):
    scale = sample("scale", dist.Exponential(1.0))

    def step(last, _):
        width = sample("width", dist.Uniform(0.0, scale))
        return (value := sample("theta", dist.Normal(last, width))), value

    _, theta = scan(step, jnp.zeros(()), None, length=3)
    sample("reward", dist.Normal(theta[action], 1.0), obs=reward)


def reparameterised(action, reward):
    scale = sample("scale", dist.HalfNormal(jnp.ones(2)).to_event(1))
    factor = scale[:, None] * jnp.array([[1.0, 0.0], [0.6, 0.8]])
    pair = sample("pair", dist.MultivariateNormal(scale, scale_tril=factor).expand([3]))
    with handlers.reparam(config={"theta": LocScaleReparam()}):
        theta = sample("theta", dist.Normal(pair.sum(axis=1), scale[0]))
    sample("reward", dist.Normal(theta[action], numpyro.param("noise", 2.0)), obs=reward)


@pytest.mark.parametrize("model", [plates_and_shapes, random_walk, reparameterised])
def test_the_density_is_numpyros_times_the_jacobian(model):
    program = Program(structure_of(model, 3))
    rng = np.random.default_rng(0)
    centring = Centring(rng.random(program.size), 1 + rng.random(program.size))
    rows = rows_of([0, 2, 2], [0.3, -1.0, 2.0], weight=np.array([1, 2, 1]))
    repeated = {"action": np.array([0, 2, 2, 2]), "reward": np.array([0.3, -1.0, -1.0, 2.0])}

    def latent(u):
        sites = program.sites(program.frames(u, centring)[0])
        return {name: sites[name] for name in program.layout.shapes}

    @jax.jit
    def both(u):
        jacobian = jax.jacfwd(lambda u: program.layout.join(latent(u)))(u)
        z, loc, scale = program.frames(u, centring)
        return (
            program.log_joint(u, pad(rows, 8), centring),
            log_density(model, (), repeated, latent(u))[0],
            jacobian,
            centring.apply(z, loc, scale) - u,
            program.standardise(latent(u))[0] - z,
        )

    u = rng.normal(size=program.size)
    with float64():
        ours, theirs, jacobian, *round_trips = map(np.array, both(u))
    assert ours == pytest.approx(theirs + np.linalg.slogdet(jacobian)[1], abs=1e-9)
    np.testing.assert_allclose(round_trips, 0, atol=1e-12)


def test_sites_are_those_free_of_data_and_a_factor_rules_out_forward_draws():
    program = Program(structure_of(plates_and_shapes, 3))
    sites = Batches(program).sites(np.zeros((5, program.size)))
    shapes = {name: value.shape for name, value in sites.items()}
    assert shapes == {"scale": (5,), "top": (5, 3), "theta": (5, 3), "shift": (5,)}
    assert not program.forward_is_prior


def test_forward_draws_of_student_t_sites_follow_the_prior():
    def model(action, reward):
        with numpyro.plate("items", 2):
            theta = numpyro.sample("theta", dist.StudentT(np.array([1.5, 30.0]), 2.0, 3.0))
        numpyro.sample("reward", dist.Normal(theta[action]), obs=reward)

    batches = Batches(Program(structure_of(model, 2)))
    theta = batches.sites(batches.forward(4000, np.random.default_rng(0)))["theta"]
    for values, df in zip(theta.T, (1.5, 30.0), strict=True):
        assert stats.kstest(values, stats.t(df, 2.0, 3.0).cdf).pvalue > 1e-3
    assert abs(stats.spearmanr(*np.abs(theta.T - 2)).statistic) < 4 / np.sqrt(4000)


def test_forward_draws_follow_the_prior_through_a_scan():
    def walk(action, reward):
        def step(last, _):
            return (value := sample("theta", dist.Normal(last + 1, 2.0))), value

        _, theta = scan(step, jnp.zeros(()), None, length=3)
        sample("reward", dist.Normal(theta[action], 1.0), obs=reward)

    batches = Batches(Program(structure_of(walk, 3)))
    draws = batches.expected(batches.forward(4000, np.random.default_rng(0)), NO_CONTEXT)
    np.testing.assert_allclose(draws.mean(axis=0), [1, 2, 3], atol=4 * np.sqrt(12 / 4000))
    np.testing.assert_allclose(draws.var(axis=0), [4, 8, 12], rtol=4 * np.sqrt(2 / 4000))


def with_reward(make, family=OTHER, **support):
    def model(action, reward):
        sample("reward", make(sample("x", dist.Normal(0, 1).expand([2]))[action]), obs=reward)

    return structure_of(model, 2, family, **support)


X = np.array([[0.2, 0.7], [-1.0, 0.4]])


@pytest.mark.parametrize(
    ("make", "family", "oracle"),
    [
        (
            lambda x: dist.Bernoulli(logits=x),
            named("binomial"),
            lambda y, n, x: stats.binom.logpmf(y, n, 1 / (1 + np.exp(-x))),
        ),
        (
            lambda x: dist.Poisson(jnp.exp(x)),
            named("poisson"),
            lambda y, n, x: stats.poisson.logpmf(y, n * np.exp(x)),
        ),
    ],
)
def test_trials_count_in_a_model_that_has_no_such_argument(make, family, oracle):
    batches = Batches(Program(with_reward(make, family, lower=0, integer=True)))
    rows = rows_of([0, 1, 1] * 50, [3, 0, 7] * 50, trials=np.tile([10, 4, 7], 50), weight=0.5)
    expected = 0.5 * oracle(rows.reward, rows.trials, X[:, rows.action]).sum(axis=1)
    np.testing.assert_allclose(np.diff(batches.log_likelihood(X, rows)), np.diff(expected))


def test_a_reward_outside_a_latent_support_is_impossible():
    batches = Batches(Program(with_reward(lambda x: dist.Uniform(x - 1, x + 1))))
    found = batches.log_likelihood(X, rows_of([0], [1.0]))
    np.testing.assert_allclose(found, [np.log(0.5), -np.inf])


@pytest.mark.parametrize(
    ("make", "mean", "tolerance"),
    [
        (lambda x: dist.LogNormal(x, 0.5), np.exp(X + 0.125), 1e-12),
        (lambda x: dist.StudentT(jnp.exp(x), x), X, 1e-12),  # df is sometimes below 1
        (
            lambda x: dist.OrderedLogistic(x, jnp.array([-1.0, 1.0])),
            stats.logistic.cdf(X + 1) + stats.logistic.cdf(X - 1),
            1e-12,
        ),
        (lambda x: dist.FoldedDistribution(dist.Normal(x + 5, 0.1)), X + 5, 0.02),
        (lambda x: dist.TruncatedDistribution(dist.Laplace(x), x - 1, x + 1), X, 1e-9),
    ],
)
def test_expected_rewards(make, mean, tolerance):
    engine = NutsEngine(with_reward(make, integer=True), 0)
    np.testing.assert_allclose(engine.batches.expected(X, NO_CONTEXT), mean, atol=tolerance)


@pytest.mark.parametrize("make", [dist.Cauchy, lambda x: dist.StudentT(1.0, x)])
def test_a_reward_without_a_mean_is_refused(make):
    with pytest.raises(ModelError, match="no finite mean"):
        NutsEngine(with_reward(make), 0)


def test_a_discrete_latent_is_refused_by_name():
    def model(action, reward):
        sample("reward", dist.Normal(sample("coin", dist.Bernoulli(0.5)) * action), obs=reward)

    with pytest.raises(ModelError, match=r"'coin' is discrete.*MixtureSameFamily"):
        NutsEngine(structure_of(model, 2), 0)


def test_the_fingerprint_is_a_fixed_function_of_the_model():
    x = np.sin(np.outer([1, 2], [1, 2]))
    expected = [
        *(x @ (2 + np.sin([0, 1]))),
        *stats.norm.logpdf(0.5, x[:, 0], 3),
        *stats.norm.logpdf(x).sum(axis=1),
    ]
    found = NutsEngine(with_reward(lambda x: dist.Normal(x, 3.0)), 0).fingerprint()
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("make", "bad"),
    [(lambda x: dist.LogNormal(x), 0.0), (lambda x: dist.Beta(2.0, jnp.exp(x)), 1.0)],
)
def test_a_reward_that_no_latent_value_allows_is_refused_by_row(make, bad):
    engine = NutsEngine(with_reward(make), 0)
    rewards = np.where(np.isin(np.arange(3000), [5, 2500]), bad, 0.5)
    with pytest.raises(RowError, match=f"row 2500: .* reward of {bad:g};"):
        engine.check_rows(rows_of([1] * 3000, rewards, weight=np.arange(3000) != 5))


def test_a_reward_that_only_a_distant_latent_value_allows_is_kept():
    engine = NutsEngine(with_reward(lambda x: dist.Uniform(x - 1, x + 1)), 0)
    assert engine.check_rows(rows_of([0], [17.0])) is None


def test_a_context_outside_the_models_domain_is_refused():
    def model(action, context, reward):
        slope = sample("slope", dist.Normal(0, 1).expand([2]))
        sample("reward", dist.Normal(slope[action] * jnp.log(context[:, 0] - 2)), obs=reward)

    engine = NutsEngine(structure_of(model, 2, NORMAL, context_dim=1), 0)
    with pytest.raises(RowError, match=r"row 1: .* context \[-3.0\]"):
        engine.check_rows(rows_of([0, 1], [1.0, 1.0], context=[[3.0], [-3.0]]))
    with pytest.raises(ValueError, match="only NaN"):
        engine.batches.expected(X, np.array([-3.0]))
