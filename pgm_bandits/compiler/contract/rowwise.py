"""The proof that each row's likelihood reads that row alone, whatever the number of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pgm_bandits.compiler.graph import ops
from pgm_bandits.compiler.graph.nodes import Node, Obstacle, ancestry, resized

# For these, a row axis that is still there in the result has not been touched.
_SAFE = ops.ELEMENTWISE | ops.REDUCTIONS | {
    "bitcast_convert_type", "broadcast_in_dim", "cholesky", "dot_general", "input", "squeeze",
    "stack", "transpose", "triangular_solve", "unstack",
}  # fmt: skip


def prove_rowwise(outputs: Sequence[Node]) -> None:
    """Raise `Obstacle` unless the row axis passes through every operation intact."""
    for node in ancestry(outputs):
        if any(part.row_axes for part in (node, *node.inputs)) and not _keeps_rows(node):
            label = "a constant" if node.op == "constant" else node.label
            raise Obstacle(f"The compiler cannot prove that {label} treats each row on its own.")


def _keeps_rows(node: Node) -> bool:
    if len(node.row_axes) != 1:
        return False
    (axis,), params = node.row_axes, node.params
    first = node.inputs[0] if node.inputs else node
    match node.op:
        case "constant":
            return bool(node.value.shape[axis] == 1)
        case "iota" | "sort":
            return bool(params["dimension"] != axis)
        case "rev":
            return axis not in params["dimensions"]
        case "pad":
            return bool(first.row_axes) and not any(params["padding_config"][axis])
        case "reshape":
            if not first.row_axes or params["dimensions"] is not None:
                return False
            return bool(np.prod(first.shape[: first.row_axes[0]]) == np.prod(node.shape[:axis]))
        case "gather" | "scatter" | "scatter-add":
            return _indexes_within_rows(node)
        case "concatenate":
            return bool(params["dimension"] != axis)
        case "dynamic_update_slice":
            return node.inputs[1].row_axes == [axis]
        case "tile":
            return bool(first.row_axes) or first.shape[axis] == 1
        case "slice" | "dynamic_slice" | "split" | "top_k":
            return first.row_axes == [axis] and params.get("axis") != axis
    if node.op in ops.CUMULATIVE:
        return bool(params["axis"] != axis)
    return node.op in _SAFE


def _indexes_within_rows(node: Node) -> bool:
    table, indices = node.inputs[:2]
    _, collapsed, indexed, batched, _ = node.params["dimension_numbers"]
    if not table.row_axes:
        return node.op == "gather" and bool(indices.row_axes)
    axis = table.row_axes[0]
    if axis in batched:
        return True
    window = node if node.op == "gather" else node.inputs[2]
    return axis not in (*collapsed, *indexed) and not indices.row_axes and bool(window.row_axes)


def same_program(few: Sequence[Node], many: Sequence[Node], rows: int) -> bool:
    """Whether two traces are one program, given that the first has ``rows`` rows."""
    if len(few) != len(many):
        return False
    pending = list(zip(few, many, strict=True))
    seen = set(pending)
    while pending:
        a, b = pending.pop()
        if not _same_step(a, b, rows):
            return False
        pending.extend(new := set(zip(a.inputs, b.inputs, strict=True)) - seen)
        seen |= new
    return True


def _same_step(a: Node, b: Node, rows: int) -> bool:
    def outline(node: Node) -> tuple[Any, ...]:
        params = {key: _comparable(value, rows) for key, value in node.params.items()}
        return node.op, resized(node.shape, rows), node.dtype, len(node.inputs), node.output, params

    if outline(a) != outline(b):
        return False
    if a.op == "constant":
        return np.array_equal(a.value, b.value, equal_nan=True)
    return a.op != "input" or a.value == b.value


def _comparable(param: Any, rows: int) -> Any:
    if isinstance(param, tuple):
        return tuple(_comparable(part, rows) for part in resized(param, rows))
    # As text, NaN equals itself, and so do two traces of a loop's body.
    return str(param) if isinstance(param, float | np.floating) or hasattr(param, "eqns") else param


def loops_over_rows(outputs: Sequence[Node], rows: int) -> bool:
    """Whether a trace seems to take its rows apart in Python, so that a long one would not end."""
    return any(
        node.op in ("slice", "dynamic_slice", "unstack", "split")
        and node.inputs[0].shape[:1] == (rows,)
        and node.shape[:1] != (rows,)
        and any(not isinstance(source, str) for source in node.sources)
        for node in ancestry(outputs)
    )
