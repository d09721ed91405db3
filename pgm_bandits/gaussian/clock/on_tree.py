"""A clock on a scalar tree, solved exactly.

Given the levels, an action's chain hangs from its leaf, and reduces to one potential on the leaf's
*lasting* value. So the tree stays a tree. The levels are few, and are solved for first, with the
chains and the tree integrated out.
"""

from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel, plain
from pgm_bandits.gaussian.clock.chains import Chains, Slots
from pgm_bandits.gaussian.clock.levels import Levels
from pgm_bandits.gaussian.paths import paths
from pgm_bandits.gaussian.scalar.batch import ScalarBatch
from pgm_bandits.modelling.structure import GaussianTree
from pgm_bandits.modelling.timed import settings_in


class Solved(NamedTuple):
    """The posterior for ``n`` slots of ``A`` actions. The arrays are given the levels' mean."""

    chains: Chains
    levels: Levels
    target: Floats  # (n,), less the level
    pull: Floats  # (n,): W 1, which weighs an action's slots in its lasting value
    lasting_precision: Floats  # (A,): each action's potential on that value
    lasting_target: Floats
    lasting_mean: Floats  # (A,): and its posterior
    lasting_variance: Floats
    mean: Floats  # (n,): of η
    variance: Floats
    log_evidence: float


class ClockBatch:
    """What both kinds of clocked `Batch` do alike."""

    work: float

    def marginals(
        self, factors: Floats, precision: Floats, target: Floats
    ) -> tuple[Floats, Floats, float]:
        raise NotImplementedError

    def log_evidences(
        self, factors: Floats, precision: Floats, target: Floats, noise_kind: Ints
    ) -> Floats:
        found = (self.marginals(x, precision / x[noise_kind] ** 2, target)[2] for x in factors)
        return np.fromiter(found, float)


class TreeBatch(ClockBatch):
    """Each row has a slot of its own. Its variance is given the levels, which serves EP as well."""

    def __init__(self, tree: GaussianTree, action: Ints, time: Floats) -> None:
        self.slots, self.slot = slots, _ = Slots.of(action, time)
        self._row = np.empty(len(slots.period), np.int64)
        self._row[self.slot] = np.arange(len(action))
        self._lasting = ScalarBatch(tree, slots.action)
        self._parent, self._leaf, column, first = paths(tree, slots.action)
        self._node = np.repeat(np.arange(len(self._parent)), np.diff(first))
        self._kind, self._square = tree.kind[column, 0], tree.loading[column, 0] ** 2
        pairs, size = float(np.square(np.diff(slots.first)).sum()), len(slots.times)
        self.work = 60_000 + 30.0 * len(slots.period) + pairs / 3 + 20 * len(self._parent)
        self.work += 40 * size**2

    def by_slot(self, values: Floats) -> Floats:
        """The values of rows that have a slot each, in the slots' order."""
        return values[self._row]

    def marginals(
        self, factors: Floats, precision: Floats, target: Floats
    ) -> tuple[Floats, Floats, float]:
        solved = self.solve(factors, self.by_slot(precision), self.by_slot(target))
        return solved.mean[self.slot], solved.variance[self.slot], solved.log_evidence

    def solve(self, factors: Floats, precision: Floats, target: Floats) -> Solved:
        """For the slots' potentials."""
        slots, settings = self.slots, settings_in(factors)
        chains = Chains(slots, settings, precision)
        pull, followed = chains.smooth(np.ones(len(target)))
        lasting_precision = slots.by_action(pull).clip(0)
        said = self._on_levels(factors, chains, pull, lasting_precision, target)
        levels = Levels(settings, slots.times, *said)

        level = levels.mean[slots.period]
        target = target - level
        lasting_target = slots.by_action(pull * target) / lasting_precision.clip(1e-300)
        lasting, spread, log_evidence = self._lasting.marginals(
            factors, lasting_precision, lasting_target
        )
        rest = target - lasting_target[slots.owner]
        weighed, moves = chains.smooth(rest)
        moves += followed * (lasting_target - lasting)[slots.owner]
        return Solved(
            chains, levels, target, pull, lasting_precision, lasting_target, lasting, spread,
            level + lasting[slots.owner] + moves,
            (1 - followed) ** 2 * spread[slots.owner] + chains.variances(),
            log_evidence + levels.log_share - (chains.log_determinant + (rest * weighed).sum()) / 2,
        )  # fmt: skip

    def _on_levels(
        self, factors: Floats, chains: Chains, pull: Floats, lasting: Floats, target: Floats
    ) -> tuple[Floats, Floats]:
        """The precision and the shift of what the rows say of the levels.

        The chains give ``Σ W``. Each node that is integrated out then takes a rank-one part away.
        """
        slots, size, leaf = self.slots, len(self._parent), self._leaf
        variance = np.bincount(self._node, self._square * factors[self._kind] ** 2, size)
        weighed = chains.smooth(target)[0]
        said, share = slots.by_action(weighed), variance[leaf] / (1 + lasting * variance[leaf])
        precision = chains.by_periods(pull, share)
        shift = slots.by_period(weighed - pull * (share * said)[slots.owner])
        heard, share = heard_by_branches(
            self._parent, plain(variance), leaf, slots, pull, lasting, said
        )
        taken = heard.T * share @ heard
        return precision - taken[:-1, :-1], shift - taken[-1, :-1]


