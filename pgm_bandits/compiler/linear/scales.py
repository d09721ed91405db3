"""The unknown scales' law as tapes: one for the shared scales, and one for each kind of local."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.compiler.graph.evaluate import evaluate, total_size
from pgm_bandits.compiler.graph.nodes import Data, Node, sites_of
from pgm_bandits.compiler.linear.affine import Affine
from pgm_bandits.compiler.linear.factors import Factors
from pgm_bandits.compiler.linear.symbols import OWNER, TWO_LOCAL, Unwritable
from pgm_bandits.modelling.scales import Block, Law, LocalLaw, Scales

T = TypeVar("T")

MOST_WRITTEN = 24  # shared scales on a tape, and values of one site in a report
_FEWEST_LOCAL = 8
_MOST_BLOCKS = 64


def with_factors(affine: Affine, write: Callable[[Factors], T]) -> T:
    """``write``'s result, with the large sites as local scales if they can be, or else as shared.

    Raises `Unwritable` if they can be neither.
    """
    # While all the scales fit on one tape, only a site with one for each action is large.
    is_few = total_size(affine.unknown) <= MOST_WRITTEN
    sizes = max(is_few * affine.problem.n_actions, _FEWEST_LOCAL), MOST_WRITTEN + 1, math.inf
    large = ([name for name, x in affine.unknown.items() if math.prod(x) >= n] for n in sizes)
    reasons = []
    for local in dict.fromkeys(frozenset(affine.tails + names) for names in large):
        shared = total_size({name: x for name, x in affine.unknown.items() if name not in local})
        try:
            if shared > MOST_WRITTEN:
                raise Unwritable(f"there are {shared:,} of them, and the limit is {MOST_WRITTEN}")
            return write(Factors(affine.unknown, local))
        except Unwritable as why:
            reasons.append(why)
    raise reasons[0]


def written_scales(
    affine: Affine, factors: Factors, loading: Floats, kind: Ints, column: Ints
) -> Scales:
    """Finish the tapes, once ``factors`` has split the loadings, on these columns, into kinds."""
    symbols = factors.symbols
    noise, noise_kind = _split_noise(affine, factors)
    own_kind = factors.kinds(
        x for node in affine.own for x in _shared(factors, node).ravel().tolist()
    )
    log_prior, local_priors = _log_priors(affine, factors)
    names = {}
    for name, node in reported(affine).items():
        try:
            values = _shared(factors, node)
        except Unwritable:
            continue  # a report can do without it
        for index in np.ndindex(values.shape):
            if symbols.value(symbol := int(values[index])) is None:
                names[entry_name(name, index)] = symbol
    law: Law = symbols.tape(log_prior, list(factors.shared), names)[0]
    kinds = [kind, noise_kind, own_kind]
    if symbols.n_local:
        owner, column = kind[loading != 0] // OWNER, column[loading != 0]
        by_column = np.zeros(total_size(affine.linear), np.int64)
        by_column[column] = owner
        if (by_column[column] != owner).any():
            raise Unwritable("a local scale multiplies a Gaussian value in only some of its uses")
        law, kinds = _with_local(law, factors, local_priors, kinds)
    return scales_of(affine, law, noise, *kinds)


def scales_of(affine: Affine, law: Law, noise: Floats, *kinds: Ints) -> Scales:
    """``kinds`` are those of the loadings, the noises, and the family's own parameters."""
    sizes = {name: math.prod(shape) for name, shape in affine.unknown.items()}
    is_log = np.repeat([affine.checked.few.sites[name].is_log for name in sizes], [*sizes.values()])
    kind, noise_kind, own_kind = (each.astype(np.int32) for each in kinds)
    return Scales(law, sizes, is_log, kind, noise, noise_kind, own_kind)


def _shared(factors: Factors, node: Node) -> Ints:
    """The symbols of a node that is free of the data, and must be free of local scales."""
    if not sites_of(node) <= factors.symbols.inputs.keys():
        raise Unwritable("a prior reads a Gaussian effect")
    (codes,) = factors.symbols.of([node], {}, None)
    if (codes >= OWNER).any():
        raise Unwritable("a local scale sets something that all actions share")
    return codes


def _log_priors(affine: Affine, factors: Factors) -> tuple[int, Ints]:
    """The symbol of the shared scales' log density, and that of each local scale's."""
    symbols, local = factors.symbols, [np.empty(0, np.int64)]
    total = symbols.constant(0)
    for name, inputs in symbols.inputs.items():
        density = affine.log_priors[name]
        if (inputs < OWNER).all():
            for term in _shared(factors, density).ravel().tolist():
                total = symbols.apply("add", total, term)
            continue
        (codes,) = symbols.of([density], {}, None)
        if not np.array_equal(codes // OWNER, inputs // OWNER):
            raise Unwritable(TWO_LOCAL)
        local.append(codes.ravel() % OWNER)
    return total, np.concatenate(local)


def _with_local(
    shared: Law, factors: Factors, priors: Ints, kinds: list[Ints]
) -> tuple[LocalLaw, list[Ints]]:
    """Sort the local scales into blocks, and number the factors as a `LocalLaw` does."""
    symbols = factors.symbols
    laws, block, sizes = np.unique(
        priors * OWNER + factors.local[1:], return_inverse=True, return_counts=True
    )
    if len(laws) > _MOST_BLOCKS:
        raise Unwritable(f"the local scales have over {_MOST_BLOCKS} different priors")
    blocks = tuple(
        Block(stop - size, stop, *symbols.tape(law // OWNER, [law % OWNER], {}))
        for law, size, stop in zip(
            laws.tolist(), sizes.tolist(), sizes.cumsum().tolist(), strict=True
        )
    )
    order = np.argsort(block, kind="stable")
    places = np.concatenate([symbols.places[order], symbols.places[len(order) :]])
    codes = np.unique(np.concatenate([kind[kind >= OWNER] for kind in kinds]))
    law = LocalLaw(shared, blocks, places, order.argsort()[codes // OWNER - 1], codes % OWNER)
    return law, [np.where(k >= OWNER, codes.searchsorted(k), len(codes) + k) for k in kinds]


def _split_noise(affine: Affine, factors: Factors) -> tuple[Floats, Ints]:
    rows, nodes = affine.problem.n_actions, [factors.prepared(affine.unknown_noise)]
    data = {Data.ACTION: np.arange(rows)}
    noise, kind = factors.split(nodes, data, rows, lambda at: evaluate(nodes, at, rows)[0].copy())
    is_shared = (noise == noise[0]).all() and (kind == kind[0]).all()
    return (noise[:1].copy(), kind[:1].copy()) if is_shared else (noise, kind)


def reported(affine: Affine) -> dict[str, Node]:
    """The unknown sites, or in their place the deterministic sites that put them in real units."""
    known = affine.unknown.keys() - affine.tails
    small = {
        name: node
        for name, node in affine.sites.items()
        if node.sources and node.sources <= known and node.size <= MOST_WRITTEN
    }
    derived = {name: node for name, node in small.items() if name not in affine.unknown}
    covered = {name for node in derived.values() for name in sites_of(node)}
    return {name: node for name, node in small.items() if name not in covered}


def entry_name(site: str, index: tuple[int, ...]) -> str:
    return f"{site}[{','.join(map(str, index))}]" if index else site
