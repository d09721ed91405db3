"""Each bound really bounds, judged by joint draws, which know of no bounds."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pgm_bandits.gaussian.layout import FAN_OUT, lay_out
from tests.gaussian.trees import balanced, uneven_scalar


@settings(max_examples=100)
@given(st.integers(0, 2**32), st.integers(2, 150), st.sampled_from([(1,), (-1,), (1, -1, 0)]))
def test_no_actions_quantile_exceeds_the_bound_of_a_branch_above_it(seed, size, signs):
    rng = np.random.default_rng(seed)
    tree, leaf, offset, gain = uneven_scalar(rng, size, signs)
    tree.bound()
    for action in rng.integers(len(leaf), size=10):  # the bounds must follow later updates
        tree.set_leaf(action, rng.choice([0, 0.1, 1e4]), 5 * rng.normal())
    nodes, branches, place, leaf_place, _ = tree.layout
    is_below = np.zeros((len(nodes), len(nodes)), bool)  # [branch, node], strictly
    for node, parent in enumerate(nodes["parent"][1:], start=1):
        is_below[:, node] = is_below[:, parent]
        is_below[parent, node] = True
    unit_draws = gain * tree.draw(np.eye(size + 1, size, -1))[:, leaf]
    response = unit_draws[1:] - unit_draws[0]  # [node, action]

    for here, branch in enumerate(branches):
        actions, inside = is_below[here, leaf_place], is_below[here, place]
        assert branch["count"] == actions.sum()
        assert branch["count"] * stats.norm.sf(branch["typical"]) <= 1
        # With no noise below the branch, each action sits at its conditional mean.
        draws = tree.draw(3 * rng.normal(size=(20, size)) * ~inside)
        mean = (offset + gain * draws[:, leaf])[:, actions]
        sd = np.linalg.norm(response[inside][:, actions], axis=0)
        real = here
        while real and real not in place:  # padding has the θ of the node above it
            real = nodes["parent"][real]
        gap = (draws[:, place == real][:, 0] if real else 0.0) - branch["centre"]
        likely = branch["top"] + np.maximum(branch["low_slope"] * gap, branch["high_slope"] * gap)
        for beyond in 0.0, 0.5, 100.0:
            highest = (mean + sd * (branch["typical"] + beyond)).max(axis=1)
            assert (highest <= likely + branch["high_sd"] * beyond + 1e-9).all()


def test_a_wide_family_becomes_a_shallow_tree_of_small_ones():
    for size in FAN_OUT, FAN_OUT + 1, FAN_OUT**2, FAN_OUT**2 + 1, FAN_OUT**3 + 1, 100_000:
        nodes, _, _, leaf, depth = lay_out(*balanced(size, 1))
        assert np.bincount(nodes["parent"][1:]).max() <= FAN_OUT
        assert FAN_OUT ** (depth - 3) < size
        assert len(np.unique(leaf)) == size
