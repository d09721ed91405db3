"""The chains over the scales, against dense conditioning weighted over draws from their prior."""

import sys
from functools import cache
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import pgm_bandits as pb
from pgm_bandits.engines.mixtures import local
from pgm_bandits.engines.mixtures.walkers import drawn
from pgm_bandits.engines.nuts import NutsEngine
from pgm_bandits.gaussian.protocol import Potentials
from pgm_bandits.posterior.posterior import inference_of
from tests.engines import many_scales
from tests.examples import T, log_for, prior

pytestmark = pytest.mark.filterwarnings("error::pgm_bandits.ApproximationWarning")

K, DRAWS = 8, 40_000
GROUP, BRAND, GAIN = np.arange(K) // 4, np.arange(K) % 3, np.array([1, -2, 0, 1, 1, 1, 0.5, 1])
ACTION = np.array([0, 0, 0, 1, 1, 2, 3, 3, 4, 5, 6, 6])
REWARD = np.array([3.9, 4.6, 3.1, 0.2, -0.4, 0.5, -0.1, 0.3, 1.0, -2.2, 0.9, 0.8])
SLOPE = np.linspace(-1, 1, len(ACTION))


def sample(name, fn, size=None):
    return numpyro.sample(name, fn.expand([size]) if size else fn)


def groups():
    return sample("group", dist.Normal(), 2)[GROUP]


def tau():
    return sample("tau", dist.HalfNormal(1.0))


def observe(theta, action, reward, noise=1.0):
    numpyro.sample("reward", dist.Normal(theta[action], noise), obs=reward)


def student(action, reward):
    observe(sample("theta", dist.StudentT(3.0, groups(), tau())), action, reward)


def learned_df(action, reward):
    df = 1 + sample("tau", dist.HalfNormal(3.0))
    observe(sample("theta", dist.StudentT(df, groups(), 0.5)), action, reward)


def horseshoe(action, reward):
    scale = sample("local", dist.HalfCauchy(tau()), K)
    observe(sample("theta", dist.Normal(groups(), scale)), action, reward)


def noises(action, reward):
    noise = jnp.exp(sample("log_noise", dist.Normal(0.0, tau()), K))
    observe(sample("theta", dist.Normal(groups())), action, reward, noise[action])


def crossed(action, reward):
    brand = sample("brand", dist.Laplace(0.0, tau()), 3)
    observe(sample("theta", dist.Cauchy(groups(), 0.3)) + brand[BRAND], action, reward)


def sloped(action, context, reward):
    fn = dist.MultivariateStudentT(3.0, jnp.zeros(2), tau() * np.eye(2))
    theta = sample("theta", fn, K)[action]
    observe(groups()[action] + theta[:, 0] + theta[:, 1] * context[:, 0], ..., reward)


def weighted(model):
    """Draws of ``tau``, their weights, and under each the actions' means and variances."""
    rng, name = np.random.default_rng(0), model.__name__
    tau = np.abs(rng.normal(size=(DRAWS, 1))) * (3 if name == "learned_df" else 1)
    df, noise = {"learned_df": 1 + tau, "crossed": 1}.get(name, 3), np.ones((DRAWS, K))
    sd = {"learned_df": 0.5, "crossed": 0.3}.get(name, tau) / np.sqrt(
        rng.chisquare(df, noise.shape) / df
    )
    if name == "horseshoe":
        sd = tau * np.abs(rng.standard_cauchy(noise.shape))
    elif name == "noises":
        sd, noise = noise, np.exp(tau * rng.normal(size=noise.shape))
    own = sd.clip(max=1e4)[:, :, None] ** 2 * np.eye(K)
    covariance = own + (GROUP[:, None] == GROUP)
    if name == "crossed":
        brand = tau**2 * rng.exponential(2.0, (DRAWS, 3))
        covariance += brand[:, BRAND, None] * (BRAND[:, None] == BRAND)
    total = covariance[:, ACTION][:, :, ACTION] + noise[:, ACTION, None] ** 2 * np.eye(len(ACTION))
    if name == "sloped":
        total += own[:, ACTION][:, :, ACTION] * np.outer(SLOPE, SLOPE)
    inverse, cross = np.linalg.inv(total + 1e-9 * np.eye(len(ACTION))), covariance[:, :, ACTION]
    weight = special.softmax((np.linalg.slogdet(inverse)[1] - REWARD @ inverse @ REWARD) / 2)
    gain = cross @ inverse
    variance = np.einsum("sii->si", covariance) - (gain * cross).sum(axis=2)
    return tau[:, 0], weight, gain @ REWARD, variance


