"""The one file that reads jaxprs: it turns a JAX function into a graph of nodes.

Jaxpr classes differ between versions of JAX, so this goes by names and attributes alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Primitive

from pgm_bandits.base.float64 import owned
from pgm_bandits.compiler.graph.nodes import Data, Node, RowCount, Source, constant
from pgm_bandits.compiler.graph.ops import beneath_reshapes

Supply: TypeAlias = Callable[[Source, tuple[int, ...], Any], Any]

# Calls are inlined. Custom derivatives and stop_gradient change no value, so they are dropped.
_CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"}
_IDENTITIES = {"copy", "device_put", "name", "stop_gradient"}
_LONGEST_LOOP = 64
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


@contextmanager
def eagerly() -> Iterator[None]:
    """Inside `capture`, work out at once whatever depends on no input, as a plain run would."""
    # Before 0.8, JAX cannot compile a scan in this mode, but it can run one as a Python loop.
    loops = jax.disable_jit() if jax.__version_info__ < (0, 8) else nullcontext()
    with jax.ensure_compile_time_eval(), loops:
        yield


def apply(function: Callable[..., Any], *nodes: Node) -> Any:
    """Extend a graph by a JAX function of its nodes."""
    rows = next((node.shape[axis] for node in nodes for axis in node.row_axes), None)
    return _graph_of(function, nodes, rows)


def _graph_of(function: Callable[..., Any], nodes: Sequence[Node], rows: int | None) -> Any:
    examples = [jax.ShapeDtypeStruct(tuple(map(int, node.shape)), node.dtype) for node in nodes]
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
    return jax.tree.unflatten(jax.tree.structure(shapes), _read(traced, nodes, rows, ""))


def _read(closed: Any, operands: Sequence[Node], rows: int | None, origin: str) -> list[Node]:
    """A jaxpr's outputs as nodes on ``operands``. ``origin`` names the call that it is inside."""

    def marked(sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(RowCount(size) if size == rows else size for size in sizes)

    def held(value: Any, var: Any) -> Node:
        if isinstance(value, jax.core.Tracer):
            raise jax.errors.UnexpectedTracerError("A value from another trace was used.")
        if jax.dtypes.issubdtype(var.aval.dtype, jax.dtypes.prng_key):
            return Node("random_key", marked(var.aval.shape), var.aval.dtype, value=value)
        return constant(np.asarray(owned(value), var.aval.dtype), marked(var.aval.shape))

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
        elif op == "call_hi_primitive":  # an operation that JAX defines by simpler ones
            results = apply(partial(equation.primitive.to_lojax, **params), *inputs)
        elif op == "scan" and _is_short_feature_loop(params, inputs):
            results = _unrolled(params, inputs, [shape for shape, _ in types], rows, origin)
        else:
            params |= {key: marked(params[key]) for key in SIZE_PARAMS if key in params}
            primitive, results = equation.primitive, []
            for position, (shape, dtype) in enumerate(types):
                output = position if primitive.multiple_results else None
                node = Node(op, shape, dtype, inputs, params, primitive, output, origin)
                results.append(_simplified(node))
        nodes.update(zip(equation.outvars, results, strict=True))
    return [look_up(var) for var in jaxpr.outvars]


def _is_short_feature_loop(params: dict[str, Any], inputs: Sequence[Node]) -> bool:
    """Whether a scan is of the kind inside ``searchsorted``, ``interp`` and ``polyval``."""
    sources = frozenset().union(*(node.sources for node in inputs))
    return (
        bool(sources)
        and sources <= {Data.ACTION, Data.CONTEXT}
        and 0 < params["length"] <= _LONGEST_LOOP
    )


def _unrolled(
    params: dict[str, Any],
    inputs: Sequence[Node],
    shapes: Sequence[tuple[int, ...]],
    rows: int | None,
    origin: str,
) -> list[Node]:
    """A scan, written out. Operands and results with an extra axis are the scanned ones."""
    body = params["jaxpr"]
    jaxpr = getattr(body, "jaxpr", body)
    n_fixed = sum(len(x.shape) == v.aval.ndim for x, v in zip(inputs, jaxpr.invars, strict=True))
    n_carried = sum(len(s) == v.aval.ndim for s, v in zip(shapes, jaxpr.outvars, strict=True))
    constants, carry = inputs[: n_fixed - n_carried], inputs[n_fixed - n_carried : n_fixed]
    direction, outputs = -1 if params["reverse"] else 1, []
    for i in range(params["length"])[::direction]:
        pick = partial(jax.lax.index_in_dim, index=i, keepdims=False)
        slices = [apply(pick, node) for node in inputs[n_fixed:]]
        results = _read(body, [*constants, *carry, *slices], rows, origin)
        carry = results[:n_carried]
        outputs.append(results[n_carried:])
    columns = zip(*outputs[::direction], strict=True)
    return [*carry, *(apply(lambda *parts: jnp.stack(parts), *column) for column in columns)]


def _simplified(node: Node) -> Node:
    """An equal node, without a cast to its own type or a mention of the row count.

    A model may not depend on that number, yet ``x[arange(n), i]`` and JAX's wrapping of negative
    indices both bring it into the graph without changing any row's value.
    """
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
