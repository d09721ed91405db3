"""JAX's common primitives in NumPy. Running each through XLA would cost a compilation.

Where the two disagree (an index out of range, an integer divided by zero, a cast that overflows),
the rules follow XLA, because that is how the model runs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from pgm_bandits.compiler.graph.nodes import Node

Index = tuple[np.ndarray, ...]


def windows(node: Node, operands: Sequence[Any], shape: tuple[int, ...]) -> tuple[Index, Any]:
    """Where a gather reads or a scatter writes, and which of those places were out of range.

    Both results broadcast to the gather's ``shape``, or to that of the scatter's updates. The
    index is clamped into the table.
    """
    (table, indices), dims = operands[:2], node.params["dimension_numbers"]
    if node.op != "gather":
        shape = operands[2].shape
    # The two kinds of dimension numbers have the same five fields under different names.
    window_axes, collapsed, indexed, batched, index_batched = dims
    batch_axes = [axis for axis in range(len(shape)) if axis not in window_axes]
    remaining = iter(window_axes)

    def count_along(axis: int) -> np.ndarray:
        return np.arange(shape[axis]).reshape((-1,) + (1,) * (len(shape) - axis - 1))

    index, outside = [], np.False_
    for axis, length in enumerate(table.shape):
        if axis in batched:
            index.append(count_along(batch_axes[index_batched[batched.index(axis)]]))
            continue
        within = np.zeros(1, np.int8)[0] if axis in collapsed else count_along(next(remaining))
        if axis in indexed:
            start = np.expand_dims(indices[..., indexed.index(axis)], tuple(window_axes))
            start = start if start.dtype in (np.int32, np.int64) else start.astype(np.int64)
            clamped = np.clip(start, 0, length - within.size)
            within, outside = clamped + within, outside | (clamped != start)
        index.append(within)
    return tuple(index), outside


def _gather(node: Node, x: Sequence[Any], shape: tuple[int, ...]) -> Any:
    index, outside = windows(node, x, shape)
    if node.params["mode"].name == "FILL_OR_DROP" and outside.any():
        return np.where(outside, node.params["fill_value"], x[0][index])
    return x[0][index]


def scatter_targets(node: Node, x: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The flat position of each update in the table, and whether it lands at all."""
    index, outside = windows(node, x, ())
    targets = np.broadcast_to(np.ravel_multi_index(index, x[0].shape), x[2].shape)
    return targets, np.broadcast_to(~outside | (node.params["mode"].name == "CLIP"), x[2].shape)


def _scatter(node: Node, x: Sequence[Any], shape: tuple[int, ...]) -> Any:
    targets, lands = scatter_targets(node, x)
    result = x[0].flatten()
    if node.op == "scatter":
        result[targets[lands]] = x[2][lands]
    else:
        np.add.at(result, targets[lands], x[2][lands])
    return result.reshape(shape)


def _window_at(table: Any, starts: Sequence[Any], sizes: Sequence[int]) -> tuple[slice, ...]:
    """A dynamic slice's window, moved as little as it must be to fit inside the table."""
    corner = np.clip(np.array(starts, int), 0, np.subtract(table.shape, sizes))
    return tuple(map(slice, corner, corner + sizes))


def _dynamic_update_slice(node: Node, x: Sequence[Any], shape: tuple[int, ...]) -> Any:
    result = x[0].copy()
    result[_window_at(x[0], x[2:], x[1].shape)] = x[1]
    return result


def _slice(node: Node, x: Sequence[Any], shape: tuple[int, ...]) -> Any:
    starts, strides = node.params["start_indices"], node.params["strides"] or (1,) * len(shape)
    bounds = zip(starts, strides, shape, strict=True)
    return x[0][tuple(slice(start, start + step * size, step) for start, step, size in bounds)]


def _pad(node: Node, x: Sequence[Any], shape: tuple[int, ...]) -> Any:
    result, table, targets = np.full(shape, x[1]), x[0], []
    for axis, (before, _, between) in enumerate(node.params["padding_config"]):
        places = before + (between + 1) * np.arange(table.shape[axis])
        kept = (places >= 0) & (places < shape[axis])  # padding may be negative
        table = table.compress(kept, axis)
        targets.append(places[kept])
    result[np.ix_(*targets)] = table
    return result


def as_matrices(node: Node, side: int, operand: np.ndarray) -> np.ndarray:
    """One side of a ``dot_general``, as ``(batch, free, contracted)``."""
    contracted, batch = (tuple(pair[side]) for pair in node.params["dimension_numbers"])
    free = tuple(axis for axis in range(operand.ndim) if axis not in contracted + batch)
    groups = (batch, free, contracted)
    sizes = [int(np.prod([operand.shape[axis] for axis in axes])) for axes in groups]
    return operand.transpose(batch + free + contracted).reshape(sizes)


