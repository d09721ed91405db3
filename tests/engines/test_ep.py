import warnings

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import pgm_bandits as pb
from pgm_bandits.engines.propagation import sweeps
from pgm_bandits.families import lanes
from pgm_bandits.families.links import logit
from pgm_bandits.families.table import named
from pgm_bandits.families.tilting import _tilt_from_mode
from pgm_bandits.families.tilting import tilt as any_tilt
from tests.examples import T, prior

LANES = numba.njit(lambda x: (lanes.exp(x), lanes.log(1 + np.exp(x))))


def tilt(is_poisson, events, trials, mean, variance, on_grid=True):
    likelihood, grid = named("poisson" if is_poisson else "binomial").code
    line = np.array([[events, trials, 1.0]])
    way = any_tilt if on_grid else _tilt_from_mode
    return way((likelihood, grid), np.empty(0), line, mean, variance)


@settings(max_examples=60)
@given(
    is_poisson=st.booleans(),
    trials=st.sampled_from([1.0, 7.0, 300.0, 1e6]),
    share=st.sampled_from([0.0, 0.01, 0.5, 1.0]),
    mean=st.floats(-12, 12),
    sd=st.sampled_from([0.01, 0.3, 1.0, 3.0, 10.0]),
)
def test_a_site_reproduces_the_tilted_moments(is_poisson, trials, share, mean, sd):
    events = share * trials
    eta = np.linspace(min(mean - 9 * sd, -16), max(mean + 9 * sd, 16), 200_001)
    log_density = events * eta - trials * (np.exp(eta) if is_poisson else np.logaddexp(0, eta))
    log_density += stats.norm.logpdf(eta, mean, sd)
    weight = special.softmax(log_density)
    tilted_mean = weight @ eta
    tilted_sd = np.sqrt(weight @ (eta - tilted_mean) ** 2)

    log_mass, precision, target, skew = tilt(is_poisson, events, trials, mean, sd**2)
    total = 1 / sd**2 + precision
    assert (mean / sd**2 + precision * target) / total == pytest.approx(
        tilted_mean, abs=1e-4 * tilted_sd
    )
    assert total**-0.5 == pytest.approx(tilted_sd, rel=1e-4)
    assert skew == pytest.approx(weight @ (eta - tilted_mean) ** 3 / tilted_sd**3, abs=1e-3)
    wanted = special.logsumexp(log_density) + np.log(eta[1] - eta[0])
    assert log_mass == pytest.approx(wanted, abs=1e-4, rel=1e-10)


@settings(max_examples=300)
@given(
    is_poisson=st.booleans(),
    trials=st.sampled_from([1, 2, 3, 20, 5000]),
    weight=st.sampled_from([1.0, 0.7, 1e-6]),
    z=st.floats(-3, 3),
    mean=st.floats(-9, 9),
    sd=st.floats(0.01, 6),
)
def test_the_grid_agrees_with_the_walk_from_the_mode(is_poisson, trials, weight, z, mean, sd):
    events = round(trials * special.expit(mean + z * sd))
    cell = is_poisson, weight * events, weight * trials, mean, sd**2

    def moments(log_mass, precision, target, skew):
        total = 1 + precision * sd**2
        return log_mass, precision * (target - mean) * sd / total, total**-0.5, skew / 10

    np.testing.assert_allclose(
        moments(*tilt(*cell)), moments(*tilt(*cell, on_grid=False)), atol=1e-4
    )


@pytest.mark.parametrize(("mean", "sd"), [(10.0, 2.3), (8.0, 2.5), (16.0, 1.5)])
def test_all_clicks_mirror_none(mean, sd):
    mirrored = np.multiply(tilt(False, 0.0, 60.0, -mean, sd**2), [1, 1, -1, -1])
    np.testing.assert_allclose(tilt(False, 60.0, 60.0, mean, sd**2), mirrored, rtol=1e-5, atol=1e-9)


@given(st.floats(-700, 700))
def test_exp_and_log_in_plain_arithmetic(x):
    exp, log = LANES(x)
    assert exp == pytest.approx(np.exp(x), rel=2e-11, abs=0)
    assert log == pytest.approx(np.log(1 + np.exp(x)), rel=1e-11, abs=0)


