"""Moments, draws and evidence against dense conditioning and the paper's Appendix A."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgm_bandits.gaussian.choice import ANY
from pgm_bandits.gaussian.random import new_stream
from pgm_bandits.gaussian.vector.columns import node_factors
from tests.gaussian.trees import (
    ONE,
    ZERO,
    add_row,
    add_rows,
    balanced,
    ragged,
    random_gains,
    scalar,
    set_leaves,
    vector,
)
from validation.oracles import Problem, appendix_a, dense, random_problem

EPS = np.finfo(float).eps
seeds = st.integers(0, 2**32)


def centred(rng, **options):
    problem = random_problem(rng, **options)
    return replace(problem, mean=0 * problem.mean, noise=1.0)


def scalar_tree(problem, gain=ONE):
    """The tree, and the log of what pooling each action's rows leaves out of their density."""
    tree = scalar(problem.parent, problem.leaves, problem.factor[:, 0, 0] ** 2, ZERO, gain)
    weight = np.broadcast_to(problem.weight, len(problem.action))
    constant = -0.5 * weight.sum() * np.log(2 * np.pi)
    for action in np.unique(problem.action):
        w, y = weight[problem.action == action], problem.reward[problem.action == action]
        tree.set_leaf(action, w.sum(), mean := np.average(y, weights=w))
        constant -= 0.5 * w @ (y - mean) ** 2
    return tree, constant


def vector_tree(problem, gain=ONE, batch=True):
    tree = vector(problem.parent, problem.leaves, problem.factor, gain)
    root = np.sqrt(np.broadcast_to(problem.weight, len(problem.action)))
    rows = problem.action, root[:, None] * problem.context, root * problem.reward
    if batch:
        add_rows(tree, *rows)
    else:
        for row in zip(*rows, strict=True):
            add_row(tree, *row)
    return tree, -0.5 * root @ root * np.log(2 * np.pi)


def with_gain(problem, gain):
    return replace(problem, context=gain[problem.action, None] * problem.context)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-10)


def assert_draws_match(tree, shape, truth):
    size = int(np.prod(shape))
    theta = tree.draw(np.eye(size + 1, size, -1).reshape(-1, *shape)).reshape(-1, size)
    response = theta[1:] - theta[0]
    assert_close(theta[0], truth.mean.ravel())
    assert_close(response.T @ response, truth.cov.reshape(size, size))


def wide_problem(rng, nodes, d, rows):
    """Singular covariances on a tree that may need padding, and gains of any sign."""
    problem = centred(rng, nodes=nodes, d=d, rows=rows, singular=True)
    parent, leaves = ragged(rng, nodes)
    action = rng.integers(len(leaves), size=rows)
    problem = replace(problem, parent=parent, leaves=leaves, action=action)
    return problem, random_gains(rng, len(leaves), (1, 1, -1, 0))


@given(seeds, st.integers(1, 70), st.integers(0, 40))
def test_scalar_tree_matches_dense_conditioning(seed, nodes, rows):
    problem, gain = wide_problem(np.random.default_rng(seed), nodes, 1, rows)
    (tree, constant), truth = scalar_tree(problem, gain), dense(with_gain(problem, gain))
    mean, cov = truth.along(ONE, np.arange(nodes))
    assert_close(tree.node_moments(), (mean, np.diag(cov)))
    for action, leaf in enumerate(problem.leaves):
        g = gain[action]
        assert_close(tree.moments_one(action), (g * mean[leaf], g * g * cov[leaf, leaf]))
    assert_close(tree.log_evidence() + constant, truth.log_evidence)
    assert_draws_match(tree, (nodes,), truth)


@given(seeds, st.integers(1, 45), st.sampled_from([1, 3, 10]), st.integers(0, 60), st.booleans())
def test_vector_tree_matches_dense_conditioning(seed, nodes, d, rows, batch):
    rng = np.random.default_rng(seed)
    problem, gain = wide_problem(rng, nodes, d, rows)
    (tree, constant), truth = vector_tree(problem, gain, batch), dense(with_gain(problem, gain))
    x, leaves = rng.normal(size=d), problem.leaves
    mean, cov = truth.along(x, np.arange(nodes))
    assert_close(tree.node_moments(x), (mean, np.diag(cov)))
    by_action = np.array([gain * mean[leaves], gain**2 * np.diag(cov)[leaves]])
    assert_close(tree.row_moments(np.arange(len(leaves)), np.tile(x, (len(leaves), 1))), by_action)
    assert_close(tree.moments_one(0, x, x), by_action[:, 0])
    assert_close(tree.log_evidence() + constant, truth.log_evidence)
    assert_draws_match(tree, (nodes, d), truth)


@settings(max_examples=12)
@given(seeds, st.integers(1, 12), st.sampled_from([1, 3, 10]))
def test_trees_match_appendix_a(seed, nodes, d):
    rng = np.random.default_rng(seed)
    problem = centred(rng, nodes=nodes, d=d, rows=9 * d)
    problem = replace(problem, action=np.repeat(problem.action[:3], 3 * d))
    truth, x = appendix_a(problem), rng.normal(size=d) if d > 1 else ONE
    assert_close(vector_tree(problem)[0].node_moments(x), (truth.mean @ x, truth.cov @ x @ x))
    if d == 1:
        assert_close(scalar_tree(problem)[0].node_moments(), (truth.mean @ x, truth.cov @ x @ x))


