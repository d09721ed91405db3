import json
import re
import tracemalloc

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgm_bandits import Hierarchy
from pgm_bandits.modelling.hierarchy import pack, unpack

SHOP = [
    ("audio", "headphones", "hp-1"),
    ("video", "tv-1"),
    ("audio", "speakers", "sp-1"),
    ("audio", "headphones", "hp-2"),
]
categories = st.lists(st.lists(st.sampled_from(["a", "b", 1]), max_size=4), min_size=1, max_size=25)
path_lists = categories.map(lambda rows: [(*row, f"item {i}") for i, row in enumerate(rows)])


def test_nodes_are_breadth_first_and_actions_keep_their_order():
    tree = Hierarchy.from_paths(SHOP)
    assert tree.actions == ("hp-1", "tv-1", "sp-1", "hp-2")
    assert tree.parent.tolist() == [-1, 0, 0, 1, 1, 2, 3, 3, 4]
    assert tree.depth.tolist() == [0, 1, 1, 2, 2, 2, 3, 3, 3]
    assert tree.leaves.tolist() == [6, 5, 8, 7]
    assert tree.nodes[:3] == ((), ("audio",), ("video",))
    assert tree.nodes.index(("video", "tv-1")) == 5
    for indices in (tree.parent, tree.depth, tree.leaves):
        assert indices.dtype == np.int32 and not indices.flags.writeable


@given(path_lists)
def test_the_nodes_are_the_prefixes_of_the_paths(paths):
    tree = Hierarchy.from_paths(iter(paths))
    nodes = list(tree.nodes)
    prefixes = {path[:end] for path in paths for end in range(len(path) + 1)}
    assert set(nodes) == prefixes and len(nodes) == len(prefixes)
    assert [tree.nodes[leaf] for leaf in tree.leaves] == paths
    assert [nodes[above] for above in tree.parent[1:]] == [node[:-1] for node in nodes[1:]]
    assert tree.depth.tolist() == [len(node) for node in nodes]
    assert np.all(np.diff(tree.parent) >= 0)


@given(path_lists, st.sampled_from([None, "/"]))
def test_round_trips(paths, join):
    tree = Hierarchy.from_paths(paths, join=join)
    fields, arrays = pack(tree)
    assert unpack(json.loads(json.dumps(fields)), arrays) == tree
    graph = tree.to_networkx()
    assert nx.is_arborescence(graph)
    back = Hierarchy.from_networkx(graph)
    assert back.actions == tree.actions and np.array_equal(back.parent, tree.parent)
    assert join or back == tree


@given(path_lists, st.randoms(use_true_random=False), st.sampled_from([None, "/"]))
def test_rows_with_children_are_categories(paths, random, join):
    every_node = sorted({path[:end] for path in paths for end in range(1, len(path) + 1)}, key=str)
    random.shuffle(every_node)
    tree, expected = (Hierarchy.from_paths(each, join=join) for each in (every_node, paths))
    assert set(tree.nodes) == set(expected.nodes) and set(tree.actions) == set(expected.actions)


def test_a_frame_may_list_categories_and_repeat_paths():
    table = pd.DataFrame({"top": ["A", "A", "A", "A"], "item": [None, "a1", "a2", "a1"]})
    tree = Hierarchy.from_frame(table, ["top", "item"])
    assert tree == Hierarchy.from_paths([("A", "a1"), ("A", "a2")])


def test_paths_always_imply_a_root_and_edges_only_over_a_forest():
    assert Hierarchy.from_paths([("a", "x")]).nodes == [(), ("a",), ("a", "x")]
    assert Hierarchy.from_edges([("a", "x")]).nodes == [("a",), ("a", "x")]
    for tree in (Hierarchy.from_edges([(None, 0)]), Hierarchy.balanced(3, 0)):
        assert (tree.parent.tolist(), tree.leaves.tolist(), tree.nodes) == ([-1], [0], [(0,)])


@pytest.mark.parametrize(("branching", "height"), [(2, 3), (5, 1), (1, 4), (3, 0)])
def test_balanced_matches_networkx(branching, height):
    tree = Hierarchy.balanced(branching, height)
    expected = nx.bfs_tree(nx.balanced_tree(branching, height), 0)
    assert list(zip(tree.parent[1:], range(1, len(tree.nodes)), strict=True)) == [*expected.edges]
    assert tree.actions == range(branching**height)
    assert [tree.nodes[leaf][-1] for leaf in tree.leaves] == list(tree.actions)
    assert unpack(*pack(tree)) == tree


