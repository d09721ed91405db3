"""Balanced trees in plain NumPy, to make truths and exact answers without the package."""

import itertools

import numpy as np

import pgm_bandits as pb


def hierarchy(shape) -> pb.Hierarchy:
    """``shape`` is the branching at each depth. The actions are 0 to K - 1, siblings adjacent."""
    paths = itertools.product(*map(range, shape))
    return pb.Hierarchy.from_paths([(*path[:-1], leaf) for leaf, path in enumerate(paths)])


def ancestors(shape) -> np.ndarray:
    """Each leaf's ancestor among the nodes of each depth, ``(depths, K)``, from the root down."""
    widths = np.cumprod([1, *shape])
    return np.arange(widths[-1]) // (widths[-1] // widths[:, None])


def draw_leaves(shape, scales, standard) -> np.ndarray:
    """``standard(n)`` draws ``n`` edges of scale 1."""
    levels = zip(ancestors(shape), scales, strict=True)
    return sum(scale * standard(nodes[-1] + 1)[nodes] for nodes, scale in levels)


def dense_posterior(shape, count, mean) -> tuple[np.ndarray, np.ndarray]:
    """The leaves' mean and covariance, when every edge and the noise have variance 1."""
    prior = sum(nodes[:, None] == nodes for nodes in ancestors(shape))
    covariance = np.linalg.inv(np.linalg.inv(prior) + np.diag(count))
    return covariance @ (count * mean), covariance
