import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.studies.folding import fold
from validation.regret import gaussian_prior

AWKWARD = ["_hidden", r"$5 \oops $6"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_regret_curves_are_means_in_bands_of_two_standard_errors():
    regret = np.array([[0.0, 1.0], [2.0, 5.0]])
    ax = pb.plot_regret(dict.fromkeys(AWKWARD, regret))
    ax.figure.savefig(io.BytesIO())
    assert ax.lines[0].get_xydata().tolist() == [[1, 1], [2, 3]]
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(3 + 2 * 2)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == AWKWARD
    with pytest.raises(ValueError, match=r"not \(runs, rounds\)"):
        pb.plot_regret({"one run": regret[0]})


def test_the_tree_shows_each_nodes_posterior():
    tree = pb.Hierarchy.from_paths([("B", "b1"), ("A", AWKWARD[1]), ("A", AWKWARD[0])])
    posterior = gaussian_prior(tree).condition(AWKWARD[0], 4.0)
    ax = pb.plot_tree(posterior)
    ax.figure.savefig(io.BytesIO())
    marks, texts = ax.collections[1], [text.get_text() for text in ax.texts]
    assert texts[3::3] == ["all", "A", *AWKWARD, "B", "b1"]
    np.testing.assert_allclose(marks.get_array(), [1, 2, 3, 2, 1, 1])
    assert marks.get_sizes()[2] > marks.get_sizes()[3] > marks.get_sizes()[5]
    assert len(pb.plot_tree(posterior, under=["B"]).collections[1].get_array()) == 2
    assert len(pb.plot_tree(posterior, under="B").collections[1].get_array()) == 2
    with pytest.raises(ValueError, match="path of a node"):
        pb.plot_tree(posterior, under="b1")


@given(
    st.lists(st.lists(st.integers(0, 5), max_size=4), min_size=1, max_size=80),
    st.integers(3, 60),
    st.booleans(),
)
def test_folding_keeps_to_its_rows_and_loses_no_action(categories, max_rows, only_actions):
    tree = pb.Hierarchy.from_paths((*row, f"item {i}") for i, row in enumerate(categories))
    size = len(tree.nodes)
    summary = pd.DataFrame({"path": list(tree.nodes), "n": 1.0, "std": 1.0})
    summary["mean"] = np.random.default_rng(size).normal(size=size)
    summary["is_action"] = np.isin(range(size), tree.leaves)
    rows = fold(summary[summary.is_action] if only_actions else summary, None, max_rows)
    assert len(rows) <= max_rows
    assert size > max_rows or not any(row.folded for row in rows)
    shown = sum(str(row.name).startswith("item") for row in rows)
    assert shown + sum(row.folded for row in rows) == len(categories) == rows[0].n


def test_the_answers_are_drawn_as_they_are():
    tree = pb.Hierarchy.from_paths([("A", name) for name in [*AWKWARD, "b"]])
    start, log = gaussian_prior(tree), pd.DataFrame({"a": [*AWKWARD] * 6, "y": np.arange(12) % 2})
    table = start.condition(log.a, log.y).best()
    ranking = pb.compare(dict.fromkeys(AWKWARD, start), log, action="a", reward="y")
    result = start.check(log, action="a", reward="y")
    best, compared, checked = (
        pb.plot_best(table, max_rows=2),
        pb.plot_compare(ranking),
        pb.plot_check(result),
    )
    for ax in (best, compared, checked):
        ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in best.get_yticklabels()] == list(table.label[:2])
    assert best.collections[0].get_segments()[0][:, 0].tolist() == list(
        table.iloc[0][["low", "high"]]
    )
    assert [text.get_text() for text in compared.texts[:2]] == ["best", "tied"]
    assert checked.lines[1].get_ydata().tolist() == list(result.calibration.observed)
    with pytest.raises(ValueError, match="takes the result of"):
        pb.plot_best(ranking)
