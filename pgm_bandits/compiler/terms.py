"""Step 4, for loadings that do not nest: read them term by term, into one table.

A term is the predictor with all but one of its *entries* cut: the places where Gaussian values,
which are the same for all rows, are looked up or broadcast into the rows. Each is read at the few
rows that show all its values.
"""

import math
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.compiler.graph import budget, ops
from pgm_bandits.compiler.graph.evaluate import evaluate, total_size
from pgm_bandits.compiler.graph.nodes import (
    Data,
    Node,
    Obstacle,
    ancestry,
    categories_of,
    named,
    resized,
    sites_of,
    uniform,
)
from pgm_bandits.compiler.linear import design, scales
from pgm_bandits.compiler.linear.affine import Affine
from pgm_bandits.compiler.linear.factors import Factors
from pgm_bandits.compiler.linear.features import Features, find_features
from pgm_bandits.compiler.linear.loadings import loadings
from pgm_bandits.compiler.linear.symbols import Unwritable
from pgm_bandits.modelling.structure import GaussianTerms

MOST_LINES = 2**24  # of one term
_MOST_TERMS = 64  # beyond this, as from a Python loop over the actions, they stay together

Inlet = tuple[Node, int]  # a node with rows, and the position of an operand without


class _Term(NamedTuple):
    """One term's part of the table. Entries are in the order of their lines."""

    group: Ints | None
    gain: Floats | None
    stride: Ints
    lengths: Ints  # of each line
    column: Ints
    feature: Ints
    loading: Floats
    kind: Ints


def category_term(affine: Affine) -> str | None:
    """A sentence that names a term which reads a category, if there is one."""
    if not categories_of(affine.predictor):
        return None
    for term in _split(affine.predictor, affine.linear):
        if read := categories_of(term):
            fields = " and ".join(repr(affine.problem.context.names[c.field]) for c in read)
            sites = named(sites_of(term) & affine.linear.keys())
            return f"The effect of {sites} differs by the context's {fields}."
    return None


def build_terms(affine: Affine) -> GaussianTerms:
    """Raise `Obstacle` if a term is too large, or the scales cannot be written as a tape."""
    p = affine.problem.context.width
    features = find_features(affine.predictor, set(affine.linear), p, compact=False)
    try:
        return scales.with_factors(affine, partial(_table, affine, features))
    except Unwritable as why:
        raise Obstacle(
            f"Beyond trees, the unknown scales must be few and enter plainly, but {why}."
        ) from None


def _table(affine: Affine, features: Features, factors: Factors) -> GaussianTerms:
    n_actions, p = affine.problem.n_actions, affine.problem.context.width
    graphs = _split(factors.prepared(features.predictor), affine.linear)
    terms = [_read(affine, features, factors, graph) for graph in graphs]
    loading = _joined([term.loading for term in terms], np.float64)
    kind = _joined([term.kind for term in terms], np.int64)
    column = _joined([term.column for term in terms], np.int32)
    group_of, groups = _listed([term.group for term in terms], n_actions, np.int32)
    gain_of, gains = _listed([term.gain for term in terms], n_actions, np.float64)
    design.require_finite("loadings", loading, gains)
    return GaussianTerms(
        n_columns=total_size(affine.linear),
        start=np.cumsum([0, *(len(term.lengths) for term in terms)]),
        group_of=group_of,
        groups=groups,
        gain_of=gain_of,
        gains=gains,
        stride=np.array([term.stride for term in terms], np.int64).reshape(len(terms), p),
        first=_joined([[0], *(term.lengths for term in terms)], np.int64).cumsum(),
        column=column,
        feature=_joined([term.feature for term in terms], np.int32),
        loading=loading,
        scales=scales.written_scales(affine, factors, loading, kind, column)
        if affine.unknown
        else None,
        **affine.common_fields(features),
    )


def _read(affine: Affine, features: Features, factors: Factors, graph: Node) -> _Term:
    sizes, n_columns = affine.problem.context.sizes, total_size(affine.linear)
    graph, gain = _without_gain(graph, affine.linear, affine.problem.n_actions)
    examples, which = _classes(graph, affine.problem.n_actions)
    lines = len(examples) * math.prod(sizes[c.field] for c in categories_of(graph))
    if lines > MOST_LINES:
        raise Obstacle(
            f"The term of {named(sites_of(graph) & affine.linear.keys())} tells apart {lines:,} "
            f"combinations of actions and levels, and the limit is {MOST_LINES:,}."
        )
    budget.check_arrays([graph], lines)
    grid, features = _grid(graph, examples, which, sizes), features.of(graph)
    width, each = n_columns * len(features.mixing), sparse.eye_array(lines, format="csr")
    places: Any = None  # of the entries: line * width + feature * n_columns + column

    def measure(given: dict[Any, Any]) -> Floats:
        """The first call settles which entries there are."""
        nonlocal places
        found, values = [np.empty(0, np.int64)], [np.empty(0)]
        for f, matrix in enumerate(loadings(features, affine.linear, each, given)):
            entries = matrix.tocoo()
            found.append(entries.row * np.int64(width) + f * n_columns + entries.col)
            values.append(entries.data)
        order = np.argsort(np.concatenate(found), kind="stable")
        if places is not None and not np.array_equal(places, np.concatenate(found)[order]):
            raise Unwritable("one Gaussian value is multiplied by a sum of them")
        places = np.concatenate(found)[order]
        return np.concatenate(values)[order]

    loading, kind = factors.split([graph], grid.data, lines, measure)
    line, (feature, column) = places // width, np.divmod(places % width, n_columns)
    lengths = np.bincount(line, minlength=lines)
    return _Term(grid.group, gain, grid.stride, lengths, column, feature, loading, kind)


