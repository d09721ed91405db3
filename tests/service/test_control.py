"""The control group, the gain over it, and the answers that units keep."""

import json
from itertools import count

import numpy as np
import pandas as pd
import pytest

import pgm_bandits as pb
from pgm_bandits.agent.hierts import state_of
from pgm_bandits.gaussian.scalar import chances as kernels
from pgm_bandits.service import Replica, gain
from pgm_bandits.service.control import Assignment, choose
from tests.service.shops import (
    AT_ONCE,
    PRIORS,
    SILENT,
    TREE,
    assert_same,
    counted,
    gaussian,
    on_both,
    run,
)
from validation.gain import ever_wrong, looks


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    """A journal's name draws the lots, and each replica has a stream of its own."""
    numbers, seeds = count(), count()
    monkeypatch.setattr("secrets.randbits", lambda _: next(seeds))
    monkeypatch.setattr("pgm_bandits.service.schema.new_mark", lambda: str(next(numbers)))


def groups(ours, n=400, **asked):
    answers = ours.decide_many([{"unit": unit, **asked} for unit in range(n)])
    return np.array([each["group"] == "control" for each in answers]), answers


def test_the_same_units_get_their_baseline_on_every_replica(state, replica):
    first, second = (replica(state(name=name), holdout=0.25, **AT_ONCE) for name in "ab")
    asked = {"k": 2, "baseline": ["tv-1", "not in the model"], "under": "audio"}
    is_control, answers = groups(first, **asked)
    assert is_control.mean() == pytest.approx(0.25, abs=5 * np.sqrt(0.25 * 0.75 / 400))
    assert [x["actions"] == asked["baseline"] for x in answers] == is_control.tolist()
    assert (groups(second)[0] == is_control).all()
    assert second.decide(unit=str(is_control.argmax()))["group"] == "control"
    assert groups(replica(state(), holdout=0.5, **AT_ONCE))[0][is_control].all()
    assert "group" not in replica(state()).decide(unit=1, baseline=["tv-1"])
    log = first.export()
    assert (log["group"] == "control").sum() > 3 * is_control.sum() and log["unit"].nunique() == 400
    log = log[log["action"].isin(TREE.actions)]  # the model learns from both groups
    assert_same(first.posterior, PRIORS["gaussian"]().condition(log["action"], log["reward"]))


def test_a_trial_run_changes_nothing_for_visitors(state, replica):
    ours = replica(state(), holdout=1, **AT_ONCE)
    ours.edit(retire=["tv-1"])
    answer = ours.decide(id="x", k=3, unit="u", baseline=["tv-1", "hp-2"])
    served = {"actions": ["tv-1", "hp-2"], "propensities": [1, 1], "group": "control"}
    assert answer == {"id": "x"} | served
    assert replica(state()).decide(id="x", k=3, unit="u", baseline=["tv-1", "hp-2"]) == answer
    with pytest.raises(ValueError, match="another request"):
        ours.decide(id="x", k=3, unit="u", baseline=["hp-2", "tv-1"])
    found = ours.gain()
    assert found["control"] == {"decisions": 1, "reward": 2} and counted(ours) == 2
    assert found["lift"] == found["difference"] == dict.fromkeys(["value", "low", "high"])


@pytest.mark.parametrize("baseline", [None, ["hp-2", "tv-1"]])
def test_the_chances_cover_the_lottery_between_the_groups(tmp_path, replica, baseline):
    posterior = PRIORS["gaussian"]().condition(["hp-1"] * 2, [2.0] * 2)
    pb.HierTS(posterior, floor=0.3).save(tmp_path / "sure")
    is_control, answers = groups(
        replica(tmp_path / "sure", holdout=0.4, **SILENT), 2000, k=2, baseline=baseline
    )
    served, chances = (np.array([x[key] for x in answers]) for key in ("actions", "propensities"))
    for action in TREE.actions:  # only true chances give weights of 1
        weights = (served == action) / chances
        assert (abs(weights.mean(axis=0) - 1) < 5 * weights.std(axis=0) / np.sqrt(2000)).all()
        if baseline is None:
            shares = (served[is_control] == action).mean(axis=0)
            assert shares == pytest.approx(0.25, abs=5 * np.sqrt(3 / 16 / is_control.sum()))


def test_a_bad_request_fails_in_either_group(state, replica):
    ours = replica(state(), holdout=0.5, **AT_ONCE)
    for asked, named in [
        ({"baseline": ["hp-1", "hp-2"]}, "baseline: "),
        ({"baseline": "hp-1"}, "baseline: "),
        ({"baseline": ["hp-1", "hp-1"], "k": 2}, "baseline: "),
        ({"baseline": ["hp-1"], "available": []}, "no action is available"),
        ({"unit": 1.5}, "unit: "),
    ]:
        outcomes = ours.decide_many([{"unit": unit} | asked for unit in range(30)])
        assert all(isinstance(each, ValueError) and named in str(each) for each in outcomes)
    assert counted(ours) == 0


