"""Each bound really bounds, by the actions' own coefficients and on whole draws."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pgm_bandits.gaussian.layout import FAN_OUT, lay_out
from tests.gaussian.trees import balanced, uneven_scalar


def responses(tree, leaf, offset, gain):
    """Each action's value as ``mean + z @ response``, from `draw`, which knows of no bounds."""
    size = len(tree.layout.place)
    theta = tree.draw(np.eye(size + 1, size, -1))
    values = offset + gain * theta[:, leaf]
    return theta[0], theta[1:] - theta[0], values[0], values[1:] - values[0]


@given(st.integers(0, 2**32), st.integers(2, 150), st.sampled_from([(1,), (-1,), (1, -1, 0)]))
def test_no_action_exceeds_the_bound_of_a_branch_above_it(seed, size, signs):
    rng = np.random.default_rng(seed)
    tree, leaf, offset, gain = uneven_scalar(rng, size, signs)
    levels = tree.levels()
    for action in rng.integers(len(leaf), size=10):  # the bounds must follow later updates
        tree.set_leaf(action, rng.choice([0, 0.1, 1e4]), 5 * rng.normal())
    nodes, branches, place, leaf_place, _ = tree.layout
    theta_mean, theta_response, mean, response = responses(tree, leaf, offset, gain)

    n = len(nodes)
    is_below = np.zeros((n, n), bool)  # [branch, node], strictly
    for node in range(1, n):
        is_below[:, node] = is_below[:, nodes["parent"][node]]
        is_below[nodes["parent"][node], node] = True
    level = np.r_[branches["levels"], np.zeros(len(leaf), int)][place]
    noise = 3 * rng.normal(size=(20, size))
    theta = np.zeros((20, n))
    theta[:, place] = theta_mean + noise @ theta_response

    for here, branch in enumerate(branches):
        if branch["is_padding"]:
            theta[:, here] = theta[:, nodes["parent"][here]]
        actions, inside = is_below[here, leaf_place], is_below[here, place]
        gap = theta[:, here] - branch["centre"]
        top = branch["top"] + np.maximum(branch["low_slope"] * gap, branch["high_slope"] * gap)
        conditional = mean[actions] + (noise * ~inside) @ response[:, actions]
        assert (conditional.max(axis=1) <= top + 1e-9).all()
        assert level[inside].max() < branch["levels"]
        for height in range(branch["levels"]):
            count, weight = levels[branch["first_level"] + height]
            coefficients = response[inside & (level == height)][:, actions]
            assert count == len(coefficients)
            assert (np.abs(coefficients) > 1e-12).sum(axis=0).max() <= 1
            assert np.abs(coefficients).max() <= weight + 1e-12
            assert tree.folded or coefficients.min() >= -1e-12


def test_a_wide_family_becomes_a_shallow_tree_of_small_ones():
    for size in FAN_OUT, FAN_OUT + 1, FAN_OUT**2, FAN_OUT**2 + 1, FAN_OUT**3 + 1, 100_000:
        nodes, _, _, leaf, depth = lay_out(*balanced(size, 1))
        assert np.bincount(nodes["parent"][1:]).max() <= FAN_OUT
        assert FAN_OUT ** (depth - 3) < size
        assert len(np.unique(leaf)) == size
