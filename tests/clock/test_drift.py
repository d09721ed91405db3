"""What a clock is for, through the public methods."""

import copy

import numpy as np
import pandas as pd
import pytest

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
from validation.clock import study
from validation.clock.tables import Ours, Table, regret

TREE = pb.Hierarchy.from_paths([(f"c{i // 3}", f"i{i}") for i in range(6)])


def compiled(preset="clicks", period=1, **settings):
    return pb.compile(getattr(pb.presets, preset)(TREE, **settings), actions=TREE, period=period)


@pytest.fixture(scope="module")
def clicks():
    return compiled(base_rate=0.1)


@pytest.fixture(scope="module")
def season(clicks):
    """i0 leads for 20 periods. In the last three it is i1's turn."""
    period, rates = np.repeat(np.arange(23), 6), np.tile([0.2, 0.1, 0.1, 0.1, 0.1, 0.1], (23, 1))
    rng = np.random.default_rng(0)
    rates[20:, :2] = 0.1, 0.25
    rates *= np.exp(rng.normal(0, 0.03, rates.shape))
    wins = rng.binomial(5000, rates.ravel())
    return clicks.condition(list(TREE.actions) * 23, wins, trials=[5000] * 138, time=period)


def test_questions_follow_the_time(season):
    assert [season.best(time=t).label.iloc[0] for t in (10, 22, None)] == ["i0", "i1", "i1"]
    np.testing.assert_array_equal(season.mean(), season.mean(time=23))
    assert (season.std(time=22) < season.std()).all() and (season.std() < season.std(time=60)).all()
    found = season.predict("i1", time=[10, 22])["mean"]
    np.testing.assert_allclose(found, [season.mean(time=10)[1], season.mean(time=22)[1]])
    np.testing.assert_allclose(found, [0.1, 0.25], rtol=0.1)


def test_summary_and_explain_tell_what_moves_from_what_lasts(season):
    rows = season.summary(time=22).set_index("label")
    assert rows.lasting["i1"] < 0.8 * rows["mean"]["i1"] and rows.lasting["i0"] > rows["mean"]["i0"]
    assert "half of a move is gone after" in " ".join(season.explain().split())
    assert (season.method, season.is_exact) == ("ep", False)


def test_an_agent_chooses_for_the_time(season):
    agent = pb.HierTS(season, seed=0)
    assert set(agent.select_many(200)) == {"i1"}
    assert agent.select(time=10) == agent.rank(2, time=10)[0] == "i0"
    assert agent.propensities(time=10, draws=200).argmax() == 0
    assert agent.decide().actions == ["i1"]
    assert len(set(agent.select_many(500, time=200))) > 2


def test_late_rows_reach_the_next_choice(season):
    agent = pb.HierTS(season, seed=0)
    assert agent.select(time=24) == "i1"
    agent.update(["i1", "i4"], [250, 2500], trials=[5000, 5000], time=23)
    assert agent.select_many(100, time=24).count("i4") > 90


@pytest.mark.slow
def test_equal_ads_have_no_winner():
    assert study.false_winners(0.2, logs=6) == 0


def test_a_new_item_is_judged_at_its_own_time():
    assert study.newcomer_chance() > 0.9


def test_a_newcomer_starts_from_its_category_at_todays_level(clicks):
    period = np.repeat(np.arange(20), 5)
    wins = np.random.default_rng(0).binomial(5000, np.where(period < 12, 0.2, 0.05))
    posterior = clicks.condition(
        list(TREE.actions[:5]) * 20, wins, trials=[5000] * 100, time=period
    )
    assert posterior.mean()[5] == pytest.approx(0.05, rel=0.25)
    assert posterior.predict(under="c1")["mean"].item() == pytest.approx(0.05, rel=0.25)


