"""Properties of a tree prior that no spelling, and no order of the nodes, can change.

Saved files hold these values, so their definition must stay as it is.
"""

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.engines.mixtures.components import Prior
from pgm_bandits.gaussian.scalar.tree import ScalarTree
from pgm_bandits.modelling.structure import Family, Structure, by_action

_BINS = 32
_FAMILY_CODES = {Family.NORMAL: 0, Family.BINOMIAL: 1, Family.POISSON: 2}


def probe(n: int) -> Floats:
    """Fixed, irregular values between 0.1 and 0.9."""
    return 0.1 + 0.8 * (np.arange(1, n + 1) * 0.6180339887498949 % 1)


def fingerprint(structure: Structure, prior: Prior, log_prior: float) -> Floats:
    """Weighted sums of each action's variance, offset and noise at one fixed context."""
    tree, action = prior.tree, np.arange(structure.n_actions)
    context, weight = probe(structure.context_dim or 0), probe(len(action))
    contexts = np.broadcast_to(context, (len(action), len(context)))
    features = tree.design.features(context[None])[0]

    # The tree's shape shows in the variances that remain once each action has been seen.
    variance = np.square(features @ prior.factors()).sum(axis=1)
    values = ScalarTree(tree.parent, tree.leaf, variance, np.zeros(1), np.ones(1))
    before = values.node_moments()[1][tree.leaf]
    values.set_leaves(action, weight / np.where(before > 0, before, 1.0), np.zeros(len(action)))
    after = values.node_moments()[1][tree.leaf]

    gain = by_action(tree.gain, action)
    properties = [
        before * gain**2,
        after * gain**2,
        np.sign(gain * gain[np.abs(gain).argmax()]),
        tree.design.offset(action, contexts),
        tree.design.noise(action, contexts) * prior.noise,
    ]
    sums = [np.bincount(action % _BINS, weight * each) for each in properties]
    return np.concatenate([[_FAMILY_CODES[structure.reward.family], log_prior], *sums])
