"""Evaluation at a *generic* point, to test what holds for every value of some inputs.

A probe at real values misses a coefficient that switches when a scale passes 40. Here each
non-linear operation on an unknown is replaced by a hash of its operands, so two results are equal
only if they are the same expression. It is a randomised identity test, not a proof.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from pgm_bandits.compiler.graph import ops
from pgm_bandits.compiler.graph.evaluate import Step, compute
from pgm_bandits.compiler.graph.nodes import Node, Source, resized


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
