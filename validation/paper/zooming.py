"""The zooming algorithm (Kleinberg, Slivkins and Upfal, 2008), on a tree's spectral embedding."""

import numpy as np
from scipy.spatial.distance import cdist


def laplacian_distances(parent: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """``(K, K)`` distances between the leaves, along the Laplacian's ``K`` lowest eigenvectors."""
    adjacency = np.zeros((len(parent), len(parent)))
    adjacency[np.arange(1, len(parent)), parent[1:]] = 1
    adjacency += adjacency.T
    _, vectors = np.linalg.eigh(np.diag(adjacency.sum(axis=1)) - adjacency)
    embedding = vectors[leaves, : len(leaves)]
    return cdist(embedding, embedding)


class Zooming:
    """UCB over a set of active actions, which grows so that their confidence balls cover the rest.

    ``distances`` stands for a bound on the gap between two actions' means. An active action with
    ``n`` rewards has the radius ``noise * sqrt(2 log(horizon) / (n + 1))``, and its index is its
    mean reward plus twice that. The actions are the integers ``0 .. K - 1``.
    """

    def __init__(self, distances: np.ndarray, *, horizon: int, noise: float, seed: int) -> None:
        self.distances, self.rng = distances, np.random.default_rng(seed)
        self.first_radius = noise * np.sqrt(2 * np.log(horizon))
        size = len(distances)
        self.count, self.total = np.zeros(size), np.zeros(size)
        self.radius = np.full(size, -np.inf)  # an inactive action covers nothing
        self.index = np.full(size, -np.inf)
        self.covers = np.zeros(size, int)  # the number of balls that hold each action

    def select(self) -> int:
        while len(uncovered := np.flatnonzero(self.covers == 0)):
            self._resize(self.rng.choice(uncovered), self.first_radius)
        return int(self.index.argmax())

    def update(self, action: int, reward: float) -> None:
        self.count[action] += 1
        self.total[action] += reward
        self._resize(action, self.first_radius / np.sqrt(self.count[action] + 1))

    def _resize(self, action: int, radius: float) -> None:
        self.covers -= self.distances[action] <= self.radius[action]
        self.covers += self.distances[action] <= radius
        self.radius[action] = radius
        self.index[action] = self.total[action] / max(self.count[action], 1) + 2 * radius
