"""Policies, requests and `decide`, against plain NumPy on a posterior's draws."""

import copy
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.policies import BayesUCB, Greedy, Thompson
from tests.examples import CASES, context_for, log_for, normal_on, play, prior

# One case for each player and solver, and for each link.
PLAYERS = ["exact", "exact-context", "exact-sparse", "marginal", "ep", "ep-counts", "nuts"]
PRICES = {"a1": 1.0, "a2": 1.5, "b1": 2.0}


class TopTwo:
    def choose(self, belief, k):
        leader = belief.top(k)
        if belief.rng.random() < 0.5:
            return leader
        return next(rival for _ in range(999) if (rival := belief.top(k))[0] != leader[0])


class ByDraw:
    """Thompson sampling, the long way."""

    def choose(self, belief, k):
        return belief.best(belief.draw(0.5), k)


class Answers:
    def __init__(self, answer):
        self.choose = lambda belief, k: answer


@pytest.fixture(scope="module", params=PLAYERS)
def case(request):
    name = request.param
    return name, prior(name).condition(*log_for(name)), context_for(name)


@pytest.fixture(scope="module")
def shop():
    """Large enough for the lazy pass, also within a department."""
    tree = pb.Hierarchy.from_paths([(f"d{i // 500}", f"a{i // 20}", i) for i in range(1500)])
    rng, start = np.random.default_rng(0), pb.compile(normal_on(tree), actions=tree)
    return start.condition(rng.integers(1500, size=600).tolist(), rng.normal(2, 2, 600))


def wins(scores):
    return np.bincount(scores.argmax(axis=1), minlength=scores.shape[1]) / len(scores)


def assert_same_law(ours, theirs, n, slack=0.0):
    """Each is the shares of ``n`` draws."""
    assert (np.abs(ours - theirs) <= 4.5 * np.sqrt((ours + theirs) / n) + slack).all()


@pytest.mark.parametrize("policy", [Thompson(0.5), ByDraw()], ids=["ours", "own"])
def test_a_temperature_and_values_act_as_on_the_posteriors_draws(case, policy):
    name, posterior, context = case
    draws = posterior.sample(4000, context=context, seed=0)
    link, back = {
        "ep": (lambda p: np.log(p / (1 - p)), lambda eta: 1 / (1 + np.exp(-eta))),
        "ep-counts": (np.log, np.exp),
    }.get(name, (np.array, np.array))
    centre = link(draws).mean(axis=0)
    wanted = wins(back(centre + 0.5 * (link(draws) - centre)) * list(PRICES.values()))
    agent = pb.HierTS(posterior, seed=0, policy=policy)
    found = agent.propensities(context, values=PRICES, draws=4000)
    assert_same_law(found, wanted, 4000, slack=0.0 if name.startswith("exact") else 0.04)


@pytest.mark.parametrize(
    "policy",
    [Thompson(0.5), BayesUCB(), Greedy(), TopTwo(), None],
    ids=lambda policy: type(policy).__name__,
)
def test_every_method_takes_a_policy_and_a_file_keeps_it(case, policy, tmp_path):
    name, posterior, context = case
    agent = pb.HierTS(posterior, seed=0, policy=policy, horizon=20, floor=0.1)
    agent.retire(["a2"])
    many = None if context is None else np.tile(context, (20, 1))
    assert set(agent.rank(3, context)) == set(agent.decide(context, k=2).actions) == {"a1", "b1"}
    assert "a2" not in agent.select_many(20, many)
    agent.save(tmp_path / "agent.npz")
    own = policy if isinstance(policy, TopTwo) else None
    loaded = pb.HierTS.load(tmp_path / "agent.npz", model=CASES[name][0], policy=own)
    assert (loaded.policy, loaded.horizon, loaded.floor) == (agent.policy, 20, 0.1)
    twin = copy.deepcopy(agent)
    assert play(loaded, name, 3) == play(agent, name, 3) == play(twin, name, 3)


def test_a_file_asks_for_a_policy_of_your_own(tmp_path):
    pb.HierTS(prior(), policy=TopTwo()).save(tmp_path / "agent.npz")
    with pytest.raises(pb.StateFileError, match=r"TopTwo.*policy="):
        pb.HierTS.load(tmp_path / "agent.npz")


def test_greedy_and_bayes_ucb_rank_by_mean_and_by_quantile(shop):
    values = np.random.default_rng(0).normal(size=1500)
    mean, sd = values * shop.mean(), np.abs(values) * shop.std()
    for policy, score in (Greedy(), mean), (BayesUCB(), mean + 2.9362 * sd):  # 1 - 1 / 602
        ranked = pb.HierTS(shop, policy=policy).rank(5, values=values)
        assert ranked == [shop.actions[i] for i in np.argsort(-score)[:5]]


