"""The two tree solvers: scalar nodes for models without context, and vector nodes with it."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints, Stream
from pgm_bandits.engines.backends.columns import noise_given_nodes
from pgm_bandits.engines.backends.fingerprint import tree_properties
from pgm_bandits.engines.backends.protocol import CALL_WORK, Backend, Gaussian, Potentials, requests
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.layout import Layout, lay_out
from pgm_bandits.gaussian.scalar.solver import ScalarSolver
from pgm_bandits.gaussian.scalar.tree import ScalarTree
from pgm_bandits.gaussian.solver import Solver
from pgm_bandits.gaussian.vector.columns import node_factors, node_variances
from pgm_bandits.gaussian.vector.solver import VectorSolver
from pgm_bandits.gaussian.vector.tree import VectorTree
from pgm_bandits.modelling.structure import GaussianTree, Structure, by_action


class TreeGaussian(Gaussian):
    """Its draws are the nodes' values, ``(n, M, d)``."""

    kernel: ScalarTree | VectorTree

    def __init__(self, tree: GaussianTree, factors: Floats) -> None:
        self.tree, self.factors = tree, factors

    @abstractmethod
    def node_moments(self, context: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of ``featuresᵀθ`` at each node, ``(M,)``."""

    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        (mean, variance), tree = self.node_moments(context), self.tree
        return tree.gain * mean[tree.leaf], tree.gain**2 * variance[tree.leaf]

    def log_evidence(self) -> float:
        return self.kernel.log_evidence()

    def draw(self, n: int, rng: np.random.Generator, temperature: float = 1.0) -> Floats:
        shape = n, len(self.tree.parent), self.tree.loading.shape[1]
        return self.kernel.draw(temperature * rng.standard_normal(shape)).reshape(shape)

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
        return noise_given_nodes(self.tree, self.tree.loading_at(self.factors), draws, rng)

    def state(self) -> Arrays:
        return self.kernel.state()

    def restore(self, state: Arrays) -> None:
        self.kernel.restore(state)


class ScalarGaussian(TreeGaussian):
    """One number at each node. A new potential replaces its action's old one."""

    kernel: ScalarTree

    def __init__(self, tree: GaussianTree, factors: Floats, layout: Layout | None) -> None:
        super().__init__(tree, factors)
        offset = tree.design.offsets(np.empty(0))
        self.kernel = ScalarTree(
            tree.parent, tree.leaf, self.variances(), offset, tree.gain, layout
        )

    def variances(self) -> Floats:
        """Each node's prior variance around its parent."""
        tree = self.tree
        return node_variances(tree.column_node, tree.loading_at(self.factors), len(tree.parent))

    def add(self, potentials: Potentials) -> None:
        self.kernel.set_leaves(potentials.action, potentials.precision, potentials.target)

    def add_one(
        self, action: int, context: Floats, x: Floats, precision: float, target: float
    ) -> None:
        self.kernel.set_leaf(action, precision, target)

    def moments_one(self, action: int, context: Floats, x: Floats) -> tuple[float, float]:
        return self.kernel.leaf_moments(action)

    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        mean, variance = self.moments(np.empty(0))
        return mean[action], variance[action]

    def node_moments(self, context: Floats) -> tuple[Floats, Floats]:
        return self.kernel.node_moments()

    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        return self.kernel.top(k, choice, stream)

    def top_many(self, k: int, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        return self.kernel.top_many(len(contexts), k, choice, stream)


class VectorGaussian(TreeGaussian):
    """``d`` coefficients at each node. A new potential is one more row for its action."""

    kernel: VectorTree

    def __init__(self, tree: GaussianTree, factors: Floats, layout: Layout | None) -> None:
        super().__init__(tree, factors)
        roots = node_factors(tree.column_node, tree.loading_at(factors), len(tree.parent))
        self.kernel = VectorTree(tree.parent, tree.leaf, roots, tree.gain, layout)

    def add(self, potentials: Potentials) -> None:
        action, context, precision, target = potentials
        if len(action):
            scale = np.sqrt(precision)
            features = self.tree.design.features(context) * scale[:, None]
            self.kernel.add_rows(action, features, target * scale)

    def add_one(
        self, action: int, context: Floats, x: Floats, precision: float, target: float
    ) -> None:
        scale = precision**0.5
        self.kernel.add_row(action, x * scale, target * scale)

    def moments_one(self, action: int, context: Floats, x: Floats) -> tuple[float, float]:
        return self.kernel.leaf_moments(action, x)

    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        return self.kernel.row_moments(action, self.tree.design.features(context))

    def node_moments(self, context: Floats) -> tuple[Floats, Floats]:
        return self.kernel.node_moments(self.tree.design.features(context[None])[0])

    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        design = self.tree.design
        x, offsets = design.features(context[None])[0], design.offsets(context)
        return self.kernel.top(k, x, offsets, choice, stream)

    def top_many(self, k: int, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        batches = requests(self.tree.design, contexts)
        return np.concatenate(
            [self.kernel.top_many(k, *each[1:], choice, stream) for each in batches]
        )

    @property
    def round_work(self) -> float:
        return 3 * CALL_WORK + self.kernel.size / 3


class TreeBackend(Backend):
    """For a `GaussianTree`. ``size`` counts the numbers in one draw of its nodes."""

    def __init__(self, structure: Structure) -> None:
        super().__init__(structure)
        assert structure.tree is not None
        self.tree, d = structure.tree, structure.tree.loading.shape[1]
        self.size = len(self.tree.parent) * d

    @cached_property
    def layout(self) -> Layout | None:
        """Kept only where unknown scales have the tree built again and again."""
        return lay_out(self.tree.parent, self.tree.leaf) if self.tree.scales else None

    def properties(self, factors: Floats) -> list[Floats]:
        return tree_properties(self.structure, factors)


class ScalarBackend(TreeBackend):
    """For a tree without context."""

    description = "the recursion of HierTS"
    replaces = True
    row_work = 60.0

    @property
    def work(self) -> float:
        return 80_000 + 30.0 * self.size

    def solver(self, action: Ints, context: Floats) -> Solver:
        return ScalarSolver(self.tree, action)

    def gaussian(self, factors: Floats, potentials: Potentials, solver: Any = None) -> Gaussian:
        gaussian = ScalarGaussian(self.tree, factors, self.layout)
        gaussian.add(potentials)
        return gaussian


class VectorBackend(TreeBackend):
    """For a tree whose rewards are linear in features of the context."""

    description = "the recursion of HierTS on vectors, in square-root form"

    def __init__(self, structure: Structure) -> None:
        super().__init__(structure)
        self.row_work = 500.0 + 15 * self.tree.loading.shape[1] ** 2

    @property
    def work(self) -> float:
        return 400_000 + self.size * (100.0 + 10 * self.tree.loading.shape[1])

    def solver(self, action: Ints, context: Floats) -> Solver:
        return VectorSolver(self.tree, action, context)

    def gaussian(self, factors: Floats, potentials: Potentials, solver: Any = None) -> Gaussian:
        gaussian = VectorGaussian(self.tree, factors, self.layout)
        gaussian.add(potentials)
        return gaussian