def heard_by_branches(
    parent: Ints, variance: Floats, leaf: Ints, slots: Slots, pull: Floats, lasting: Floats,
    said: Floats,
) -> tuple[Floats, Floats]:  # fmt: skip
    """The recursion's ``J m`` at each branch, for each period's level and then for the targets.

    Returns that, ``(B, T + 1)``, and the branches' variances given their parents.
    """
    is_branch = np.ones(len(parent), bool)
    is_branch[leaf] = False
    row = np.where(is_branch, is_branch.cumsum() - 1, -1)
    heard, info = np.zeros((is_branch.sum(), len(slots.times) + 1)), np.zeros(len(parent))
    info[leaf] = lasting
    _hear(parent, row, variance, leaf, slots.first, slots.period, pull, said, info, heard)
    return heard, (variance / (1 + info * variance))[is_branch]


@kernel
def _hear(
    parent: Ints, row: Ints, variance: Floats, leaf: Ints, first: Ints, period: Ints, pull: Floats,
    said: Floats, info: Floats, heard: Floats,
) -> None:  # fmt: skip
    """One pass up the tree, which also fills in the branches' ``info``."""
    for a, node in enumerate(leaf):
        if node:
            above, passed = heard[row[parent[node]]], 1.0 / (1.0 + info[node] * variance[node])
            above[-1] += passed * said[a]
            for i in range(first[a], first[a + 1]):
                above[period[i]] += passed * pull[i]
    for node in range(len(parent) - 1, 0, -1):
        passed = 1.0 / (1.0 + info[node] * variance[node])
        info[parent[node]] += passed * info[node]
        if row[node] >= 0:
            for t in range(heard.shape[1]):
                heard[row[parent[node]], t] += passed * heard[row[node], t]


@kernel
def sink(parent: Ints, variance: Floats, info: Floats, pulls: Floats) -> None:
    """Solve the tree for many sets of targets at once: ``J m`` at the leaves becomes the means.

    ``info`` holds the leaves' ``J``, and ``pulls`` is ``(M, any)``.
    """
    for node in range(len(parent) - 1, 0, -1):
        passed = 1.0 / (1.0 + info[node] * variance[node])
        info[parent[node]] += passed * info[node]
        for t in range(pulls.shape[1]):
            pulls[parent[node], t] += passed * pulls[node, t]
    for node in range(len(parent)):
        passed = 1.0 / (1.0 + info[node] * variance[node])
        for t in range(pulls.shape[1]):
            above = pulls[parent[node], t] if node else 0.0
            pulls[node, t] = passed * (above + variance[node] * pulls[node, t])
