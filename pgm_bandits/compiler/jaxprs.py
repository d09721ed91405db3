"""The one file that reads jaxprs: it turns a JAX function into a graph of nodes.

Jaxpr classes differ between versions of JAX, so this goes by names and attributes alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.extend.core import Literal, Primitive

from pgm_bandits.compiler.graph import Node, RowCount, Source, constant
from pgm_bandits.compiler.ops import beneath_reshapes

Supply: TypeAlias = Callable[[Source, tuple[int, ...], Any], Any]

# Calls are inlined. Custom derivatives and stop_gradient change no value, so they are dropped.
_CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"}
_IDENTITIES = {"copy", "device_put", "name", "stop_gradient"}
SIZE_PARAMS = ("limit_indices", "new_sizes", "reps", "shape", "slice_sizes")

# Declares an input in mid-trace, since a site's shape is known only when the model reaches it.
_input = Primitive("input")
_input.def_abstract_eval(lambda _, source, shape, dtype: jax.core.ShapedArray(shape, dtype))


def capture(function: Callable[[Supply], Any], rows: int | None = None) -> Any:
    """Trace ``function(supply)``, and return its result with a node in place of each array.

    ``supply(source, shape, dtype)`` makes an input. Sizes equal to ``rows`` become `RowCount`s.
    """

    def staged(token: Any) -> Any:
        return function(
            lambda source, shape, dtype: _input.bind(
                token, source=source, shape=shape, dtype=np.dtype(dtype)
            )
        )

    return _graph_of(staged, [constant(0.0)], rows)


def apply(function: Callable[..., Any], *nodes: Node) -> Any:
    """Extend a graph by a JAX function of its nodes."""
    rows = next((node.shape[axis] for node in nodes for axis in node.row_axes), None)
    return _graph_of(function, nodes, rows)


def _graph_of(function: Callable[..., Any], nodes: Sequence[Node], rows: int | None) -> Any:
    examples = [jax.ShapeDtypeStruct(tuple(map(int, node.shape)), node.dtype) for node in nodes]
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
    return jax.tree.unflatten(jax.tree.structure(shapes), _read(traced, nodes, rows, ""))


def _read(closed: Any, operands: Sequence[Node], rows: int | None, origin: str) -> list[Node]:
    def marked(sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(RowCount(size) if size == rows else size for size in sizes)

    def held(value: Any, var: Any) -> Node:
        if isinstance(value, jax.core.Tracer):
            raise jax.errors.UnexpectedTracerError("A value from another trace was used.")
        if jax.dtypes.issubdtype(var.aval.dtype, jax.dtypes.prng_key):
            return Node("random_key", marked(var.aval.shape), var.aval.dtype, value=value)
        return constant(np.asarray(value, var.aval.dtype), marked(var.aval.shape))

    def look_up(var: Any) -> Node:
        return held(var.val, var) if isinstance(var, Literal) else nodes[var]

    jaxpr = getattr(closed, "jaxpr", closed)
    nodes = dict(zip(jaxpr.invars, operands, strict=True))
    for var, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        nodes[var] = held(value, var)

    for equation in jaxpr.eqns:
        op, params = equation.primitive.name, dict(equation.params)
        if op == "scatter" and params["update_jaxpr"] is not None:
            op = "scatter-apply"  # .at[].apply shares its primitive with .at[].set
        inputs = tuple(map(look_up, equation.invars))
        types = [(marked(var.aval.shape), var.aval.dtype) for var in equation.outvars]
        if op == "input":
            results = [Node("input", *types[0], value=params["source"])]
        elif op in _IDENTITIES:
            results = list(inputs)
        elif op in _CALLS:
            body = params["jaxpr"] if "jaxpr" in params else params["call_jaxpr"]
            results = _read(body, inputs, rows, params.get("name", origin))
        else:
            params |= {key: marked(params[key]) for key in SIZE_PARAMS if key in params}
            primitive, results = equation.primitive, []
            for position, (shape, dtype) in enumerate(types):
                output = position if primitive.multiple_results else None
                node = Node(op, shape, dtype, inputs, params, primitive, output, origin)
                results.append(_simplified(node))
        nodes.update(zip(equation.outvars, results, strict=True))
    return [look_up(var) for var in jaxpr.outvars]


def _simplified(node: Node) -> Node:
    """Remove the ways in which plain indexing mentions the number of rows."""
    if node.op == "convert_element_type" and node.dtype == node.inputs[0].dtype:
        return node.inputs[0]
    if node.op == "select_n" and _never_holds(node.inputs[0]):
        return node.inputs[1]
    return _batched(node) if node.op == "gather" else node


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
    counter, *others = indices.inputs
    axis, n = dims.start_index_map[0], indices.shape[0]
    if (
        indices.params["dimension"] != len(indices.shape) - 1
        or dims.operand_batching_dims
        or axis not in dims.collapsed_slice_dims
        or table.shape[axis] != n
        or not _counts_first_axis(counter)
    ):
        return gather
    rest = replace(indices, inputs=tuple(others), shape=(*indices.shape[:-1], len(others)))
    dims = dims._replace(
        collapsed_slice_dims=tuple(d for d in dims.collapsed_slice_dims if d != axis),
        start_index_map=dims.start_index_map[1:],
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
