"""`evaluate` on what agents really do: policies, floors, slates, stock and named contexts."""

import warnings

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import pgm_bandits as pb
from pgm_bandits.agent.chooser import Chooser
from tests.examples import T, normal_on, prior

pytestmark = pytest.mark.filterwarnings("error::pgm_bandits.ApproximationWarning")

LABELS, WORTH, N = np.array(T.actions), np.array([1.0, 10.0, 100.0]), 300
SHOWN = np.arange(N) % 3  # an exactly uniform log, on which IPS has no error of its own
LOG = LABELS[SHOWN], WORTH[SHOWN], np.full(N, 1 / 3)


def believer(**options):
    """Its means rank a1, a2, b1, and Thompson sampling gives them 0.694, 0.203 and 0.103."""
    return pb.HierTS(prior().condition("a1", 4.0), **options)


class Worst:
    def choose(self, belief, k):
        return belief.best(-belief.mean(), k)


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({"policy": pb.policies.Greedy()}, 1),
        ({"policy": pb.policies.Thompson(0.0), "floor": 0.3}, 0.7 + 0.3 * 37),
        ({"policy": Worst(), "floor": 0.6}, 40 + 0.6 * 37),
    ],
)
def test_policies_and_floors_are_the_agents_own(options, value):
    assert pb.evaluate(believer(**options), *LOG).ips.value == pytest.approx(value)


def test_horizons_and_retired_actions_count():
    tree, shown = pb.Hierarchy.balanced(200, 1), np.arange(2000) % 200
    posterior = pb.compile(normal_on(tree), actions=tree).condition(0, 3.0)
    log = shown, shown == 0, np.full(2000, 1 / 200)  # so IPS is the chance of action 0
    plain, agent = pb.HierTS(posterior), pb.HierTS(posterior, horizon=20)
    chance = agent.propensities(draws=40_000)[0]
    assert chance > plain.propensities()[0] + 0.05
    with warnings.catch_warnings(action="ignore"):  # of the few rows with that action
        assert pb.evaluate(agent, *log).ips.value == pytest.approx(chance, abs=0.012)
    agent.retire([0])
    assert pb.evaluate(agent, *log).ips.value == 0


def test_a_subclass_is_scored_by_its_own_choices():
    class Stubborn(pb.HierTS):
        def select(self):
            return "a2"

    class Backwards(pb.HierTS):
        def rank(self, k, context=None, **options):
            return ["b1", "a2", "a1"][:k]

    result = pb.evaluate(Stubborn(prior(), floor=0.5), *LOG, learn=True)
    assert result.ips.value == pytest.approx(10) and result.replay.value == 10
    position = 1 + np.arange(N) // 150
    with pytest.raises(ValueError, match=r"Stubborn overrides select.*override rank too"):
        pb.evaluate(Stubborn(prior()), *LOG, position=position)
    assert pb.evaluate(Backwards(prior()), *LOG, position=position).ips.value == pytest.approx(55)


def test_each_row_has_its_own_available_actions():
    """Half of the time b1 alone is on offer, and else a2 and b1."""
    shown = np.tile([2, 2, 1, 2], 50)
    log = LABELS[shown], WORTH[shown], np.tile([1, 1, 0.5, 0.5], 50)
    available = [["b1"], {"b1"}, ("a2", "b1"), ["b1", "a2"]] * 50
    greedy = believer(policy=pb.policies.Greedy(), floor=0.2)
    found = pb.evaluate(greedy, *log, available=available).ips.value
    assert found == pytest.approx((100 + 0.9 * 10 + 0.1 * 100) / 2)
    chances = {"a1": 0.5, "a2": 0.4, "b1": 0.1}
    found = pb.evaluate(chances, *log, available=available).ips.value
    assert found == pytest.approx((100 + 0.8 * 10 + 0.2 * 100) / 2)
    with pytest.raises(ValueError, match="row 0: every available action is excluded"):
        pb.evaluate(greedy, *log, available=available, exclude=["b1"])


def by_slot(action, context=None, reward=None):
    theta = numpyro.sample("theta", dist.Normal(0, 10).expand([3, 2, 2]).to_event(3))
    mean = theta[action, context["slot"], context["country"]]
    numpyro.sample("reward", dist.Normal(mean, 0.1), obs=reward)


