"""From a draw of the canonical tree back to the noise behind the model's own sites."""

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.gaussian.vector.columns import node_factors
from pgm_bandits.modelling.structure import GaussianTree


def noise_given_nodes(
    tree: GaussianTree, loadings: Floats, theta: Floats, rng: np.random.Generator
) -> Floats:
    """Draw the columns ``eps``, ``(n, E)``, given the nodes' values ``theta``, ``(n, M, d)``.

    A node fixes only the sum ``δ = V eps`` of its columns. What is left free is drawn by
    Matheron's rule: ``eps = ξ + Vᵀ (V Vᵀ)⁺ (δ - V ξ)``, with ``ξ`` standard normal.
    """
    eps = rng.standard_normal((len(theta), len(tree.column_node)))
    used = np.flatnonzero(tree.column_node >= 0)
    node, loading = tree.column_node[used], loadings[used]

    miss = theta.copy()
    miss[:, 1:] -= theta[:, tree.parent[1:]]
    np.subtract.at(miss.swapaxes(0, 1), node, eps.T[used, :, None] * loading[:, None])

    # Features can differ in size by many orders, so judge the rank on the correlations.
    factor = node_factors(tree.column_node, loadings, len(tree.parent))
    sd = np.linalg.norm(factor, axis=2)
    per_sd = np.divide(1.0, sd, out=np.zeros_like(sd), where=sd > 0)
    pull = miss * per_sd
    if theta.shape[2] > 1:
        inverse = np.linalg.pinv(factor * per_sd[:, :, None], rtol=1e-7)
        pull = np.einsum("mji,nmj->nmi", inverse, np.einsum("mij,nmj->nmi", inverse, pull))
    eps[:, used] += np.einsum("ned,ed->ne", (pull * per_sd)[:, node], loading)
    return eps