def formula_log(family, n=1500):
    """In the last two of ten periods, i4 earns far more. The segment b always does."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"item": rng.choice(TREE.actions, n), "day": rng.integers(10, size=n)})
    log["segment"] = rng.choice(["a", "b"], n)
    eta = (
        2.0 * ((log.item == "i4") & (log.day > 7)) + 0.8 * (log.item == "i0") + (log.segment == "b")
    )
    spent = rng.random(n) < 1 / (1 + np.exp(1 - eta))
    rewards = {
        "gaussian": 100 * rng.normal(eta),
        "clicks": spent,
        "amounts": spent * rng.gamma(2, 10, n),
        "negative_binomial": rng.poisson(np.exp(eta) * rng.gamma(4, 1 / 4, n)),
    }
    return log.assign(y=rewards[family])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "terms"),
    [
        ("gaussian", " + segment"),
        ("clicks", " + (1 | segment) + (1 | item:segment)"),
        ("amounts", ""),
        ("amounts", " + segment"),
        ("negative_binomial", ""),
    ],
)
def test_families_and_segments_learn_play_and_are_saved(family, terms, tmp_path):
    log, context = formula_log(family), {"segment": "b"} if terms else None
    prior = pb.from_formula(f"y ~ (1 | item){terms}", log, action="item", family=family, period=1)
    posterior = prior.condition_frame(log, action="item", reward="y", time="day")
    means = [posterior.mean(context, time=t) for t in (4, 9)]
    assert prior.actions[means[0].argmax()] != "i4" == prior.actions[means[1].argmax()]
    if terms:
        assert (posterior.mean({"segment": "a"}) < posterior.mean(context)).all()
        assert posterior.check(log, action="item", reward="y", time="day").warnings == ()

    def play(agent, rows):
        found = []
        for row in rows.itertuples():
            found.append(agent.select(context, time=9 + row.Index // 40))
            agent.update(row.item, row.y, context, time=9 + row.Index // 50)
        return found

    agent = pb.HierTS(posterior, seed=0, horizon="auto")
    play(agent, log[:30])
    agent.revise(log.item[0], log.y[0], log.y.max(), context, time=9)
    agent.save(tmp_path / "state.npz")
    twins = agent, copy.deepcopy(agent), pb.HierTS.load(tmp_path / "state.npz")
    first, *others = (play(twin, log[30:70]) for twin in twins)
    assert others == [first, first]


def test_a_regression_keeps_one_block_for_each_action_and_period():
    rng, tree = np.random.default_rng(0), TREE
    prior = pb.compile(pb.presets.gaussian(tree), actions=tree, context_dim=1, period=1)
    action, period, x = (
        rng.integers(6, size=3000),
        rng.integers(5, size=3000),
        rng.normal(size=3000),
    )
    reward = rng.normal(0.7 * x + 0.5 * period, 0.5)
    posterior = prior.condition(np.array(tree.actions)[action], reward, x[:, None], time=period)
    assert learner_of(pb.HierTS(posterior)).evidence.n_cells == 30
    np.testing.assert_allclose(posterior.mean([2.0], time=3), 1.4 + 1.5, atol=0.2)


def test_migration_adds_changes_and_removes_a_clock(season):
    agent = pb.HierTS(season, seed=0)
    agent.migrate(compiled(period=2, base_rate=0.1))
    assert agent.select(time=22) == "i1"
    agent.migrate(compiled(period=None, base_rate=0.1))
    assert agent.select() == "i0"
    agent.migrate(compiled(period="1d", base_rate=0.1))
    assert agent.select(time="2024-05-31") == "i0"
    assert agent.posterior.summary().n[0] == 138 * 5000


def test_rows_without_a_time_go_in_the_latest_period(season):
    given, default = (season.condition("i2", 900, trials=1000, time=t) for t in (22, None))
    np.testing.assert_array_equal(given.mean(), default.mean())


def test_misuse_is_refused(clicks):
    still = pb.HierTS(compiled(period=None))
    for call in (lambda: still.select(time=1), lambda: still.update("i0", 1, time=1)):
        with pytest.raises(ValueError, match="has no clock"):
            call()
    with pytest.raises(ValueError, match="time has 1 values, and needs 2"):
        clicks.condition(["i0", "i1"], [0, 1], time=[1])
    with pytest.raises(ValueError, match="one time here"):
        clicks.mean(time=[1, 2])
    with pytest.raises(ValueError, match="a clock needs a predictor"):
        pb.compile(pb.presets.clicks(TREE), actions=TREE, period=1, method="nuts")
    with pytest.raises(pb.NotExactError, match="clock's sizes are learned"):
        model = pb.presets.gaussian(TREE, scales=1.0, noise=1.0)
        pb.compile(model, actions=TREE, period=1, method="exact")


def test_simulate_plays_a_world_that_drifts(season):
    still = compiled(period=None, base_rate=0.1)
    agents = {"clock": pb.HierTS, "stuck": lambda prior, seed: Stuck()}
    result = pb.simulate(
        season, rounds=600, runs=8, seed=0, agents=agents, per_period=100, workers=1
    )
    steps = np.diff(result.regrets["stuck"], prepend=0).reshape(8, 6, 100)
    assert np.ptp(steps, axis=2).max() < 1e-12 < np.ptp(steps[:, :, 0], axis=1).min()
    assert result.regrets["clock"][:, -1].mean() < 0.7 * result.regrets["stuck"][:, -1].mean()
    assert pb.simulate(still, truth=season, rounds=50, runs=2, workers=1).regret.shape == (2, 50)


class Stuck:
    def select(self):
        return "i5"

    def update(self, action, reward):
        pass


@pytest.mark.slow
def test_on_real_routes_it_predicts_and_earns(data_dir):
    table = Table.read(data_dir / "drift" / "routes.csv")
    assert study.coverage(table, True, [3, 6]).min() > 0.82
    assert regret(table, lambda seed: Ours(table.prior(1), seed), 20_000, 0) < 0.2
