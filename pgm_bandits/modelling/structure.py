"""What the compiler found: plain arrays, and the few callables that only some models need.

A model's Gaussian sites are an affine function of ``E`` independent standard normal values ``eps``,
the *columns*, and so is ``η``: the reward's mean, logit or log rate. Whatever the model's spelling,
that function is held in one of two canonical forms, `GaussianTree` or `GaussianTerms`.

Shapes: ``K`` actions, ``M`` nodes, ``p`` context fields, ``d`` features (1 without context),
``H`` unknown scales, ``n`` rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.modelling.clock import Clock
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.scales import Scales

if TYPE_CHECKING:  # which would import numba, and the command line's help does without
    from pgm_bandits.families.family import Family

_ONE = np.ones(1)


class Verdict(StrEnum):
    """The kinds of model that the compiler tells apart."""

    EXACT = "a Gaussian tree"
    UNKNOWN_SCALES = "a Gaussian tree given its unknown scales"
    OTHER_REWARD = "a Gaussian tree prior with a reward that is not Gaussian"
    NOT_A_TREE = "Gaussian, but not a tree"
    NOT_A_TREE_UNKNOWN_SCALES = "Gaussian given its unknown scales, but not a tree"
    NOT_A_TREE_OTHER_REWARD = "a Gaussian prior that is no tree, and a reward that is not Gaussian"
    HEAVY_TAILS = "a tree with heavy tails, Gaussian given its local scales"
    NOT_A_TREE_HEAVY_TAILS = "Gaussian given its local scales, but not a tree"
    GENERAL = "a general model"


@dataclass(frozen=True)
class Reward:
    """The site that observes the reward."""

    site: str
    distribution: str  # its class name, for messages
    family: "Family"  # OTHER if it is masked, scaled, or not the only site that sees the data
    uses_trials: bool
    # Every observed site or factor that depends on the data, ``site`` included.
    likelihood_sites: tuple[str, ...]
    # The support, as far as it is the same for all rows and all latent values.
    lower: float = -np.inf
    upper: float = np.inf
    integer: bool = False
    order: float = 0.0  # for amounts, the usual size of one that is not 0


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


def by_action(table: NDArray[Any], action: Ints) -> NDArray[Any]:
    """Look up rows of a table that has one per action, or a single one for all."""
    return table[action if len(table) > 1 else np.zeros_like(action)]


@dataclass(frozen=True, kw_only=True)
class Latent:
    """The Gaussian part of a model, given its scales."""

    loading: Floats  # with unknown scales, each is still to be multiplied by its factor
    design: Design
    # The Gaussian sites' names and shapes, in the order of their columns.
    column_sites: tuple[tuple[str, tuple[int, ...]], ...]
    scales: Scales | None = None
    own: Floats = field(default_factory=lambda: np.empty(0))  # the family's, where they are given
    # NumPy: eps (n, E) and u (n, H) -> the latent and deterministic sites that are free of data.
    site_values: Callable[[Floats, Floats], dict[str, Floats]] | None = None

    @property
    def kind(self) -> Ints:
        """Each loading's factor. With fixed scales the only factor is 1."""
        return self.scales.kind if self.scales else np.zeros(self.loading.shape, np.int32)

    def loading_at(self, factors: Floats) -> Floats:
        return self.loading * factors[self.scales.kind] if self.scales else self.loading

    def own_at(self, factors: Floats) -> Floats:
        """The family's own parameters. A Gaussian reward has its noise instead."""
        return factors[self.scales.own_kind] if self.scales else self.own

    def noise_at(self, factors: Floats) -> Floats:
        """``(K,)`` or ``(1,)``: what multiplies the design's noise."""
        scales = self.scales
        return np.abs(scales.noise * factors[scales.noise_kind]) if scales else _ONE


@dataclass(frozen=True, kw_only=True)
class GaussianTree(Latent):
    """Each column belongs to one node. For a row with action ``a`` and context ``x``,

        θ_i = θ_parent(i) + Σ_{columns c of node i} loading[c] eps[c]       (d-dimensional)
        η   = offset(a, x) + gain[a] features(x)ᵀ θ_leaf[a]

    ``loading`` is ``(E, d)``. Nodes are in breadth-first order, so siblings are adjacent.
    """

    parent: Ints  # (M,) int32, non-decreasing; the root is node 0, with parent -1
    leaf: Ints  # (K,) int32; every action has a leaf of its own
    column_node: Ints  # (E,) int32; -1 where the reward does not depend on the column
    gain: Floats  # (K,), or one value for all actions
    follows_hierarchy: bool  # whether the nodes are exactly those of the user's Hierarchy

    @property
    def n_columns(self) -> int:
        return len(self.column_node)


@dataclass(frozen=True, kw_only=True)
class GaussianTerms(Latent):
    """Any other graph, as a sum of ``T`` terms. Each picks one *line* of a table of loadings:

        line = start[t] + groups[group_of[t], a] + stride[t]ᵀ x
        η    = offset(a, x) + Σ_t gains[gain_of[t], a] Σ_{z in line} loading[z] f[z] eps[column[z]]

    with ``f[z] = features(x)[feature[z]]``. A term has a line for each class of actions that it
    tells apart, times the levels of the categories that it reads. ``loading`` is ``(Z,)``.
    """

    n_columns: int
    start: Ints  # (T + 1,)
    group_of: Ints  # (T,); -1 if the term's line is the same for all actions
    groups: Ints  # (any, K) int32
    gain_of: Ints  # (T,); -1 for a gain of 1
    gains: Floats  # (any, K)
    stride: Ints  # (T, p); 0 for numbers, and for categories that the term does not read
    first: Ints  # (lines + 1,): where each line's entries start
    column: Ints  # (Z,) int32
    feature: Ints  # (Z,) int32


@dataclass(frozen=True)
class Structure:
    """The compiler's account of one model."""

    n_actions: int
    context: ContextSpec
    verdict: Verdict
    obstacle: str | None  # a sentence naming the site and the operation that prevent "exact"
    reward: Reward
    # Set when the family is not OTHER and its mean, logit or log rate is proved to be Gaussian.
    latent: GaussianTree | GaussianTerms | None
    # The user's model, taking the keywords action, context, reward and trials. None if it was
    # not given when an agent was loaded.
    model: Callable[..., Any] | None
    not_a_tree: str | None = None  # a sentence naming the term that makes `latent` no tree
    advice: str | None = None  # a sentence on a better way to write the model
    # With a clock, a row's context has one more column than ``context`` describes: its period.
    clock: Clock | None = None

    @property
    def context_dim(self) -> int | None:
        return self.context.width or None

    @property
    def row_width(self) -> int:
        """The columns of a row's context, with any period."""
        return self.context.width + (self.clock is not None)

    @property
    def tree(self) -> GaussianTree | None:
        return self.latent if isinstance(self.latent, GaussianTree) else None

    @property
    def scales(self) -> Scales | None:
        return self.latent.scales if self.latent else None
