"""What every engine owes its user, checked against plain importance sampling from the prior."""

from functools import cache

import arviz as az
import numpy as np
import pytest
from scipy import special, stats

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
from tests.examples import BRAND, CASES, T_COVARIANCE, T, context_for, log_for, play, prior

pytestmark = [
    pytest.mark.parametrize("case", CASES),
    pytest.mark.filterwarnings("error::pgm_bandits.ApproximationWarning"),
]

# A mean's standard error is about 0.03 sd under NUTS, and half that where only the scales are
# drawn. The reference's is about 0.005 sd.
TOLERANCE = {"exact": 0.02, "marginal": 0.03, "ep": 0.06, "gibbs": 0.06, "nuts": 0.12, "svi": 0.15}


@cache
def posterior(case):
    return prior(case).condition(*log_for(case))


@cache
def reference(case, n=600_000):
    """Prior draws of the expected rewards at `context_for`, their weights, and the log evidence."""
    model, context_dim, _ = CASES[case]
    name, rng = model.__name__, np.random.default_rng(0)
    scale = np.abs(rng.normal(size=(n, 1))) if "learned" in name else 0.5 ** (name == "counts")
    intercept, slope = scale * rng.multivariate_normal(np.zeros(3), T_COVARIANCE, (2, n))
    if CASES[case][2] == "gibbs":
        steps = rng.standard_t(6, (n, 5)) if "student" in name else rng.laplace(size=(n, 5))
        below = steps[:, [0, 0, 1]] + steps[:, 2:]
        intercept = (scale if "learned" in name else 0.7) * (rng.normal(size=(n, 1)) + below)
    if "branded" in name:
        intercept += scale * rng.normal(size=(n, 2))[:, BRAND]
    actions, y, x = log_for(case)
    codes = [T.actions.index(action) for action in actions]
    eta, at_context = intercept[:, codes], intercept
    if context_dim:
        feature = np.log if name == "curved" else np.asarray
        eta = eta + slope[:, codes] * feature(x[:, 0])
        at_context = intercept + slope * feature(context_for(case))
    if "clicks" in name:
        log_likelihood, expected = y * eta - np.logaddexp(0, eta), special.expit(at_context)
    elif name == "counts":
        log_likelihood, expected = y * eta - np.exp(eta), np.exp(at_context)
    elif "ratings" in name:
        above = [special.expit(eta - cutpoint) for cutpoint in (0.0, 2.5)]
        log_likelihood = np.log(np.where(y, above[0] - above[1], 1 - above[0]))
        expected = special.expit(at_context) + special.expit(at_context - 2.5)
    elif "scattered" in name:
        k, expected = rng.gamma(4.0, 2.0, (n, 1)), np.exp(at_context / 2)
        log_likelihood = stats.nbinom.logpmf(y, k, k / (k + np.exp(eta / 2)))
    else:
        noise = {"outliers": stats.t(4), "toy_family": stats.logistic}.get(name, stats.norm)
        log_likelihood, expected = noise.logpdf(y - eta), at_context
    log_weight = log_likelihood.sum(axis=1)
    keep = rng.choice(n, 100_000, p=special.softmax(log_weight))
    return expected[keep], special.logsumexp(log_weight) - np.log(n)


def tolerance(case):
    return TOLERANCE[CASES[case][2]] * (2 if "context" in case or "curved" in case else 1)


def assert_moments(case, mean, sd, slack=0.0):
    draws = reference(case)[0]
    assert np.abs((mean - draws.mean(0)) / draws.std(0)).max() < tolerance(case) + slack
    assert np.abs(sd / draws.std(0) - 1).max() < tolerance(case) + slack


def win_rates(draws):
    return np.bincount(draws.argmax(axis=1), minlength=3) / len(draws)


def test_it_says_which_engine_runs(case):
    engine = CASES[case][2]
    assert (prior(case).method, prior(case).is_exact) == (engine, engine == "exact")
    assert prior(case).explain().startswith(f"{engine}: ")
    assert ("rows_not_yet_refitted=0" in posterior(case).explain()) == (engine != "exact")
    assert "8 observations on 3 actions" in posterior(case).explain()


def test_moments_match_the_reference_and_never_change(case):
    x = context_for(case)
    mean, sd = posterior(case).mean(x), posterior(case).std(x)
    assert mean.dtype == sd.dtype == np.float64
    assert_moments(case, mean, sd)
    before = mean.copy()
    mean[:] = 0
    np.testing.assert_array_equal(posterior(case).mean(x), before)


def test_draws_are_joint_and_seeded(case):
    draws = posterior(case).sample(4000, context_for(case), seed=1)
    assert draws.shape == (4000, 3)
    assert_moments(case, draws.mean(0), draws.std(0), slack=4 / np.sqrt(4000))
    correlations = np.corrcoef(draws.T) - np.corrcoef(reference(case)[0].T)
    assert np.abs(correlations).max() < tolerance(case) + 4 / np.sqrt(4000)
    np.testing.assert_array_equal(draws, posterior(case).sample(4000, context_for(case), seed=1))
    assert posterior(case).sample(0, context_for(case)).shape == (0, 3)


