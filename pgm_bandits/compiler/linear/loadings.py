"""The predictor's loadings on the Gaussian noise, as sparse matrices.

They are pulled backwards from the predictor: a cotangent, with a row for each action, is multiplied
by each operation's sparse Jacobian. The cost thus follows actions × depth × features, however many
nodes the model computes on the way.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from pgm_bandits.compiler.graph import budget, ops
from pgm_bandits.compiler.graph.arithmetic import as_matrices, scatter_targets
from pgm_bandits.compiler.graph.evaluate import Shapes, Step, compute, evaluate
from pgm_bandits.compiler.graph.nodes import Data, Node, Obstacle, ancestry, resized
from pgm_bandits.compiler.linear.features import Features

Jacobian: TypeAlias = sparse.csr_array
Cotangents: TypeAlias = dict[Node, Jacobian]


def loadings(
    features: Features,
    sites: Shapes,
    seed: Jacobian,
    given: Mapping[Any, Any],
    step: Step = compute,
) -> list[Jacobian]:
    """For each feature, ``seed @ W``, where ``W`` is ``(K, E)``: each action's loadings.

    ``sites`` are the linear ones, in the order of their columns, and ``given`` the other sites.
    It may also hold other rows than one for each action.
    """
    height, n_actions = seed.shape
    nodes = [node for node in ancestry([features.predictor]) if not node.sources.isdisjoint(sites)]
    given = {Data.ACTION: np.arange(n_actions), **given}

    def pull(cotangents: Cotangents, through: list[Node], known: Mapping[Any, Any]) -> Cotangents:
        fixed = [x for node in through for x in _coefficients(node) if x.sources.isdisjoint(sites)]
        values = dict(zip(fixed, evaluate(fixed, known, n_actions, step), strict=True))
        for node in reversed(through):
            if node in cotangents:
                for operand, part in _pulled(node, cotangents.pop(node), values, n_actions):
                    if not operand.sources.isdisjoint(sites):
                        _accumulate(cotangents, operand, part)
                        budget.check_loadings(cotangents[operand].nnz, part.shape[0], node)
        return cotangents

    # Through the rows once for each probe, and then through the prior once for all features.
    by_feature: list[Cotangents] = [{} for _ in features.mixing]
    by_row = [node for node in nodes if node.row_axes]
    for probe, weights in zip(features.probes, features.mixing.T, strict=True):
        if not weights.any():
            continue
        start = {features.predictor: seed} if nodes else {}
        for node, part in pull(start, by_row, given | features.at(probe)).items():
            for feature in np.flatnonzero(weights if part.nnz else []):
                _accumulate(by_feature[feature], node, weights[feature] * part)
    live = [i for i, parts in enumerate(by_feature) if any(part.nnz for part in parts.values())]
    stacked = {
        node: _joined(
            sparse.vstack, [by_feature[i].pop(node, Jacobian((height, node.size))) for i in live]
        )
        for node in nodes
        if any(node in by_feature[i] for i in live)
    }
    reached = pull(stacked, [node for node in nodes if node.inputs and not node.row_axes], given)

    by_site = {node.value: part for node, part in reached.items()}
    total = height * len(live)
    blocks = [
        by_site.get(name, Jacobian((total, math.prod(shape)))) for name, shape in sites.items()
    ]
    whole = _joined(sparse.hstack, blocks) if blocks else Jacobian((total, 0))
    whole.eliminate_zeros()
    result = [Jacobian((height, whole.shape[1])) for _ in by_feature]
    for position, i in enumerate(live):
        result[i] = whole[position * height : (position + 1) * height] if len(live) > 1 else whole
    return result


def _joined(stack: Any, blocks: list[Jacobian]) -> Jacobian:
    return blocks[0] if len(blocks) == 1 else stack(blocks, format="csr")


def _accumulate(cotangents: Cotangents, node: Node, part: Jacobian) -> None:
    cotangents[node] = cotangents[node] + part if node in cotangents else part


def _coefficients(node: Node) -> Sequence[Node]:
    """The operands whose values the Jacobian may need."""
    linear = () if node.op in ops.PRODUCTS else ops.linear_operands(node)
    return [operand for position, operand in enumerate(node.inputs) if position not in linear]


def _pulled(
    node: Node, cotangent: Jacobian, values: Mapping[Node, Any], rows: int
) -> Iterator[tuple[Node, Jacobian]]:
    """The cotangent times the Jacobian, for each operand that may hold noise."""
    shape = resized(node.shape, rows)
    if node.op in ops.MOVEMENT:
        yield from _moved(node, cotangent, values, rows)
        return
    for position in ops.linear_operands(node):
        operand = node.inputs[position]
        if not operand.sources or (node.op in ops.PRODUCTS and operand in values):
            continue
        places = _numbered(resized(operand.shape, rows))
        if node.op in ("reduce_sum", "cumsum", "dot_general"):
            yield operand, _summed(node, position, cotangent, places, values)
        elif node.op == "scatter-add" and position == 2:
            table = np.broadcast_to(0, shape)
            targets, lands = scatter_targets(node, [table, values[node.inputs[1]], places])
            entries = (np.ones(lands.sum()), (targets[lands], places[lands]))
            yield operand, _times(cotangent, Jacobian(entries, (table.size, places.size)), node)
        else:
            weight = _weight(node, position, values)
            yield operand, _picked(cotangent, np.broadcast_to(places, shape), places.size, weight)


def _weight(node: Node, position: int, values: Mapping[Node, Any]) -> Any:
    if node.op == "mul":
        return values[node.inputs[1 - position]]
    if node.op == "div":
        with np.errstate(divide="ignore"):
            return 1 / values[node.inputs[1]].astype(float)
    return -1.0 if (node.op, position) in (("neg", 0), ("sub", 1)) else None


def _numbered(shape: Sequence[int], start: int = 0) -> np.ndarray:
    stop = start + math.prod(shape)
    return np.arange(start, stop, dtype=np.int32 if stop < 2**31 else np.int64).reshape(shape)


def _picked(cotangent: Jacobian, source: np.ndarray, width: int, weight: Any = None) -> Jacobian:
    """For a result whose elements are ``weight * operand.flat[source]``, or 0 where that is -1."""
    columns, data = source.ravel()[cotangent.indices], cotangent.data
    if weight is not None:
        data = data * np.broadcast_to(weight, source.shape).ravel()[cotangent.indices]
    data = np.where(columns < 0, 0.0, data)
    parts = (data, np.maximum(columns, 0, out=columns), cotangent.indptr.copy())
    result = Jacobian(parts, (cotangent.shape[0], max(width, 1)))
    result.eliminate_zeros()
    result.sum_duplicates()
    return result if width else result[:, :0]


def _moved(
    node: Node, cotangent: Jacobian, values: Mapping[Node, Any], rows: int
) -> Iterator[tuple[Node, Jacobian]]:
    """Run the real operation on the elements' numbers, to see where each one goes."""
    copied, operands, spans, width = ops.copied_operands(node), [], [], 0
    for position, operand in enumerate(node.inputs):
        shape = resized(operand.shape, rows)
        if position not in copied:
            operands.append(values[operand])
        elif not operand.sources:
            operands.append(np.broadcast_to(np.int32(-1), shape))
        else:
            operands.append(_numbered(shape, width))
            spans.append((operand, slice(width, width + operands[-1].size)))
            width += operands[-1].size
    if node.op == "scatter":
        targets, lands = scatter_targets(node, operands)
        if np.bincount(targets[lands]).max(initial=0) > 1:
            raise Obstacle("An .at[].set writes twice to one place, and JAX may keep either value.")
    unfilled = replace(node, params=node.params | {"fill_value": -1})
    source = np.broadcast_to(compute(unfilled, operands, rows), resized(node.shape, rows))
    moved = _picked(cotangent, source, width)
    for operand, span in spans:
        yield operand, moved if len(spans) == 1 else moved[:, span]


