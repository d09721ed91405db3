"""A Gaussian tree and its data, as plain arrays."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Problem:
    """``θ_root ~ N(mean, Σ_0)``, ``θ_i ~ N(θ_parent, Σ_i)`` and ``y ~ N(xᵀθ_leaf[a], noise²)``."""

    parent: np.ndarray  # (M,) parents before children, -1 at a root
    leaves: np.ndarray  # (K,) each action's node
    factor: np.ndarray  # (M, d, r) with Σ_i = factor_i factor_iᵀ, so that a low rank is exact
    mean: np.ndarray  # (d,)
    action: np.ndarray  # (n,) codes
    context: np.ndarray  # (n, d)
    reward: np.ndarray  # (n,)
    noise: np.ndarray | float = 1.0  # (n,) or one sd for all rows
    weight: np.ndarray | float = 1.0  # positive; the power of each row's likelihood

    @classmethod
    def scalar(cls, parent, leaves, sd, action, reward, *, mean=0.0, noise=1.0, weight=1.0):
        """A K-armed problem. ``sd`` is each node's around its parent, ``(M,)`` or one for all."""
        factor = np.broadcast_to(np.asarray(sd, float), len(parent))[:, None, None]
        rows = np.asarray(action, int), np.ones((len(action), 1)), np.asarray(reward, float)
        tree = np.asarray(parent), np.asarray(leaves), factor, np.array([mean], float)
        return cls(*tree, *rows, noise, weight)

    def path(self, node: int) -> list[int]:
        """The nodes from the root down to ``node``."""
        nodes = []
        while node >= 0:
            nodes.append(int(node))
            node = self.parent[node]
        return nodes[::-1]


def random_problem(
    rng: np.random.Generator, *, nodes: int = 10, d: int = 1, rows: int = 20, singular: bool = False
) -> Problem:
    """A ragged breadth-first tree, with uneven data drawn from the model.

    With ``singular``, each node's covariance has a random rank from 0 to ``d``.
    """
    parent = np.array([-1, *np.sort([rng.integers(node) for node in range(1, nodes)])], int)
    leaves = rng.permutation(np.setdiff1d(np.arange(nodes), parent))
    factor = np.tril(rng.normal(size=(nodes, d, d)), -1) / np.sqrt(d) + np.eye(d)
    factor *= np.exp(rng.uniform(-1, 1, size=(nodes, 1, 1)))
    if singular:
        factor *= np.arange(d) < rng.integers(d + 1, size=(nodes, 1, 1))
    mean, noise = rng.normal(size=d), float(np.exp(rng.uniform(-1, 1)))

    theta = np.empty((nodes, d))
    for node, above in enumerate(parent):
        theta[node] = (theta[above] if above >= 0 else mean) + factor[node] @ rng.normal(size=d)
    action = rng.choice(len(leaves), rows, p=rng.dirichlet(np.full(len(leaves), 0.7)))
    context = rng.normal(size=(rows, d)) if d > 1 else np.ones((rows, 1))
    reward = (context * theta[leaves[action]]).sum(-1) + noise * rng.normal(size=rows)
    return Problem(parent, leaves, factor, mean, action, context, reward, noise)
