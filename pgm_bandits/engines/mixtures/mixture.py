"""A sample of the unknown scales: weighted draws, or those of Markov chains."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints
from pgm_bandits.engines.protocol import Diagnostics, Learned
from pgm_bandits.modelling.scales import Scales

KEPT_DRAWS = 128  # by a player


class Fitted(NamedTuple):
    """EP's potentials, for some cells of the evidence."""

    cell: Ints  # (n,)
    values: Floats  # (n, 3): precision, target, and the skew of η there


@dataclass(frozen=True)
class Mixture:
    """``S`` weighted values of the unknown scales. With fixed scales, ``S`` is 1 and ``H`` 0."""

    u: Floats = field(default_factory=lambda: np.empty((1, 0)))  # (S, H)
    weight: Floats = field(default_factory=lambda: np.ones(1))  # (S,), summing to 1
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    potentials: Fitted | None = None  # at the likeliest value, where those of the others start
    stats: Arrays = field(default_factory=dict)  # a Markov chain's, each (chain, draw)
    log_density: Floats | None = None  # (S,), of an importance sample
    log_evidence: float | None = None
    work: float = 0.0  # that a running fit like this one takes
    # Of Markov chains: their reference, and draws of the shared scales, which ``u`` may lack.
    chain: Arrays = field(default_factory=dict)

    def for_play(self, phase: float) -> "Mixture":
        """What a player needs for later blocks and refits. A chain goes on from one draw."""
        light = Mixture(diagnostics=self.diagnostics, work=self.work)
        if self.chain:
            chain = self.chain | {"shared": self.chain["shared"][-KEPT_DRAWS:].copy()}
            return replace(light, u=self.u[[int(phase * len(self.u)) % len(self.u)]], chain=chain)
        chosen, weight = self.thin(KEPT_DRAWS)
        return replace(light, u=self.u[chosen], weight=weight)

    def thin(self, n: int) -> tuple[Ints, Floats]:
        """At most ``n`` components that stand for the whole, by rising size, and their weights."""
        if self.chain:
            chosen = np.linspace(0, len(self.u) - 1, min(n, len(self.u))).round().astype(int)
            return chosen, np.full(len(chosen), 1 / len(chosen))
        order = np.argsort(self.u.sum(axis=1), kind="stable")
        if len(order) <= n:
            return order, self.weight[order]
        # Systematic resampling along the scales' overall size spreads the choice over its range.
        places = np.searchsorted(np.cumsum(self.weight[order]), (np.arange(n) + 0.5) / n)
        places, times = np.unique(places, return_counts=True)
        chosen, weight = order[places], times / n
        if 8 * self.u.shape[1] > len(chosen):
            return chosen, weight
        # Then the least change of weights that restores each scale's first two moments.
        moments = self._moments()
        ours = moments[chosen] - weight @ moments[chosen]
        miss = self.weight @ moments - weight @ moments[chosen]
        slope = np.linalg.lstsq(ours.T * weight @ ours, miss, rcond=1e-12)[0]
        weight = weight * (1 + ours @ slope).clip(0.01)
        return chosen, weight / weight.sum()

    def condense(self) -> tuple[Ints, Floats]:
        """At most ``2H + 1`` components, weighted so as to keep each scale's first two moments."""
        from scipy.optimize import nnls

        moments = self._moments(power=3)  # few points must get the variances themselves right
        moments = (moments - self.weight @ moments) / (moments.std(axis=0) + 1e-300)
        # The solver favours long columns, and outlying draws stand badly for the rest.
        rows = np.vstack([moments.T, np.ones(len(moments))])
        length = np.linalg.norm(rows, axis=0) ** 2
        weight = nnls(rows / length, np.eye(len(rows))[-1])[0] / length
        return np.flatnonzero(weight), weight[weight > 0] / weight.sum()

    def _moments(self, power: int = 1) -> Floats:
        """``(S, 2H)``: a power of about each scale's root, and its squared deviation."""
        root = np.logaddexp(0.0, (self.u - self.weight @ self.u) / 2) ** power
        return np.hstack([root, (root - self.weight @ root) ** 2])

    def learned(self, scales: Scales | None) -> Learned:
        if scales is None:
            return {}
        found, (law, u, weight) = {}, (scales.law, self.u, self.weight)
        if self.chain:
            law, u = scales.parts.shared, self.chain["shared"]
            weight = np.full(len(u), 1 / len(u))
        for name, values in law.reported(u).items():
            order = np.argsort(values)
            below = np.cumsum(weight[order]) - weight[order] / 2
            median, low, high = np.interp([0.5, 0.05, 0.95], below, values[order]).tolist()
            found[name] = median, low, high
        return found


def normalise(log_weight: Floats) -> Floats:
    weight = np.exp(log_weight - log_weight.max())
    return weight / weight.sum()


def effective_size(weight: Floats) -> float:
    return float(weight.sum() ** 2 / (weight**2).sum())