def _summed(
    node: Node, position: int, cotangent: Jacobian, places: np.ndarray, values: Mapping[Node, Any]
) -> Jacobian:
    """For results that are weighted sums. Only the Jacobian's rows that are needed are built."""
    used = np.flatnonzero(np.bincount(cotangent.indices, minlength=cotangent.shape[1]))
    weights: Any = 1.0
    if node.op == "dot_general":
        ours = as_matrices(node, position, places)
        theirs = as_matrices(node, 1 - position, values[node.inputs[1 - position]])
        sides = (ours, theirs) if position == 0 else (theirs, ours)
        batch, *free = np.unravel_index(used, (len(ours), *(side.shape[1] for side in sides)))
        budget.check_loadings(len(used) * ours.shape[2], len(used), node)
        columns, weights = ours[batch, free[position]], theirs[batch, free[1 - position]]
    elif node.op == "reduce_sum":
        axes = tuple(node.params["axes"])
        length = math.prod(places.shape[axis] for axis in axes)
        groups = np.moveaxis(places, axes, range(-len(axes), 0))
        columns = groups.reshape(cotangent.shape[1], length)[used]
    else:
        axis = node.params["axis"]
        stride, length = math.prod(places.shape[axis + 1 :]), places.shape[axis]
        budget.check_loadings(len(used) * length, len(used), node)
        steps = np.arange(length) - (used // stride % length)[:, None]
        columns = used[:, None] + stride * steps
        weights = steps >= 0 if node.params["reverse"] else steps <= 0

    weights = np.broadcast_to(weights, columns.shape)
    kept = weights != 0
    counts = np.zeros(cotangent.shape[1] + 1, np.int64)
    counts[used + 1] = kept.sum(axis=1)
    parts = (weights[kept].astype(float), columns[kept], counts.cumsum())
    return _times(cotangent, Jacobian(parts, (cotangent.shape[1], places.size)), node)


def _times(cotangent: Jacobian, jacobian: Jacobian, node: Node) -> Jacobian:
    work = int(np.diff(jacobian.indptr)[cotangent.indices].sum())
    budget.check_loadings(
        min(work, cotangent.shape[0] * jacobian.shape[1]), cotangent.shape[0], node
    )
    product = cotangent @ jacobian
    product.sort_indices()
    return product
