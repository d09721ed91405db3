"""Windows, rewards and forgetting, against `condition` on the rows that each should leave."""

import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.service import Replica, journal, records
from tests.service.servers import until
from tests.service.shops import PRIORS, SILENT, TABLES, TREE, assert_same, counted, on_both


@on_both
def test_a_decision_is_learned_when_its_window_closes_and_can_be_revised(state, wait, replica):
    first, second = (replica(state(name=name), window=60, **SILENT) for name in "ab")
    prior, decision = PRIORS["gaussian"](), first.decide()
    first.decide()  # which gets no reward
    for value in 5.0, 2.0, 2.0:
        second.reward(decision["id"], value)
    wait(59)
    assert counted(first) == 0 and first.export().empty
    wait(1)
    for value in 2.0, 7.0, 7.0, -1.0:
        second.reward(decision["id"], value)
        for each in first, second:
            assert_same(each.posterior, prior.condition(decision["actions"], [value]))
    assert first.export()["reward"].tolist() == [-1.0]
    assert first.health()["model"].endswith(".3")  # the repeats made no lesson


@pytest.mark.parametrize(("kind", "default", "learned"), [("clicks", None, 0), ("gaussian", 3, 3)])
def test_a_window_closes_with_no_traffic(state, wait, replica, kind, default, learned):
    ours = replica(state(kind), window=60, default_reward=default)
    actions = ours.decide(k=2, id="x")["actions"]
    ours.reward("x", 1, actions[1])
    wait(60)
    until(lambda: ours.health()["model"].endswith(".1"))
    assert ours.health()["seconds_behind"] == 0
    assert_same(ours.posterior, PRIORS[kind]().condition(actions, [learned, 1]))


def test_a_reward_that_first_comes_after_the_window_counts(state, replica):
    ours = replica(state(), window=0, **SILENT)
    actions = ours.decide(id="x")["actions"]
    assert counted(ours) == 0
    ours.reward("x", 4)
    assert_same(ours.posterior, PRIORS["gaussian"]().condition(actions, [4]))


def test_health_says_how_long_a_closed_window_has_waited(state, wait, replica):
    ours = replica(state("clicks"), window=60)
    with ours._keeper.lock:
        ours.decide()
        wait(100)
        assert ours.health()["seconds_behind"] == 40
        assert counted(replica(state("clicks", "other"))) == 1
        wait(7)
        assert ours.health()["seconds_behind"] == 7


@on_both
def test_a_retry_gets_the_first_answer(state, replica):
    first, second = (replica(state(name=name), window=0, default_reward=0) for name in "ab")
    odd = "'; DROP TABLE pgm_decisions; -- %s :id é"
    asked = {"id": odd, "k": 2, "exclude": ["gone", 7], "values": [1, 2, 3, 4]}
    answer, again, other = first.decide_many([asked, asked, asked | {"k": 3}])
    assert isinstance(other, ValueError) and "another request" in str(other)
    alike = {"exclude": {"7", "gone"}, "values": np.arange(1.0, 5.0), "ignore_unknown": False}
    assert answer == again == second.decide(**asked | alike)
    # Nor does it matter that the request could not be served now.
    second._keeper.current().agent.retire(TREE.actions)
    assert second.decide(**asked) == answer
    assert counted(second) == 2 and set(second.export()["id"]) == {odd}


def test_replicas_have_streams_of_their_own(state, replica):
    path = state()
    first, second = (replica(path, **SILENT).decide_many([{"k": 4}] * 12) for _ in range(2))
    assert [x["actions"] for x in first] != [x["actions"] for x in second]


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_decision_that_commits_late_is_not_skipped(state, replica, sql):
    ours = replica(state(), window=0, default_reward=1)
    with sql.writing() as slow:
        row = {"id": "0", "model": "", "contexts": [{}], "actions": ["hp-1"], "propensities": [1]}
        slow.execute(
            TABLES.decisions.insert().values(time=sql.now, due=sql.now, rewards=[9], **row)
        )
        later = ours.decide()["actions"]
        assert counted(ours) == 1
    assert_same(ours.posterior, PRIORS["gaussian"]().condition(["hp-1", *later], [9, 1]))


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_reward_that_commits_while_the_window_closes_is_not_lost(state, wait, replica):
    ours = replica(state(), window=60, default_reward=0)
    actions = ours.decide(id="x")["actions"]

    def slowly(records):
        records["x"]["rewards"][0] = 5.0
        wait(60)
        assert counted(ours) == 0

    ours._journal.reward(["x"], slowly)
    assert_same(ours.posterior, PRIORS["gaussian"]().condition(actions, [5]))


