"""Splitting a predictor into terms, and finding how few rows show all of a term's values.

A term is the predictor with all but one of its *entries* cut: the places where Gaussian values,
which are the same for all rows, are looked up or broadcast into the rows.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.compiler.graph import ops
from pgm_bandits.compiler.graph.evaluate import evaluate
from pgm_bandits.compiler.graph.nodes import Data, Node, ancestry, categories_of, resized, uniform

_MOST_TERMS = 64  # beyond this, as from a Python loop over the actions, they stay together

Inlet = tuple[Node, int]  # a node with rows, and the position of an operand without


class Grid(NamedTuple):
    """One row for each line of a term: every class of actions, times every level that it reads."""

    group: Ints | None  # (K,): the first line of each action's class
    stride: Ints  # (p,)
    data: dict[Any, Any]  # the rows
    size: int


def split(predictor: Node, linear: Collection[str]) -> list[Node]:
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


def without_gain(term: Node, linear: Collection[str], n_actions: int) -> tuple[Node, Floats | None]:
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


def classes(term: Node, n_actions: int) -> tuple[Ints, Ints]:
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


def grid(term: Node, examples: Ints, which: Ints, sizes: tuple[int, ...]) -> Grid:
    """The rows at which to read a term, given its `classes`."""
    stride, span = np.zeros(len(sizes), np.int64), 1
    for category in categories_of(term):
        stride[category.field], span = span, span * sizes[category.field]
    line = np.arange(len(examples) * span)
    data: dict[Any, Any] = {Data.ACTION: examples[line // span]}
    for category in categories_of(term):
        data[category] = (line // stride[category.field] % sizes[category.field])[:, None]
    return Grid(which * span if len(examples) > 1 else None, stride, data, len(line))
