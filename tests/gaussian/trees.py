"""Random trees for the kernels' tests, and a test that two samples share a distribution."""

import numpy as np
from scipy import stats

from pgm_bandits.gaussian.protocol import Potentials
from pgm_bandits.gaussian.scalar.tree import ScalarTree
from pgm_bandits.gaussian.vector.tree import VectorTree
from pgm_bandits.modelling.structure import GaussianTree, PlainDesign

ZERO, ONE = np.zeros(1), np.ones(1)


def _tree(parent, leaf, node, loading, gain, feature_map, offset_map):
    design = PlainDesign(feature_map, offset_map, ONE)
    return GaussianTree(
        parent=parent, leaf=leaf, column_node=node, loading=loading, gain=gain, design=design,
        follows_hierarchy=False, column_sites=(),
    )  # fmt: skip


def scalar(parent, leaf, variance, offset, gain):
    nodes, sd = np.arange(len(parent)), np.sqrt(variance)[:, None]
    return ScalarTree(_tree(parent, leaf, nodes, sd, gain, np.ones((1, 1)), offset[:, None]), ONE)


def vector(parent, leaf, factor, gain, offset_map=None):
    """Its context is its features, and each node has the covariance ``factor factorᵀ``."""
    d = factor.shape[1]
    nodes, columns = np.repeat(np.arange(len(parent)), d), factor.mT.reshape(-1, d)
    offset_map = np.zeros((1, 1 + d)) if offset_map is None else offset_map
    return VectorTree(_tree(parent, leaf, nodes, columns, gain, np.eye(1 + d)[1:], offset_map), ONE)


def set_leaves(tree, actions, precision, target):
    tree.add(Potentials(actions, None, precision, target))


def add_rows(tree, actions, features, targets):
    """Rows of precision 1."""
    tree.add(Potentials(actions, features, np.ones(len(actions)), targets))


def add_row(tree, action, features, target):
    tree.add_one(action, features, features, 1.0, target)


def balanced(branching, height):
    size = sum(branching**depth for depth in range(height + 1))
    return (np.arange(size) - 1) // branching, np.arange(size - branching**height, size)


def ragged(rng, size, widths=(0, 0, 1, 2, 3, 5, 19, 40)):
    """Leaves at every depth, one-child nodes, and families wide enough to be padded."""
    parent, node = [-1], 0
    while len(parent) < size:
        parent += [node] * max(rng.choice(widths), node == len(parent) - 1)
        node += 1
    parent = np.array(parent[:size])
    return parent, rng.permutation(np.setdiff1d(np.arange(size), parent))


def random_gains(rng, n, signs):
    return rng.choice(signs, n) * rng.uniform(0.7, 1.3, n)


def uneven_scalar(rng, size, signs=(1,), **shape):
    """Some zero scales, offsets, and data from none to plenty. Returns the gains and offsets."""
    parent, leaf = ragged(rng, size, **shape)
    variance = rng.choice([0.0, 0.1, 1.0, 2.0], size, p=[0.15, 0.2, 0.5, 0.15])
    offset, gain = 0.3 * rng.normal(size=len(leaf)), random_gains(rng, len(leaf), signs)
    tree = scalar(parent, leaf, variance, offset, gain)
    seen = np.flatnonzero(rng.random(len(leaf)) < 0.3)
    set_leaves(tree, seen, 10 ** rng.uniform(-2, 2, len(seen)), rng.normal(size=len(seen)))
    return tree, leaf, offset, gain


def uneven_vector(rng, size, d, rows, signs=(1,)):
    """A few kinds of covariance, singular and zero among them. Returns the rows as well."""
    parent, leaf = ragged(rng, size)
    kinds = rng.normal(size=(4, d, d)) / np.sqrt(d)
    kinds[0], kinds[1, :, 1:] = 0, 0
    factor, gain = kinds[rng.choice(4, size)], random_gains(rng, len(leaf), signs)
    data = rng.choice(rng.choice(len(leaf), rows // 3), rows), *_rows(rng, rows, d)
    tree = vector(parent, leaf, factor, gain)
    add_rows(tree, *data)
    return tree, (parent, leaf, factor, gain), data


def _rows(rng, n, d):
    return rng.normal(size=(n, d)), rng.normal(size=n)


def same_distribution(first, second, least=40):
    """The p-value of a chi-squared test on two samples of codes, with the rare ones pooled."""
    size = max(first.max(), second.max()) + 1
    counts = np.array([np.bincount(sample, minlength=size) for sample in (first, second)])
    rare = counts.sum(axis=0) < least
    table = np.column_stack([counts[:, ~rare], counts[:, rare].sum(axis=1)])
    return stats.chi2_contingency(table[:, table.any(axis=0)], correction=False).pvalue