@pytest.mark.parametrize("has_ids", [False, True])
def test_slots_are_filled_in_order_and_each_context_is_asked_once(has_ids, monkeypatch):
    start = pb.compile(
        by_slot, actions=T, context={"slot": ["top", "side"], "country": ["de", "fr"]}
    )
    worth = np.array([[[9, 1], [8, 7]], [[5, 6], [1, 9]], [[1, 2], [3, 4]]])  # as theta
    pairs = [(a, b) for a in range(3) for b in range(3) if a != b]
    rows = [
        (i, LABELS[a], place + 1, ["top", "side"][place], ["de", "fr"][c], worth[a, place, c])
        for i, (pair, c) in enumerate([(pair, c) for pair in pairs for c in (0, 1)] * 5)
        for place, a in enumerate(pair)
    ]
    log = pd.DataFrame(rows, columns=["id", "item", "position", "slot", "country", "y"])
    agent = pb.HierTS(start.condition(log.item, log.y, log), policy=pb.policies.Greedy())
    asked, slates = [], Chooser.slates
    monkeypatch.setattr(Chooser, "slates", lambda *x: asked.append(x[3]) or slates(*x))
    arguments = agent, log.item, log.y, np.full(len(log), 1 / 3), log
    options = {"position": log.position, "slate": log.id if has_ids else None}
    result = pb.evaluate(*arguments, **options, reward_model=start)
    # In each country the side slot's favourite has gone to the top already.
    assert result.ips.value == pytest.approx((9 + 3 + 6 + 7) / 4)
    assert result.doubly_robust.value == pytest.approx(result.ips.value, abs=0.01)
    assert len(asked) == 2 * 2  # a pilot and a count for each country


def test_slots_filled_in_bulk_have_the_law_of_rank():
    start = pb.compile(by_slot, actions=T, context={"slot": ["top", "side"], "country": ["de"]})
    slots = {"slot": ["top", "side"], "country": "de"}
    agent = pb.HierTS(start.condition(["a1", "b1"], [5.0, 8.0], slots), seed=0, horizon=50)
    side = pd.Series([agent.rank(2, slots)[1] for _ in range(2000)]).value_counts(normalize=True)
    position = 1 + np.arange(N) // 150
    context = slots | {"slot": np.array(slots["slot"])[position - 1]}
    reward = (LOG[0] == "b1") * (position == 2) * 2.0
    found = pb.evaluate(agent, LOG[0], reward, LOG[2], context, position=position).ips.value
    assert found == pytest.approx(side["b1"], abs=0.04) and 0.4 < found < 0.9


def test_the_lift_is_paired():
    """Near the logger, most of the noise is shared, and cancels."""
    rng = np.random.default_rng(0)
    shown = rng.integers(3, size=5000)
    reward = rng.normal(np.array([0.0, 0.1, 0.2])[shown], 1.0)
    result = pb.evaluate([0.3, 0.3, 0.4], shown, reward, np.full(5000, 1 / 3))
    value, low, high, _ = result.lift
    assert value == pytest.approx(result.doubly_robust.value - result.logged.value)
    assert low < 0.01 < high < low + (result.logged.high - result.logged.low) / 4
    assert f"{value:+.4g}" in str(result)


def test_rows_of_one_slate_are_not_taken_for_independent():
    rng = np.random.default_rng(0)
    shown = np.concatenate([rng.permutation(3) for _ in range(500)])
    log = np.full(3, 1 / 3), shown, rng.normal(size=500).repeat(3), np.full(1500, 1 / 3)
    position, order = np.tile([1, 2, 3], 500), np.arange(1500).reshape(-1, 3).T.ravel()
    ids = np.arange(500).repeat(3)[order]
    by_id = pb.evaluate(log[0], *(x[order] for x in log[1:]), position=position[order], slate=ids)
    for result in (by_id, pb.evaluate(*log, position=position)):
        width = result.snips.high - result.snips.low
        assert width == pytest.approx(3.92 * log[2].std() / 500**0.5, rel=0.1)


def test_rounded_chances_are_renormalised():
    assert pb.evaluate([0.3333] * 3, SHOWN, *LOG[1:]).ips.value == pytest.approx(37)
    shown = np.arange(4900)
    log = shown, np.ones(4900), np.full(4900, 1 / 4900)
    assert pb.evaluate(np.full(4900, 0.0002), *log).ips.value == pytest.approx(1)


def test_a_uniform_log_is_not_told_to_be_uniform():
    shown = np.random.default_rng(0).integers(5000, size=4000)
    target = np.bincount(np.arange(100), minlength=5000) / 100
    with pytest.warns(pb.ApproximationWarning):
        said = " ".join(pb.evaluate(target, shown, shown % 2, np.full(4000, 0.0002)).warnings)
    assert "needs more rows" in said and "floor" not in said and "too small to trust" not in said


def test_a_mean_weight_far_from_1_leaves_no_point_even_if_chance_explains_it():
    propensity = np.full(N, 1 / 3)
    propensity[:20] = 0.03
    with pytest.warns(pb.ApproximationWarning):
        result = pb.evaluate([1 / 3] * 3, SHOWN, WORTH[SHOWN], propensity)
    assert "average 1.67, not 1" in result.warnings[0] and np.isnan(result.ips.value)
