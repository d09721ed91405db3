"""One Gaussian tree at one value of the scales: how it is read, and how it chooses (Algorithm 1).

How it learns (Algorithm 2) depends on the reward, and is left to the engines' subclasses.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints, Stream, nest, unnest
from pgm_bandits.engines.protocol import Choice, Diagnostics, Player
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row
from pgm_bandits.gaussian.scalar.tree import ScalarTree
from pgm_bandits.gaussian.vector.columns import node_factors
from pgm_bandits.gaussian.vector.tree import VectorTree
from pgm_bandits.modelling.structure import GaussianTree

_OFFSETS_AT_ONCE = 2**22  # bounds the memory of a batch of requests with per-action offsets


class Prior(NamedTuple):
    """A tree with its scales settled."""

    tree: GaussianTree
    loading: Floats  # (E, d)
    noise: Floats  # (K,) or (1,): multiplies the design's noise

    def factors(self) -> Floats:
        """``(M, d, d)``: each node's covariance about its parent is ``L Lᵀ``."""
        return node_factors(self.tree.column_node, self.loading, len(self.tree.parent))


class Component(Player):
    """A Gaussian posterior over the nodes' values."""

    kernel: ScalarTree | VectorTree
    # Set by the engine on a component that plays alone, outside any mixture.
    fresh: Callable[[Evidence], Player]
    report: Diagnostics = Diagnostics()

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self.design = prior.tree.design

    @abstractmethod
    def node_moments(self, features: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of ``featuresᵀθ`` at each node."""

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        """Joint draws of θ: ``(n, M, d)``."""

    @abstractmethod
    def log_predictive(self, row: Row) -> float:
        """The log likelihood of a row not yet observed, up to a constant free of the scales."""

    def log_evidence(self, evidence: Evidence) -> float | None:
        """The log marginal likelihood of the evidence seen, where the tree alone determines it."""
        return None

    def refit(self, evidence: Evidence) -> Player:
        return self.fresh(evidence)

    def diagnostics(self) -> Diagnostics:
        return self.report

    def state(self) -> Arrays:
        report = self.report.state() if self.report.figures else {}
        return {"pending": np.array(self.pending), **nest("kernel", self.kernel.state()), **report}

    def restore(self, state: Arrays) -> None:
        self.pending = int(state["pending"])
        if "figures" in state:
            self.report = Diagnostics.from_state(state)
        self.kernel.restore(unnest("kernel", state))


class ScalarComponent(Component):
    """Scalar nodes, for models without context."""

    kernel: ScalarTree

    def __init__(self, prior: Prior) -> None:
        super().__init__(prior)
        tree = prior.tree
        offset = self.design.offsets(np.empty(0))
        variance = prior.factors()[:, 0, 0] ** 2
        self.kernel = ScalarTree(tree.parent, tree.leaf, variance, offset, tree.gain)
        self.offset = np.broadcast_to(offset, len(tree.leaf))

    def best(self, context: Floats, choice: Choice, stream: Stream) -> int:
        return self.kernel.best(stream, *choice)

    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        return self.kernel.top(k, stream, *choice)

    def best_many(self, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        return self.kernel.best_many(len(contexts), stream, *choice)

    def node_moments(self, features: Floats) -> tuple[Floats, Floats]:
        return self.kernel.node_moments()

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal((n, len(self.prior.tree.parent)))
        return self.kernel.draw(noise)[..., None]


class VectorComponent(Component):
    """Vector nodes, for contextual models."""

    kernel: VectorTree

    def __init__(self, prior: Prior) -> None:
        super().__init__(prior)
        tree = prior.tree
        self.kernel = VectorTree(tree.parent, tree.leaf, prior.factors(), tree.gain)

    def features(self, context: Floats) -> Floats:
        return self.design.features(context[None])[0]

    def terms(self, row: Row) -> tuple[Floats, float, float]:
        """A row's features, offset and noise."""
        factor = self.prior.noise.item(row.action % len(self.prior.noise))
        features, offset, noise = self.design.row(row.action, row.context)
        return features, offset, noise * factor

    def best(self, context: Floats, choice: Choice, stream: Stream) -> int:
        offsets = self.design.offsets(context)
        return self.kernel.best(self.features(context), offsets, stream, *choice)

    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        offsets = self.design.offsets(context)
        return self.kernel.top(k, self.features(context), offsets, stream, *choice)

    def best_many(self, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        step = max(1, _OFFSETS_AT_ONCE // len(self.design.offsets(contexts[0])))
        winners = []
        for start in range(0, len(contexts), step):
            batch = contexts[start : start + step]
            if (batch == batch[0]).all():  # as when estimating propensities
                offsets = np.tile(self.design.offsets(batch[0]), (len(batch), 1))
            else:
                offsets = np.array([self.design.offsets(context) for context in batch])
            features = self.design.features(batch)
            winners.append(self.kernel.best_many(features, offsets, stream, *choice))
        return np.concatenate(winners)

    def node_moments(self, features: Floats) -> tuple[Floats, Floats]:
        return self.kernel.node_moments(features)

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        shape = (n, len(self.prior.tree.parent), self.prior.loading.shape[1])
        return self.kernel.draw(rng.standard_normal(shape))