def test_a_large_balanced_tree_is_only_its_arrays():
    tracemalloc.start()
    tree = Hierarchy.balanced(10, 6)
    last = tree.nodes[-1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert last == (9, 99, 999, 9999, 99999, 999999)
    assert peak < 12 * len(tree.parent)


def test_a_deep_chain_needs_no_recursion():
    by_path = Hierarchy.from_paths([range(10_000)])
    assert by_path.depth[-1] == 10_000 and by_path.actions == (9_999,)
    by_edge = Hierarchy.from_edges((i - 1, i) for i in range(9_999, 0, -1))
    assert by_edge.nodes[-1] == by_path.nodes[-1] and by_edge.depth[-1] == 9_999
    assert Hierarchy.from_networkx(by_path.to_networkx()) == by_path


def test_edges_may_make_a_forest():
    tree = Hierarchy.from_edges([("A", "a1"), ("B", "b1"), ("A", "a2"), (None, "c")])
    assert tree == Hierarchy.from_paths([("A", "a1"), ("B", "b1"), ("A", "a2"), ("c",)])


def test_numpy_names_become_python_ones():
    tree = Hierarchy.from_paths([np.array([1, 2]), np.array(["a", "b"])])
    assert [type(label) for label in tree.actions] == [int, str]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_ragged_frames(frame):
    table = frame({"id": [7, 8, None], "top": ["a", "a", "b"], "price": [1.5, 2.0, 3.0]})
    tree = Hierarchy.from_frame(table, ["top", "id"])
    assert tree == Hierarchy.from_paths([("a", 7), ("a", 8), ("b",)])
    assert Hierarchy.from_frame(table, ["top", "id"], join="/").actions == ("a/7", "a/8", "b")


def test_the_product_taxonomy(data_dir):
    table = pd.read_csv(data_dir / "google_taxonomy" / "taxonomy.csv").dropna(subset="parent_id")
    tree = Hierarchy.from_edges(zip(table.parent_id.astype(int), table.id, strict=True))
    assert np.bincount(tree.depth).tolist() == [1, 21, 192, 1349, 2203, 1385, 397, 48]
    assert len(tree.actions) == 4719


GAPPED = pd.DataFrame({"a": ["x", None], "b": ["y", "z"]})


@pytest.mark.parametrize(
    ("constructor", "arguments", "message"),
    [
        ("from_paths", [[]], "at least one action"),
        ("from_paths", [[("a", "x"), ("a", "x")]], "('a', 'x') is given twice"),
        ("from_paths", [[("a", "x"), ("b", "x")]], "both give the label 'x'. Pass join"),
        ("from_paths", [[("a", "x"), ("a", None)]], "Path 1, ('a', None), has a missing name"),
        ("from_paths", [[("a", float("nan"))]], "missing name (nan)"),
        ("from_paths", [[("a", "")]], "missing name ('')"),
        ("from_paths", [[(1, "x"), (True, "y")]], "the name (True)"),
        ("from_paths", [[("a", 1.5)]], "the name (1.5)"),
        ("from_paths", [["a/b"]], "Path 0 is 'a/b'"),
        ("from_paths", [[()]], "Path 0 is empty"),
        ("from_edges", [[("a", "x"), ("b", "x")]], "'x' has two parents, 'a' and 'b'"),
        ("from_edges", [[("r", "x"), ("a", "b"), ("b", "c"), ("c", "a")]], "'a' -> 'b' -> 'c'"),
        ("from_edges", [[("a", "a")]], "cycle: 'a' -> 'a'"),
        ("from_edges", [["ab"]], "(parent, child) pair"),
        ("from_edges", [[("a", None)]], "Edge 0 has a missing name"),
        ("from_frame", [GAPPED, ["a", "b"]], "Path 1, (None, 'z'), has a missing name"),
        ("from_frame", [GAPPED, ["a", "c"]], "no column 'c'"),
        ("from_frame", [GAPPED, "ab"], "list of distinct columns"),
        ("from_frame", [[1, 2], ["a"]], "Expected a data frame"),
        ("from_networkx", [nx.path_graph(3)], "bfs_tree"),
        ("from_networkx", [nx.DiGraph([(1, 2), (2, 1)])], "cycle"),
        ("balanced", [0, 2], "branching must be an integer of at least 1"),
        ("balanced", [2, 1.5], "height must be an integer"),
        ("balanced", [10, 10**9], "limit"),
    ],
)
def test_errors_name_their_cause(constructor, arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        getattr(Hierarchy, constructor)(*arguments)


def test_unpack_refuses_arrays_that_are_not_a_tree():
    fields, arrays = pack(Hierarchy.from_paths(SHOP))
    with pytest.raises(ValueError, match="breadth-first tree"):
        unpack(fields, arrays | {"parent": arrays["parent"] + 1})


@pytest.mark.parametrize("dtype", ["float64", "Int64"])
def test_edges_from_a_table_whose_top_rows_have_no_parent(dtype):
    table = pd.DataFrame({"id": [1, 2, 3, 4], "parent": pd.Series([None, 1, 1, None], dtype=dtype)})
    tree = Hierarchy.from_edges(zip(table.parent, table.id, strict=True))
    assert set(tree.nodes) == {(), (1,), (4,), (1, 2), (1, 3)}
