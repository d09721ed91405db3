"""A served model has a clock, whose times are the journal's."""

import numpy as np
import pytest

import pgm_bandits as pb
from tests.service.servers import until
from tests.service.shops import PRIORS, SILENT, TREE, assert_same, counted, gaussian

DAY, START = 86_400, np.datetime64(1_700_000_000, "s")


def sell(ours, rewards, n=30):
    """So many decisions for each of these actions, with about these rewards."""
    asked = [{"available": [action]} for action in rewards for _ in range(n)]
    noise = np.resize([-1.0, 1.0], len(asked))
    earned = np.repeat([*rewards.values()], n) + noise
    answers = ours.decide_many(asked)
    ours.reward_many([{"id": x["id"], "reward": y} for x, y in zip(answers, earned, strict=True)])
    return [x["actions"][0] for x in answers], earned


@pytest.mark.slow
def test_it_is_the_clocked_model_of_its_rows_and_follows_a_change(state, replica, wait):
    ours, wanted = replica(path := state(), None, window=0, **SILENT), gaussian(period="1d")
    for day in range(12):
        rewards = {"hp-1": 3.0 if day < 9 else 0.0, "hp-2": 1.5}
        wanted = wanted.condition(*sell(ours, rewards), time=START + day * DAY)
        wait(DAY)
    now = START + 12 * DAY
    found = ours.summary().set_index("label")["mean"][[*TREE.actions]]
    np.testing.assert_allclose(found, wanted.mean(time=now), atol=0.02)
    assert found["hp-1"] < found["hp-2"] - 0.3  # over all days it has earned 2.25
    asked = [{"available": ["hp-1", "hp-2"]}] * 200
    # The running fit follows in the background.
    until(lambda: sum(x["actions"] == ["hp-2"] for x in ours.decide_many(asked)) > 120)
    ours.close()
    np.testing.assert_allclose(pb.HierTS.load(path).posterior.mean(time=now), found, atol=0.02)


@pytest.mark.parametrize("kind", ["slopes", "segments", "formula", "amounts"])
def test_any_model_serves_with_a_clock_from_its_first_decision(state, replica, wait, kind):
    ours = replica(state(kind), None, window=0, default_reward=0)
    context = ours._keeper.current().vocabulary.example()
    for _ in range(2):
        ours.reward(ours.decide(context)["id"], 1)
        wait(DAY)
    beliefs = ours.beliefs(context)
    assert counted(ours) == 2 and np.isfinite(beliefs["lasting"]).all()


def test_a_reward_from_before_the_clock_can_be_revised(state, replica, wait):
    with replica(path := state(), window=0, default_reward=1) as still:
        (action,) = still.decide(id="x")["actions"]
        counted(still)
    ours = replica(path, "1h")
    ours.reward("x", 5)
    assert_same(ours.posterior, PRIORS["gaussian"]().condition(action, 5))


def test_numbered_periods_become_the_days_up_to_now(replica, tmp_path):
    posterior = gaussian(period=1).condition(["hp-1"] * 40, [0, 4] * 20, time=[1, 2] * 20)
    pb.HierTS(posterior).save(tmp_path / "weeks")
    found = replica(tmp_path / "weeks", None, **SILENT).summary().set_index("label")["mean"]
    assert found["hp-1"] == pytest.approx(posterior.mean()[0], abs=0.05)
    with pytest.raises(ValueError, match="its period is a duration"):
        replica(tmp_path / "weeks", 7)