def _dot_general(node: Node, x: Sequence[Any], shape: tuple[int, ...]) -> Any:
    left, right = (
        as_matrices(node, side, np.asarray(x[side], np.result_type(x[side], node.dtype)))
        for side in (0, 1)
    )
    return (left @ right.mT).reshape(shape)


def _broadcast_in_dim(node: Node, x: Sequence[Any], shape: tuple[int, ...]) -> Any:
    kept = node.params["broadcast_dimensions"]
    in_order = x[0].transpose(np.argsort(kept))
    return np.expand_dims(in_order, [axis for axis in range(len(shape)) if axis not in kept])


def _iota(node: Node, x: Sequence[Any], shape: tuple[int, ...]) -> Any:
    axis = node.params["dimension"]
    return np.arange(shape[axis], dtype=node.dtype).reshape((-1,) + (1,) * (len(shape) - axis - 1))


def _select_n(node: Node, x: Sequence[Any], shape: tuple[int, ...]) -> Any:
    result = x[1]
    for number, case in enumerate(x[2:], 1):
        result = np.where(x[0] >= number, case, result)
    return result


def _cumsum(node: Node, x: Sequence[Any], shape: tuple[int, ...]) -> Any:
    axis = node.params["axis"]
    flips = (axis,) if node.params["reverse"] else ()
    return np.flip(np.flip(x[0], flips).cumsum(axis, x[0].dtype), flips)


def _div(left: Any, right: Any) -> Any:
    """Integers round towards zero, and division by zero sets every bit."""
    if left.dtype.kind not in "iu":
        return left / right
    return np.where(right == 0, ~np.zeros_like(left), (left - np.fmod(left, right)) // right)


def _rem(left: Any, right: Any) -> Any:
    """With the sign of ``left``. An integer divided by zero is its own remainder."""
    remainder = np.fmod(left, right)
    return np.where(right == 0, left, remainder) if left.dtype.kind in "iu" else remainder


def _convert(node: Node, x: Sequence[Any], shape: tuple[int, ...]) -> Any:
    """A float becomes an integer by saturating, and NaN becomes 0. The caller casts the rest."""
    if node.dtype.kind not in "iu" or x[0].dtype.kind in "biu":
        return x[0]
    limits, value = np.iinfo(node.dtype), np.asarray(x[0].real, float)
    is_over = value >= float(limits.max)  # a 64-bit limit rounds up, so clipping would overflow
    within = np.where(is_over | np.isnan(value), 0.0, value).clip(min=float(limits.min))
    return np.where(is_over, node.dtype.type(limits.max), within.astype(node.dtype))


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda node, x, shape: function(*x)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda node, x, shape: function(x[0], axis=tuple(node.params["axes"]))


_SAME_NAME = "abs add ceil cos exp expm1 floor log log1p sign sin sqrt square tanh"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    "add_any": np.add,
    "and": np.bitwise_and,
    "div": _div,
    "eq": np.equal,
    "erf": special.erf,
    "erfc": special.erfc,
    "ge": np.greater_equal,
    "gt": np.greater,
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "lgamma": special.gammaln,
    "logistic": special.expit,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "pow": np.power,
    "rem": _rem,
    "sub": np.subtract,
}

# Each takes the node, its operands' values and the result's shape, and may return less than that
# shape if it broadcasts.
RULES: dict[str, Callable[[Node, Sequence[Any], tuple[int, ...]], Any]] = {
    **{name: _elementwise(function) for name, function in _FUNCTIONS.items()},
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda node, x, shape: np.concatenate(x, node.params["dimension"]),
    "convert_element_type": _convert,
    "cumsum": _cumsum,
    "dot_general": _dot_general,
    "dynamic_slice": lambda node, x, shape: x[0][_window_at(x[0], x[1:], shape)],
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "integer_pow": lambda node, x, shape: x[0] ** node.params["y"],
    "iota": _iota,
    "pad": _pad,
    "reduce_and": _reduction(np.all),
    "reduce_or": _reduction(np.any),
    "reduce_prod": _reduction(np.prod),
    "reduce_sum": _reduction(np.sum),
    "reshape": lambda node, x, shape: (
        x[0].transpose(node.params["dimensions"] or range(x[0].ndim)).reshape(shape)
    ),
    "rev": lambda node, x, shape: np.flip(x[0], node.params["dimensions"]),
    "scatter": _scatter,
    "scatter-add": _scatter,
    "select_n": _select_n,
    "slice": _slice,
    "split": lambda node, x, shape: np.split(
        x[0], np.cumsum(node.params["sizes"])[:-1], node.params["axis"]
    )[node.output or 0],
    "squeeze": lambda node, x, shape: x[0].reshape(shape),
    "stack": lambda node, x, shape: np.stack(x, node.params["axis"]),
    "tile": lambda node, x, shape: np.tile(x[0], np.array(shape) // np.maximum(x[0].shape, 1)),
    "transpose": lambda node, x, shape: x[0].transpose(node.params["permutation"]),
    "unstack": lambda node, x, shape: np.moveaxis(x[0], node.params["axis"], 0)[node.output],
}
