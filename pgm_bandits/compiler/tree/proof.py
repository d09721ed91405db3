"""The proof that a predictor is a Gaussian tree, from the first step to the last cross-check."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pgm_bandits.base.arrays import Floats
from pgm_bandits.compiler.contract.checker import Checked
from pgm_bandits.compiler.contract.probes import latent_probe
from pgm_bandits.compiler.contract.recorder import Kind
from pgm_bandits.compiler.contract.rewards import name_of
from pgm_bandits.compiler.contract.rowwise import same_program
from pgm_bandits.compiler.contract.tracing import Problem
from pgm_bandits.compiler.graph import budget
from pgm_bandits.compiler.graph.generic import generic_point, generic_step
from pgm_bandits.compiler.graph.nodes import DATA, Node, NotATree, Obstacle, named, with_fixed
from pgm_bandits.compiler.linear import design, scales
from pgm_bandits.compiler.linear.features import Features, find_features
from pgm_bandits.compiler.linear.linearity import nonlinear_sites, without_zeros
from pgm_bandits.compiler.linear.loadings import loadings
from pgm_bandits.compiler.tree import nesting
from pgm_bandits.compiler.tree.crosscheck import cross_check
from pgm_bandits.compiler.tree.placement import place_columns
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.modelling.structure import GaussianTree


@dataclass(frozen=True)
class Proof:
    """A predictor that is a tree in the ``linear`` sites, given the ``unknown`` ones."""

    linear: scales.Shapes
    unknown: scales.Shapes
    reasons: Mapping[str, str]  # why each unknown site is not among the linear ones
    offset: Node
    features: Features
    supports: nesting.Supports
    gain: Floats
    loading: Floats  # with the unknown sites' inputs at zero


def prove_tree(problem: Problem, checked: Checked, predictor: Node, noise: Node | None) -> Proof:
    """Raise `Obstacle` unless the predictor is a tree."""
    trace, n_actions, p = checked.many, problem.n_actions, problem.context_dim or 0
    free = [site for site in trace.samples if site.kind is Kind.FREE]
    others = {x: f"sets the prior of site {site.name!r}" for site in free for x in site.parameters}
    others |= {noise: "sets the reward's noise"} if noise else {}
    reasons = {site.name: f"is {name_of(site)}, not Gaussian" for site in free}
    reasons |= nonlinear_sites(predictor, others, trace.inputs.keys() - reasons.keys())
    linear = {name: shape for name, shape in trace.inputs.items() if name not in reasons}
    unknown = {name: shape for name, shape in trace.inputs.items() if name in reasons}

    budget.check_arrays([predictor], n_actions)
    offset = without_zeros(*with_fixed([predictor], dict.fromkeys(linear, 0.0)))
    if (name := design.sites_in_offset(offset, unknown, n_actions, p)) is not None:
        raise Obstacle(
            f"Site {name!r} {reasons[name]}, and is more than a scale: it moves the mean."
        )
    origin = dict.fromkeys(unknown, 0.0)
    (offset,) = with_fixed([offset], origin)

    try:
        features, supports, gain, loading = _nest(predictor, linear, unknown, n_actions, p)
    except NotATree as obstacle:
        if unknown:  # then the model is not Gaussian either
            raise Obstacle(str(obstacle)) from None
        raise
    return Proof(linear, unknown, reasons, offset, features, supports, gain, loading)


def _nest(
    predictor: Node, linear: scales.Shapes, unknown: scales.Shapes, n_actions: int, p: int
) -> tuple[Features, nesting.Supports, Floats, Floats]:
    names, edges = list(linear), np.cumsum([math.prod(shape) for shape in linear.values()])

    def site_of(column: int) -> str:
        return names[np.searchsorted(edges, column, "right")]

    features, each = (
        find_features(predictor, set(linear), p),
        sparse.eye_array(n_actions, format="csr"),
    )
    matrices = loadings(features, linear, each, generic_point(unknown, 0), generic_step(unknown))
    kept = [f for f, matrix in enumerate(matrices) if matrix.nnz] or [0]
    features, matrices = features.only(kept), [matrices[f] for f in kept]
    design.require_finite("loadings", *(matrix.data for matrix in matrices))
    supports = nesting.find_supports(matrices, site_of)
    gain, loading = nesting.factorise(matrices, supports, site_of)
    if predictor.sources.isdisjoint(unknown):
        return features, supports, gain, loading

    if (gain != 1).any():  # gains that a generic point and a real one share are constants
        real = loadings(features, linear, each, latent_probe(unknown))
        if not np.allclose(
            nesting.factorise(real, nesting.find_supports(real, site_of), site_of)[0],
            gain,
            nesting.TOLERANCE,
            0,
        ):
            raise Obstacle(
                "Actions that share a Gaussian value weigh it differently, in a way that depends "
                f"on {named(predictor.sources & unknown.keys())}."  # type: ignore[arg-type]
            )
    sums = loadings(features, linear, sparse.csr_array(1 / gain[None]), dict.fromkeys(unknown, 0.0))
    loading = (sparse.vstack(sums).toarray() / np.maximum(supports.size, 1)).T.copy()
    design.require_finite("loadings", loading)
    return features, supports, gain, loading


def build_tree(
    problem: Problem,
    checked: Checked,
    proof: Proof,
    noise: Node | None,
    hierarchy: Hierarchy | None,
) -> GaussianTree:
    """The arrays and functions that the engines need."""
    known, unknown_noise = design.split_noise(noise) if noise else ([], [])
    p = problem.context_dim or 0
    terms = design.build_design(proof.features, proof.offset, known, problem.n_actions, p)

    placed = (
        place_columns(proof.supports, proof.linear, hierarchy) if hierarchy is not None else None
    )
    if hierarchy is not None and placed is not None:
        parent, leaf, column_node = hierarchy.parent, hierarchy.leaves, placed
    else:
        parent, leaf, column_node = nesting.canonical_tree(proof.supports)

    unknown_scales = None
    if proof.unknown:
        loading = scales.loading_function(
            proof.features, proof.linear, proof.unknown, proof.gain, proof.supports.size
        )
        unknown_scales = scales.build_scales(
            problem, checked.few, proof.unknown, loading, unknown_noise
        )
    tree = GaussianTree(
        parent=parent,
        leaf=leaf,
        column_node=column_node,
        loading=proof.loading,
        gain=design.shared(proof.gain),
        design=terms,
        column_sites=tuple(proof.linear.items()),
        follows_hierarchy=placed is not None,
        scales=unknown_scales,
        site_values=scales.site_function(_data_free_sites(checked), proof.linear, proof.unknown),
    )
    cross_check(problem, checked, tree)
    return tree


def _data_free_sites(checked: Checked) -> dict[str, Node]:
    """The sites whose values depend on neither the data nor the number of rows."""
    few, many = checked.few.sites, checked.many.sites

    def are_fixed(names: list[str]) -> bool:
        ours, theirs = ([sites[name].value for name in names] for sites in (few, many))
        has_rows = any(node.row_axes for node in theirs)
        return not has_rows and same_program(ours, theirs, checked.few.rows)

    names = [name for name in few if name in many and not few[name].value.sources & DATA]
    if not are_fixed(names):
        names = [name for name in names if few[name].has_input or are_fixed([name])]
    return {name: few[name].value for name in names}
