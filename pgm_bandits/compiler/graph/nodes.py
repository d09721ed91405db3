"""A traced model as a graph of array operations, which is all that the proofs see."""

import itertools
import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, TypeAlias

import numpy as np


class Data(Enum):
    """The model's arguments."""

    ACTION = "action"
    CONTEXT = "context"
    REWARD = "reward"
    TRIALS = "trials"


@dataclass(frozen=True)
class Coded:
    """The categorical field at this position of the context, as an ``(n, 1)`` input of codes."""

    field: int


class RowCount(int):
    """A size that stands for the number of rows, and is replaced when the graph is evaluated."""


class Obstacle(Exception):
    """A proof failed. The message is a sentence for the user; the model may still be valid."""


class NotATree(Obstacle):
    """The predictor is linear in the Gaussian sites, but their loadings do not form a tree."""


# What an input stands for: an argument, a latent site (by name), a category, or a feature of the
# context's numbers (by number). Whatever reads a category also counts as reading the context.
Source: TypeAlias = Data | str | Coded | int
DATA = frozenset(Data)

_serials = itertools.count()


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """One array. ``op`` is a JAX primitive's name, ``"input"`` or ``"constant"``.

    ``sources`` holds every input that it depends on, which answers most of a proof's questions
    without a walk. Nodes compare by identity, so they serve as keys.
    """

    op: str
    shape: tuple[int, ...]
    dtype: Any
    inputs: tuple["Node", ...] = ()
    params: dict[str, Any] = field(default_factory=dict)
    primitive: Any = None
    output: int | None = None  # which result, if the primitive has several
    origin: str = ""  # the JAX function that it came from, if that has a name of its own
    # An input's Source, or a constant's array, of length 1 along each axis where it is uniform.
    value: Any = None
    sources: frozenset[Source] = field(init=False)
    serial: int = field(init=False)  # inputs come first in this order

    def __post_init__(self) -> None:
        self.serial = next(_serials)
        own = frozenset([self.value] if self.op == "input" else [])
        if isinstance(self.value, Coded):
            own |= {Data.CONTEXT}
        self.sources = own.union(*(node.sources for node in self.inputs))

    @property
    def label(self) -> str:
        """The operation, as the user would call it."""
        if self.op == "convert_element_type":
            return f"a cast to {self.dtype}"
        return (self.origin or self.op).lstrip("_")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def row_axes(self) -> list[int]:
        """The axes whose length is the number of rows."""
        return [axis for axis, size in enumerate(self.shape) if isinstance(size, RowCount)]

    def with_inputs(self, inputs: Iterable["Node"]) -> "Node":
        """The same operation on other operands. If none differs it is this node, still shared."""
        inputs = tuple(inputs)
        return self if inputs == self.inputs else replace(self, inputs=inputs)


def constant(array: Any, shape: tuple[int, ...] | None = None) -> Node:
    """A constant, stored once along uniform axes so that ``np.ones(n)`` suits any row count."""
    array = np.asarray(array)
    shape = array.shape if shape is None else shape
    for axis in range(array.ndim):
        along = np.moveaxis(array, axis, 0)
        if len(along) > 1 and (along[-1] == along[0]).all() and (along == along[0]).all():
            array = array.take([0], axis)
    return Node("constant", shape, array.dtype, value=array)


def uniform(value: float, like: Node) -> Node:
    """A constant with one value throughout, and the shape and type of another node."""
    return constant(np.full((1,) * len(like.shape), value, like.dtype), like.shape)


def resized(sizes: Iterable[Any], rows: int | None) -> tuple[Any, ...]:
    """``sizes`` with the row count set to ``rows``, or as traced if that is None."""
    return tuple(int(rows or size) if isinstance(size, RowCount) else size for size in sizes)


def ancestry(outputs: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """Every node that the outputs need, inputs first, not looking behind those in ``stop``."""
    seen = set(outputs)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if node not in stop:
            pending.extend(new := set(node.inputs) - seen)
            seen |= new
    return sorted(seen, key=lambda node: node.serial)


def rewrite(outputs: Iterable[Node], rule: Callable[[Node], Node]) -> list[Node]:
    """Rebuild a graph from its inputs up, putting ``rule(node)`` in each node's place."""
    outputs = list(outputs)
    new: dict[Node, Node] = {}
    for node in ancestry(outputs):
        new[node] = rule(node.with_inputs(new[operand] for operand in node.inputs))
    return [new[node] for node in outputs]


def with_fixed(outputs: Iterable[Node], values: Mapping[Any, float]) -> list[Node]:
    """The graph with some inputs replaced by uniform constants."""

    def fix(node: Node) -> Node:
        if node.op == "input" and node.value in values:
            return uniform(values[node.value], node)
        return node

    return rewrite(outputs, fix)


def sites_of(node: Node) -> set[str]:
    """The latent sites that a node depends on."""
    return {source for source in node.sources if isinstance(source, str)}


def categories_of(node: Node) -> list[Coded]:
    return sorted((s for s in node.sources if isinstance(s, Coded)), key=lambda s: s.field)


def named(sites: Iterable[str]) -> str:
    """A few sites, for a message."""
    names = sorted(sites)
    shown = ", ".join(map(repr, names[:4])) + (", ..." if len(names) > 4 else "")
    return f"site {shown}" if len(names) == 1 else f"sites {shown}"
