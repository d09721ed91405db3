"""The proofs that a predictor is linear in its Gaussian sites, and polynomial in its context."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from pgm_bandits.compiler.graph import ops
from pgm_bandits.compiler.graph.nodes import (
    Data,
    Node,
    Source,
    ancestry,
    categories_of,
    sites_of,
    uniform,
)

# A product of distinct symbols. OPAQUE stands for any other function of them.
Monomial: TypeAlias = frozenset[int]
OPAQUE, NOISE = -1, -2
_ONE: set[Monomial] = {frozenset()}
_MOST_TERMS = 10_000


def nonlinear_sites(
    predictor: Node, others: Mapping[Node, str], gaussian: set[str]
) -> dict[str, str]:
    """The Gaussian sites that cannot be integrated out, each with the reason.

    The predictor is linear in all the rest, jointly, and the ``others`` are free of them.
    """
    reasons: dict[str, str] = {}
    linear = set(gaussian)

    def demote(nodes: Iterable[Node], reason: str) -> None:
        for name in sorted(linear & {name for node in nodes for name in sites_of(node)}):
            reasons[name] = reason
            linear.remove(name)

    nodes = [node for node in ancestry([predictor]) if node.sources & linear]
    for node in nodes:
        safe = ops.linear_operands(node)
        rest = [x for position, x in enumerate(node.inputs) if position not in safe]
        if (node.op in ops.MOVEMENT or node.op == "scatter-add") and any(map(sites_of, rest)):
            demote(node.inputs, f"passes through {node.label} on a latent condition or index")
        demote(rest, f"passes through {node.label}")
    for node, reason in others.items():
        demote([node], reason)
    # Products come last: by now a factor such as exp(log_scale) no longer counts.
    for node in nodes:
        if node.op in ops.PRODUCTS and all(x.sources & linear for x in node.inputs):
            demote(node.inputs, f"is multiplied by a Gaussian value (in {node.label})")
    return reasons


def monomials(outputs: Sequence[Node], symbols: Mapping[Source, int]) -> list[set[Monomial]]:
    """The terms that each output may have, as a polynomial in the inputs that have symbols."""
    terms: dict[Node, set[Monomial]] = {}
    for node in ancestry(outputs):
        if node.op == "input" and node.value in symbols:
            terms[node] = {frozenset([symbols[node.value]])}
        elif node.op == "constant":
            terms[node] = _ONE if node.value.any() else set()
        else:
            terms[node] = _terms_of(node, [terms[operand] for operand in node.inputs])
    return [terms[node] for node in outputs]


def _terms_of(node: Node, operands: list[set[Monomial]]) -> set[Monomial]:
    linear = ops.linear_operands(node)
    if not linear:
        terms = _ONE
    elif node.op in ops.PRODUCTS:
        terms = _product(*operands)
    else:
        terms = set().union(*(operands[position] for position in linear))
    if node.op == "gather" and node.params["mode"].name == "FILL_OR_DROP":
        terms = terms | _ONE
    if node.op == "select_n" and linear:
        switch = ops.beneath_reshapes(node.inputs[0])
        if switch.op == "input" and isinstance(switch.value, int) and switch.dtype == bool:
            return _product(terms, _ONE | {frozenset([switch.value])})
    if any(part - _ONE for position, part in enumerate(operands) if position not in linear):
        return _product(terms, {frozenset([OPAQUE])})
    return terms


def _product(left: set[Monomial], right: set[Monomial]) -> set[Monomial]:
    is_huge = len(left) * len(right) > _MOST_TERMS
    if is_huge:
        left, right = ({term & {NOISE} for term in side} for side in (left, right))
    return {
        (a | b) & {NOISE} | {OPAQUE} if is_huge or a & b or OPAQUE in a | b else a | b
        for a in left
        for b in right
    }


def without_zeros(output: Node) -> Node:
    """The graph with each node that is proved zero made so, or ``0 * log(x)`` could be NaN."""
    nodes = ancestry([output])
    new: dict[Node, Node] = {}
    for node, terms in zip(nodes, monomials(nodes, {}), strict=True):
        if terms or node.op == "constant":
            new[node] = node.with_inputs(new[operand] for operand in node.inputs)
        else:
            new[node] = uniform(0, node)
    return new[output]


def is_affine(outputs: Sequence[Node], source: Source) -> bool:
    """Whether all the outputs are proved affine in one input."""
    if source is Data.CONTEXT and any(map(categories_of, outputs)):
        return False
    return all(OPAQUE not in term for terms in monomials(outputs, {source: 0}) for term in terms)