@pytest.mark.parametrize("model", [student, learned_df, horseshoe, noises, crossed, sloped])
@pytest.mark.slow
def test_the_posterior_is_that_of_dense_conditioning(model):
    context, at = (SLOPE[:, None], [0.0]) if model is sloped else (None, None)
    start = pb.compile(
        model, actions=K, context_dim=at and 1, draws=1600 if model in (crossed, sloped) else None
    )
    posterior = start.condition(ACTION, REWARD, context)
    assert posterior.method == "gibbs" and "MCMC" in posterior.explain()
    tau, weight, means, variances = weighted(model)
    figures = inference_of(posterior).fit.diagnostics.figures
    error = np.sqrt(1 / min(figures["ess"], 1000) + weight @ weight)  # of a mean, in sds
    assert error < 0.07
    mean, seen = weight @ means, slice(K - 1)  # the last has no rewards, and may have no sd
    sd = np.sqrt(weight @ (variances + means**2) - mean**2)
    # The scales explain under half of an action's sd.
    assert np.abs((posterior.mean(at) - mean) / sd)[seen].max() < 2 * error
    assert np.abs(posterior.std(at) / sd - 1)[seen].max() < 2 * error
    ours, centre = posterior.sample_sites(4000, seed=0)["tau"], weight @ tau
    spread = np.sqrt(weight @ (tau - centre) ** 2)
    assert abs(ours.mean() - centre) < 4 * error * spread
    assert abs(ours.std() / spread - 1) < 4 * error


def test_a_running_agent_learns_that_an_action_is_an_outlier():
    """Only a large local scale lets action 0 leave its group, so a chain that stood still loses."""
    agent = pb.HierTS(pb.compile(horseshoe, actions=K), seed=0)
    for row in zip(ACTION, REWARD, strict=True):
        agent.update(*row)
    wanted = np.mean(agent.posterior.sample(20_000, seed=0)[:, :7].argmax(axis=1) == 0)
    chosen = [agent.select(exclude=[7]) for _ in range(4000)]
    assert wanted > 0.95 and np.mean(np.equal(chosen, 0)) == pytest.approx(wanted, abs=0.025)


