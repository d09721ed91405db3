import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pgm_bandits as pb
from pgm_bandits.studies.offpolicy.intervals import mean_interval, ratio_interval
from tests.examples import T, prior

pytestmark = pytest.mark.filterwarnings("error::pgm_bandits.ApproximationWarning")

ESTIMATORS = ["ips", "snips", "doubly_robust", "replay"]
LOGGER = np.array([0.5, 0.3, 0.2])
LABELS = np.array(T.actions)


def log_of(means, n, seed=0, noise=None):
    rng = np.random.default_rng(seed)
    action = rng.choice(3, n, p=LOGGER)
    mean = np.array(means)[action]
    reward = rng.random(n) < mean if noise is None else rng.normal(mean, noise)
    return action, reward.astype(float), LOGGER[action]


def test_the_estimates_by_hand():
    result = pb.evaluate({"a": 0.8, "b": 0.2}, list("aabb"), [1, 0, 1, 1], [0.5, 0.5, 0.5, 0.25])
    assert result.ips.value == pytest.approx((1.6 + 0.4 + 0.8) / 4)
    assert result.snips.value == pytest.approx(2.8 / 4.4)
    assert result.ips.ess == pytest.approx(4.4**2 / (2 * 1.6**2 + 0.4**2 + 0.8**2))
    assert list(result.to_frame().index) == ["logged", *ESTIMATORS]


def test_when_the_target_is_the_logger_ips_is_the_mean_reward():
    action, reward, propensity = log_of([0.1, 0.2, 0.05], 500)
    result = pb.evaluate(LOGGER, action, reward, propensity)
    for estimate in (result.ips, result.snips, result.replay):
        assert estimate == pytest.approx(result.logged)
    assert result.ips.value == pytest.approx(reward.mean())


def test_an_item_that_was_never_logged_leaves_bounds_and_no_point():
    action, reward, propensity = log_of([0.26, 0.26, 0.26], 2000)
    with pytest.warns(pb.ApproximationWarning, match="overlap") as caught:
        result = pb.evaluate([0.2, 0.1, 0.1, 0.6], action, reward, propensity, actions=range(4))
    assert "60%" in result.warnings[0] and "such as 3" in result.warnings[0]
    assert [str(each.message) for each in caught] == list(result.warnings)
    for unseen_rate in (0.0, 1.0):
        truth = 0.4 * 0.26 + 0.6 * unseen_rate
        assert result.to_frame().loc[ESTIMATORS].eval(f"low < {truth} < high").all()
    assert result.to_frame().loc[ESTIMATORS, "value"].isna().all() and np.isnan(result.lift.value)
    assert result.logged.value == reward.mean() and "nan" not in str(result).lower()


def test_a_small_share_that_was_never_logged_is_allowed_for():
    """The mean weight is too noisy to show that 4% is missing."""
    action, reward, propensity = log_of([0, 0, 0], 400)
    target = [0.06, 0.1, 0.8, 0.04]
    with pytest.warns(pb.ApproximationWarning, match="about 4%"):
        result = pb.evaluate(target, action, reward, propensity)
    assert result.snips.value == 0 and result.snips.high > 0.04 + 0.01


def test_a_log_of_decide_without_a_floor_only_bounds_a_distant_policy():
    rng, tree = np.random.default_rng(0), pb.Hierarchy.balanced(10, 2)
    rates, tried = rng.beta(2, 6, 100), rng.integers(100, size=5000)
    start = pb.compile(pb.presets.clicks(tree, base_rate=0.25, scales=0.5), actions=tree)
    agent = pb.HierTS(start.condition(tried, rng.random(5000) < rates[tried]), seed=0)
    for _ in range(3):
        shown, chance = np.array([agent.decide() for _ in range(1000)])[:, :, 0].T
        click = rng.random(1000) < rates[shown := shown.astype(int)]
        with pytest.warns(pb.ApproximationWarning):
            result = pb.evaluate(np.full(100, 0.01), shown, click, chance)
        table, lift = result.to_frame().loc[ESTIMATORS], result.lift
        assert table["value"].isna().all() and table.eval(f"low < {rates.mean()} < high").all()
        assert np.isnan(lift.value) and lift.low < rates.mean() - rates[shown].mean() < lift.high


