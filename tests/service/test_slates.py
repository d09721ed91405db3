"""Limits on a slate's categories, and places that nobody saw."""

import pytest

from tests.service.shops import PRIORS, assert_same, counted, on_both


@pytest.mark.parametrize("holdout", [0, 0.5])
def test_every_group_gets_a_slate_within_the_limits(state, replica, holdout):
    ours = replica(state(), default_reward=0, holdout=holdout)
    answers = ours.decide_many([{"k": 3, "max_per": {"1": 1}}] * 40)
    assert all(sorted(x[0] == "h" for x in each["actions"]) == [False, True] for each in answers)
    with pytest.raises(ValueError, match="the levels are"):
        ours.decide(k=2, max_per={"brand": 1})


@on_both
def test_unshown_places_teach_nothing_unless_they_earn(state, replica, wait):
    ours = replica(state(), window=10, default_reward=0)
    top, second, third, last = ours.decide(k=4, id="x")["actions"]
    ours.reward("x", 2, second)
    assert ours.unshown("x", [second, third, last])["actions"] == [third, last]
    ours.reward("x", 3, last)
    ours.unshown(ours.decide(k=2)["id"])
    wait(11)
    wanted = PRIORS["gaussian"]().condition([top, second, last], [0, 2, 3])
    assert_same(ours.posterior, wanted)
    assert ours.export()["action"].tolist() == [top, second, last]
    with pytest.raises(ValueError, match="its window has closed"):
        ours.unshown("x", [top])
    with pytest.raises(LookupError):
        ours.unshown("y")
    assert counted(ours) == 3
