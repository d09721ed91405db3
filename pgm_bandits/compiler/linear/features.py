"""The context's features: whatever functions of it alone multiply the Gaussian sites.

The graph is cut at each such use, and a free input put in its place. The predictor's loadings are
then proved to be a polynomial in those inputs, of degree one in each, so their values at 0 and 1
give every coefficient.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.compiler.graph.evaluate import evaluate, generic_point, generic_step
from pgm_bandits.compiler.graph.jaxprs import apply
from pgm_bandits.compiler.graph.nodes import (
    Data,
    Node,
    Obstacle,
    Source,
    resized,
    rewrite,
)
from pgm_bandits.compiler.linear.linearity import NOISE, OPAQUE, is_affine, monomials

# A product of elements, each given as (use, position within a row).
FeatureProduct: TypeAlias = tuple[tuple[int, int], ...]
_MOST_TERMS = 4096
# An affine map is read off at this distance from 0, where its intercept costs no digits.
FAR = 2.0**40


@dataclass(frozen=True)
class Features:
    """``d`` features, and how to find their coefficients from the predictor's loadings."""

    predictor: Node  # with an input for each use
    uses: list[Node]
    probes: list[FeatureProduct]  # at each, its elements are 1 and all others 0
    mixing: Floats  # (d, probes): a feature's coefficient is this sum of loadings
    feature_map: Floats | None  # (d, 1 + p), if the features are affine in the context
    terms: list[FeatureProduct]  # otherwise, the features themselves

    def at(self, probe: FeatureProduct) -> dict[Any, Any]:
        """The value of each use."""
        values = [np.zeros(resized(use.shape, 1), use.dtype) for use in self.uses]
        for use, position in probe:
            values[use].flat[position] = 1
        return dict(enumerate(values))

    def of(self, term: Node) -> "Features":
        """The same features for one term of the predictor, with only the probes that it can see."""
        seen = [tuple(part for part in probe if part[0] in term.sources) for probe in self.probes]
        probes = sorted(set(seen))
        merging = np.array([[ours == probe for probe in probes] for ours in seen], float)
        return replace(self, predictor=term, probes=probes, mixing=self.mixing @ merging)

    def only(self, kept: Sequence[int]) -> "Features":
        mixing = self.mixing[kept]
        needed = np.flatnonzero(mixing.any(axis=0))
        return replace(
            self,
            probes=[self.probes[i] for i in needed],
            mixing=mixing[:, needed],
            feature_map=None if self.feature_map is None else self.feature_map[kept],
            terms=[self.terms[i] for i in kept] if self.terms else [],
        )


def find_features(predictor: Node, linear: set[str], p: int, *, compact: bool = True) -> Features:
    """The features that multiply the ``linear`` sites, for a context of ``p`` fields.

    If ``compact``, affine features that outnumber the fields give way to the fields themselves.
    """
    predictor, uses = _cut(predictor)
    symbols: dict[Source, int] = {use: use for use in range(len(uses))}
    (found,) = monomials([predictor], symbols | dict.fromkeys(linear, NOISE))
    products = sorted(sorted(monomial - {NOISE}) for monomial in found if NOISE in monomial)
    if any(OPAQUE in product for product in products):
        raise Obstacle(
            "A Gaussian site is indexed by a number of the context, or multiplied by a function "
            "that mixes such a number with the action, a category or a latent scale. Features must "
            "depend on the context's numbers alone. To choose by the context, name a category, as "
            'in compile(..., context={"kind": ["a", "b"]}), and index with context["kind"].'
        )
    widths = [math.prod(resized(use.shape, 1)) for use in uses]
    if sum(math.prod(widths[use] for use in product) for product in products) > _MOST_TERMS:
        raise Obstacle(f"The Gaussian sites are multiplied by over {_MOST_TERMS} features.")
    terms: list[FeatureProduct] = [
        tuple(zip(product, positions, strict=True))
        for product in products or [[]]
        for positions in itertools.product(*(range(widths[use]) for use in product))
    ]

    needed = sorted({use for term in terms for use, _ in term})
    nodes = [uses[use] for use in needed]
    if max(map(len, terms)) <= 1 and is_affine(nodes, Data.CONTEXT):
        maps = dict(zip(needed, affine_maps(nodes, p), strict=True))
        rows = np.array([maps[t[0][0]][t[0][1]] if t else np.eye(1, 1 + p)[0] for t in terms])
        feature_map, merging = _affine_basis(rows, compact)
        features = []
    else:
        point = generic_point({Data.CONTEXT: (1, p)}, seed=0)
        values = dict(zip(needed, evaluate(nodes, point, 1, generic_step(point)), strict=True))
        keys = [math.prod(float(values[use].flat[i]) for use, i in term) for term in terms]
        first, merging = _distinct(np.array(keys)[:, None])
        feature_map, features = None, [terms[i] for i in first]

    probes = sorted({part for term in terms for part in _subsets(term)})
    column = {probe: i for i, probe in enumerate(probes)}
    signs = np.zeros((len(terms), len(probes)))
    for row, term in enumerate(terms):  # inclusion and exclusion
        for part in _subsets(term):
            signs[row, column[part]] = (-1) ** (len(term) - len(part))
    return Features(predictor, uses, probes, merging @ signs, feature_map, features)


