"""The proof that an affine predictor is a Gaussian tree, and the tree itself."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pgm_bandits.base.arrays import Floats
from pgm_bandits.compiler.contract.tracing import latent_probe
from pgm_bandits.compiler.graph.evaluate import generic_point, generic_step
from pgm_bandits.compiler.graph.nodes import Data, NotATree, Obstacle, named
from pgm_bandits.compiler.linear import design, scales
from pgm_bandits.compiler.linear.affine import Affine
from pgm_bandits.compiler.linear.factors import Factors
from pgm_bandits.compiler.linear.features import Features, find_features
from pgm_bandits.compiler.linear.loadings import loadings
from pgm_bandits.compiler.linear.symbols import Unwritable
from pgm_bandits.compiler.tree import nesting
from pgm_bandits.compiler.tree.placement import place_columns
from pgm_bandits.compiler.tree.traced_law import traced_scales
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.modelling.scales import Scales
from pgm_bandits.modelling.structure import GaussianTree


class Nested(NamedTuple):
    """Loadings that nest."""

    features: Features
    supports: nesting.Supports
    gain: Floats
    loading: Floats  # at a generic point of the unknown scales


def prove_nested(affine: Affine) -> Nested:
    """Raise `NotATree` unless the loadings form a tree, whatever the unknown scales."""
    linear, unknown, site_of = affine.linear, affine.unknown, affine.site_of
    features = find_features(affine.predictor, set(linear), affine.problem.context.width)
    each = sparse.eye_array(affine.problem.n_actions, format="csr")
    matrices = loadings(features, linear, each, generic_point(unknown, 0), generic_step(unknown))
    kept = [f for f, matrix in enumerate(matrices) if matrix.nnz] or [0]
    features, matrices = features.only(kept), [matrices[f] for f in kept]
    design.require_finite("loadings", *(matrix.data for matrix in matrices))
    supports = nesting.find_supports(matrices, site_of)
    gain, loading = nesting.factorise(matrices, supports, site_of)
    scaled_by = {name for name in unknown if name in affine.predictor.sources}
    if scaled_by and (gain != 1).any():  # gains that a generic and a real point share are constants
        real = loadings(features, linear, each, latent_probe(unknown))
        again, _ = nesting.factorise(real, nesting.find_supports(real, site_of), site_of)
        if not np.allclose(again, gain, nesting.TOLERANCE, 0):
            raise NotATree(
                "Actions that share a Gaussian value weigh it differently, in a way that depends "
                f"on {named(scaled_by)}."
            )
    return Nested(features, supports, gain, loading)


def build_tree(affine: Affine, nested: Nested, hierarchy: Hierarchy | None) -> GaussianTree:
    """The arrays and functions that the engines need."""
    placed = None if hierarchy is None else place_columns(nested.supports, affine.linear, hierarchy)
    if hierarchy is not None and placed is not None:
        parent, leaf, column_node = hierarchy.parent, hierarchy.leaves, placed
    else:
        parent, leaf, column_node = nesting.canonical_tree(nested.supports)
    loading, unknown = _with_scales(affine, nested) if affine.unknown else (nested.loading, None)
    return GaussianTree(
        parent=parent,
        leaf=leaf,
        column_node=column_node,
        loading=loading,
        gain=design.shared(nested.gain),
        follows_hierarchy=placed is not None,
        scales=unknown,
        **affine.common_fields(nested.features),
    )


def _with_scales(affine: Affine, nested: Nested) -> tuple[Floats, Scales]:
    """The loadings' constants, and the scales' law."""
    features, supports, gain, generic = nested
    data, column = {Data.ACTION: np.arange(len(gain))}, np.indices(generic.shape)[0]

    def measure(features: Features, given: dict[Any, Any]) -> Floats:
        """Every action in a column's support has the loading ``gain[a] * v``, so average them."""
        sums = loadings(features, affine.linear, sparse.csr_array(1 / gain[None]), given)
        return np.ascontiguousarray(
            sparse.vstack(sums).toarray().T / supports.size.clip(1)[:, None]
        )

    def write(factors: Factors) -> tuple[Floats, Scales]:
        ours = replace(features, predictor=factors.prepared(features.predictor))
        loading, kind = factors.split([ours.predictor], data, len(gain), partial(measure, ours))
        return loading, scales.written_scales(affine, factors, loading, kind, column)

    design.require_finite("loadings", measure(features, dict.fromkeys(affine.unknown, 0.0)))
    try:
        return scales.with_factors(affine, write)
    except Unwritable as why:
        if affine.tails:
            raise Obstacle(f"With heavy tails the scales must enter plainly, but {why}.") from None
        return np.ones_like(generic), traced_scales(affine, features, gain, supports.size)
