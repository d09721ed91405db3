"""Recovering the tree from the supports, and placing it on the user's hierarchy."""

import gc
import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import pgm_bandits as pb
from pgm_bandits.compiler.graph.nodes import NotATree
from pgm_bandits.compiler.tree.nesting import canonical_tree, factorise, find_supports
from pgm_bandits.compiler.tree.placement import place_columns
from tests.compiler.oracle import analyse, moments, normal, observe


def families(n):
    return st.tuples(st.just(n), st.lists(st.sets(st.integers(0, n - 1)), max_size=6))


def membership(n, sets):
    return np.array([[a in members for members in sets] for a in range(n)], float)


def actions_below(parent, leaf):
    below = [set() for _ in parent]
    for action, node in enumerate(leaf):
        while node >= 0:
            below[node].add(action)
            node = parent[node]
    return below


@settings(max_examples=400)
@given(st.integers(1, 6).flatmap(families), st.integers(0, 99))
def test_recovery_matches_brute_force(family, seed):
    n, sets = family
    rng = np.random.default_rng(seed)
    vectors = (
        rng.normal(size=(2, 1, len(sets))) * np.eye(2)[:, None, rng.integers(2, size=len(sets))]
    )
    dense = membership(n, sets) * rng.normal(size=(n, 1)) * vectors
    matrices = [sparse.csr_array(part) for part in dense]
    if not all(a <= b or b <= a or not a & b for a, b in itertools.combinations(sets, 2)):
        with pytest.raises(NotATree, match="crossed") as raised:
            find_supports(matrices, str)
        a, b = (sets[i] for i in range(len(sets)) if f"'{i}'" in str(raised.value))
        assert a & b and a - b and b - a
        return

    supports = find_supports(matrices, str)
    parent, leaf, column_node = canonical_tree(supports)
    assert parent[0] == -1 and (np.diff(parent) >= 0).all() and (parent < range(len(parent))).all()
    assert sorted(leaf) == sorted(set(range(len(parent))) - set(parent))
    below = actions_below(parent, leaf)
    assert [below[node] if node >= 0 else set() for node in column_node] == sets
    assert n == 1 or len(set(map(frozenset, below))) == len(parent)
    gain, loading = factorise(matrices, supports, str)
    np.testing.assert_allclose(membership(n, sets) * gain[:, None] * loading.T[:, None], dense)


@settings(max_examples=200)
@given(st.lists(st.text("ab", max_size=3), min_size=1, max_size=6), st.data())
def test_placement_matches_brute_force(prefixes, data):
    tree = pb.Hierarchy.from_paths([(*prefix, f"leaf{i}") for i, prefix in enumerate(prefixes)])
    below, n = actions_below(tree.parent, tree.leaves), len(prefixes)
    members = data.draw(st.sampled_from(below) | st.sets(st.integers(0, n - 1), min_size=1))
    supports = find_supports([sparse.csr_array(membership(n, [members]))], str)
    placed = place_columns(supports, {"z": ()}, tree)
    assert (None if placed is None else below[placed[0]]) == (members if members in below else None)


PATHS = [("A", "x", "a1"), ("B", "y", "b1"), ("A", "x", "a2"), ("A", "z", "a3")]
TREE = pb.Hierarchy.from_paths(PATHS)


def compiled(prior, tree=TREE):
    def model(action, reward):
        observe(prior()[action], reward)

    return analyse(model, len(tree.leaves), None, tree).tree


def test_a_site_with_a_row_per_node_is_placed_node_by_node():
    tree = compiled(lambda: pb.tree_normal("theta", TREE))
    assert tree.follows_hierarchy and tree.parent is TREE.parent and tree.leaf is TREE.leaves
    np.testing.assert_array_equal(tree.column_node, np.arange(len(TREE.parent)))


def test_a_site_keeps_to_its_depth_whatever_the_order_of_declaration():
    def prior():
        family = normal("family", shape=(3,))[np.array([0, 1, 0, 2])]
        return (
            family + normal("item", shape=(4,)) + normal("top", shape=(2,))[np.array([0, 1, 0, 0])]
        )

    tree = compiled(prior)
    assert TREE.depth[tree.column_node].tolist() == [2, 2, 2, 3, 3, 3, 3, 1, 1]


def test_failing_that_sites_go_down_a_chain_in_order():
    chain = pb.Hierarchy.from_paths([("A", "x", "a1")])
    tree = compiled(lambda: normal("c", normal("b", normal("a")), 1, (1,)), chain)
    assert tree.column_node.tolist() == [0, 1, 2]


def test_a_model_that_groups_otherwise_gets_the_canonical_tree():
    tree = compiled(lambda: normal("pair", shape=(2,))[np.array([0, 0, 1, 1])])
    assert not tree.follows_hierarchy
    assert (tree.parent.tolist(), tree.column_node.tolist()) == ([-1, 0, 0, 1, 1, 2, 2], [1, 2])


def test_a_chain_ten_thousand_deep():
    chain = pb.Hierarchy.balanced(1, 10_000)
    tree = compiled(lambda: pb.tree_normal("theta", chain, scale=0.5), chain)
    np.testing.assert_array_equal(tree.column_node, np.arange(10_001))
    assert moments(tree, np.zeros(1, int), np.zeros((1, 0)))[1].item() == 0.25 * 10_001


def test_memory_is_a_few_bytes_for_each_node():
    big = pb.Hierarchy.balanced(10, 5)
    compiled(lambda: pb.tree_normal("theta", TREE))
    tracemalloc.start()
    try:
        tree = compiled(lambda: pb.tree_normal("theta", big, scale=np.arange(1.0, 7)), big)
        gc.collect()
        kept, peak = (size / len(tree.parent) for size in tracemalloc.get_traced_memory())
    finally:
        tracemalloc.stop()
    assert kept < 35 and peak < 600
