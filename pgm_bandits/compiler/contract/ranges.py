"""Checks that indices are in range, that scales are not negative and that means are numbers.

JAX clamps, drops or fills a bad index without a word, which misleads every engine alike.
"""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pgm_bandits.base.errors import ModelError
from pgm_bandits.compiler.contract.recorder import Kind
from pgm_bandits.compiler.contract.tracing import Trace, latent_probe
from pgm_bandits.compiler.graph import budget, ops
from pgm_bandits.compiler.graph.arithmetic import windows
from pgm_bandits.compiler.graph.evaluate import compute, evaluate
from pgm_bandits.compiler.graph.nodes import (
    DATA,
    Coded,
    Data,
    Node,
    ancestry,
    categories_of,
    named,
    resized,
    sites_of,
)


def check_indices(trace: Trace, data: Mapping[Any, Any]) -> None:
    """Raise if an index that is out of range for these rows affects the density."""
    rows, nodes = len(data[Data.ACTION]), ancestry(trace.density)
    lookups = {node: index for node in nodes if (index := _indices_of(node))}
    needed = [part for index in lookups.values() for part in index]
    budget.check_arrays(needed, rows)
    values = dict(zip(needed, evaluate(needed, data, rows), strict=True))
    faults = {
        node: _faults(node, [values[x] for x in index], rows) for node, index in lookups.items()
    }
    faults = {node: where for node, where in faults.items() if where.any()}

    wrapped = {node: where for node, where in faults.items() if node.op == "select_n"}
    outside = {node: where for node, where in faults.items() if node not in wrapped}
    for node, where in outside.items():
        if _reaches(trace, {node: where}, data):
            largest = max(int(np.abs(values[part]).max()) for part in lookups[node])
            raise ModelError(
                f"An index is out of range: it reaches {largest} in {_table(node)}. JAX would "
                "hide this by clamping or dropping it. " + _remedy(lookups[node])
            )
    if wrapped and _reaches(trace, wrapped, data):
        warnings.warn(
            "An array of indices in the model has negative entries, which count from the end, as "
            "in NumPy. If -1 means 'no parent', the tree is not the one that you intended.",
            stacklevel=5,
        )


def _remedy(index: Sequence[Node]) -> str:
    if any(map(categories_of, index)):
        return "Give each table that a category indexes an entry for every level, None included."
    if any(Data.ACTION in part.sources for part in index):
        return "Give each table that action indexes an entry for every action, counted from 0."
    return "Check the model's index arrays, which count from 0."


def _is_static(node: Node) -> bool:
    """Whether the action and the categories determine it."""
    if not categories_of(node):
        return node.sources <= {Data.ACTION}
    inputs = (part.value for part in ancestry([node]) if part.op == "input")
    return all(source is Data.ACTION or isinstance(source, Coded) for source in inputs)


def _indices_of(node: Node) -> Sequence[Node]:
    """The operands that may be bad indices, if they are known without data or latent values."""
    index: Sequence[Node] = ()
    if node.op == "gather" and _has_chosen_fill(node):
        return index
    if node.op == "gather" or (node.op.startswith("scatter") and node.dtype.kind == "f"):
        index = node.inputs[1:2]
    elif node.op in ("dynamic_slice", "dynamic_update_slice"):
        index = node.inputs[len(ops.copied_operands(node)) :]
    elif node.op == "eq" and node.label == "one_hot":
        index = node.inputs
    elif node.op == "select_n" and node.dtype.kind == "i" and node.label != "where":
        # JAX's own wrapping of negative indices. A lone x[-1] is surely meant.
        wraps = node.inputs[0].op in ("lt", "constant") and node.inputs[-1].op == "add"
        index = node.inputs[:2] if wraps and node.size > 1 else ()
    return index if all(map(_is_static, index)) else ()


def _has_chosen_fill(gather: Node) -> bool:
    """Whether the model says what lies outside the table. JAX's own fill for floats is NaN."""
    fill = gather.params["fill_value"]
    return gather.dtype.kind == "f" and fill is not None and not np.isnan(fill)


