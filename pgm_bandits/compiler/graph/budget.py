"""Limits on the compiler's work, so that a quadratic spelling is refused before it is tried."""

import math
from collections.abc import Sequence

from pgm_bandits.base.errors import ModelError
from pgm_bandits.compiler.graph.nodes import Node, ancestry, resized

# Any amount of work is allowed up to FLOOR numbers, and beyond it only in proportion to the model.
FLOOR = 60_000_000
WIDEST_ROW = 256
DEEPEST = 64


def fits(outputs: Sequence[Node], rows: int | None) -> bool:
    """Whether, at this many rows, no array on the way to the outputs exceeds `FLOOR` numbers."""
    return all(math.prod(resized(node.shape, rows)) <= FLOOR for node in ancestry(outputs))


def check_arrays(outputs: Sequence[Node], n_actions: int) -> None:
    """Refuse a graph in which a row for every action would make a huge, wide array."""
    for node in ancestry(outputs):
        shape = resized(node.shape, n_actions)
        if math.prod(shape) > max(FLOOR, WIDEST_ROW * n_actions):
            raise ModelError(
                f"The model is too large as written: with a row for each action, {node.label} "
                f"makes an array of shape {shape}. Index first, as in theta[action], in place of "
                "one-hot matrices, indicator matrices or scores for all actions."
            )


def check_loadings(count: int, rows: int, node: Node) -> None:
    """Refuse to list ``count`` loadings for ``rows`` actions and features."""
    if count > max(FLOOR, DEEPEST * rows):
        raise ModelError(
            f"The model is too large as written: through {node.label}, its actions depend on "
            f"{count:,} Gaussian values in all, and the limit is {FLOOR:,} or {DEEPEST} for each. "
            "Make the tree shallower, and replace random walks, dense matrices and sums over all "
            "actions by indexing with a parent array."
        )
