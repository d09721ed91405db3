"""The unknown scales' law: a tape where one can be written, and else the model's own operations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.compiler.contract.recorder import Kind
from pgm_bandits.compiler.graph.evaluate import evaluate
from pgm_bandits.compiler.graph.nodes import Data, Node, sites_of
from pgm_bandits.compiler.linear.affine import Affine
from pgm_bandits.compiler.linear.design import product
from pgm_bandits.compiler.linear.factors import Factors
from pgm_bandits.compiler.linear.sites import total_size
from pgm_bandits.compiler.linear.symbols import Unwritable
from pgm_bandits.compiler.linear.traced_law import TracedLaw, entry_name
from pgm_bandits.modelling.scales import Law, Scales

MOST_WRITTEN = 24  # unknown scales on a tape, and values of one site in a report


def new_factors(affine: Affine) -> Factors:
    """Raises `Unwritable` if there are too many scales for a tape to be of use."""
    if (size := total_size(affine.unknown)) > MOST_WRITTEN:
        raise Unwritable(f"there are {size:,} of them, and the limit is {MOST_WRITTEN}")
    return Factors(affine.unknown)


def written_scales(affine: Affine, factors: Factors, kind: Ints) -> Scales:
    """Finish the tape, once ``factors`` has split the loadings into these kinds."""
    symbols, sites = factors.symbols, affine.checked.few.sites
    noise, noise_kind = _split_noise(affine, factors)
    own_kind = factors.kinds_of(affine.own)
    log_prior = symbols.constant(0)
    for name, inputs in symbols.inputs.items():
        if sites[name].kind is Kind.GAUSSIAN:
            half, normaliser = symbols.constant(-0.5), symbols.constant(-math.log(2 * math.pi) / 2)
            squares = (symbols.product([half, z, z]) for z in inputs.ravel().tolist())
            terms = [symbols.apply("add", square, normaliser) for square in squares]
        elif sites_of(sites[name].log_prior) <= affine.unknown.keys():
            terms = [symbols.of([sites[name].log_prior], {}, None)[0].item()]
        else:
            raise Unwritable(f"the prior of site {name!r} reads a Gaussian effect")
        for term in terms:
            log_prior = symbols.apply("add", log_prior, term)
    names = {}
    for name, node in _reported(affine).items():
        try:
            (values,) = symbols.of([node], {}, None)
        except Unwritable:
            continue  # a report can do without it
        for index in np.ndindex(values.shape):
            if symbols.value(symbol := int(values[index])) is None:
                names[entry_name(name, index)] = symbol
    return _scales(
        affine, symbols.tape(log_prior, factors.found, names), kind, noise, noise_kind, own_kind
    )


def traced_scales(affine: Affine, loading: Callable[[Any], Any], shape: tuple[int, ...]) -> Scales:
    """For loadings of this shape, which ``loading`` computes from ``u``."""
    law = TracedLaw(
        affine.problem, affine.unknown, loading, affine.unknown_noise, affine.own, _reported(affine)
    )
    is_by_action = any(Data.ACTION in node.sources for node, _ in affine.unknown_noise)
    size, noises = math.prod(shape), affine.problem.n_actions if is_by_action else 1
    kinds = np.arange(size + noises + sum(node.size for node in affine.own), dtype=np.int32)
    return _scales(
        affine, law, kinds[:size].reshape(shape), np.ones(noises), *np.split(kinds[size:], [noises])
    )


def _scales(
    affine: Affine, law: Law, kind: Ints, noise: Floats, noise_kind: Ints, own_kind: Ints
) -> Scales:
    sizes = {name: math.prod(shape) for name, shape in affine.unknown.items()}
    is_log = [affine.checked.few.sites[name].is_log for name in sizes]
    return Scales(
        law, sizes, np.repeat(is_log, list(sizes.values())), kind, noise, noise_kind, own_kind
    )


def _split_noise(affine: Affine, factors: Factors) -> tuple[Floats, Ints]:
    rows = affine.problem.n_actions
    nodes = [factors.prepared(node, power) for node, power in affine.unknown_noise]

    def measure(given: dict[Any, Any]) -> Floats:
        return np.asarray(product(evaluate(nodes, given, rows), [1] * len(nodes)))

    noise, kind = factors.split(nodes, {Data.ACTION: np.arange(rows)}, rows, measure)
    is_shared = (noise == noise[0]).all() and (kind == kind[0]).all()
    return (noise[:1].copy(), kind[:1].copy()) if is_shared else (noise, kind)


def _reported(affine: Affine) -> dict[str, Node]:
    """The unknown sites, or in their place the deterministic sites that put them in real units."""
    small = {
        name: node
        for name, node in affine.sites.items()
        if node.sources and node.sources <= affine.unknown.keys() and node.size <= MOST_WRITTEN
    }
    derived = {name: node for name, node in small.items() if name not in affine.unknown}
    covered = {name for node in derived.values() for name in sites_of(node)}
    return {name: node for name, node in small.items() if name not in covered}
