"""Rewrites that remove the ways in which plain indexing mentions the number of rows.

A model may not depend on that number, yet ``x[arange(n), i]`` and JAX's wrapping of negative
indices both bring it into the graph without changing any row's value.
"""

from dataclasses import replace

import numpy as np

from pgm_bandits.compiler.graph.nodes import Node
from pgm_bandits.compiler.graph.ops import beneath_reshapes


def simplified(node: Node) -> Node:
    """An equal node, without a cast to its own type or a mention of the row count."""
    if node.op == "convert_element_type" and node.dtype == node.inputs[0].dtype:
        return node.inputs[0]
    if node.op == "select_n" and _never_holds(node.inputs[0]):
        return node.inputs[1]
    if node.op == "gather":
        return node.inputs[0] if _takes_all_in_order(node) else _batched(node)
    return node


def _takes_all_in_order(gather: Node) -> bool:
    """Whether this is ``table[arange(len(table))]``, as with the index that a plate gives."""
    (table, indices), dims = gather.inputs, gather.params["dimension_numbers"]
    return (
        tuple(map(tuple, dims)) == (tuple(range(1, len(table.shape))), (0,), (0,), (), ())
        and gather.shape == table.shape
        and indices.shape == (table.shape[0], 1)
        and _counts_first_axis(indices)
    )


def _never_holds(condition: Node) -> bool:
    """Whether this is JAX's test for a negative index, on an index that is plainly not."""
    if condition.op == "lt":
        index, bound = map(beneath_reshapes, condition.inputs)
        is_natural = index.op == "iota" or (index.op == "constant" and (index.value >= 0).all())
        is_uncast = condition.inputs[0].dtype == index.dtype
        return is_natural and is_uncast and bound.op == "constant" and not bound.value.any()
    return condition.op == "constant" and not condition.value.any()


def _batched(gather: Node) -> Node:
    """Rewrite ``table[arange(n), index]`` so that ``n`` is a batch axis, as under ``vmap``."""
    (table, indices), dims = gather.inputs, gather.params["dimension_numbers"]
    if indices.op != "concatenate" or not 1 < len(indices.inputs) == indices.shape[-1]:
        return gather
    if indices.params["dimension"] != len(indices.shape) - 1 or dims.operand_batching_dims:
        return gather
    for column, axis in zip(indices.inputs, dims.start_index_map, strict=True):
        fits = axis in dims.collapsed_slice_dims and table.shape[axis] == indices.shape[0]
        if fits and _counts_first_axis(column):
            break
    else:
        return gather
    position = dims.start_index_map.index(axis)
    others = indices.inputs[:position] + indices.inputs[position + 1 :]
    rest = replace(indices, inputs=others, shape=(*indices.shape[:-1], len(others)))
    dims = dims._replace(
        collapsed_slice_dims=tuple(d for d in dims.collapsed_slice_dims if d != axis),
        start_index_map=tuple(d for d in dims.start_index_map if d != axis),
        operand_batching_dims=(axis,),
        start_indices_batching_dims=(0,),
    )
    return replace(gather, inputs=(table, rest), params=gather.params | {"dimension_numbers": dims})


def _counts_first_axis(node: Node) -> bool:
    """Whether ``node[i, ...] == i``."""
    n = node.shape[0]
    while node.shape[:1] == (n,) and node.dtype in (np.int32, np.int64):
        if node.op == "iota":
            return bool(node.params["dimension"] == 0)
        if node.op == "constant":
            counts = node.value.ravel()
            return len(node.value) == n and np.array_equal(counts, np.arange(n))
        keeps_axis = node.params.get("broadcast_dimensions", ())[:1] == (0,)
        if node.op != "convert_element_type" and not keeps_axis:
            break
        node = node.inputs[0]
    return False