def test_no_overlap_at_all():
    with pytest.warns(pb.ApproximationWarning, match="overlap"):
        result = pb.evaluate([0, 1], [0] * 50, [0, 1] * 25, [1] * 50)
    assert np.isnan(result.snips.value) and result.snips[1:] == (0, 1, 0)
    assert (result.ips.low, result.ips.high) == (0, 1)


@pytest.mark.parametrize("bad", [0, 2, -0.1, np.nan])
def test_an_impossible_propensity_names_its_row(bad):
    with pytest.raises(ValueError, match=r"row 2: .*propensity"):
        pb.evaluate(LOGGER, [0, 1, 2], [0, 0, 1], [0.5, 0.3, bad])


def test_tiny_and_wrong_propensities_warn():
    action, reward, propensity = log_of([0.1, 0.2, 0.05], 500)
    with pytest.warns(pb.ApproximationWarning, match="average 2, not 1"):
        value, low, high, _ = pb.evaluate(LOGGER, action, reward, propensity / 2).ips
    assert np.isnan(value) and low < reward.mean() < high
    propensity[7] = 1e-6
    with pytest.warns(pb.ApproximationWarning) as caught:
        pb.evaluate(LOGGER, action, reward, propensity)
    said = " ".join(str(each.message) for each in caught)
    assert "too small to trust" in said and "count for only 1.0" in said


@pytest.mark.parametrize(
    ("target", "options", "problem"),
    [
        ([0.5, 0.4, 0.2], {}, "sum to 1"),
        ([[1, 0, 0], [2, -1, 0]], {}, "row 1"),
        ({"00": 0.5, "01": 0.5}, {}, "did you mean '00'"),
        (0.5, {}, "must be a HierTS"),
        (LOGGER, {"context": [[1], [2]]}, "a row of probabilities"),
        (LOGGER, {"learn": True}, "need an agent"),
        (LOGGER, {"position": [0, 1]}, "row 0: a position is a whole number from 1"),
        ([0.6, 0.2, 0.2], {"position": [1, 2]}, "no slate has one action in each of 2"),
        (LOGGER, {"slate": [7, 7]}, "row 1: .*a position of its own"),
        (LOGGER, {"available": [0, 1]}, "a collection of labels for each row"),
        (LOGGER, {"available": [[0], [0, 2]]}, "row 1: 1 was shown, but is not among"),
        (LOGGER, {"available": [[0], [1, 9]]}, "row 1: among the available: unknown action 9"),
        ([1, 0, 0], {"available": [None, [1, 2]]}, "row 1: the target gives no chance"),
        (LOGGER, {"level": 95}, "level"),
        (LOGGER, {"reward_model": "ridge"}, "must be a Posterior"),
    ],
)
def test_bad_arguments(target, options, problem):
    with pytest.raises(ValueError, match=problem):
        pb.evaluate(target, [0, 1], [0, 1], [0.5, 0.3], **options)


@given(st.integers(30, 3000), st.floats(0, 1))
def test_equal_weights_give_the_clopper_pearson_interval(n, share):
    k = round(share**3 * n)
    clicks = (np.arange(n) < k).astype(float)
    low, high = stats.binomtest(k, n).proportion_ci(0.95, "exact")
    for ours in (
        mean_interval(clicks, (0, 1), 0.95),
        ratio_interval(np.ones(n), clicks, (0, 1), 0.95),
    ):
        assert ours == pytest.approx((low, high), abs=0.02 * (high - low))


def test_the_interval_matches_sampling_the_dirichlet_weights():
    rng = np.random.default_rng(0)
    weight, reward = rng.lognormal(0, 1, 200), (rng.random(200) < 0.1).astype(float)
    shares = rng.dirichlet(np.ones(201), 20_000) * np.append(weight, weight.max())
    low, high = (
        np.quantile(shares @ np.append(reward, extreme) / shares.sum(axis=1), q)
        for extreme, q in [(0, 0.025), (1, 0.975)]
    )
    ours = ratio_interval(weight, reward, (0, 1), 0.95)
    assert ours == pytest.approx((low, high), abs=0.03 * (high - low))


