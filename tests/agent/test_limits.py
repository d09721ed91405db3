"""``max_per=``, against slates that are filled by hand from the posterior's own draws."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.agent import slots

ITEMS = pd.DataFrame({"dept": [*"aaaabbc"], "aisle": [*"xxxyzzw"], "sku": range(7)})
TREE = pb.Hierarchy.from_frame(ITEMS, ["dept", "aisle", "sku"])
LIMITS = {"dept": 2, "aisle": 1}


@pytest.fixture(scope="module")
def posterior():
    prior = pb.compile(pb.presets.gaussian(TREE, scales=0.5, noise=1.0), actions=TREE)
    return prior.condition([0, 1, 2, 3, 4, 6], [2, 1.5, 1, 1.1, 0, 0.3])


def filled(order, k, limits):
    slate = []
    for action in order:
        same = (sum(ITEMS[x].iat[action] == ITEMS[x].iat[y] for y in slate) for x in limits)
        if len(slate) < k and all(map(int.__lt__, map(int, same), limits.values())):
            slate.append(action)
    return slate


@pytest.fixture(scope="module")
def chances(posterior):
    """``(3, 7)``: of each action in each place, by Thompson's rule and by an even choice."""
    scores = posterior.sample(1500, seed=0), np.random.default_rng(0).random((1500, 7))
    slates = [np.array([filled(row, 3, LIMITS) for row in np.argsort(-x)]) for x in scores]
    return [(each[..., None] == np.arange(7)).mean(axis=0) for each in slates]


@given(
    st.sets(st.integers(0, 6), min_size=1), st.integers(1, 7), st.integers(1, 3), st.integers(1, 3)
)
def test_a_greedy_slate_is_the_best_that_the_limits_allow(posterior, available, k, dept, aisle):
    agent, limits = (
        pb.HierTS(posterior, policy=pb.policies.Greedy()),
        {"dept": dept, "aisle": aisle},
    )
    order = [x for x in np.argsort(-posterior.mean()).tolist() if x in available]
    assert agent.rank(k, available=available, max_per=limits) == filled(order, k, limits)


@pytest.mark.parametrize(("floor", "at_once"), [(0.0, True), (0.5, True), (0.0, False)])
def test_slates_have_their_law_and_weights_that_average_one(
    posterior, chances, monkeypatch, floor, at_once
):
    monkeypatch.setattr(slots, "_MOST_VALUES", 4000 * at_once)
    agent, n = pb.HierTS(posterior, floor=floor, seed=0), 400 if at_once else 100
    actions, found = map(
        np.array, zip(*(agent.decide(k=3, max_per=LIMITS) for _ in range(n)), strict=True)
    )
    assert all(filled(slate, 3, LIMITS) == slate for slate in actions.tolist())
    wanted = (1 - floor) * chances[0] + floor * chances[1]
    error = np.sqrt(0.25 / n + 0.25 / 1500)
    assert np.abs((actions[..., None] == np.arange(7)).mean(axis=0) - wanted).max() < 3.5 * error
    weight = wanted[np.arange(3), actions] / found
    assert np.abs(weight.mean(axis=0) - 1).max() < 4 * weight.std(axis=0).max() / n**0.5 + 0.05


def test_evaluate_takes_values_and_limits(posterior, chances):
    rng, n, price = np.random.default_rng(0), 6000, np.array([1.0, 1, 1, 1, 8, 8, 3])
    action, rate = np.argsort(rng.random((n, 7)))[:, :3].ravel(), np.linspace(0.8, 0.2, 7)
    log = action, rng.random(3 * n) < rate[action], np.full(3 * n, 1 / 7)
    place, agent = np.tile([1, 2, 3], n), pb.HierTS(posterior, floor=0.5)
    found = pb.evaluate(agent, *log, position=place, max_per=LIMITS, level=0.999).doubly_robust
    assert found.low < np.mean(chances, axis=(0, 1)) @ rate < found.high < found.low + 0.06

    order = np.argsort(-posterior.sample(1000, seed=0) * price)
    truth = (rate * price)[[filled(row, 3, LIMITS) for row in order]].mean()
    found = pb.evaluate(posterior, *log, position=place, max_per=LIMITS, values=price, level=0.999)
    assert found.doubly_robust.low < truth < found.doubly_robust.high < truth + 0.3
    assert found.logged.value == pytest.approx((log[1] * price[action]).mean())
    with pytest.raises(ValueError, match="lacks 1 of the actions that were logged"):
        pb.evaluate(posterior, *log, exclude=[6], values=dict(enumerate(price[:6])))


def test_levels_are_known_by_name_or_depth_and_are_saved(posterior, tmp_path):
    pb.HierTS(posterior).save(tmp_path / "shop")
    agent = pb.HierTS.load(tmp_path / "shop")
    for limit in 1, {1: 1}, {"dept": 1}:
        assert Counter(ITEMS["dept"][agent.rank(7, max_per=limit)]) == Counter("abc")
    for limit, problem in (
        ({"sku": 1}, r"\['dept', 'aisle'\]"),
        (0, "at least 1"),
        ({1: "2"}, "limit"),
    ):
        with pytest.raises(ValueError, match=problem):
            agent.rank(2, max_per=limit)