def _joined(parts: list[Any], dtype: type) -> Any:
    return np.concatenate([np.empty(0, dtype), *parts]).astype(dtype)


def _listed(rows: list[Any], n_actions: int, dtype: type) -> tuple[Ints, Any]:
    """The rows that are not None, as a matrix, and each one's place in it or -1."""
    is_given = np.array([row is not None for row in rows], bool)
    matrix = _joined([row for row in rows if row is not None], dtype).reshape(-1, n_actions)
    return np.where(is_given, is_given.cumsum() - 1, -1), matrix


class Grid(NamedTuple):
    """One row for each line of a term: every class of actions, times every level that it reads."""

    group: Ints | None  # (K,): the first line of each action's class
    stride: Ints  # (p,)
    data: dict[Any, Any]  # the rows
    size: int


def _split(predictor: Node, linear: Collection[str]) -> list[Node]:
    """Graphs whose loadings add up to those of the predictor."""
    nodes = [node for node in ancestry([predictor]) if not node.sources.isdisjoint(linear)]
    entries = [
        (node, position)
        for node in nodes
        for position, operand in enumerate(node.inputs)
        if node.row_axes and not operand.row_axes and not operand.sources.isdisjoint(linear)
    ]
    groups = [{entry} for entry in entries] if len(entries) <= _MOST_TERMS else [set(entries)]
    return [_only(nodes, group)[predictor] for group in groups if group]


def _only(nodes: list[Node], entries: set[Inlet]) -> dict[Node, Node]:
    """The part of each node that comes through these entries."""
    parts: dict[Node, Node] = {}
    for node in nodes:
        live = {i: parts[x] for i, x in enumerate(node.inputs) if x in parts}
        live |= {i: x for i, x in enumerate(node.inputs) if (node, i) in entries}
        if not live:
            continue
        summed = () if node.op in ops.PRODUCTS else ops.linear_operands(node)
        operands = [uniform(0, x) if i in summed else x for i, x in enumerate(node.inputs)]
        parts[node] = node.with_inputs(live.get(i, x) for i, x in enumerate(operands))
    return parts


def _without_gain(
    term: Node, linear: Collection[str], n_actions: int
) -> tuple[Node, Floats | None]:
    """Take out the term's last factors that depend on the action alone, such as a price.

    Left in, they would put every action in a class of its own.
    """
    chain: list[tuple[Node, int]] = []
    gain, node = None, term
    while node.row_axes and np.prod(resized(node.shape, 1)) == 1:
        carriers = [i for i, x in enumerate(node.inputs) if not x.sources.isdisjoint(linear)]
        if len(carriers) != 1 or not (
            ops.is_reshape(node) or node.op in ("add", "sub", "neg", "mul")
        ):
            break
        (position,), other = carriers, node.inputs[-1 - carriers[0]]
        if node.op == "mul" and other.sources == {Data.ACTION}:
            (value,) = evaluate([other], {Data.ACTION: np.arange(n_actions)}, n_actions)
            gain = value.ravel() * (1.0 if gain is None else gain)
            node = node.with_inputs(uniform(1, x) if x is other else x for x in node.inputs)
        chain.append((node, position))
        node = node.inputs[position]
    for link, position in reversed(chain):
        node = link.with_inputs(node if i == position else x for i, x in enumerate(link.inputs))
    return node, gain


def _classes(term: Node, n_actions: int) -> tuple[Ints, Ints]:
    """One action of each class that the term tells apart, and each action's class."""
    reads = {
        operand
        for node in ancestry([term])
        for operand in node.inputs
        if operand.sources == {Data.ACTION} != node.sources
    }
    nodes = sorted(reads, key=lambda node: node.serial)
    examples, which = np.zeros(1, np.int64), np.zeros(n_actions, np.int64)
    values = evaluate(nodes, {Data.ACTION: np.arange(n_actions)}, n_actions)
    for node, value in zip(nodes, values, strict=True):
        for column in np.moveaxis(value, node.row_axes[0], -1).reshape(-1, n_actions):
            if len(examples) < n_actions:
                key = which * n_actions + np.unique(column, return_inverse=True)[1]
                _, examples, which = np.unique(key, return_index=True, return_inverse=True)
    return examples, which


def _grid(term: Node, examples: Ints, which: Ints, sizes: tuple[int, ...]) -> Grid:
    """The rows at which to read a term, given its `_classes`."""
    stride, span = np.zeros(len(sizes), np.int64), 1
    for category in categories_of(term):
        stride[category.field], span = span, span * sizes[category.field]
    line = np.arange(len(examples) * span)
    data: dict[Any, Any] = {Data.ACTION: examples[line // span]}
    for category in categories_of(term):
        data[category] = (line // stride[category.field] % sizes[category.field])[:, None]
    return Grid(which * span if len(examples) > 1 else None, stride, data, len(line))