@pytest.mark.parametrize(("means", "noise"), [([0.004, 0.002, 0.01], None), ([5, 6, 8], 2.0)])
def test_coverage_and_bias(means, noise):
    """About two clicks in a log; a normal interval covers under 60% there."""
    target, runs = np.array([0.05, 0.15, 0.8]), 100
    truth = target @ means
    with warnings.catch_warnings(action="ignore"):
        results = [pb.evaluate(target, *log_of(means, 400, s, noise), seed=s) for s in range(runs)]
    for name in ESTIMATORS:
        value, low, high, _ = np.array([getattr(result, name) for result in results]).T
        assert np.mean((low <= truth) & (truth <= high)) >= 0.95 - 2 * np.sqrt(0.05 * 0.95 / runs)
        value = value[~np.isnan(value)]  # one log in 1,000 looks incomplete by chance
        assert len(value) >= runs - 1
        assert abs(value.mean() - truth) < 3.5 * stats.sem(value)
        if noise:
            assert np.mean(high - low) < 1.6 * 3.92 * value.std()


def test_the_reward_model_never_scores_its_own_rows():
    """With a row per action, a model fitted on that row would pull its prediction toward it."""
    n, reward = 50, np.zeros(50)
    reward[0] = 1.0
    with pytest.warns(pb.ApproximationWarning):
        result = pb.evaluate(np.eye(n)[0], range(n), reward, np.full(n, 1 / n))
    # Row 0's fold predicts 0 and corrects by 1; the four other folds predict q for action 0.
    mean = 1 / 40
    assert result.doubly_robust.value == pytest.approx(1 + 0.8 * (mean + (1 - mean) / 6))


def test_an_agent_is_its_thompson_policy_and_is_left_alone():
    agent, twin = (pb.HierTS(prior().condition("a1", 4.0), seed=1) for _ in range(2))
    action, _, propensity = log_of([0, 0, 0], 4000)
    reward = np.array([1.0, 10.0, 100.0])[action]
    for options, chances in [({}, [0.694, 0.203, 0.103]), ({"exclude": ["b1"]}, [0.775, 0.225, 0])]:
        result = pb.evaluate(agent, LABELS[action], reward, propensity, **options)
        truth, (value, low, high, _) = np.dot(chances, [1, 10, 100]), result.doubly_robust
        assert value == pytest.approx(truth, abs=0.3) and low < truth < high
    pb.evaluate(agent, LABELS[action], reward, propensity, learn=True)
    assert agent.select_many(50) == twin.select_many(50)
    np.testing.assert_array_equal(agent.posterior.mean(), twin.posterior.mean())


def test_the_interval_counts_the_error_of_shared_draws():
    """With no noise the reward model is all but exact, and the draws' error is most of the rest."""
    action, _, propensity = log_of([0, 0, 0], 20_000)
    reward = np.array([0.0, 0.0, 5.0])[action]
    posterior = prior().condition("a1", 4.0)
    _, low, high, _ = pb.evaluate(
        posterior, LABELS[action], reward, propensity, draws=1
    ).doubly_robust
    assert high - low > 0.95 * 3.92 * 5 * np.sqrt(0.103 * 0.897 / 20_000)


def test_replay_can_learn():
    action, reward, propensity = log_of([0, 0, 3], 3000, noise=1.0)
    fixed, learning = (
        pb.evaluate(prior(), LABELS[action], reward, propensity, learn=learn).replay
        for learn in (False, True)
    )
    assert fixed.high < 1.5 and learning.value == pytest.approx(3, abs=0.2)
    assert learning.ess == pytest.approx(3000 * LOGGER.min(), rel=0.15)