def test_log_evidence_matches_or_is_refused(case):
    if CASES[case][2] in ("exact", "marginal", "ep"):
        assert posterior(case).log_evidence() == pytest.approx(reference(case)[1], abs=0.06)
        assert prior(case).log_evidence() == 0
    else:
        with pytest.raises(ValueError, match="no log evidence"):
            posterior(case).log_evidence()


def test_order_batching_and_weights_do_not_matter(case):
    actions, y, x = log_for(case)
    backwards = actions[::-1], y[::-1], None if x is None else x[::-1]
    halves = np.full(8, 0.5)
    twice = prior(case).condition(*backwards, weight=halves).condition(actions, y, x, weight=halves)
    is_deterministic = CASES[case][2] in ("exact", "ep") and "Learned" not in prior(case).explain()
    allowed = 1e-5 if is_deterministic else 1.5 * tolerance(case)
    at = context_for(case)
    assert np.abs((twice.mean(at) - posterior(case).mean(at)) / twice.std(at)).max() < allowed


@pytest.mark.slow
def test_sites_are_the_models_own(case):
    sites = posterior(case).sample_sites(2000, seed=0)
    features = (2,) if CASES[case][1] else ()
    assert sites["theta"].shape == (2000, 3, *features)
    assert sites["theta_z"].shape == sites["theta_nodes"].shape == (2000, 6, *features)
    assert ("scale" in sites) == ("learned" in CASES[case][0].__name__)
    assert "reward" not in sites
    if case in ("exact", "marginal", "gibbs", "nuts", "svi"):
        assert_moments(case, sites["theta"].mean(0), sites["theta"].std(0), 4 / np.sqrt(2000))


@pytest.mark.slow
def test_arviz_data_is_labelled(case):
    data = posterior(case).to_arviz()
    assert list(data.posterior["theta"].coords["action"].values) == list(T.actions)
    assert data.posterior.attrs["method"] == CASES[case][2]
    # R-hat is 1 for any independent draws, so the draws must also be those of the posterior.
    assert float(az.rhat(data, var_names=["theta"])["theta"].max()) < 1.02
    if context_for(case) is None:
        for chain in data.posterior["expected_reward"].values:
            assert_moments(case, chain.mean(0), chain.std(0), slack=5 / np.sqrt(len(chain)))
    assert hasattr(data, "sample_stats") or CASES[case][2] not in ("marginal", "nuts")


def test_summary_agrees_with_the_moments(case):
    table = posterior(case).summary(context_for(case))
    assert list(table.columns[:6]) == ["path", "depth", "is_action", "n", "mean", "std"]
    assert len(table) == (3 if CASES[case][2] in ("nuts", "svi") else 6)
    actions = table[table.is_action]
    assert [path[-1] for path in actions.path] == list(T.actions)
    np.testing.assert_allclose(actions.n, [4, 3, 1])
    np.testing.assert_allclose(actions["mean"], posterior(case).mean(context_for(case)))


def test_an_agent_that_learns_row_by_row_samples_the_posterior(case):
    agent, (actions, y, x), at = pb.HierTS(prior(case), seed=0), log_for(case), context_for(case)
    for i, action in enumerate(actions):
        agent.update(action, y[i], None if x is None else x[i])
    # A share of 4,000 choices has a standard error of 0.008, and one of 800 draws of 0.018. An
    # agent that ignored the rewards would be off by 0.13 or more.
    wanted, allowed = win_rates(reference(case)[0]), 0.06 if case in ("nuts", "svi") else 0.035
    assert np.abs(wanted - win_rates(prior(case).sample(4000, at, seed=0))).max() > 2 * allowed
    chosen = [agent.select(at) for _ in range(4000)]
    batch = agent.select_many(4000, None if at is None else np.tile(at, (4000, 1)))
    # One batch takes 64 sweeps of a chain, which leave a standard error of 0.02.
    for choices, limit in (chosen, allowed), (batch, 0.08 if "gibbs" in case else allowed):
        assert np.abs([choices.count(a) / 4000 for a in T.actions] - wanted).max() < limit
    assert np.abs(agent.propensities(at, draws=4000) - wanted).max() < allowed
    assert_moments(case, agent.posterior.mean(at), agent.posterior.std(at))
    learner = learner_of(agent)
    rough = learner.compiled.engine.refresh(learner.evidence.copy(), learner.player.state())
    assert_moments(case, *rough.moments(learner.compiled.checks.context(at)), slack=0.1)


