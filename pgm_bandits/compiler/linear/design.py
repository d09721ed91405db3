"""The fixed terms of a row: its features, its offset and its noise."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.compiler.contract.rewards import factors_of, product_of
from pgm_bandits.compiler.graph.evaluate import (
    Shapes,
    batched,
    bind,
    evaluate,
    folded,
    generic_point,
    generic_step,
)
from pgm_bandits.compiler.graph.nodes import (
    Data,
    Node,
    Obstacle,
    categories_of,
    named,
    rewrite,
    sites_of,
    uniform,
)
from pgm_bandits.compiler.linear.features import FAR, Features
from pgm_bandits.compiler.linear.linearity import is_affine, monomials
from pgm_bandits.modelling.structure import Design, PlainDesign

RowFunction: TypeAlias = Callable[[Ints, Floats], Floats]


@dataclass(frozen=True)
class TracedDesign:
    """A design that runs the model's own operations, for the parts that ``plain`` cannot give."""

    plain: PlainDesign
    traced_features: RowFunction | None
    traced_offset: RowFunction | None
    traced_noise: RowFunction | None
    distinct_offsets: int  # the number of actions, or 1 if they share their offset
    matrices: None = None

    def row(self, action: int, context: Floats) -> tuple[Floats, float, float]:
        batch = np.array([action]), context[None]
        return self.features(batch[1])[0], self.offset(*batch).item(), self.noise(*batch).item()

    def features(self, context: Floats) -> Floats:
        if self.traced_features is None:
            return self.plain.features(context)
        return self.traced_features(np.zeros(len(context), int), context)

    def offset(self, action: Ints, context: Floats) -> Floats:
        return (self.traced_offset or self.plain.offset)(action, context)

    def offsets(self, context: Floats) -> Floats:
        if self.traced_offset is None:
            return self.plain.offsets(context)
        action = np.arange(self.distinct_offsets)
        return self.traced_offset(action, np.broadcast_to(context, (len(action), len(context))))

    def noise(self, action: Ints, context: Floats) -> Floats:
        return (self.traced_noise or self.plain.noise)(action, context)


def build_design(features: Features, offset: Node, noise: Node, n_actions: int, p: int) -> Design:
    """``offset`` and ``noise`` depend on the action and the context alone."""
    action = {Data.ACTION: np.arange(n_actions)}
    feature_map, offset_map, action_noise = features.feature_map, np.zeros((1, 1 + p)), np.ones(1)
    traced_features = traced_offset = traced_noise = None
    distinct_offsets = 1

    if feature_map is None:
        feature_map = np.zeros((0, 1 + p))
        traced_features = _traced(features.uses, _products(features))

    (offset,) = folded([offset])
    if categories_of(offset):
        (offset,) = rewrite([offset], _without_idle_lookup)
    if is_affine([offset], Data.CONTEXT):
        offset_map = _offset_map(offset, action, p)
    else:
        point = generic_point({Data.CONTEXT: (p,)}, seed=0)
        distinct_offsets = len(
            shared(evaluate([offset], action | point, n_actions, generic_step(point))[0])
        )
        traced_offset = _traced([offset], lambda values: values[0][0])

    if Data.CONTEXT in noise.sources:
        traced_noise = _traced([noise], lambda values: values[0][0])
    else:
        action_noise = shared(evaluate([noise], action, n_actions)[0])

    plain = PlainDesign(feature_map, offset_map, action_noise)
    require_finite("features, offsets or noises", feature_map, offset_map, action_noise)
    if (action_noise <= 0).any():
        raise Obstacle("The known factor of the reward's noise is not positive.")
    if not (traced_features or traced_offset or traced_noise):
        return plain
    return TracedDesign(plain, traced_features, traced_offset, traced_noise, distinct_offsets)


