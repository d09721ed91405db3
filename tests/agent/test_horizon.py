"""How a horizon sets the temperature, and what that earns."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.agent import horizon, race
from pgm_bandits.engines.protocol import Outlook
from pgm_bandits.families.links import IDENTITY
from pgm_bandits.gaussian.choice import ANY, Choice, Values
from tests.examples import normal_on
from validation.regret import lead

TREE = pb.Hierarchy.balanced(40, 2)


@pytest.fixture(scope="module")
def prior():
    return pb.compile(normal_on(TREE, scale=[0.1, 0.5, 1.0], noise=3.0), actions=TREE)


def temperature(agent):
    agent.select()
    return float(re.search(r"temperature\s+of\s+([\d.]+)", agent.explain())[1])


def seen(agent):
    return int(re.search(r"with ([\d,]+) seen", agent.explain())[1].replace(",", ""))


def feed(agent, n):
    """Rewards that spend the horizon, and leave the race as it was."""
    agent.update([0] * n, np.random.default_rng(n).normal(-2, 3, n))


def test_it_earns_more_on_a_large_catalogue(prior):
    agents = [partial(pb.HierTS, horizon=1000), pb.HierTS]
    ours, plain = pb.simulate(prior, rounds=1000, runs=8, seed=0, agents=agents).regrets.values()
    assert lead(ours[:, -1], 0.8 * plain[:, -1]) > 2


def test_a_longer_horizon_explores_more_until_it_is_hierts(prior):
    found = [temperature(pb.HierTS(prior, horizon=n)) for n in (10, 1000, 10_000, 10**6)]
    assert 0 < found[0] < found[1] < found[2] < found[3] == 1
    assert pb.HierTS(prior, seed=0, horizon=10**6).rank(9) == pb.HierTS(prior, seed=0).rank(9)


def test_a_short_list_or_a_clear_leader_needs_no_cooling(prior):
    agent, few = pb.HierTS(prior, seed=0, horizon=1000), range(0, 400, 40)
    plain = pb.HierTS(prior, seed=0)
    assert agent.select_many(50, available=few) == plain.select_many(50, available=few)
    assert temperature(agent) < 0.6
    agent.update([7] * 50, np.linspace(8, 12, 50))
    assert temperature(agent) == 1


def test_it_cools_towards_the_horizon_and_warms_far_past_it(prior):
    agent, found = pb.HierTS(prior, horizon=10_000), []
    for n in 8000, 2000, 500_000, 1:
        found.append(temperature(agent))
        feed(agent, n)
    assert found[0] > found[1] + 0.1 and abs(found[2] - found[1]) < 0.1 and found[3] == 1


def test_a_warm_start_spends_none_of_it_but_a_saved_agent_counts(prior, tmp_path):
    agent = pb.HierTS(prior, horizon=1000)
    feed(agent, 50_000)
    assert temperature(agent) < 0.6 and seen(agent) == 0
    feed(agent, 5)
    assert seen(agent) == 5
    agent.horizon = 1000
    agent.save(tmp_path / "agent.npz")
    feed(loaded := pb.HierTS.load(tmp_path / "agent.npz"), 7)
    assert seen(loaded) == 7


def test_decay_shortens_it_to_what_is_remembered(prior):
    agent = pb.HierTS(prior, horizon=10**6)
    assert temperature(agent) == 1
    for n in range(95, 105):
        feed(agent, n)
        agent.decay(0.9)
    assert temperature(agent) == pytest.approx(
        temperature(pb.HierTS(prior, horizon=1000)), abs=0.05
    )


@pytest.mark.parametrize("way", ["rows", "batch", "frame", "condition"])
def test_rewards_that_keep_hitting_one_top_have_a_ceiling(prior, way, tmp_path):
    agent = pb.HierTS(prior, horizon=10**6)
    log = pd.DataFrame({"a": range(0, 1600, 40), "r": np.linspace(-5, 5, 40).clip(max=2)})
    if way == "condition":
        agent = pb.HierTS(prior.condition(log.a, log.r), horizon=10**6)
    if way == "frame":
        agent.update_frame(log, action="a", reward="r")
    for rows in {"rows": zip(log.a, log.r, strict=True), "batch": [(log.a, log.r)]}.get(way, ()):
        agent.update(*rows)
    agent.save(tmp_path / "agent.npz")
    agent = pb.HierTS.load(tmp_path / "agent.npz")
    assert temperature(agent) == 0.4
    agent.update([1] * 30, np.linspace(-3, 3, 30))
    assert temperature(agent) == 1


def test_the_zeros_with_which_revenue_begins_are_no_ceiling(prior):
    agent = pb.HierTS(prior, horizon=10**6)
    agent.update([0, 1, 2, 3], [0.0] * 4)
    assert temperature(agent) == 1


def test_weighted_rows_spend_the_same_by_any_route(prior):
    log = pd.DataFrame({"a": range(10), "r": np.linspace(0, 1, 10), "w": 100.0})
    by_rows, by_frame = (pb.HierTS(prior, horizon=5000) for _ in range(2))
    by_rows.select(), by_frame.select()
    by_rows.update(log.a, log.r, weight=log.w)
    by_frame.update_frame(log, action="a", reward="r", weight="w")
    assert seen(by_rows) == seen(by_frame) == 10


def test_an_automatic_horizon_grows_with_the_agents_life(prior, tmp_path):
    agent = pb.HierTS(prior, horizon="auto")
    young = temperature(agent)
    agent.save(tmp_path / "agent.npz")
    feed(agent := pb.HierTS.load(tmp_path / "agent.npz"), 500_000)
    assert agent.horizon == "auto" and young < 0.7 and temperature(agent) == 1
    with pytest.raises(ValueError, match='"auto" or None'):
        agent.horizon = "long"


def test_it_goes_under_the_usual_floor_only_where_few_actions_can_be_tested():
    """A reward at the ceiling is in reach, so the floor alone sets the temperature."""
    outlook = Outlook(np.zeros(1000), np.ones(1000), np.full(1000, 3.0))
    found = [race.affordable_temperature(outlook, ANY, left, 0.1) for left in (740, 10**5)]
    assert found == pytest.approx([0.15 * 1.96, 0.4], abs=1e-3)  # one in 3 + 740 / 2 / 10


def test_the_temperature_is_worked_out_rarely(prior, monkeypatch):
    calls = []
    monkeypatch.setattr(horizon, "affordable_temperature", lambda *_: calls.append(1) or 0.5)
    pb.simulate(prior, rounds=3000, runs=1, agents=partial(pb.HierTS, horizon=3000))
    assert 10 < len(calls) < 30


def test_a_sample_stands_for_a_large_catalogue(monkeypatch):
    rng = np.random.default_rng(0)
    outlook = Outlook(rng.normal(size=50_000), rng.uniform(0.5, 1, 50_000), np.ones(50_000))
    thinned = race.affordable_temperature(outlook, ANY, 500, np.inf)
    monkeypatch.setattr(race, "_OTHERS", 10**6)
    whole = race.affordable_temperature(outlook, ANY, 500, np.inf)
    assert 0.5 < whole < 0.95 and thinned == pytest.approx(whole, abs=0.02)


@pytest.mark.filterwarnings("error")
@given(st.integers(0, 999), st.integers(1, 2000), st.integers(-60, 60), st.integers(0, 2))
def test_any_outlook_gives_a_temperature_that_ignores_units(seed, n, power, link):
    rng = np.random.default_rng(seed)
    mean, sd, noise, values = rng.normal(size=(4, n)) * (rng.random((4, n)) < 0.8)
    choice = Choice(values=Values(values, link) if seed % 2 else None)

    def at(unit):
        outlook = Outlook(unit * mean, unit * np.abs(sd), unit * (0.1 + np.abs(noise)), link)
        return race.affordable_temperature(outlook, choice, 100.0, 3 * unit)

    assert 0.06 <= at(1.0) <= 1
    if link == IDENTITY:  # logits and logs have no units to change
        assert at(2.0**power) == pytest.approx(at(1.0))
