"""Properties of a Gaussian prior that no spelling, and no order of the columns, can change.

Saved files hold these values, so their definition must stay as it is.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.families.table import FAMILIES
from pgm_bandits.gaussian.protocol import Potentials
from pgm_bandits.gaussian.scalar.tree import ScalarTree
from pgm_bandits.gaussian.vector.columns import node_factors
from pgm_bandits.modelling.structure import Structure, by_action
from pgm_bandits.modelling.topology import scalar_tree

_BINS = 32


def probe(n: int) -> Floats:
    """Fixed, irregular values between 0.1 and 0.9."""
    return 0.1 + 0.8 * (np.arange(1, n + 1) * 0.6180339887498949 % 1)


def probe_rows(structure: Structure) -> tuple[Ints, Floats]:
    """A row for each action, at one fixed context. Categories go through all their levels."""
    sizes = np.array(structure.context.sizes, int)
    row = np.arange(max(structure.n_actions, sizes.max(initial=0)) * (1 + sizes.any()))
    context = np.broadcast_to(probe(len(sizes)), (len(row), len(sizes)))
    if sizes.any():
        steps = row[:, None] + np.outer(row // structure.n_actions, 1 + np.arange(len(sizes)))
        context = np.where(sizes, steps % sizes.clip(1), context)
    return row % structure.n_actions, context


def _tree_properties(structure: Structure, factors: Floats) -> list[Floats]:
    """Each action's variance, and what remains of it once each action has been seen."""
    tree, action = structure.tree, np.arange(structure.n_actions)
    assert tree is not None
    features = tree.design.features(probe(structure.context.width)[None])[0]
    roots = node_factors(tree.column_node, tree.loading_at(factors), len(tree.parent))
    variance = np.square(features @ roots).sum(axis=1)
    values = ScalarTree(replace(scalar_tree(tree, variance), gain=np.ones(1)), np.ones(1))
    before = values.node_moments()[1][tree.leaf]
    precision = probe(len(action)) / np.where(before > 0, before, 1.0)
    values.add(Potentials(action, np.empty((len(action), 0)), precision, 0 * precision))
    after = values.node_moments()[1][tree.leaf]
    gain = by_action(tree.gain, action)
    return [before * gain**2, after * gain**2, np.sign(gain * gain[np.abs(gain).argmax()])]


def _graph_properties(structure: Structure, solver: Any, factors: Floats) -> list[Floats]:
    """Each probe row's variance, and its covariance with a weighted sum of them all."""
    rows = solver.lines.rows(factors, *probe_rows(structure))
    return [(rows * rows).sum(axis=1), rows @ (rows.T @ probe(rows.shape[0]) ** 2)]


def fingerprint(structure: Structure, solver: Any, factors: Floats, log_prior: float) -> Floats:
    """Weighted sums of those properties, the offset and the noise at `probe_rows`."""
    latent = structure.latent
    assert latent is not None
    action, context = probe_rows(structure)
    properties = [
        *(
            _tree_properties(structure, factors)
            if structure.tree
            else _graph_properties(structure, solver, factors)
        ),
        latent.design.offset(action, context),
        latent.design.noise(action, context) * by_action(latent.noise_at(factors), action),
    ]
    bins, weight = np.arange(len(action)) % _BINS, probe(len(action))
    sums = [np.bincount(bins, weight * each) for each in properties]
    return np.concatenate(
        [[FAMILIES.index(structure.reward.family), log_prior], *sums, latent.own_at(factors)]
    )