def _cut(predictor: Node) -> tuple[Node, list[Node]]:
    uses: list[Node] = []

    def is_feature(node: Node) -> bool:
        return node.sources == {Data.CONTEXT}

    def stand_in(node: Node) -> Node:
        if node.op == "broadcast_in_dim":  # copies need no features of their own
            return node.with_inputs([stand_in(node.inputs[0])])
        uses.append(node)
        return Node("input", node.shape, node.dtype, value=len(uses) - 1)

    def rule(node: Node) -> Node:
        if is_feature(node):
            return node
        if node.op == "div" and node.dtype.kind == "f" and is_feature(node.inputs[1]):
            node = apply(jax.lax.mul, node.inputs[0], apply(lambda x: 1 / x, node.inputs[1]))
        if node.op == "select_n" and is_feature(node.inputs[0]) and may_be_undefined(node):
            # Each branch gets a switch of its own, so that no feature is read where it is unused.
            switch, otherwise, then = node.inputs
            switches = stand_in(switch), stand_in(apply(jnp.logical_not, switch))
            branches = (stand_in(x) if is_feature(x) else x for x in (then, otherwise))
            return apply(_either, *switches, *branches)  # type: ignore[no-any-return]
        return node.with_inputs(stand_in(x) if is_feature(x) else x for x in node.inputs)

    def may_be_undefined(choice: Node) -> bool:
        switch, otherwise = choice.inputs[:2]
        inside = [uses[use] for use in otherwise.sources if isinstance(use, int)]
        is_plain = is_affine(inside, Data.CONTEXT)
        return switch.dtype == bool and choice.dtype.kind == "f" and not is_plain

    return rewrite([predictor], rule)[0], uses


def _either(is_first: Any, is_second: Any, first: Any, second: Any) -> Any:
    zeros = jnp.zeros_like(first)
    return jax.lax.select(is_first, first, zeros) + jax.lax.select(is_second, second, zeros)


def affine_maps(nodes: Sequence[Node], p: int) -> list[Floats]:
    """For each node that is affine in the context, the ``(width, 1 + p)`` matrix on ``[1, x]``."""
    results = evaluate(nodes, {Data.CONTEXT: FAR * np.eye(1 + p, p, -1)}, 1 + p)
    maps = []
    for node, result in zip(nodes, results, strict=True):
        values = np.moveaxis(result, node.row_axes[0], -1).reshape(-1, 1 + p).astype(float)
        maps.append(np.column_stack([values[:, 0], (values[:, 1:] - values[:, :1]) / FAR]))
    return maps


def _affine_basis(rows: Floats, compact: bool) -> tuple[Floats, Floats]:
    """Few features that span these: ``rows = merging.T @ feature_map``."""
    first, merging = _distinct(rows)
    columns = np.flatnonzero(rows.any(axis=0))
    # The model's own are often the better conditioned.
    if not compact or len(first) <= max(len(columns), 1):
        return rows[first], merging
    return np.eye(rows.shape[1])[columns], rows[:, columns].T


def _distinct(rows: Floats) -> tuple[Any, Floats]:
    """The first of each group of equal rows, and a matrix that says which group each is in."""
    _, first, group = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    kept = np.sort(first)
    return kept, (kept[:, None] == first[group.ravel()]) * 1.0


def _subsets(term: FeatureProduct) -> Iterator[FeatureProduct]:
    for size in range(len(term) + 1):
        yield from itertools.combinations(term, size)
