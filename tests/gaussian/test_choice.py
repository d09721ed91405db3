"""Every pass has the policy's distribution, and the planner picks among them repeatably."""

from collections import defaultdict
from copy import deepcopy

import numpy as np
import pytest
from scipy import special, stats

from pgm_bandits.families.links import IDENTITY, LOG, LOGIT
from pgm_bandits.gaussian import planner
from pgm_bandits.gaussian.choice import ANY, Choice, Values
from pgm_bandits.gaussian.planner import FULL, LAZY, PATHS
from pgm_bandits.gaussian.random import new_stream
from tests.gaussian.trees import (
    ONE,
    ZERO,
    add_row,
    add_rows,
    balanced,
    ragged,
    same_distribution,
    scalar,
    set_leaves,
    uneven_scalar,
    uneven_vector,
    vector,
)

NO_CODES = np.empty(0, np.int64)
SIGNS = {"positive": (1,), "mixed": (1, 1, -1, 0), "negative": (-1,)}
LEVEL = 1e-4  # of each test; there are about a hundred


def forced(tree, method, n, k=1, codes=NO_CODES, keep=False, x=None, offset=ZERO, **asked):
    """``(n, k)`` choices by one pass, whatever the planner would prefer."""
    out = np.empty((n, k), np.int64)
    request = None if x is None else (np.tile(x, (n, 1)), np.tile(offset, (n, 1)))
    choice = Choice(available=codes, **asked) if keep else Choice(exclude=codes, **asked)
    tree._run(method, choice, new_stream(method), out, request)
    return out


def assert_same_ranking(first, second):
    for place in range(first.shape[1]):
        assert same_distribution(first[:, place], second[:, place]) > LEVEL
    if first.shape[1] > 1:  # the first two places jointly, which shows their correlation
        pairs = (1000 * sample[:, 0] + sample[:, 1] for sample in (first, second))
        assert same_distribution(*pairs) > LEVEL


@pytest.mark.parametrize("signs", SIGNS)
def test_scalar_passes_match_sorted_joint_draws(signs):
    rng = np.random.default_rng(1)
    tree, leaf, offset, gain = uneven_scalar(rng, 60, SIGNS[signs])
    values = offset + gain * tree.draw(rng.normal(size=(40_000, 60)))[:, leaf]
    codes = np.flatnonzero(rng.random(len(leaf)) < 0.3)
    expected = np.argsort(-values)[:, :3]
    among = codes[np.argsort(-values[:, codes])[:, :3]]
    for method in FULL, LAZY:
        assert_same_ranking(forced(tree, method, 40_000, 3), expected)
    for method in FULL, LAZY, PATHS:
        assert_same_ranking(forced(tree, method, 40_000, 3, codes, True), among)