@pytest.mark.parametrize(("lanes", "context_dim"), [(1, None), (20_000, None), (1, 1)])
def test_a_draw_of_the_columns_has_their_posterior(lanes, context_dim):
    """Two columns share each leaf, and one gain is zero."""

    def model(action, context=None, reward=None):
        theta = GAIN * (
            groups() + tau() * sample("a", dist.Normal(), K) - sample("b", dist.Normal(), K)
        )
        observe(theta[action] * (context[:, 0] if context_dim else 1), ..., reward, 0.5)

    engine = inference_of(pb.compile(model, actions=K, context_dim=context_dim)).compiled.engine
    action, rng, n = np.arange(K), np.random.default_rng(0), 20_000 if lanes > 1 else 3_000
    rows = Potentials(action, np.ones((K, context_dim or 0)), np.linspace(0.5, 4, K), REWARD[:K])
    batch, factors = (
        engine.solver.batch(*rows[:2]),
        np.tile(engine.factors(np.log([0.7])), (lanes, 1)),
    )
    found = [drawn(engine.solver, batch, factors, rows, 0 * action, rng) for _ in range(n // lanes)]
    columns, (eps, eta) = found[0][0], (np.hstack([x[i] for x in found]) for i in (1, 2))
    design = (GAIN[:, None] * np.c_[np.eye(2)[GROUP], 0.7 * np.eye(K), -np.eye(K)])[:, columns]
    covariance = np.linalg.inv(np.eye(len(columns)) + design.T * rows.precision @ design)
    mean = covariance @ design.T @ (rows.precision * rows.target)
    np.testing.assert_allclose(eta, design @ eps, atol=1e-9)
    assert np.abs(eps.mean(axis=1) - mean).max() < 4 / np.sqrt(n)
    assert np.abs(np.cov(eps) - covariance).max() < 5 / np.sqrt(n)


@pytest.mark.parametrize("shape", [0.3, 1.0, 2.5, 400.0])
def test_the_conjugate_draw_is_gamma(shape):
    scale, squares = np.empty((5000, 4)), np.full((5000, 4), 3.0)
    local._conjugate(shape - 0.25, 2.0, np.full(5000, 0.5), squares, np.uint64(1), scale)
    assert stats.kstest(scale.ravel() ** -2, stats.gamma(shape, scale=1 / 3.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("fn", "to_scale", "wanted"),
    [
        (dist.Gamma(2.0, 3.0), lambda x: 2 * x**-0.5, (2, 3)),
        (dist.InverseGamma(2.0, 3.0), jnp.sqrt, (2, 3)),
        (dist.Gamma(2.0, 3.0), lambda x: x**-0.501, None),
        (dist.Gamma(2.0, 3.0), lambda x: jnp.minimum(x**-0.5, 1e3), None),
        (dist.Gamma(2.0, 3.0), jnp.sqrt, None),
    ],
)
def test_only_a_gamma_precision_is_taken_for_conjugate(fn, to_scale, wanted):
    def model(action, reward):
        observe(sample("theta", dist.Normal(0.0, to_scale(sample("x", fn, K)))), action, reward)

    (block,) = inference_of(pb.compile(model, actions=K)).compiled.structure.scales.parts.blocks
    found = local._gamma_of(block)
    assert (found and found[:2]) == (wanted and pytest.approx(wanted))


def test_a_newcomer_has_the_priors_tails_and_not_its_siblings():
    """Its only sibling is an outlier, whose own local scale is about 30."""

    def model(action, reward):
        observe(pb.tree_normal("theta", T, scale=[0.0, 0.0, 1.0], tails=10), action, reward, 0.1)

    posterior = pb.compile(model, actions=T).condition("b1", 100.0)
    assert posterior.predict(under=["B"])["std"].item() == pytest.approx(np.sqrt(10 / 8), rel=0.05)


def test_chains_that_have_not_mixed_say_so():
    start = pb.compile(horseshoe, actions=K, draws=40)
    with pytest.warns(pb.ApproximationWarning, match="larger draws="):
        assert "r_hat=" in start.condition(ACTION, REWARD).explain()


def test_tails_too_heavy_for_the_link_are_warned_of():
    def model(action, reward):
        rate = jnp.exp(pb.tree_normal("theta", T, tails="horseshoe"))
        numpyro.sample("reward", dist.Poisson(rate[action]), obs=reward)

    with pytest.warns(pb.ApproximationWarning, match="tails are so heavy"):
        pb.compile(model, actions=T).condition("a1", 2)


@cache
def amounts(tails):
    return pb.compile(pb.presets.amounts(T, tails=tails), actions=T)


@pytest.mark.slow
def test_amounts_take_tails_through_migration_saving_and_questions(tmp_path):
    rng, agent = np.random.default_rng(0), pb.HierTS(amounts(None), seed=0)
    action = rng.choice(["a1", "a2"], 2000)
    reward = (rng.random(2000) < 0.2) * rng.gamma(2, np.where(action == "a1", 5, 10))
    agent.update(action, reward)
    light = agent.posterior
    agent.migrate(amounts("horseshoe"))
    agent.save(tmp_path / "agent")
    heavy = (loaded := pb.HierTS.load(tmp_path / "agent")).posterior
    assert heavy.method == "gibbs" and loaded.select_many(50) == agent.select_many(50)
    # With so many rewards the prior hardly matters. The action with none has a mean all the same.
    assert np.abs((heavy.mean() - light.mean()) / light.std())[:2].max() < 0.5
    assert heavy.mean()[2] < 100 and heavy.best().label.iloc[0] == "a2"


def test_baselines_and_simulation_take_heavy_tails():
    agents = {"tree": pb.HierTS, "flat": pb.FlatTS}
    result = pb.simulate(prior("gibbs"), rounds=60, runs=8, seed=0, agents=agents, workers=1)
    for regret in result.regrets.values():
        assert (regret[:, -1] - regret[:, 29]).mean() < regret[:, 29].mean()
    flat = pb.FlatTS(prior("gibbs").condition(*log_for("gibbs")), seed=0).posterior
    assert flat.method == "gibbs" and flat.mean()[0] > flat.mean()[2]


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("horseshoe", "marginal"),
        ("fourteen", "marginal"),
        ("no_tape", "marginal"),
        ("student_slopes", "gibbs"),
    ],
)
def test_agents_that_were_saved_with_nuts_on_their_scales_go_on(name, method):
    """Never regenerate these files. Each holds the moments that NUTS found."""
    path = Path(__file__).parents[1] / "saved" / "scales-v2" / f"{name}.npz"
    agent = pb.HierTS.load(path, model=None if name == "fourteen" else getattr(many_scales, name))
    at = [0.5] if agent.posterior.context_dim else None
    posterior, saved = agent.posterior, agent.metadata
    assert posterior.method == method
    assert np.abs((posterior.mean(at) - saved["mean"]) / saved["std"]).max() < 0.2
    assert np.abs(posterior.std(at) / saved["std"] - 1).max() < 0.15
    for _ in range(130):  # past a refit
        agent.update(agent.select(at), 0.5, at)
    assert "Warning" not in agent.explain()


def test_marginal_hands_over_to_nuts_what_no_chain_of_ours_would_mix_on(monkeypatch):
    with pytest.warns(pb.ApproximationWarning, match="falls back to NUTS.* 80 unknown scales"):
        start = pb.compile(many_scales.two_for_each, actions=many_scales.K, method="marginal")
    assert start.method == "nuts"
    path = Path(__file__).parents[1] / "saved" / "scales-v2" / "two_for_each.npz"
    # A saved one is refitted by NUTS as it loads. That takes long, and is tested elsewhere.
    monkeypatch.setattr(NutsEngine, "fit", lambda _, evidence: sys.exit(evidence.size))
    with pytest.raises(SystemExit, match="120"):
        pb.HierTS.load(path, model=many_scales.two_for_each)