@pytest.mark.parametrize(
    ("kind", "context", "rows"),
    [
        ("slopes", np.array([1.0, 2.0]), [[1, 2], [1, 2]]),
        ("slopes", [[1, 2], [3, 4]], [[1, 2], [3, 4]]),
        ("slopes", {"context_1": [2, 4], "context_0": 1}, [[1, 2], [1, 4]]),
        ("segments", {"country": "n\0w", "slot": ["top", "side"], "more": 1}, None),
        ("segments", [{"country": None, "slot": x} for x in ("top", "side")], None),
    ],
)
def test_each_place_is_learned_with_its_context(state, replica, kind, context, rows):
    ours = replica(state(kind), window=0, default_reward=1)
    actions = ours.decide(context, k=2, id="x")["actions"]
    assert ours.posterior and ours.reward("x", 6, actions[1])["action"] == actions[1]
    wanted = PRIORS[kind]().condition(
        actions, [1, 6], rows or {"country": None, "slot": ["top", "side"]}
    )
    asked = [0.5, 1.0] if rows else {"country": "de", "slot": "side"}
    assert_same(ours.posterior, wanted, asked)
    log, fields = ours.export(), ["context_0", "context_1"] if rows else ["country", "slot"]
    assert [*log] == ["id", "time", "action", "position", "propensity", "reward", *fields]
    assert log["position"].tolist() == [1, 2]
    again = PRIORS[kind]().condition(log["action"], log["reward"], log[fields])
    assert_same(again, wanted, asked)


def test_a_formula_is_served_with_a_country_that_it_never_saw(state, replica):
    ours, context = replica(state("formula"), window=0), {"price": 2.5, "country": "pl"}
    actions = ours.decide(context, k=2, id="x")["actions"]
    ours.reward("x", 1, actions[0])
    assert_same(ours.posterior, PRIORS["formula"]().condition(actions, [1, 0], context), context)


@pytest.mark.slow
def test_each_new_level_gets_its_own_effect_and_keeps_it_after_a_restart(state, database):
    path, rows = state("formula"), []
    for countries in ["pl", "es"], ["it", "pl"]:
        with Replica(path, database, window=0) as ours:
            for country, _ in product(countries, range(15)):
                decision = ours.decide({"price": 2.5, "country": country}, available=["a"])
                rows.append(("a", 2.5, country, int(country == "pl")))
                ours.reward(decision["id"], rows[-1][-1])
    log = pd.DataFrame(rows, columns=["sku", "price", "country", "click"])
    wanted = PRIORS["formula"]().condition(log.sku, log.click, log[["price", "country"]])
    with Replica(path, database) as ours:
        means = {}
        for country in "pl", "es", "it", "still to come":
            context = {"price": 2.5, "country": country}
            means[country] = ours.posterior.mean(context)[0]
            assert means[country] == pytest.approx(wanted.mean(context)[0], abs=0.02)
            if country == "pl":  # and so it is for the running fit, which chooses
                learner = learner_of(ours._keeper.current().agent)
                assert learner.player.moments(learner.compiled.checks.context(context))[0][0] > 0.8
    assert means["pl"] - 0.3 > means["still to come"] > max(means["es"], means["it"]) + 0.1