def test_choices_respect_available_and_exclude(case):
    agent, at = pb.HierTS(posterior(case), seed=0), context_for(case)
    assert {agent.select(at, exclude=["a1"]) for _ in range(200)} == {"a2", "b1"}
    assert agent.select(at, available={"a1", "b1"}, exclude=("a1",)) == "b1"
    assert sorted(agent.rank(5, at)) == ["a1", "a2", "b1"]
    assert sorted(agent.rank(3, at, available=["b1", "a2", "a2"])) == ["a2", "b1"]
    assert agent.propensities(at, available=["a2"], draws=10).tolist() == [0, 1, 0]


def test_a_bad_row_changes_nothing(case):
    agent, twin = (pb.HierTS(posterior(case), seed=3) for _ in range(2))
    actions, y, x = log_for(case)
    with pytest.raises(ValueError, match="row 7"):
        agent.update(actions, np.append(y[:-1], np.nan), x)
    assert play(agent, case, 10) == play(twin, case, 10)


def test_an_agent_leaves_its_starting_posterior_alone(case):
    before = posterior(case).sample(5, context_for(case), seed=0)
    play(pb.HierTS(posterior(case), seed=0), case, 5)
    np.testing.assert_array_equal(before, posterior(case).sample(5, context_for(case), seed=0))
    assert "8 observations" in posterior(case).explain()


def test_decay_to_nothing_returns_to_the_prior(case):
    agent, at = pb.HierTS(posterior(case), seed=0), context_for(case)
    agent.decay(0.0)
    assert agent.select(at) in T.actions
    allowed = (
        5e-3 if "learned" in CASES[case][0].__name__ else 1e-9
    )  # another thinning of the draws
    np.testing.assert_allclose(agent.posterior.std(at), prior(case).std(at), rtol=allowed)


def test_migrating_to_the_same_prior_keeps_the_posterior(case):
    agent, at = pb.HierTS(posterior(case), seed=0), context_for(case)
    agent.migrate(prior(case))
    assert_moments(case, agent.posterior.mean(at), agent.posterior.std(at))


def test_play_resumes_unchanged_after_saving(case, tmp_path):
    agent = pb.HierTS(posterior(case), seed=0, refit_every=15)
    play(agent, case, 10)
    agent.save(tmp_path / "agent")
    loaded = pb.HierTS.load(tmp_path / "agent", model=CASES[case][0])
    assert loaded.explain() == agent.explain()
    assert play(loaded, case, 30, seed=1) == play(agent, case, 30, seed=1)


def test_a_revised_reward_counts_once(case):
    (actions, y, x), at = log_for(case), context_for(case)
    agent = pb.HierTS(prior(case).condition(actions, np.r_[0.0, y[1:]], x), seed=0)
    agent.revise(actions[0], 0.0, y[0], None if x is None else x[0])
    assert np.abs(agent.propensities(at) - win_rates(reference(case)[0])).max() < 0.06
    assert_moments(case, agent.posterior.mean(at), agent.posterior.std(at))


class Spy:
    def choose(self, belief, k):
        self.seen = belief.mean(), belief.std(), belief.quantile(0.9)
        self.draws = np.array([[belief.draw(), belief.draw(0.5)] for _ in range(4)])
        return belief.top(k)


def test_a_policy_sees_the_posterior_and_a_temperature_sharpens_choices(case):
    at, truth = context_for(case), reference(case)[0]
    agent, seen, draws = pb.HierTS(posterior(case), seed=0, policy=Spy()), [], []
    for _ in range(250):
        agent.select(at)
        seen.append(agent.policy.seen)
        draws.append(agent.policy.draws)
    (mean, sd, high), (whole, half) = np.swapaxes(seen, 0, 1), np.concatenate(draws).swapaxes(0, 1)
    total_sd = np.sqrt((sd**2).mean(0) + mean.var(0))  # over the blocks' draws of the scales
    assert_moments(case, mean.mean(0), total_sd, slack=0.15)
    assert_moments(case, whole.mean(0), whole.std(0), slack=0.2)
    assert (half.std(0) < 0.8 * whole.std(0)).all() and (high > mean).all()
    best = truth.mean(0).argmax()
    agent.policy = pb.policies.Thompson(0.3)
    assert agent.propensities(at, draws=1000)[best] > win_rates(truth)[best] + 0.1
    agent.policy = pb.policies.Greedy()
    assert agent.decide(at, k=2).actions[0] == T.actions[best]


def test_a_background_refit_counts_every_row_once(case):
    (actions, y, x), at = log_for(case), context_for(case)
    agent = pb.HierTS(prior(case), seed=0, refit_every=2, background=True)
    for i, action in enumerate(actions):
        agent.update(action, y[i], None if x is None else x[i])
        agent.select(at)
    learner_of(agent).wait()
    assert "8 observations" in agent.explain() and "Warning" not in agent.explain()
    assert np.abs(agent.propensities(at) - win_rates(reference(case)[0])).max() < 0.08