@pytest.mark.parametrize("signs", SIGNS)
@pytest.mark.parametrize("size, widths", [(25, (0, 1, 2, 3)), (300, (0, 0, 1, 2, 3, 5, 19, 40))])
def test_the_lazy_pass_matches_the_full_pass(signs, size, widths):
    rng = np.random.default_rng(size)
    tree, *_ = uneven_scalar(rng, size, SIGNS[signs], widths=widths)
    n = 20_000_000 // (size + 50)
    full = forced(tree, FULL, n)
    assert_same_ranking(forced(tree, LAZY, n), full)
    favourites = np.sort(np.argsort(np.bincount(full[:, 0]))[-3:])
    lazy, full = (forced(tree, method, n // 3, 3, favourites) for method in (LAZY, FULL))
    assert not np.isin(lazy, favourites).any()
    assert_same_ranking(lazy, full)


LINKS = {IDENTITY: np.asarray, LOGIT: special.expit, LOG: np.exp}


@pytest.mark.parametrize(
    "temperature, link", [(0.4, None), (1.7, None), (1.0, IDENTITY), (0.6, LOGIT), (1.0, LOG)]
)
def test_temperatures_and_values_match_sorted_joint_draws(temperature, link):
    rng, n = np.random.default_rng(4), 40_000
    tree, leaf, offset, gain = uneven_scalar(rng, 200, SIGNS["mixed"], widths=(0, 0, 2, 5, 19))
    worth = offset + gain * tree.draw(temperature * rng.normal(size=(n, 200)))[:, leaf]
    asked = {"temperature": temperature}
    if link is not None:
        prices = rng.lognormal(0, 1, len(leaf))
        worth, asked["values"] = prices * LINKS[link](worth), Values(prices, link)
    for method in FULL, LAZY, PATHS:
        found = forced(tree, method, n, 2, np.arange(len(leaf)), True, **asked)
        assert_same_ranking(found, np.argsort(-worth)[:, :2])


@pytest.mark.parametrize(
    "shift, temperature, priced",
    [(-4, 1.0, False), (0, 0.5, False), (3, 1.0, True), (-2, 1.5, True)],
)
def test_a_chance_times_a_size_matches_sorted_joint_draws(shift, temperature, priced):
    rng, n, size = np.random.default_rng(7), 60_000, 200
    parent, leaf = ragged(rng, size, widths=(0, 0, 2, 5, 19))
    trees, draws = [], []
    for centre in shift, 0:
        offset, gain = centre + 0.3 * rng.normal(size=len(leaf)), rng.uniform(0.7, 1.3, len(leaf))
        trees.append(tree := scalar(parent, leaf, rng.choice([0.0, 0.1, 1.0], size), offset, gain))
        seen = np.flatnonzero(rng.random(len(leaf)) < 0.3)
        set_leaves(tree, seen, 10 ** rng.uniform(-2, 2, len(seen)), rng.normal(size=len(seen)))
        draws.append(offset + gain * tree.draw(temperature * rng.normal(size=(n, size)))[:, leaf])
    prices = rng.lognormal(0, 0.5 * priced, len(leaf))
    wanted = np.argsort(-prices * special.expit(draws[0]) * np.exp(draws[1]))[:, :2]
    choice = Choice(temperature=temperature, values=Values(prices, LOG) if priced else None)
    for method in FULL, LAZY:
        found = np.empty((n, 2), np.int64)
        trees[0]._run_product(method, choice, new_stream(method), found, trees[1])
        assert_same_ranking(found, wanted)


@pytest.mark.parametrize("under", [0, 2])
def test_the_lazy_product_gives_an_untried_tree_its_chance_against_a_constant(under):
    """Nearly every win here comes from a trial, so an error in one shows in the counts."""
    (parent, leaf), n = balanced(6, 3), 400_000
    is_sure = np.arange(len(parent)) == leaf[40]
    rates, sizes = (
        scalar(parent, leaf, sd**2 * ~is_sure, centre + lead * is_sure[leaf], ONE)
        for sd, centre, lead in ((0.5, -1.0, 0.0), (0.4, 0.0, 2.3))
    )
    choice = Choice(available=np.arange(36, 72), under=under) if under else ANY
    full, lazy = np.empty((2, n, 1), np.int64)
    rates._run_product(FULL, choice, new_stream(0), full, sizes)
    rates._run_product(LAZY, choice, new_stream(1), lazy, sizes)
    assert_same_ranking(lazy, full)


def test_a_vector_tree_takes_a_temperature_and_values():
    rng, n = np.random.default_rng(5), 20_000
    tree, (_, leaf, _, gain), _ = uneven_vector(rng, 150, 3, 20, SIGNS["positive"])
    x, prices = rng.normal(size=3), rng.lognormal(0, 0.2, len(leaf))
    eta = gain * (tree.draw(0.5 * rng.normal(size=(n, 150, 3))) @ x)[:, leaf]
    for method in FULL, LAZY:
        found = forced(tree, method, n, 2, x=x, temperature=0.5)
        assert_same_ranking(found, np.argsort(-eta)[:, :2])
    asked = {"temperature": 0.5, "values": Values(prices, LOGIT), "offset": -2 * ONE}
    wanted = np.argsort(-prices * special.expit(eta - 2))[:, :2]
    assert_same_ranking(forced(tree, FULL, n, 2, x=x, **asked), wanted)


def test_the_lazy_pass_can_start_at_a_category():
    rng, (parent, leaf) = np.random.default_rng(6), balanced(6, 3)
    tree = scalar(parent, leaf, np.ones(len(parent)), ZERO, rng.uniform(0.2, 2, len(leaf)))
    set_leaves(tree, np.arange(30, 50), np.ones(20), rng.normal(3, 1, 20))
    codes = np.arange(36, 72)  # those below node 2
    lazy, paths = (forced(tree, way, 100_000, 2, codes, True, under=2) for way in (LAZY, PATHS))
    assert_same_ranking(lazy, paths)


@pytest.mark.parametrize("leaf_sd, bar", [(1.0, 3.8), (1.0, 4.4), (0.2, 3.0), (0.0, 2.6)])
def test_the_lazy_pass_gives_a_subtree_its_exact_chance_against_a_constant(leaf_sd, bar):
    """Ten families of twenty, whose leaves reach the bar together more often as ``leaf_sd`` falls.

    The bound is tight here, so an error in it or in a trial shows in the count.
    """
    n, (families, size) = 1_000_000, (10, 20)
    parent = np.r_[-1, 0, 0, np.full(families, 2), 3 + np.repeat(np.arange(families), size)]
    leaf = np.r_[1, 3 + families + np.arange(families * size)]
    variance = np.r_[0, 0, 0, np.ones(families), np.full(families * size, leaf_sd**2)]
    tree = scalar(parent, leaf, variance, bar * (leaf == 1), ONE)
    family_is_under = stats.norm.cdf(bar)
    if leaf_sd:
        family_is_under = stats.norm.expect(lambda z: stats.norm.cdf((bar - z) / leaf_sd) ** size)
    wins = (forced(tree, LAZY, n) == 0).sum()
    assert stats.binomtest(wins, n, family_is_under**families).pvalue > LEVEL


@pytest.mark.parametrize("signs", ["positive", "mixed"])
def test_vector_passes_match_sorted_joint_draws(signs):
    rng = np.random.default_rng(2)
    tree, (_, leaf, _, gain), _ = uneven_vector(rng, 150, 3, 20, SIGNS[signs])
    x, offset, n = rng.normal(size=3), rng.normal(size=len(leaf)), 20_000
    values = gain * (tree.draw(rng.normal(size=(n, 150, 3))) @ x)[:, leaf]
    codes = np.flatnonzero((rng.random(len(leaf)) < 0.2) & (gain != 0))
    expected = np.argsort(-values - offset)[:, :2]
    among = codes[np.argsort(-values[:, codes])[:, :2]]
    assert_same_ranking(forced(tree, FULL, n, 2, x=x, offset=offset), expected)
    for method in FULL, LAZY, PATHS:
        assert_same_ranking(forced(tree, method, n, 2, codes, True, x), among)
    assert_same_ranking(*(forced(tree, method, 100_000, 2, x=x) for method in (LAZY, FULL)))


@pytest.mark.parametrize("method", [FULL, LAZY, PATHS], ids=["full", "lazy", "paths"])
@pytest.mark.parametrize("d", [0, 2])
def test_ties_are_broken_uniformly(method, d):
    """Only the root varies, so all actions tie, however unevenly the tree and its data spread."""
    parent, leaf = ragged(np.random.default_rng(3), 80)
    variance, codes = np.eye(80)[0], np.arange(len(leaf))
    if d:
        tree = vector(parent, leaf, variance[:, None, None] * np.eye(d), 0.7 * ONE)
        add_rows(tree, codes[:9], np.random.default_rng(0).normal(size=(9, d)), np.arange(9.0))
    else:
        tree = scalar(parent, leaf, variance, 0.1 * ONE, 0.7 * ONE)
        set_leaves(tree, codes[:9], np.ones(9), np.arange(9.0))
    out = forced(tree, method, 5000, 2, codes, True, np.array([0.3, -1.7]) if d else None)
    assert (out[:, 0] != out[:, 1]).all()
    for place in out.T:
        assert stats.chisquare(np.bincount(place, minlength=len(leaf))).pvalue > LEVEL


def prior(branching, height, variance=1.0):
    parent, leaf = balanced(branching, height)
    return scalar(parent, leaf, np.full(len(parent), variance), ZERO, ONE)


def methods_used(tree, choose, rounds):
    used, run = [], tree._run
    tree._run = lambda method, *rest: used.append(method) or run(method, *rest)
    for _ in range(rounds):
        choose()
    del tree._run
    return used


def test_the_lazy_pass_matches_the_full_pass_on_a_deep_tree_after_play():
    """Trials nest here, and the bounds mix actions that are well known with ones that are not."""
    rng, stream, tree = np.random.default_rng(8), new_stream(8), prior(2, 8)
    truth, rewards = tree.draw(rng.normal(size=(1, 511)))[0, 255:], defaultdict(list)
    for _ in range(20):
        action = tree.top(1, None, ANY, stream).item()
        rewards[action].append(truth[action] + 3 * rng.normal())
        tree.set_leaf(action, len(rewards[action]) / 9, np.mean(rewards[action]))
    assert_same_ranking(*(forced(tree, method, 100_000, 2) for method in (LAZY, FULL)))


def test_the_planner_picks_the_cheap_pass():
    stream, wide, tied, small = new_stream(0), prior(10, 5), prior(10, 4, 0.0), prior(3, 2)
    few = np.arange(0, 10**5, 999)
    assert set(methods_used(wide, lambda: wide.top(1, None, ANY, stream).item(), 50)) == {LAZY}
    assert set(methods_used(wide, lambda: wide.top(10, None, Choice(exclude=few), stream), 50)) == {
        LAZY
    }
    assert set(methods_used(wide, lambda: wide.top(1, None, Choice(available=few), stream), 5)) == {
        PATHS
    }
    assert LAZY not in methods_used(small, lambda: small.top(1, None, ANY, stream).item(), 5)
    assert (
        1 < methods_used(tied, lambda: tied.top(1, None, ANY, stream).item(), 600).count(LAZY) < 20
    )


@pytest.mark.parametrize("shape", [(10, 4), (2, 8), (3, 7)])
def test_a_rebuilt_scalar_tree_makes_the_same_choices(shape):
    rng, stream = np.random.default_rng(4), new_stream(4)
    played, rebuilt, targets = prior(*shape), prior(*shape), {}
    for _ in range(300):
        action = played.top(1, None, ANY, stream).item()
        targets[action] = rng.normal()
        played.set_leaf(action, 2.0, targets[action])
    set_leaves(rebuilt, np.array([*targets]), np.full(len(targets), 2.0), [*targets.values()])
    rebuilt.restore(played.state())
    played.top_many(1, np.empty((20, 0)), ANY, new_stream(0))[:, 0]
    copy = stream.copy()
    assert [played.top(1, None, ANY, stream).item() for _ in range(300)] == [
        rebuilt.top(1, None, ANY, copy).item() for _ in range(300)
    ]


def test_a_vector_tree_rebuilt_in_another_order_makes_the_same_choices():
    rng, stream = np.random.default_rng(5), new_stream(5)
    played, arguments, data = uneven_vector(rng, 5000, 3, 60)
    rebuilt, xs = vector(*arguments), rng.normal(size=(100, 3))
    for row in list(zip(*data, strict=True))[::-1]:
        add_row(rebuilt, *row)
    add_row(rebuilt, 7, np.zeros(3), 1.0)
    played.top(1, xs[0], ANY, stream).item()
    rebuilt.restore(played.state())
    copy = stream.copy()
    assert [played.top(1, x, ANY, stream).item() for x in xs] == [
        rebuilt.top(1, x, ANY, copy).item() for x in xs
    ]


def test_a_vector_trees_choices_follow_its_updates_and_a_copy_goes_its_own_way():
    rng = np.random.default_rng(9)
    played, arguments, data = uneven_vector(rng, 400, 3, 30)
    rows = list(zip(*data, strict=True))
    for step in range(60):
        played, x = deepcopy(played), rng.normal(size=3)
        actions = played.top(int(rng.choice([1, 1, 3, 100])), x, ANY, new_stream(step))[0]
        batch = actions, rng.normal(size=(len(actions), 3)), rng.normal(size=len(actions))
        add_rows(played, *batch) if len(actions) > 1 else add_row(played, *(c[0] for c in batch))
        rows += zip(*batch, strict=True)
        rebuilt = vector(*arguments)
        add_rows(rebuilt, *map(np.array, zip(*rows, strict=True)))
        np.testing.assert_array_equal(*(forced(t, FULL, 20, 5, x=x) for t in (played, rebuilt)))


def test_a_batch_is_independent_draws_whatever_the_number_of_cores(monkeypatch):
    tree, *_ = uneven_scalar(np.random.default_rng(6), 1500)
    batches = []
    for cores in 1, 3:
        monkeypatch.setattr(planner, "_cores", lambda cores=cores: cores)
        batches.append(tree.top_many(1, np.empty((20_000, 0)), ANY, new_stream(6))[:, 0])
    np.testing.assert_array_equal(*batches)
    assert same_distribution(batches[0], forced(tree, FULL, 20_000)[:, 0]) > LEVEL
    assert len(np.unique(np.lib.stride_tricks.sliding_window_view(batches[0], 30), axis=0)) > 19_950
    assert tree.top_many(1, np.empty((0, 0)), ANY, new_stream(0))[:, 0].shape == (0,)


def test_a_vector_batch_answers_each_request_with_its_own_context_and_offsets():
    parent, leaf = balanced(30, 2)
    tree, n = vector(parent, leaf, np.tile(np.eye(2), (len(parent), 1, 1)), ONE), 1000
    add_rows(tree, np.array([5, 700]), 100 * np.eye(2), np.full(2, 1e4))
    which = np.random.default_rng(7).integers(2, size=n)
    xs, stream = np.eye(2)[which], new_stream(7)
    chosen = tree.top_many(1, xs, ANY, stream)[:, 0]
    np.testing.assert_array_equal(chosen, np.array([5, 700])[which])
    offset_map = np.eye(900, 3) * [0, 1e3, 1e3]
    tree = vector(parent, leaf, np.tile(np.eye(2), (len(parent), 1, 1)), ONE, offset_map)
    np.testing.assert_array_equal(tree.top_many(1, xs, ANY, stream)[:, 0], 1 + which)


def test_one_action_a_whole_ranking_and_a_branch_without_actions():
    stream = new_stream(0)
    assert (
        scalar(np.array([-1]), np.array([0]), ONE, ZERO, ONE).top(1, None, ANY, stream).item() == 0
    )
    assert sorted(prior(30, 2).top(900, None, ANY, stream)[0]) == list(range(900))
    parent, leaf = balanced(3, 2)
    barren = scalar(parent, leaf[3:], np.ones(13), ZERO, ONE)
    assert_same_ranking(*(forced(barren, method, 20_000, 2) for method in (LAZY, FULL)))


def test_values_that_overflow_are_an_error_and_not_an_action():
    tree = prior(2, 2)
    tree.set_leaf(0, 1.0, np.nan)
    with pytest.raises(ValueError, match="finite"):
        tree.top(1, None, ANY, new_stream(0)).item()