@pytest.mark.filterwarnings("error")
def test_getting_ready_teaches_nothing_and_warns_of_nothing(replica, tmp_path):
    model = pb.presets.gaussian(TREE, centre=1000, scales=1.0, noise=1.0)
    pb.HierTS(pb.compile(model, actions=TREE)).save(tmp_path / "dear")
    assert counted(replica(tmp_path / "dear", **SILENT)) == 0


def test_text_names_numbered_actions(state, replica):
    ours = replica(state("numbered"), **SILENT)
    assert ours.decide(values={"1": 2.0}, available=["1"], id="x")["actions"] == [1]
    assert ours.decide(exclude=["0", 1, "2", "gone"])["actions"] == [3]
    assert ours.reward("x", 1, "1")["action"] == 1


STEPS = st.lists(
    st.tuples(
        st.sampled_from(["decide", "decide", "reward", "reward", "wait", "look", "restart"]),
        st.integers(0, 40),
        st.integers(-5, 5),
    ),
    min_size=15,
    max_size=30,
)


@pytest.mark.slow
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(STEPS, st.sampled_from([None, 0.5]))
def test_any_history_leaves_rows_weighed_by_their_age(
    state, wait, sql, database, monkeypatch, steps, default
):
    monkeypatch.setattr(journal, "PAGE", 2)
    monkeypatch.setattr(records, "PAGE", 2)
    TABLES.all.drop_all(sql._engine)
    path, now, rows = state(), 0, []
    ours = Replica(
        path, database, window=20, default_reward=default or "none", half_life=32, period="none"
    )
    try:
        for step, n, value in [*steps, ("wait", 20, 0)]:
            if step == "decide":
                rows.append([now, ours.decide(id=str(len(rows)))["actions"][0], default])
            elif step == "reward" and rows:
                rows[n % len(rows)][2] = ours.reward(str(n % len(rows)), value)["reward"]
            elif step == "look":
                counted(ours)
            elif step in ("wait", "restart"):
                if step == "restart":
                    ours.close()
                wait(n)
                now += n
                if step == "restart":
                    ours = Replica(path, database, window=20, period="none")
        wanted = PRIORS["gaussian"]()
        for time, action, reward in (rows := [row for row in rows if row[2] is not None]):
            wanted = wanted.condition(action, reward, weight=2 ** ((time - now) / 32))
        assert_same(ours.posterior, wanted)
        assert len(ours.export()) == len(rows)
    finally:
        ours.close()


def test_a_new_half_life_holds_from_then_on_for_every_replica(state, wait, replica, tmp_path):
    prior = PRIORS["gaussian"]()
    pb.HierTS(prior.condition("tv-1", 8.0)).save(tmp_path / "fitted")
    ours = replica(tmp_path / "fitted", window=0, default_reward=0, half_life=16)
    wait(16)
    ours.decide(id="x", available=["hp-1"])
    for half_life in 64, math.inf:
        wait(32)
        counted(ours)
        replica(state(), half_life=half_life)
    wait(1000)
    ours.reward("x", 3)
    wanted = prior.condition(["tv-1", "hp-1"], [8, 3], weight=[2**-3.5, 2**-2.5])
    assert_same(ours.posterior, wanted)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("gaussian", {"window": -1}, "window must be from 0"),
        ("gaussian", {"half_life": 0}, "half_life must be from 1"),
        ("gaussian", {"default_reward": math.nan}, "default_reward must be finite"),
        ("gaussian", {"default_reward": "zero"}, 'a number or "none"'),
        ("gaussian", {}, "Pass --default-reward 0 .* or --default-reward none"),
        ("clicks", {"default_reward": 1}, "no reward means 0"),
        ("gaussian", {"database": "mysql://a:hunter2@127.0.0.1/b"}, "must be given as"),
        ("gaussian", {"database": "a:hunter2"}, "must be given as"),
    ],
)
def test_bad_settings_leave_no_journal(state, tmp_path, kind, settings, message):
    with pytest.raises(ValueError, match=message) as caught:
        Replica(state(kind), **settings)
    assert "hunter2" not in str(caught.value) and not [*tmp_path.glob("*.sqlite*")]
