"""The proof that a predictor is a Gaussian tree, from the first step to the last cross-check."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from pgm_bandits.arrays import Floats
from pgm_bandits.compiler import budget, design, nesting, scales
from pgm_bandits.compiler.contract import Checked
from pgm_bandits.compiler.evaluate import evaluate
from pgm_bandits.compiler.features import Features, find_features
from pgm_bandits.compiler.generic import generic_point, generic_step
from pgm_bandits.compiler.graph import DATA, Data, Node, NotATree, Obstacle, named, with_fixed
from pgm_bandits.compiler.linearity import nonlinear_sites
from pgm_bandits.compiler.loadings import loadings
from pgm_bandits.compiler.placement import place_columns
from pgm_bandits.compiler.probes import FEW, data_probe, latent_probe
from pgm_bandits.compiler.recorder import Kind
from pgm_bandits.compiler.rewards import name_of
from pgm_bandits.compiler.tracing import Problem
from pgm_bandits.hierarchy import Hierarchy
from pgm_bandits.structure import GaussianTree, PlainDesign, by_action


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
    (offset,) = with_fixed([predictor], dict.fromkeys(linear, 0.0))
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
    _require_finite("loadings", *(matrix.data for matrix in matrices))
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
    _require_finite("loadings", loading)
    return features, supports, gain, loading


def _require_finite(what: str, *arrays: Floats) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise Obstacle(f"Some of the reward's {what} are NaN or infinite.")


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
    plain = terms if isinstance(terms, PlainDesign) else terms.plain  # type: ignore[attr-defined]
    _require_finite(
        "features, offsets or noises", plain.feature_map, plain.offset_map, plain.action_noise
    )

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
        sites=scales.site_function(_data_free_sites(checked), proof.linear, proof.unknown),
    )
    _cross_check(problem, checked, proof, tree)
    return tree


def _data_free_sites(checked: Checked) -> dict[str, Node]:
    return {
        name: site.value
        for name, site in checked.few.sites.items()
        if not site.value.sources & DATA
        and name in checked.many.sites
        and checked.many.sites[name].value.shape == site.value.shape
    }


def _cross_check(problem: Problem, checked: Checked, proof: Proof, tree: GaussianTree) -> None:
    """The finished tree must give the reward's parameters that the model gives, on a few rows."""
    data, eps = data_probe(problem, checked.few), latent_probe(proof.linear, seed=1)
    action, context = data[Data.ACTION], data[Data.CONTEXT]
    flat = np.concatenate([np.zeros(0), *(part.ravel() for part in eps.values())])
    path = np.zeros((FEW, len(tree.parent) + 1), bool)  # its last column stands for -1
    node = tree.leaf[action]
    while (node >= 0).any():
        path[np.arange(FEW), node] = node >= 0
        node = np.where(node >= 0, tree.parent[node], -1)

    offset, features = tree.design.offset(action, context), tree.design.features(context)
    mean, size = offset.copy(), np.abs(offset)
    for row, gain in enumerate(by_action(tree.gain, action)):
        columns = path[row, tree.column_node]
        parts = gain * tree.loading[columns] * features[row] * flat[columns, None]
        mean[row] += parts.sum()
        size[row] += np.abs(parts).sum()

    links: dict[str, Callable[[Floats], Any]] = {
        "loc": np.asarray,
        "logits": np.asarray,
        "probs": special.expit,
        "rate": np.exp,
    }
    site = checked.few.sites[checked.reward]
    key = next(key for key in links if key in site.terms)
    given = data | eps | dict.fromkeys(proof.unknown, 0.0) | {Data.TRIALS: 1.0}
    (expected,) = evaluate([site.terms[key]], given)
    slack = 1e-5 * size + 1e-9 * (size.max() + (key != "loc"))
    with np.errstate(all="ignore"):
        is_off = (expected < links[key](mean - slack)) | (expected > links[key](mean + slack))
    if (is_off | (np.isfinite(expected) & np.isnan(mean))).any():
        raise Obstacle(
            f"The tree that was found does not reproduce the {key} of site {site.name!r}."
        )
