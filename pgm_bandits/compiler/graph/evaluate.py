"""Running a graph: in NumPy while compiling, and in JAX for the functions that outlive it.

It can also run at a *generic* point, to test what holds for every value of some inputs. A probe at
real values misses a coefficient that switches when a scale passes 40. There, each non-linear
operation on an unknown is replaced by a hash of its operands, so two results are equal only if they
are the same expression. It is a randomised identity test, not a proof.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from pgm_bandits.base.float64 import float64
from pgm_bandits.compiler.graph import ops
from pgm_bandits.compiler.graph.arithmetic import RULES
from pgm_bandits.compiler.graph.jaxprs import SIZE_PARAMS
from pgm_bandits.compiler.graph.nodes import Coded, Data, Node, Source, ancestry, constant, resized

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]  # of sites' inputs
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


def total_size(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def unpacked(flat: Any, shapes: Shapes) -> dict[Any, Any]:
    """Each site's part of a flat vector."""
    parts, start = {}, 0
    for name, shape in shapes.items():
        parts[name] = flat[start : start + math.prod(shape)].reshape(shape)
        start += math.prod(shape)
    return parts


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


def generic_point(shapes: Mapping[Any, tuple[int, ...]], seed: int) -> dict[Any, Any]:
    """Values for some inputs. They lie in (0.5, 1.5), so no product vanishes or overflows."""
    rng = np.random.default_rng(seed)
    return {source: rng.uniform(0.5, 1.5, shape) for source, shape in shapes.items()}


def generic_step(unknown: Collection[Source]) -> Step:
    """A step for `evaluate` that leaves non-linear functions of these inputs uninterpreted."""

    def step(node: Node, operands: Sequence[Any], rows: int | None) -> Any:
        if node.sources.isdisjoint(unknown):
            return np.asarray(compute(node, operands, rows), node.dtype)
        kept = ops.copied_operands(node) if node.op in ops.MOVEMENT else ops.linear_operands(node)
        rest = [x for position, x in enumerate(node.inputs) if position not in kept]
        is_cast = node.op == "convert_element_type" and node.inputs[0].dtype.kind != "f"
        if (
            kept
            and not is_cast
            and (node.op == "div" or all(x.sources.isdisjoint(unknown) for x in rest))
        ):
            floats = [np.asarray(x, float) if i in kept else x for i, x in enumerate(operands)]
            result = compute(node, floats, rows)
            if node.op not in ("add", "sub"):
                return result
            # Rounding could hide a small term behind a large one.
            is_plain = (floats[0] == 0) | (floats[1] == 0) | (result == 0)
            return np.where(is_plain, result, _hashed(node, operands))
        if node.op in ops.ELEMENTWISE:
            return _hashed(node, operands)
        return _fresh(node, operands, resized(node.shape, rows))

    return step


def _digest(node: Node, *parts: Any) -> int:
    """64 bits from an operation and its parameters, so that equal spellings agree."""
    digest = hashlib.blake2b(f"{node.op} {node.dtype} {node.params}".encode(), digest_size=8)
    for part in parts:
        digest.update(np.ascontiguousarray(part).data)
    return int.from_bytes(digest.digest())


def _hashed(node: Node, operands: Sequence[Any]) -> np.ndarray:
    """A value in (0.5, 1.5) for each element, from that element's operands (SplitMix64)."""
    state: Any = np.asarray(_digest(node), np.uint64)
    for operand in operands:
        state = state ^ np.asarray(np.asarray(operand, float) + 0.0).view(np.uint64)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> 31)
    return np.asarray(0.5 + state / 2.0**64)


def _fresh(node: Node, operands: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    """Unrelated values for all elements, from all the operands."""
    return np.random.default_rng(_digest(node, node.output or 0, *operands)).uniform(
        0.5, 1.5, shape
    )