@on_both
def test_the_gain_is_that_of_the_export_whatever_comes_late_or_is_pruned(
    state, database, wait, monkeypatch, capsys
):
    path, rng = state(), np.random.default_rng(0)
    for share, level in (0.5, 1), (0.1, 3):  # a pooled comparison would credit the model with this
        with Replica(path, database, window=60, default_reward=0, holdout=share) as ours:
            calls = [{"unit": i % 300, "k": 2, "baseline": ["tv-1"]} for i in range(600)]
            answers = ours.decide_many(calls)
            for _ in "in time", "late":
                ours.reward_many(
                    [
                        {
                            "id": x["id"],
                            "action": x["actions"][0],
                            "reward": reward + (x["group"] == "model") / 2,
                        }
                        for x, reward in zip(answers, rng.normal(level, 0.3, 600), strict=True)
                    ]
                )
                wait(60)
                found, log = ours.gain(), ours.export()
    totals = log.groupby(["time", "group", "id"])["reward"].sum()
    means = totals.groupby(["time", "group"]).mean().groupby("group").mean()
    assert found["difference"]["value"] == pytest.approx(means["model"] - means["control"])
    assert found["lift"]["value"] == pytest.approx(means["model"] / means["control"] - 1)
    assert found["model"]["decisions"] + found["control"]["decisions"] == 1200
    assert 0.3 < found["difference"]["low"] < 0.5 < found["difference"]["high"] < 0.7
    assert 0.15 < found["lift"]["low"] < 0.25 < found["lift"]["high"] < 0.4
    monkeypatch.setenv("PGM_BANDITS_DATABASE", database)
    assert run("prune", path, "--keep", "0") == run("gain", path, "--format", "json") == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out) == found and "A proved gain." in printed.err


def test_no_gain_is_found_where_there_is_none_however_often_one_looks():
    found, z = map(np.array, zip(*(looks(i, 3000, [0.5, 0.1]) for i in range(30)), strict=True))
    assert ever_wrong(found[:, :, 0], 0) <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / 30)
    assert (abs(z) > 1.96).any(axis=1).mean() > 0.3 and np.isfinite(found[:, -1, 0]).all()


def test_more_visits_of_the_same_units_do_not_narrow_the_interval():
    sums = np.ones((1, *gain.SUMS))
    sums[:, :, 1] = np.random.default_rng(0).exponential(size=(2, gain.BUCKETS))
    once, often = (gain.estimate(visits * sums)["difference"] for visits in (1, 100))
    assert often["high"] - often["low"] > 0.9 * (once["high"] - once["low"])
    sums[:, 1, :, 3:] = 0  # too few units
    assert gain.estimate(100 * sums)["difference"]["low"] is None
    for reward in 0, 0.1:  # and nothing to go by
        sums[:, :, 0], sums[:, :, 1] = 3, 3 * reward
        assert gain.estimate(sums)["difference"]["low"] is None


@on_both
def test_a_unit_keeps_its_answer_while_stock_allows(state, wait, replica):
    first, second = (replica(state("segments", x), sticky=60, **AT_ONCE) for x in "ab")

    def slates(ours, slot="top", **asked):
        asked["context"] = {"country": "de", "slot": slot}
        answers = ours.decide_many([{"unit": i % 20, "k": 2, **asked} for i in range(40)])
        shown = pd.Series([tuple(each["actions"]) for each in answers])
        assert shown[:20].tolist() == shown[20:].tolist()
        return shown

    kept = slates(first)
    wait(59)
    assert slates(second).equals(kept) and not slates(second, "side").equals(kept)
    has_it, left = kept.map(lambda x: "hp-1" in x), slates(second, exclude=["hp-1"])
    assert (left == kept).equals(~has_it) and slates(first).equals(left)
    first.edit(retire=["hp-2"])
    assert "hp-2" not in set((left := slates(second)).explode())
    wait(61)
    assert not slates(first).equals(left) and len(first.export()) == 7 * 80


def test_a_hopeless_baseline_holds_up_no_other_request():
    """Its chance is counted from the fewest draws, and the stream's counter shows it."""
    tree, rng = pb.Hierarchy.balanced(8, 2), np.random.default_rng(0)
    posterior = gaussian(tree).condition(
        [0, *range(1, 64)], [-1, *rng.normal(3, 0.1, 63)], weight=[100] + [1] * 63
    )
    agent = pb.HierTS(posterior, seed=0)
    stream, limits = (
        state_of(agent).stream.copy(),
        dict.fromkeys(["available", "exclude", "under", "values"]),
    )
    assert choose(agent, None, 1, limits, Assignment(0.5, True, 0), [0], None, None) == ([0], [0.5])
    assert state_of(agent).stream[3] - stream[3] == kernels.PILOT + kernels.FEWEST_DRAWS
