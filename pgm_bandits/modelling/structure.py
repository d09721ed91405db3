"""What the compiler found: plain arrays, and the few callables that only some models need.

A Gaussian tree is held in one canonical form, whatever the model's spelling. The model's Gaussian
sites are an affine function of ``E`` independent standard normal values ``eps``, the *columns*.
Each column belongs to one node, and for a row with action ``a`` and context ``x``

    θ_i = θ_parent(i) + Σ_{columns c of node i} loading[c] eps[c]       (zero mean, d-dimensional)
    η   = offset(a, x) + gain[a] features(x)ᵀ θ_leaf[a]

``η`` is the reward's mean, logit or log rate. Shapes: ``K`` actions, ``M`` nodes, ``p`` context
columns (0 without context, and then ``d`` is 1), ``H`` unknown scales, ``n`` rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pgm_bandits.base.arrays import Floats, Ints

_ONE = np.ones(1)


class Verdict(StrEnum):
    """The kinds of model that the compiler tells apart."""

    EXACT = "a Gaussian tree"
    UNKNOWN_SCALES = "a Gaussian tree given its unknown scales"
    OTHER_REWARD = "a Gaussian tree prior with a reward that is not Gaussian"
    NOT_A_TREE = "Gaussian, but not a tree"
    GENERAL = "a general model"


class Family(StrEnum):
    """Reward families whose rows, at one action and context, pool into sufficient statistics."""

    NORMAL = "normal"
    BINOMIAL = "binomial"  # Bernoulli, or binomial with ``trials`` as its count
    POISSON = "poisson"  # with a rate that ignores ``trials`` or is proportional to it
    OTHER = "other"


@dataclass(frozen=True)
class Reward:
    """The site that observes the reward."""

    site: str
    distribution: str  # its class name, for messages
    family: Family  # OTHER if it is masked, scaled, or not the only site that sees the data
    uses_trials: bool
    # Every observed site or factor that depends on the data, ``site`` included.
    likelihood_sites: tuple[str, ...]
    # The support, as far as it is the same for all rows and all latent values.
    lower: float = -np.inf
    upper: float = np.inf
    integer: bool = False


class Design(Protocol):
    """The fixed terms of a row. Takes and returns NumPy arrays."""

    @property
    def matrices(self) -> "PlainDesign | None":
        """The same design as plain arrays, or None if it runs the model's own operations."""

    def row(self, action: int, context: Floats) -> tuple[Floats, float, float]:
        """One row's features, offset and noise."""

    def features(self, context: Floats) -> Floats:
        """``(n, p) -> (n, d)``."""

    def offset(self, action: Ints, context: Floats) -> Floats:
        """``(n,), (n, p) -> (n,)``: the prior mean of ``η``."""

    def offsets(self, context: Floats) -> Floats:
        """``(p,) -> (K,)``, or ``(1,)`` if all actions share it."""

    def noise(self, action: Ints, context: Floats) -> Floats:
        """``(n,), (n, p) -> (n,)``: the known factor of a Gaussian reward's sd, else ones."""


@dataclass(frozen=True)
class PlainDesign:
    """A design proved affine in the context, so that it is matrices acting on ``[1, x]``."""

    feature_map: Floats  # (d, 1 + p)
    offset_map: Floats  # (K, 1 + p), or one row for all actions
    action_noise: Floats  # (K,), or one value for all actions

    @property
    def matrices(self) -> "PlainDesign":
        return self

    def features(self, context: Floats) -> Floats:
        return self.feature_map[:, 0] + context @ self.feature_map[:, 1:].T

    def offset(self, action: Ints, context: Floats) -> Floats:
        rows = by_action(self.offset_map, action)
        return rows[:, 0] + np.einsum("np,np->n", rows[:, 1:], context)

    def offsets(self, context: Floats) -> Floats:
        return self.offset_map[:, 0] + self.offset_map[:, 1:] @ context

    def noise(self, action: Ints, context: Floats) -> Floats:
        return by_action(self.action_noise, action)

    def row(self, action: int, context: Floats) -> tuple[Floats, float, float]:
        x = np.concatenate((_ONE, context))
        offset = self.offset_map[action % len(self.offset_map)] @ x
        return self.feature_map @ x, offset, self.action_noise.item(action % len(self.action_noise))


def by_action(table: Floats, action: Ints) -> Floats:
    """Look up rows of a table that has one per action, or a single one for all."""
    return table[action if len(table) > 1 else np.zeros_like(action)]


@dataclass(frozen=True)
class Scales:
    """The unknown scales of a tree, as functions of their unconstrained vector ``u``, ``(H,)``.

    The first three functions are differentiable JAX, to be called inside ``float64()``.
    """

    log_prior: Callable[[Any], Any]  # the density of u, Jacobian included
    loading: Callable[[Any], Any]  # (E, d)
    noise: Callable[[Any], Any]  # (K,) or (1,): multiplies Design.noise
    values: Callable[[Floats], dict[str, Floats]]  # NumPy: (n, H) -> each site's (n, ...) values
    draw: Callable[[int, int], Floats]  # NumPy: (seed, n) -> (n, H) draws from the prior
    is_log: NDArray[np.bool_]  # (H,): whether the entry is the log of a positive value
    sizes: dict[str, int]  # each site's number of entries in u, in order


@dataclass(frozen=True)
class GaussianTree:
    """The canonical tree. Nodes are in breadth-first order, so siblings are adjacent."""

    parent: Ints  # (M,) int32, non-decreasing; the root is node 0, with parent -1
    leaf: Ints  # (K,) int32; every action has a leaf of its own
    column_node: Ints  # (E,) int32; -1 where the reward does not depend on the column
    loading: Floats  # (E, d); with unknown scales, at u = 0
    gain: Floats  # (K,), or one value for all actions
    design: Design
    # The Gaussian sites' names and shapes, in the order of their columns.
    column_sites: tuple[tuple[str, tuple[int, ...]], ...]
    follows_hierarchy: bool  # whether the nodes are exactly those of the user's Hierarchy
    scales: Scales | None = None
    # NumPy: eps (n, E) and u (n, H) -> the latent and deterministic sites that are free of data.
    site_values: Callable[[Floats, Floats], dict[str, Floats]] | None = None


@dataclass(frozen=True)
class Structure:
    """The compiler's account of one model."""

    n_actions: int
    context_dim: int | None
    verdict: Verdict
    obstacle: str | None  # a sentence naming the site and the operation that prevent "exact"
    reward: Reward
    # Set when the family is not OTHER and its mean, logit or log rate is proved to be a tree.
    tree: GaussianTree | None
    # The user's model, taking the keywords action, context, reward and trials. None if it was
    # not given when an agent was loaded.
    model: Callable[..., Any] | None
