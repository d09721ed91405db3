"""Running a graph: in NumPy while compiling, and in JAX for the functions that outlive it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from pgm_bandits.base.float64 import float64
from pgm_bandits.compiler.graph.arithmetic import RULES
from pgm_bandits.compiler.graph.jaxprs import SIZE_PARAMS
from pgm_bandits.compiler.graph.nodes import Coded, Data, Node, Source, ancestry, constant, resized

Step: TypeAlias = Callable[[Node, Sequence[Any], int | None], Any]


def bind(node: Node, operands: Sequence[Any], rows: int | None) -> Any:
    """One operation, in JAX."""
    if node.op == "unstack":  # without making all its siblings
        return jax.lax.index_in_dim(operands[0], node.output or 0, node.params["axis"], False)
    sizes = {key: resized(node.params[key], rows) for key in SIZE_PARAMS if key in node.params}
    result = node.primitive.bind(*operands, **(node.params | sizes))
    return result if node.output is None else result[node.output]


def compute(node: Node, operands: Sequence[Any], rows: int | None) -> Any:
    """One operation, in NumPy where we have a rule."""
    if node.op in RULES:
        return RULES[node.op](node, operands, resized(node.shape, rows))
    return bind(node, operands, rows)


def evaluate(
    outputs: Sequence[Node],
    given: Mapping[Any, Any],
    rows: int | None = None,
    step: Step = compute,
) -> list[Any]:
    """The outputs' values, as read-only arrays.

    ``given`` holds the inputs' values by source, which may be anything that broadcasts, and the
    value of any other node that is already known.
    """
    nodes = ancestry(outputs, stop=given)
    uses = Counter([*outputs, *(x for node in nodes if node not in given for x in node.inputs)])
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in nodes:
            if node in given:
                values[node] = given[node]
                continue
            operands = [values[operand] for operand in node.inputs]
            if node.primitive is None:
                value = _input(node.value, given) if node.op == "input" else node.value
            else:
                value = step(node, operands, rows)
            values[node] = _conformed(node, value, rows, step)
            for operand in node.inputs:
                uses[operand] -= 1
                if not uses[operand]:
                    del values[operand]
    return [values[node] for node in outputs]


def _input(source: Source, given: Mapping[Any, Any]) -> Any:
    if isinstance(source, Coded) and source not in given:
        return given[Data.CONTEXT][..., source.field, None]
    return given[source]


def _conformed(node: Node, value: Any, rows: int | None, step: Step) -> Any:
    """The value in the node's own shape and dtype, which spares every rule that work."""
    shape = resized(node.shape, rows)
    if not isinstance(node.dtype, np.dtype):  # a random key
        return value
    if step is bind:
        return jnp.broadcast_to(jnp.asarray(value).astype(node.dtype), shape)
    # Other steps stand in for values with floats of their own, which must not be rounded.
    is_stand_in = step is not compute and node.sources
    return np.broadcast_to(np.asarray(value, None if is_stand_in else node.dtype), shape)


def folded(outputs: Sequence[Node], kinds: str = "biuf") -> list[Node]:
    """An equal graph with its constant parts worked out, for the given kinds of dtype.

    Integers are stored in the narrowest type that holds them.
    """
    fixed = {
        node
        for node in ancestry(outputs)
        if not node.sources and not node.row_axes and getattr(node.dtype, "kind", "key") in kinds
    }
    nodes = ancestry(outputs, stop=fixed)
    needed = [node for node in nodes if node in fixed]
    new: dict[Node, Node] = {}
    for node, value in zip(needed, evaluate(needed, {}), strict=True):
        stored = node.dtype
        if stored.kind == "i":
            stored = np.min_scalar_type(min(value.min(initial=0), ~value.max(initial=0)))
        new[node] = constant(np.array(value, stored))
        new[node].dtype = node.dtype
    for node in nodes:
        if node not in new:
            new[node] = node.with_inputs(new[operand] for operand in node.inputs)
    return [new[node] for node in outputs]


def batched(function: Callable[..., Any]) -> Callable[..., Any]:
    """Map a JAX function over NumPy rows, padded so that few row counts need a compilation."""
    compiled = jax.jit(jax.vmap(function))

    def run(*columns: np.ndarray) -> Any:
        n = len(columns[0])
        extra = (1 << max(n - 1, 0).bit_length()) - n
        padded = [np.concatenate([c, np.zeros((extra, *c.shape[1:]), c.dtype)]) for c in columns]
        with float64():
            return jax.tree.map(lambda result: np.asarray(result)[:n].copy(), compiled(*padded))

    return run