@pytest.mark.parametrize("d", [1, 3, 10])
@pytest.mark.parametrize("count, scale", [(1e4, 1), (1e12, 1), (1e12, 1e-6), (1, 1e6), (1e7, 1e3)])
def test_extreme_scales_lose_only_what_they_must(d, count, scale):
    """Three contexts in d dimensions, each seen ``count`` times, against 60-digit arithmetic."""
    for seed in range(3):
        rng = np.random.default_rng(seed)
        problem = centred(rng, nodes=6, d=d, rows=6, singular=seed > 0)
        context = problem.context[[0, 1, 2, 0, 1, 2]]
        problem = replace(problem, factor=scale * problem.factor, context=context, weight=count)
        steps = np.einsum("mij,mj->mi", problem.factor, rng.normal(size=(6, d)))
        theta = np.array([steps[problem.path(leaf)].sum(axis=0) for leaf in problem.leaves])
        reward = (context * theta[problem.action]).sum(axis=1) + rng.normal(size=6) / count**0.5
        problem = replace(problem, reward=reward)

        directions = np.array([context[0], np.eye(d)[-1]])
        truth = dense(problem, digits=60, onto=directions)
        k = 1 + count * len(reward) * np.square(problem.factor).sum()
        trees = [vector_tree(problem, batch=batch)[0] for batch in (True, False)]
        for i, x in enumerate(directions):
            sd = np.sqrt(np.diag(truth.cov[:, i, :, i]).clip(0))
            results = [tree.node_moments(x) for tree in trees]
            results += [scalar_tree(problem)[0].node_moments()] * (d == 1)
            for mean, variance in results:
                assert (abs(mean - truth.mean[:, i]) <= 1000 * EPS * np.sqrt(k) * sd).all()
                np.testing.assert_allclose(np.sqrt(variance), sd, rtol=1e-12)


def test_evidence_survives_a_large_common_offset():
    parent, leaves = balanced(2, 2)
    sd, reward = [1e4, 1, 1, 1, 1, 1, 1], 1e4 + np.array([0.3, -1.2, 0.8, 2.0])
    problem = Problem.scalar(parent, leaves, sd, range(4), reward, weight=1e6)
    tree, constant = scalar_tree(problem)
    expected = dense(problem, digits=50).log_evidence - constant
    assert tree.log_evidence() == pytest.approx(expected, abs=1e-7)


def test_replaced_potentials_leave_no_trace():
    rng = np.random.default_rng(0)
    parent, leaf = ragged(rng, 200)
    played, fresh = (scalar(parent, leaf, np.ones(200), ZERO, ONE) for _ in range(2))
    actions, potentials = np.arange(len(leaf)), np.zeros((2, len(leaf)))
    for action in rng.choice(actions, 3000):
        potentials[:, action] = rng.choice([0, 5e-324, 1e-310, 1e-12, 1, 1e12]), rng.normal()
        played.set_leaf(action, *potentials[:, action])
    set_leaves(fresh, actions, *potentials)
    np.testing.assert_array_equal(played.node_moments(), fresh.node_moments())
    assert played.log_evidence() == fresh.log_evidence() > -np.inf


def test_a_chain_ten_thousand_deep():
    parent, leaf = np.r_[np.arange(-1, 9999), 9998], np.array([9999, 10_000])
    flat = scalar(parent, leaf, np.ones(10_001), ZERO, ONE)
    wide = vector(parent, leaf, np.ones((10_001, 1, 1)), ONE)
    flat.set_leaf(1, 1.0, 50.0)
    add_row(wide, 1, ONE, 50.0)
    expected = 50 * 9999 / 10_001, 10_000 - 9999**2 / 10_001
    assert_close([flat.moments_one(0), wide.moments_one(0, ONE, ONE)], [expected] * 2)
    stream = new_stream(0)
    assert set(flat.top_many(1, np.empty((30, 0)), ANY, stream)[:, 0]) == {0, 1}
    assert set(wide.top(2, ONE, ANY, stream)[0]) == {0, 1}


@given(seeds, st.integers(1, 4), st.integers(0, 12))
def test_node_factors_sum_their_columns(seed, d, columns):
    rng = np.random.default_rng(seed)
    node, loading = rng.integers(-1, 3, columns), rng.normal(size=(columns, d))
    for i, factor in enumerate(node_factors(node, loading, 3)):
        assert_close(factor @ factor.T, loading[node == i].T @ loading[node == i])


def test_node_factors_square_nothing():
    factor = node_factors(np.zeros(2, int), np.array([[3e-200], [-4e-200]]), 1)
    assert factor.item() == pytest.approx(5e-200, rel=1e-15, abs=0)


def test_arrays_that_would_be_read_out_of_bounds_are_refused():
    parent, leaf = balanced(2, 2)
    with pytest.raises(ValueError, match="breadth-first"):
        scalar(np.array([-1, 0, 1, 0]), np.array([2, 3]), np.ones(4), ZERO, ONE)
    with pytest.raises(ValueError, match="one for each action"):
        scalar(parent, leaf, np.ones(7), np.zeros(3), ONE)
    with pytest.raises(ValueError, match="one precision"):
        set_leaves(scalar(parent, leaf, np.ones(7), ZERO, ONE), np.arange(2), ONE, ONE)
    with pytest.raises(ValueError, match="node of the tree"):
        node_factors(np.array([3]), np.ones((1, 1)), 3)
