"""The model's named sites, as a function of the columns and the unknown scales."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.compiler.contract.checker import Checked
from pgm_bandits.compiler.contract.recorder import IMPLIED
from pgm_bandits.compiler.contract.rowwise import same_program
from pgm_bandits.compiler.graph.evaluate import batched, bind, evaluate, folded
from pgm_bandits.compiler.graph.nodes import DATA, Node

Shapes = Mapping[str, tuple[int, ...]]


def total_size(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def unpacked(flat: Any, shapes: Shapes) -> dict[Any, Any]:
    """Each site's part of a flat vector."""
    parts, start = {}, 0
    for name, shape in shapes.items():
        parts[name] = flat[start : start + math.prod(shape)].reshape(shape)
        start += math.prod(shape)
    return parts


def site_function(
    nodes: Mapping[str, Node], linear: Shapes, unknown: Shapes
) -> Callable[[Floats, Floats], dict[str, Floats]]:
    """``(eps, u) ->`` the values of these nodes, for each draw."""
    # Only indices are worked out: a table of scales takes less room than a scale for each node.
    names, outputs = list(nodes), folded(list(nodes.values()), kinds="i")
    run = batched(
        lambda eps, u: evaluate(outputs, unpacked(eps, linear) | unpacked(u, unknown), None, bind)
    )

    def sites(eps: Floats, u: Floats) -> dict[str, Floats]:
        u = np.asarray(u, float) if unknown else np.zeros((len(eps), 0))
        values = run(np.asarray(eps, float), u)
        return {
            n: v.astype(float, copy=False) if v.dtype.kind == "f" else v
            for n, v in zip(names, values, strict=True)
        }

    return sites


def data_free_sites(checked: Checked) -> dict[str, Node]:
    """The sites whose values depend on neither the data nor the number of rows."""
    few, many = checked.few.sites, checked.many.sites

    def are_fixed(names: list[str]) -> bool:
        ours, theirs = ([sites[name].value for name in names] for sites in (few, many))
        has_rows = any(node.row_axes for node in theirs)
        return not has_rows and same_program(ours, theirs, checked.few.rows)

    names = [name for name in few if name in many and not few[name].value.sources & DATA]
    names = [name for name in names if not name.endswith(IMPLIED)]
    if not are_fixed(names):
        names = [name for name in names if few[name].has_input or are_fixed([name])]
    return {name: few[name].value for name in names}
