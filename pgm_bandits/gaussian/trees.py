"""What the two tree solvers share: reading a draw of the nodes."""

from abc import abstractmethod

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints
from pgm_bandits.gaussian.planner import Planner
from pgm_bandits.gaussian.protocol import Gaussian
from pgm_bandits.gaussian.vector.columns import node_factors
from pgm_bandits.modelling.structure import GaussianTree, by_action


class TreeGaussian(Gaussian):
    """Its draws are the nodes' values, ``(n, M, d)``."""

    _planner: Planner

    def __init__(self, tree: GaussianTree, factors: Floats) -> None:
        self.tree, self.factors = tree, factors
        self.noise_shape = len(tree.parent), tree.loading.shape[1]

    @abstractmethod
    def node_moments(self, context: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of ``featuresᵀθ`` at each node, ``(M,)``."""

    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        (mean, variance), tree = self.node_moments(context), self.tree
        return tree.gain * mean[tree.leaf], tree.gain**2 * variance[tree.leaf]

    def values(self, draws: Floats, context: Floats) -> Floats:
        tree = self.tree
        x = tree.design.features(context[None])[0]
        values = np.dot(draws.reshape(-1, len(x)), x).reshape(draws.shape[:2]).take(tree.leaf, 1)
        return np.multiply(values, tree.gain, out=values)

    def row_values(self, draws: Floats, action: Ints, context: Floats) -> Floats:
        tree = self.tree
        features = tree.design.features(context) * by_action(tree.gain, action)[:, None]
        return np.einsum("nmd,md->nm", draws[:, tree.leaf[action]], features)

    def columns(self, draws: Floats, rng: np.random.Generator) -> Floats:
        """A node fixes only the sum ``δ = V eps`` of its columns.

        What is left free is drawn by Matheron's rule: ``eps = ξ + Vᵀ (V Vᵀ)⁺ (δ - V ξ)``, with
        ``ξ`` standard normal.
        """
        tree, loadings = self.tree, self.tree.loading_at(self.factors)
        eps = rng.standard_normal((len(draws), len(tree.column_node)))
        used = np.flatnonzero(tree.column_node >= 0)
        node, loading = tree.column_node[used], loadings[used]

        miss = draws.copy()
        miss[:, 1:] -= draws[:, tree.parent[1:]]
        np.subtract.at(miss.swapaxes(0, 1), node, eps.T[used, :, None] * loading[:, None])

        # Features can differ in size by many orders, so judge the rank on the correlations.
        factor = node_factors(tree.column_node, loadings, len(tree.parent))
        sd = np.linalg.norm(factor, axis=2)
        per_sd = np.divide(1.0, sd, out=np.zeros_like(sd), where=sd > 0)
        pull = miss * per_sd
        if draws.shape[2] > 1:
            unit = factor * per_sd[:, :, None]
            ridge = unit @ unit.mT + 1e-14 * np.eye(draws.shape[2])
            pull = np.linalg.solve(ridge, pull.transpose(1, 2, 0)).transpose(2, 0, 1)
        eps[:, used] += np.einsum("ned,ed->ne", (pull * per_sd)[:, node], loading)
        return eps

    def state(self) -> Arrays:
        return self._planner.state()

    def restore(self, state: Arrays) -> None:
        self._planner.restore(state)