def _without_idle_lookup(node: Node) -> Node:
    """A lookup in a table whose entries are all equal, such as a prior's means, reads no index."""
    table = node.inputs[0] if node.op == "gather" else node
    if table is not node and table.op == "constant" and table.value.size == 1:
        is_filled = node.params["mode"].name == "FILL_OR_DROP"
        return node if is_filled else uniform(table.value.item(), node)
    return node


def require_finite(what: str, *arrays: Floats) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise Obstacle(f"Some of the reward's {what} are NaN or infinite.")


def shared(table: Floats) -> Floats:
    """A table with a row for each action, cut to one row if all are equal."""
    return np.array(table[:1] if (table == table[0]).all() else table, float)


def _offset_map(offset: Node, action: Mapping[Any, Ints], p: int) -> Floats:
    def at(context: Floats) -> Floats:
        given = {**action, Data.CONTEXT: context}
        return shared(evaluate([offset], given, len(action[Data.ACTION]))[0])

    intercept = at(np.zeros(p))
    has_slopes = any(monomials([offset], {Data.CONTEXT: 0})[0])
    slopes = [(at(FAR * unit) - intercept) / FAR if has_slopes else 0.0 for unit in np.eye(p)]
    return shared(np.column_stack(np.broadcast_arrays(intercept, *slopes)))


def _products(features: Features) -> Callable[[Sequence[Any]], Any]:
    terms = features.terms

    def combine(values: Sequence[Any]) -> Any:
        # Every term is padded with ones to the same length, so that one gather serves them all.
        flat = jnp.concatenate([jnp.ones(1), *(value.ravel().astype(float) for value in values)])
        starts = np.cumsum([1, *(value.size for value in values)])
        places = np.zeros((len(terms), max(map(len, terms))), int)
        for row, term in zip(places, terms, strict=True):
            row[: len(term)] = [starts[use] + position for use, position in term]
        # A switch that is off discards its term, as in where(x > 0, theta * log(x), 0).
        is_switch = np.repeat([False, *(v.dtype == bool for v in values)], np.diff([0, *starts]))
        is_off = (is_switch[places] & (flat[places] == 0)).any(axis=1)
        return jnp.where(is_off, 0.0, flat[places].prod(axis=1))

    return combine


def _traced(nodes: Sequence[Node], combine: Callable[[Sequence[Any]], Any]) -> RowFunction:
    nodes = folded(nodes)
    run = batched(lambda a, x: combine(evaluate(nodes, {Data.ACTION: a, Data.CONTEXT: x}, 1, bind)))
    return lambda action, context: run(np.asarray(action, np.int64), np.asarray(context, float))


def split_noise(scale: Node) -> tuple[Node, Node]:
    """The factor of the reward's scale that is known, and the one with latent sites."""
    (powers,) = factors_of(scale)
    unknown = {node: power for node, power in powers.items() if sites_of(node)}
    for node in unknown:
        if Data.CONTEXT in node.sources:
            raise Obstacle(
                f"The noise mixes the context with {named(sites_of(node))} through {node.label}, "
                "and is not a product of a known part and an unknown one."
            )
    known = {node: power for node, power in powers.items() if node not in unknown}
    return product_of(known), product_of(unknown)


def sites_in_offset(offset: Node, unknown: Shapes, n_actions: int, p: int) -> str | None:
    """The last of the unknown sites on which the offset depends, by a randomised test."""
    shapes: dict[Any, tuple[int, ...]] = dict(unknown)
    shapes[Data.CONTEXT] = (p,)
    first, second = (generic_point(shapes, seed) for seed in (0, 1))

    def moving(names: Sequence[str]) -> Floats:
        given = first | {name: second[name] for name in names} | {Data.ACTION: np.arange(n_actions)}
        return np.asarray(evaluate([offset], given, n_actions, generic_step(shapes))[0])

    suspects = [name for name in unknown if name in offset.sources]
    if not suspects or np.array_equal(base := moving([]), moving(suspects), equal_nan=True):
        return None
    guilty = (
        n for n in reversed(suspects) if not np.array_equal(base, moving([n]), equal_nan=True)
    )
    return next(guilty, suspects[-1])