def test_top_two_follows_its_formula():
    posterior = prior().condition(*log_for("exact"))
    p = wins(posterior.sample(100_000, seed=0))
    odds = p / (1 - p)
    wanted = p * (0.5 + 0.5 * (odds.sum() - odds))  # Russo (2016), section 3.3
    found = pb.HierTS(posterior, seed=0, policy=TopTwo()).propensities(draws=4000)
    assert_same_law(found, wanted, 4000)


@pytest.mark.parametrize("temperature", [0.4, 1.0, 1.5])
def test_the_lazy_pass_is_exact_with_every_request_at_once(shop, temperature):
    prices, n = np.random.default_rng(1).uniform(0.5, 2, 1500), 4000
    worth = prices * (shop.mean() + temperature * (shop.sample(n, seed=0) - shop.mean()))
    worth[:, :500] = worth[:, 1000:] = -np.inf
    first, second = np.argsort(-wins(worth))[:2].tolist()
    worth[:, [first, second]] = -np.inf
    agent = pb.HierTS(shop, seed=0, policy=Thompson(temperature))
    agent.retire([first])
    found = agent.propensities(under="d1", exclude=[second], values=prices, draws=n)
    assert_same_law(found, wins(worth), n, slack=1e-4)
    assert_same_law(found.reshape(-1, 20).sum(1), wins(worth).reshape(-1, 20).sum(1), n, 1e-4)


SUBSETS = st.none() | st.sets(st.integers(480, 540), max_size=40)


@given(SUBSETS, SUBSETS, SUBSETS, st.sampled_from([None, "d1", ["d0", "a24"]]), st.booleans())
def test_requests_allow_what_sets_would(shop, available, exclude, retired, under, is_floor):
    allowed = set({"None": range(1500), "d1": range(500, 1000)}.get(str(under), range(480, 500)))
    allowed = (allowed if available is None else allowed & available) - set(exclude or ())
    allowed -= set(retired or ())
    agent = pb.HierTS(shop, seed=0, floor=float(is_floor), horizon=100)
    agent.retire(retired or [])
    request = {"available": available and [*available, "new"], "exclude": exclude, "under": under}
    if allowed:
        assert sorted(agent.rank(2000, ignore_unknown=True, **request)) == sorted(allowed)
    else:
        with pytest.raises(ValueError, match="no action is available"):
            agent.select(ignore_unknown=True, **request)


@pytest.mark.parametrize("kind", [dict, pd.Series, lambda prices: np.array([*prices.values()])])
def test_values_that_change_in_place_are_read_again(kind):
    agent = pb.HierTS(prior().condition(["a1", "a2", "b1"], [9.0, 9, 9]), policy=Greedy())
    prices = kind(PRICES)
    assert agent.select(values=prices) == "b1"
    prices[0 if isinstance(prices, np.ndarray) else "a1"] = 5.0
    assert agent.select(values=prices) == "a1"
    assert agent.select(values=pd.Series([5.0, 1.5, 2.0], ["a2", "a1", "b1"])) == "a2"


@pytest.mark.parametrize(
    ("policy", "request_", "message"),
    [
        (None, {"values": {"a1": 1}}, "values= lacks 2"),
        (None, {"values": PRICES | {"new": 1}}, "'new'"),
        (None, {"values": [1, np.nan, 1]}, "values"),
        (None, {"under": "C"}, "'C'"),
        (Answers([0]), {"exclude": ["a1"]}, "Answers.choose must return 1 distinct"),
        (Answers(["a1"]), {}, "positions"),
        (Answers(None), {}, "returned None"),
        (Greedy, {}, "policy= takes an object"),
    ],
)
def test_errors_name_their_cause(policy, request_, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        pb.HierTS(prior(), policy=policy).select(**request_)


@pytest.mark.parametrize("policy", [None, Greedy()], ids=lambda policy: type(policy).__name__)
@pytest.mark.parametrize("slots", [False, True])
def test_decide_has_the_law_of_rank_and_logs_true_chances(policy, slots):
    """A true chance makes ``[served in that place] / chance`` average 1, for every action."""
    posterior, n = prior("exact-context").condition(*log_for("exact-context")), 500
    context = [[0.5], [-2.0]] if slots else [0.5]
    agent = pb.HierTS(posterior, seed=0, policy=policy, floor=0.3)
    decisions = [agent.decide(context, k=2) for _ in range(n)]
    actions, chances = map(np.array, zip(*decisions, strict=True))
    weights = (actions[:, :, None] == np.array(agent.actions)) / chances[:, :, None]
    assert (np.abs(weights.mean(axis=0) - 1) < 4 * weights.std(axis=0) / np.sqrt(n)).all()
    ours, theirs = Counter(map(tuple, actions)), Counter()
    theirs.update(tuple(agent.rank(2, context)) for _ in range(n))
    assert_same_law(*np.array([(ours[key], theirs[key]) for key in ours | theirs]).T / n, n)
