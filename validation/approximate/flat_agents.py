"""Thompson sampling with independent actions, in plain NumPy. Both fit a sample of leaf values."""

import numpy as np
from scipy import stats


class BetaBernoulli:
    """Every action starts from the maximum-likelihood Beta prior for ``rates``."""

    def __init__(self, n_actions: int, rates: np.ndarray, seed: int) -> None:
        a, b, *_ = stats.beta.fit(rates, floc=0, fscale=1)
        self.counts, self.rng = np.tile([a, b], (n_actions, 1)), np.random.default_rng(seed)

    def select(self) -> int:
        return int(self.rng.beta(*self.counts.T).argmax())

    def update(self, action: int, reward: float) -> None:
        self.counts[action] += reward, 1 - reward


class GridPosterior:
    """Every action has the histogram of ``values`` as its prior, and Gaussian noise of sd 1."""

    def __init__(self, n_actions: int, values: np.ndarray, seed: int) -> None:
        mass, edges = np.histogram(values, np.linspace(-30, 30, 1201))
        self.grid, self.rng = (edges[1:] + edges[:-1]) / 2, np.random.default_rng(seed)
        self.log_mass = np.tile(np.log(mass + 0.1), (n_actions, 1))
        self.cumulative = np.tile((mass + 0.1).cumsum() / (mass + 0.1).sum(), (n_actions, 1))

    def select(self) -> int:
        cells = (self.cumulative < self.rng.random((len(self.cumulative), 1))).sum(axis=1)
        return int((cells + self.rng.random(len(cells))).argmax())

    def update(self, action: int, reward: float) -> None:
        self.log_mass[action] -= (reward - self.grid) ** 2 / 2
        total = np.exp(self.log_mass[action] - self.log_mass[action].max()).cumsum()
        self.cumulative[action] = total / total[-1]