@given(mean=st.floats(-15, 15), sd=st.sampled_from([1e-3, 0.5, 2.0, 8.0]))
def test_click_rate_moments_match_quadrature(mean, sd):
    z = np.linspace(-12, 12, 100_001)
    rate, density = special.expit(mean + sd * z), stats.norm.pdf(z)
    first = integrate.simpson(rate * density, x=z)
    second = integrate.simpson((rate - first) ** 2 * density, x=z)
    found = logit.moments(np.array([mean]), np.array([sd**2]), np.zeros(1))
    np.testing.assert_allclose(np.ravel(found), [first, second], rtol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", ["ep", "ep-learned"])
def test_it_survives_no_clicks_all_clicks_and_a_million_trials(case):
    million = np.full(3, 1e6)
    assert prior(case).condition(T.actions, 0 * million, trials=million).mean().max() < 1e-5
    assert prior(case).condition(T.actions, million, trials=million).mean().min() > 1 - 1e-5
    one_leaf = prior(case).condition("a1", 30_000, trials=1e6)
    assert one_leaf.mean()[0] == pytest.approx(0.03, abs=1e-5)
    assert one_leaf.std()[0] == pytest.approx(np.sqrt(0.03 * 0.97 / 1e6), rel=1e-2)


def rates_on_a_grid(tree, centre, scales, clicks, trials):
    """Each action's true posterior mean and sd of the rate, by sum-product on a fine grid."""
    eta = np.linspace(-14, 6, 1001)
    rate, below = special.expit(eta), np.ones((len(tree.parent), len(eta)))
    below[tree.leaves] = stats.binom.pmf(clicks[:, None], trials[:, None], rate)
    edge = [stats.norm.pdf(eta[:, None], eta, scale) for scale in scales]
    sent = np.empty_like(below)
    for node in range(len(below) - 1, 0, -1):
        sent[node] = edge[tree.depth[node]] @ (below[node] / below[node].max()) + 1e-300
        below[tree.parent[node]] *= sent[node]
    belief = below.copy()
    belief[0] *= stats.norm.pdf(eta, centre, scales[0])
    for node in range(1, len(below)):
        belief[node] *= edge[tree.depth[node]] @ (belief[tree.parent[node]] / sent[node])
        belief[node] /= belief[node].sum()
    mean = belief[tree.leaves] @ rate
    return mean, np.sqrt(belief[tree.leaves] @ rate**2 - mean**2)


@pytest.mark.parametrize(("typical", "spread"), [(0.0, 1.5), (1.0, 2.5)], ids=["sparse", "uneven"])
def test_click_rates_match_the_true_posterior(typical, spread):
    tree, scales, rng = pb.Hierarchy.balanced(5, 3), [1, 0.5, 0.5, 0.5], np.random.default_rng(0)
    start = pb.compile(pb.presets.clicks(tree, base_rate=0.03, scales=scales), actions=tree)
    trials = np.floor(rng.lognormal(typical, spread, 125))
    clicks = rng.binomial(trials.astype(int), start.sample(1, seed=1)[0])
    posterior = start.condition(range(125), clicks, trials=trials)
    mean, sd = rates_on_a_grid(tree, special.logit(0.03), scales, clicks, trials)
    assert np.abs((posterior.mean() - mean) / sd).max() < 0.02
    np.testing.assert_allclose(posterior.std(), sd, rtol=0.03)
    draws = posterior.sample(100_000, seed=0)
    assert np.abs((draws.mean(0) - posterior.mean()) / sd).max() < 4.5 / np.sqrt(100_000)
    assert np.mean(draws.std(0) / posterior.std()) == pytest.approx(1, abs=0.01)


def test_trials_are_the_rows_pooled():
    rows = prior("ep").condition(["a1"] * 5, [1, 0, 0, 1, 0])
    pooled = prior("ep").condition(["a1", "b1"], [2, 0], trials=[5, 0])
    np.testing.assert_allclose(pooled.mean(), rows.mean())
    assert pooled.log_evidence() == pytest.approx(rows.log_evidence() + np.log(10))


def test_exposure_scales_a_poisson_rate():
    posterior = prior("ep-counts").condition("a1", 5000, trials=2500.0)
    assert posterior.mean()[0] == pytest.approx(2, abs=2e-3)


def test_the_running_sweep_stays_close_to_the_finished_fit():
    tree, rng = pb.Hierarchy.balanced(5, 3), np.random.default_rng(0)
    start = pb.compile(pb.presets.clicks(tree, scales=0.7), actions=tree)
    truth, agent = start.sample(1, seed=0)[0], pb.HierTS(start, seed=0, refit_every=10**6)
    for _ in range(3000):
        action = agent.select()
        agent.update(action, rng.random() < truth[action])
    assert "rows_not_yet_refitted=3,000" in agent.explain()
    running = agent._state.learner.player.gaussian.node_moments(np.ones(1))
    mean, variance = agent.posterior._inference.fit.player().gaussian.node_moments(np.ones(1))
    assert (np.abs(running[0] - mean) / np.sqrt(variance)).max() < 0.02
    np.testing.assert_allclose(np.sqrt(running[1]), np.sqrt(variance), rtol=0.04)


def test_a_fit_that_does_not_converge_warns_with_a_remedy(monkeypatch):
    monkeypatch.setattr(sweeps, "_SWEEPS", 1)
    with pytest.warns(pb.ApproximationWarning, match='did not converge.*method="nuts"'):
        posterior = prior("ep").condition("a1", 0, trials=50)
    with warnings.catch_warnings(action="error"):
        assert "EP did not converge" in posterior.explain()


@pytest.mark.parametrize("preset", ["clicks", "counts"])
def test_about_one_sweep_gives_the_evidence_at_new_scales(preset, monkeypatch):
    tree, rng = pb.Hierarchy.balanced(35, 2), np.random.default_rng(0)
    rate = 0.03 * np.exp(0.5 * rng.normal(size=35).repeat(35) + 0.4 * rng.normal(size=1225))
    trials = rng.integers(1, 60, 1225)
    start = pb.compile(getattr(pb.presets, preset)(tree), actions=tree)
    solve, calls = sweeps.Sweeps.solve, []

    def recorded(solver, factors, *rest, **options):
        calls.append((solver, factors, found := solve(solver, factors, *rest, **options)))
        return found

    monkeypatch.setattr(sweeps.Sweeps, "solve", recorded)
    start.condition(np.arange(1225), rng.binomial(trials, rate), trials=trials)
    for solver, factors, found in calls[-30:]:
        exact = solve(solver, factors, 1e-7)
        assert found.log_evidence == pytest.approx(exact.log_evidence, abs=0.05)
    assert np.mean([found.sweeps for *_, found in calls[-30:]]) < 1.5