@pytest.mark.parametrize("own_model", [False, True])
def test_a_contextual_target_needs_few_draws(own_model):
    rng, slopes = np.random.default_rng(0), np.array([2.0, -2.0, 0.0])
    x, action = rng.normal(size=(3000, 1)), rng.choice(3, 3000, p=LOGGER)
    reward = rng.normal(slopes[action] * x[:, 0])
    start = prior("exact-context")
    target = start.condition(LABELS[action[:2000]], reward[:2000], x[:2000])
    held_out = LABELS[action[2000:]], reward[2000:], LOGGER[action[2000:]], x[2000:]
    result = pb.evaluate(target, *held_out, draws=20, reward_model=start if own_model else None)
    truth, table = 2 * np.sqrt(2 / np.pi), result.to_frame().loc[ESTIMATORS]
    assert table.eval(f"low < {truth} < high").all()
    assert (table["high"] - table["low"]).idxmin() == "doubly_robust"
    with pytest.raises(ValueError, match="needs a context"):
        pb.evaluate(target, *held_out[:3])


@pytest.mark.parametrize(
    "case", ["exact", "ep", "ep-counts", "exact-context", "ep-context", "nuts"]
)
def test_a_target_that_has_learned_the_log_is_refused(case):
    action, reward, propensity = log_of([0.3, 0.5, 0.4], 60)
    x = np.linspace(0, 1, 60)[:, None] if "context" in case else None
    start = pb.HierTS(prior(case), refit_every=1000)
    start.update(LABELS[action[:3]], reward[:3], None if x is None else x[:3])
    with warnings.catch_warnings(action="ignore"):
        pb.evaluate(
            start,
            LABELS[action[3:]],
            reward[3:],
            propensity[3:],
            None if x is None else x[3:],
            draws=2,
        )
        start.update(LABELS[action[3:]], reward[3:], None if x is None else x[3:])
    with pytest.raises(ValueError, match="the target has learned from rows of this log"):
        pb.evaluate(start, LABELS[action], reward, propensity, x)


def test_a_part_of_the_log_or_more_than_it_is_recognised_but_not_a_log_like_it():
    rng, tree = np.random.default_rng(0), pb.Hierarchy.balanced(20, 2)
    start = pb.compile(pb.presets.clicks(tree, base_rate=0.2, scales=0.5), actions=tree)
    action, click = rng.integers(400, size=1500), rng.random(1500) < 0.2
    log = action[:1000], click[:1000], np.full(1000, 1 / 400)
    for rows in (slice(700), slice(1500)):
        with pytest.raises(ValueError, match="the target has learned"):
            pb.evaluate(start.condition(action[rows], click[rows]), *log)
    with pytest.raises(ValueError, match="reward_model= has learned"):
        pb.evaluate(start, *log, reward_model=start.condition(*log[:2]))
    pb.evaluate(start.condition(action[:1000], rng.permutation(click[:1000])), *log)


def test_a_frame_of_probabilities_brings_its_labels():
    target = pd.DataFrame({"x": [1.0, 0.0, 1.0, 0.0], "y": [0.0, 1.0, 0.0, 1.0]})
    assert pb.evaluate(target, list("xyyx"), [2, 4, 9, 9], [0.5] * 4).ips.value == 3


@pytest.mark.parametrize(("campaign", "items"), [("all", 80), ("men", 34), ("women", 46)])
def test_open_bandit_logs_recover_the_uniform_policys_click_rate(data_dir, campaign, items):
    log, uniform = (
        pd.read_csv(data_dir / "open_bandit" / f"{p}_{campaign}.csv") for p in ("bts", "random")
    )
    with pytest.warns(pb.ApproximationWarning) as caught:
        result = pb.evaluate(
            np.full(items, 1 / items), log.item_id, log.click, log.propensity_score
        )
    assert any("too small to trust" in str(each.message) for each in caught)
    table = result.to_frame().loc[ESTIMATORS]
    assert table.eval(f"low < {uniform.click.mean()} < high").all()
    assert (table["high"] > 2 * table["low"]).all()  # so few clicks settle little
