"""The chances of `decide` on catalogues far larger than any table of slates."""

from functools import cache

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import pgm_bandits as pb
from pgm_bandits.engines.chances.counting import estimate
from pgm_bandits.gaussian.scalar.chances import FEWEST_DRAWS

TREE = pb.Hierarchy.balanced(20, 2)
K = len(TREE.actions)
PRICES = np.linspace(1.0, 1.5, K)


@cache
def posterior(solver):
    """Weak evidence, so that hundreds of actions stay in the race. Also gives a context."""
    rng = np.random.default_rng(0)
    action, x = rng.integers(K, size=600), rng.integers(2, size=(600, 1))
    y = rng.normal(size=600)
    if solver == "scalar":
        model = pb.presets.clicks(TREE, base_rate=0.3, scales=0.3)
        return pb.compile(model, actions=TREE).condition(action, y > 0.5), None
    if solver == "vector":
        model = pb.presets.gaussian(TREE, scales=0.3, noise=2.0)
        return pb.compile(model, actions=TREE, context_dim=1).condition(action, y, x), [0.7]

    def crossed(action, context, reward=None):
        brand = numpyro.sample("brand", dist.Normal(0.0, 0.3).expand([7, 2]))
        mean = pb.tree_normal("theta", TREE, scale=0.3)[action] + brand[action % 7, context["slot"]]
        numpyro.sample("reward", dist.Normal(mean, 2.0), obs=reward)

    prior = pb.compile(crossed, actions=TREE, context={"slot": [0, 1]})
    return prior.condition(action, y, {"slot": x[:, 0]}), {"slot": 1}


def assert_true(weights):
    """Weights of true chances average 1."""
    error = stats.sem(weights, axis=0)
    assert (np.abs(weights.mean(axis=0) - 1) < 4 * error).all() and (error < 0.06).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("solver", "options", "request_", "n"),
    [
        ("scalar", {}, {}, 6000),
        ("scalar", {"floor": 0.5}, {"values": PRICES}, 2000),
        ("scalar", {}, {"available": range(0, K, 5)}, 3000),
        ("scalar", {}, {"exclude": range(0, K, 5)}, 3000),
        ("vector", {}, {"exclude": range(0, K, 5)}, 400),
        ("sparse", {"floor": 0.3}, {"values": PRICES}, 400),
        ("sparse", {}, {"available": range(0, K, 5)}, 400),
    ],
)
def test_the_chances_are_those_of_plain_draws(solver, options, request_, n):
    belief, context = posterior(solver)
    allowed = np.setdiff1d(request_.get("available", range(K)), request_.get("exclude", []))
    worth = (belief.sample(20_000, context, seed=0) * request_.get("values", 1.0))[:, allowed]
    slates, floor = allowed[np.argsort(-worth)[:, :2]], options.get("floor", 0.0)
    truth = np.array([np.bincount(x, minlength=K) for x in slates.T]) / len(slates)
    truth = (1 - floor) * truth + floor / K
    agent = pb.HierTS(belief, seed=0, **options)
    decisions = [agent.decide(context, k=2, **request_) for _ in range(n)]
    actions, chances = map(np.array, zip(*decisions, strict=True))
    assert_true(truth[[0, 1], actions] / chances)
    for served, chance in zip(actions.T, truth, strict=True):  # the law is the policy's own
        seen, expected = np.bincount(served // 20, minlength=20), n * chance.reshape(20, 20).sum(1)
        assert stats.chisquare(seen, expected).pvalue > 1e-4


def test_slots_and_a_temperature_have_the_chances_of_rank():
    agent = pb.HierTS(posterior("sparse")[0], seed=0, policy=pb.policies.Thompson(0.6))
    slots = {"slot": [0, 1]}
    second = np.bincount([agent.rank(2, slots)[1] for _ in range(4000)], minlength=K) / 4000
    decisions = [agent.decide(slots, k=2) for _ in range(400)]
    assert_true(np.array([second[actions[1]] / chances[1] for actions, chances in decisions]))


@pytest.mark.parametrize("scales", [1.0, [1.0, 1, 1, 1, 0]])
def test_equal_actions_have_equal_chances_however_many(scales):
    """In the second case each family of ten is tied."""
    tree = pb.Hierarchy.balanced(10, 4)
    prior = pb.compile(pb.presets.gaussian(tree, scales=scales, noise=1.0), actions=tree)
    agent = pb.HierTS(prior, seed=0, policy=pb.policies.Thompson(0.5))
    assert_true(np.array([1e-4 / agent.decide().propensities for _ in range(1500)]))
    assert_true(np.array([1e-3 / agent.decide(under=(3,)).propensities for _ in range(1500)]))


@pytest.mark.parametrize("formula", ["(1 + x || sku)", "(1 | sku) + (1 | row) + (1 | column)"])
def test_whole_draws_lean_too(formula):
    """Among 1,600 equal actions, the 312 plain draws that are affordable would find a fifth."""
    sku = np.arange(1600)
    items = pd.DataFrame({"sku": sku, "row": sku // 40, "column": sku % 40})
    log = pd.DataFrame({"x": [0.0, 1.0], "y": [0.0, 2.0]})
    agent = pb.HierTS(pb.from_formula(f"y ~ x + {formula}", log, action="sku", items=items), seed=0)
    assert_true(np.array([1 / 1600 / agent.decide({"x": 1}).propensities for _ in range(250)]))


@pytest.mark.parametrize("chance", [0.01, 0.2])
def test_a_run_is_unbiased_and_so_is_its_inverse_from_a_first_hit(chance):
    """Columns are independent runs, whose hits have weights that average 1."""
    rng, runs = np.random.default_rng(0), 4000

    def more(n):
        return (rng.random((n, runs)) < chance) * rng.choice([0.5, 1.5], (n, runs))

    assert_true(estimate(more(FEWEST_DRAWS), more, 100) / chance)  # many of which are cut short
    run = more(FEWEST_DRAWS)
    run[0] = rng.choice([0.5, 1.5], runs, p=[0.25, 0.75])
    assert_true(chance / estimate(run, more, 1024))


@pytest.mark.filterwarnings("error::pgm_bandits.ApproximationWarning")
@pytest.mark.parametrize(("branching", "height"), [(10, 2), (10, 4)])
def test_an_agents_own_log_supports_it(branching, height):
    rng, tree = np.random.default_rng(0), pb.Hierarchy.balanced(branching, height)
    rates, tried = rng.beta(2, 6, len(tree.actions)), rng.integers(len(tree.actions), size=200)
    prior = pb.compile(pb.presets.clicks(tree, base_rate=0.25), actions=tree)
    agent = pb.HierTS(prior.condition(tried, rng.random(200) < rates[tried]), seed=3)
    log = pd.DataFrame([agent.decide() for _ in range(2000)]).map(lambda row: row[0])
    click = rng.random(len(log)) < rates[log["actions"]]
    result = pb.evaluate(agent, log["actions"], click, log["propensities"])
    value, low, high, ess = result.ips
    assert low < agent.propensities(draws=50_000) @ rates < high < low + 0.1 and ess > 800
    assert result.lift.low < 0 < result.lift.high and low < value < high