def _faults(node: Node, index: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """Which elements of the node's result come from a bad index."""

    def blank(part: Node) -> np.ndarray:
        return np.broadcast_to(False, resized(part.shape, rows))

    match node.op:
        case "select_n":
            return np.asarray(index[0] & (index[1] < 0))
        case "eq":
            return np.asarray((index[0] < 0) | (index[0] > index[1].max()))
        case "dynamic_slice" | "dynamic_update_slice":
            window = node if node.op == "dynamic_slice" else node.inputs[1]
            room = np.subtract(blank(node.inputs[0]).shape, blank(window).shape)
            return np.asarray(np.any((np.array(index) < 0) | (np.array(index) > room)))
    operands = [blank(node.inputs[0]), index[0], blank(node.inputs[-1])]
    outside = windows(node, operands, blank(node).shape)[1]
    return np.asarray(outside if node.op == "gather" else outside.any())


def _table(node: Node) -> str:
    if node.op == "eq":
        return f"one_hot with {node.inputs[1].size} classes"
    table = node.inputs[0]
    shape = str(
        tuple("n" if axis in table.row_axes else size for axis, size in enumerate(table.shape))
    )
    made_of = f", made from {named(sites_of(table))}" if sites_of(table) else ""
    return f"a table of shape {shape}{made_of}".replace("'n',", "n,")


def _reaches(trace: Trace, faults: Mapping[Node, np.ndarray], data: Mapping[Any, Any]) -> bool:
    """Whether faulty elements can affect the density, or are all discarded, as by ``where``."""
    rows, tainted = len(data[Data.ACTION]), dict(faults)
    outputs = [site.value if site.log_prob is None else site.log_prob for site in trace.samples]
    for node in ancestry(trace.density):
        if node in faults or any(operand in tainted for operand in node.inputs):
            marks = faults.get(node, False) | _spread(node, tainted, data)
            tainted[node] = np.broadcast_to(marks, resized(node.shape, rows))
            if not budget.fits([node], rows):
                return True
    parameters = [node for site in trace.samples if site.has_input for node in site.parameters]
    return any(tainted[node].any() for node in outputs + parameters if node in tainted)


def _spread(node: Node, tainted: Mapping[Node, np.ndarray], data: Mapping[Any, Any]) -> Any:
    """The elements of a result that its operands' tainted elements may affect."""
    rows = len(data[Data.ACTION])
    marks = [tainted.get(x, np.broadcast_to(False, resized(x.shape, rows))) for x in node.inputs]

    def value(operand: Node) -> np.ndarray:
        return np.asarray(evaluate([operand], data, rows)[0])

    if node.op in ops.MOVEMENT:
        index = [i for i in range(len(marks)) if i not in ops.copied_operands(node)]
        if all(_is_static(node.inputs[i]) for i in index):
            operands = [value(x) if i in index else marks[i] for i, x in enumerate(node.inputs)]
            moved = np.asarray(compute(node, operands, rows), bool)
            if node.op == "gather":
                window_axes = node.params["dimension_numbers"][0]
                return moved | np.expand_dims(marks[1].any(-1), window_axes)
            return moved | (
                marks[0] if node.op == "select_n" else any(marks[i].any() for i in index)
            )
    if node.op == "mul":
        for side, other in ((0, 1), (1, 0)):
            if _is_static(node.inputs[side]):
                return marks[side] | (marks[other] & (value(node.inputs[side]) != 0))
    if node.op in ops.ELEMENTWISE:
        return functools.reduce(np.logical_or, marks)
    if node.op in ops.REDUCTIONS:
        return marks[0].any(tuple(node.params["axes"]))
    return any(part.any() for part in marks)


def check_scales(trace: Trace, data: Mapping[Any, Any], reward: str) -> str | None:
    """Raise if a scale is always invalid. If one only may be, say so."""
    rows, obstacle = len(data[Data.ACTION]), None
    owners = {
        node: site.name
        for site in trace.samples
        for node in site.scales
        if (node.sources & DATA <= {Data.ACTION} or _is_static(node)) and budget.fits([node], rows)
    }
    used = {name: trace.inputs[name] for node in owners for name in sites_of(node)}
    extremes = [dict.fromkeys(used, value) for value in (0.0, -30.0, 30.0)]
    probes = [latent_probe(used), *extremes] if used else [{}]
    results = [evaluate(list(owners), {**data, **probe}, rows) for probe in probes]
    for name, *values in zip(owners.values(), *results, strict=True):
        lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
        if np.isnan(highest).any():
            raise ModelError(
                f"Site {name!r} has a scale that is NaN, or a covariance that is not positive "
                "definite. For a singular one, multiply standard normal values by a factor of it."
            )
        if (highest < 0).any():
            raise ModelError(f"Site {name!r} has a negative scale. Scales are standard deviations.")
        if name == reward and (highest == 0).any():
            raise ModelError(f"Site {name!r} has a noise scale of zero. It must be positive.")
        if (lowest < 0).any():
            obstacle = f"The scale of site {name!r} is negative for some latent values."
    return obstacle


def check_means(trace: Trace, data: Mapping[Any, Any], reward: str) -> None:
    """Raise if a Gaussian value, or some action's mean, is NaN wherever it is tried."""
    rows, terms = len(data[Data.ACTION]), trace.sites[reward].terms
    owners = {site.value: site.name for site in trace.samples if site.kind is Kind.GAUSSIAN}
    for key in terms.keys() & {"loc", "logits", "probs", "rate", "predictor"}:
        owners.setdefault(terms[key], reward)
    if not budget.fits(list(owners), rows):
        return
    codes = {c: data[Data.CONTEXT][..., c.field, None] for x in owners for c in categories_of(x)}
    undefined: dict[Node, Any] = dict.fromkeys(owners, True)
    for seed, stretch in enumerate((1.0, 1e6, -1e6, 0.0)):
        latents = latent_probe(trace.inputs, seed) if seed else dict.fromkeys(trace.inputs, 0.0)
        given = {**data, **codes, **latents, Data.CONTEXT: stretch * data[Data.CONTEXT]}
        pairs = zip(undefined.items(), evaluate(list(undefined), given, rows), strict=True)
        found = {  # an infinite logit is a probability of 0 or 1
            node: where & (np.isnan(value) if owners[node] == reward else ~np.isfinite(value))
            for (node, where), value in pairs
        }
        undefined = {node: where for node, where in found.items() if where.any()}
        if not undefined:
            return
    for node, where in undefined.items():
        # If no action has a mean, these contexts may all lie outside the features' domain.
        if not (Data.CONTEXT in node.sources and where.all()):
            raise ModelError(
                f"Site {owners[node]!r} has a mean that is NaN, or an infinite mean or scale. Look "
                "for missing entries in the model's constants, and keep vague priors finite."
            )
