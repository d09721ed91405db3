"""Which is best: actions, or categories as the average of their actions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.engines.answers import (
    BLOCK_VALUES,
    ENOUGH_DRAWS,
    TAIL,
    Contest,
    Tally,
)
from pgm_bandits.evidence.numbers import count
from pgm_bandits.modelling.categories import ancestors
from pgm_bandits.posterior.inference import Inference
from pgm_bandits.posterior.questions.categories import (
    hierarchy_of,
    node_labels,
)

_DRAWN_VALUES, _KEPT_VALUES, _FEWEST_KEPT = 5e7, 2**24, 300
_FEWEST_DRAWS = 1_500  # which, recombined, give a chance to within 0.005
_RECOMBINED = 40_000


def best(inference: Inference, context: Floats, depth: int | None) -> pd.DataFrame:
    """The frame of `Posterior.best`."""
    compiled = inference.compiled
    labels, rng = compiled.labels.values, np.random.default_rng(compiled.options.seed)
    if depth is not None:
        tree = hierarchy_of(compiled, "depth=")
        if count("depth", depth) > tree.depth[-1]:
            raise ValueError(
                f"depth is {depth}, but the tree's depths run from 0 to {tree.depth[-1]}"
            )
    allowed = np.setdiff1d(np.arange(len(labels)), inference.retired)
    if not len(allowed):
        raise ValueError("every action is retired, so none is best; reinstate some")
    if depth is None or depth == tree.depth[-1]:
        contest, rows = inference.fit.contest(allowed, context, rng), allowed
    else:
        rows, group = np.unique(ancestors(tree, depth)[allowed], return_inverse=True)
        labels = node_labels(list(tree.nodes), tree.leaves, labels)
        contest = Averages(inference, group, allowed, context, rng).contest()
    table = pd.DataFrame({"label": [labels[i] for i in rows.tolist()], **contest._asdict()})
    return table.sort_values(["p_best", "mean"], ascending=False, kind="stable")


class Averages:
    """``G`` averages of expected rewards: ``action[i]`` counts in ``group[i]``."""

    def __init__(
        self, inference: Inference, group: Ints, action: Ints, context: Floats,
        rng: np.random.Generator,
    ) -> None:  # fmt: skip
        fit, sizes = inference.fit, np.bincount(group)
        shape = len(sizes), len(inference.compiled.labels)
        share = sparse.csr_array((1 / sizes[group], (group, action)), shape)
        n = fit.affordable(_DRAWN_VALUES, _FEWEST_DRAWS)
        n = min(n, max(_KEPT_VALUES // len(sizes), _FEWEST_KEPT))
        self._parts = [
            (
                weight,
                share @ mean(),
                np.vstack([np.empty((0, len(sizes))), *(x @ share.T for x in blocks)]),
            )
            for weight, mean, blocks in fit.parts(n, context, rng)
        ]
        self.mean = np.sum([weight * mean for weight, mean, _ in self._parts], axis=0)
        self._is_enough = n == ENOUGH_DRAWS or not fit.size
        self._family, self._rng = inference.compiled.structure.reward.family, rng

    def many(self, columns: Any) -> Iterator[Floats]:
        """Blocks of joint draws of some of the averages, as many as a chance needs.

        A large catalogue affords few draws. But given the scales an average is near to Gaussian on
        the link's scale, so ``(d_i - d_j) / √2``, around the exact mean, is a new draw.
        """
        link, rng = self._family.link, self._rng
        for weight, mean, draws in self._parts:
            draws = draws[:, columns]
            if self._is_enough:
                yield draws
            elif len(draws) > 1:
                eta, n = link.inverse(draws), round(weight * _RECOMBINED)
                exact, sampled = link.inverse(np.array([mean[columns], draws.mean(axis=0)]))
                centre, step = (
                    eta.mean(axis=0) + exact - sampled,
                    max(1, BLOCK_VALUES // len(exact)),
                )
                for start in range(0, n, step):
                    i = rng.integers(len(eta), size=min(step, n - start))
                    j = i - rng.integers(1, len(eta), size=len(i))
                    yield link.expected(centre + (eta[i] - eta[j]) / np.sqrt(2))

    def contest(self) -> Contest:
        draws = np.vstack([draws for _, _, draws in self._parts])
        low, high = np.quantile(draws, [TAIL, 1 - TAIL], axis=0)
        is_near = 2 * draws.max(axis=0) - high >= np.quantile(draws.max(axis=1), 0.01)
        is_near[self.mean.argmax()] = True
        tally, chance = Tally(is_near.sum()), np.zeros(len(low))
        for block in self.many(is_near):
            tally.add(block)
        chance[is_near], loss = tally.result(self.mean[is_near])
        return Contest(self.mean, low, high, chance, loss.min() + (self.mean.max() - self.mean))
