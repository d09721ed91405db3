"""Running a graph on symbols, to write what depends on the unknown scales as a `Tape`.

An array of symbols is an array of integers, each the number of a scalar expression. Equal
expressions get one number, so a scale that is copied to a million nodes is still one symbol.

All local scales share one input, so a million of them are one symbol too. An expression that reads
it has an *owner*, the local scale in question, counted from 1: its *code* is
``symbol + OWNER * owner``. No expression may read two of them.
"""

import functools
import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Ints
from pgm_bandits.compiler.graph import ops
from pgm_bandits.compiler.graph.arithmetic import as_matrices, scatter_targets
from pgm_bandits.compiler.graph.evaluate import Shapes, compute, evaluate, unpacked
from pgm_bandits.compiler.graph.nodes import Node, Obstacle, resized
from pgm_bandits.modelling.scales import OPERATIONS, Tape

OWNER = _MOST_SYMBOLS = 20_000
_LONGEST_SUM = 1_000
TWO_LOCAL = "one value depends on two local scales"
_ALIASES = {"add_any": "add", "and": "min", "or": "max"}  # the last two of truths alone
_FOLDS = {
    **dict.fromkeys(("reduce_sum", "cumsum"), "add"),
    **dict.fromkeys(("reduce_prod", "cumprod"), "mul"),
    **dict.fromkeys(("reduce_max", "reduce_or"), "max"),
    **dict.fromkeys(("reduce_min", "reduce_and"), "min"),
}


class Unwritable(Obstacle):
    """The scales' law cannot be written as a tape. The message says what is in the way."""


class Symbols:
    """The expressions met so far, over the inputs of the ``unknown`` sites.

    ``places`` holds where in ``u`` the entries of the ``local`` ones are, and then the others.
    """

    def __init__(self, unknown: Shapes, local: Container[str]) -> None:
        self._expressions: list[tuple[Any, ...]] = []
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._is_local = np.zeros(_MOST_SYMBOLS, bool)
        is_local = np.array([name in local for name in unknown], bool).repeat(
            [math.prod(shape) for shape in unknown.values()]
        )
        self.places, self.n_local = np.argsort(~is_local, kind="stable"), int(is_local.sum())
        self._n_shared = len(is_local) - self.n_local
        for i in range(self._n_shared + 1):
            self._number(("input", i))
        self._is_local[self._n_shared] = True
        codes = np.where(
            is_local, self._n_shared + OWNER * is_local.cumsum(), (~is_local).cumsum() - 1
        )
        self.inputs: dict[Any, Ints] = unpacked(codes, unknown)

    def _number(self, expression: tuple[Any, ...]) -> int:
        if expression not in self._numbers:
            if len(self._expressions) == _MOST_SYMBOLS:
                raise Unwritable(f"they enter over {_MOST_SYMBOLS:,} different expressions")
            self._numbers[expression] = len(self._expressions)
            self._expressions.append(expression)
        return self._numbers[expression]

    def is_local(self, symbol: Any) -> Any:
        """Whether it reads a local scale."""
        return self._is_local[symbol]

    def constant(self, value: float) -> int:
        return self._number(("constant", repr(float(value))))  # as text, NaN equals itself

    def value(self, symbol: int) -> float | None:
        """The symbol's value, if it is a constant."""
        name, first, *_ = self._expressions[symbol]
        return float(first) if name == "constant" else None

    def apply(self, name: str, *operands: int) -> int:
        """One scalar operation, simplified where its result is plain."""
        known = [self.value(operand) for operand in operands]
        if None not in known:
            with np.errstate(all="ignore"):
                return self.constant(OPERATIONS[name](*np.array(known, float)))
        if name == "select_n" and known[0] is not None:
            return operands[2 if known[0] else 1]
        if name == "mul" and 0 in known:
            return self.constant(0)
        neutral = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}.get(name)
        if neutral is not None and known[1] == neutral:
            return operands[0]
        if name in ("add", "mul") and known[0] == neutral:
            return operands[1]
        if name == "pow" and known[1] == 2:
            return self.apply("square", operands[0])
        if name == "log" and self._expressions[operands[0]][0] == "exp":
            return int(self._expressions[operands[0]][1])
        symbol = self._number((name, *operands))
        self._is_local[symbol] = self._is_local[list(operands)].any()
        return symbol

    def of(self, nodes: Sequence[Node], data: Mapping[Any, Any], rows: int | None) -> list[Ints]:
        """The codes of nodes that depend on the unknown sites and on ``data`` alone."""
        values = evaluate(nodes, {**data, **self.inputs}, rows, self._step)
        return [self._lifted(node, value) for node, value in zip(nodes, values, strict=True)]

    def _lifted(self, node: Node, value: Any) -> Ints:
        if not node.sources.isdisjoint(self.inputs):
            return np.asarray(value)
        distinct, which = np.unique(value, return_inverse=True)
        return np.array([self.constant(each) for each in distinct], int)[which].reshape(value.shape)

    def _each(self, name: str, *operands: Any) -> Ints:
        """An operation on arrays of codes, once for each distinct combination of symbols."""
        owners, columns = np.divmod(np.broadcast_arrays(*operands), OWNER)
        if ((owners != (owner := owners.max(axis=0))) & (owners > 0)).any():
            raise Unwritable(TWO_LOCAL)
        shape = (len(self._expressions),) * len(columns)
        distinct, which = np.unique(
            np.ravel_multi_index(tuple(columns), shape), return_inverse=True
        )
        combinations = np.transpose(np.unravel_index(distinct, shape)).tolist()
        results = np.array([self.apply(name, *each) for each in combinations], int)
        results = results[which].reshape(owner.shape)
        return results + OWNER * owner * self._is_local[results]

    def _step(self, node: Node, operands: Sequence[Any], rows: int | None) -> Any:
        if node.sources.isdisjoint(self.inputs):
            return np.asarray(compute(node, operands, rows), node.dtype)
        held = ops.linear_operands(node) if node.op == "scatter-add" else range(len(operands))
        held = ops.copied_operands(node) if node.op in ops.MOVEMENT else held
        indices = [x for i, x in enumerate(node.inputs) if i not in held]
        is_switched = any(not x.sources.isdisjoint(self.inputs) for x in indices)
        if is_switched and node.op == "select_n" and indices[0].dtype == bool:
            held = range(3)
        elif is_switched or node.dtype not in (bool, np.float32, np.float64):
            raise Unwritable(f"they pass through {node.label}")
        x = [self._lifted(node.inputs[i], v) if i in held else v for i, v in enumerate(operands)]
        if node.op in ops.MOVEMENT and not is_switched:
            fill = node.params.get("fill_value")
            fill = self.constant(np.nan if fill is None else fill)
            return compute(replace(node, params=node.params | {"fill_value": fill}), x, rows)
        return self._arithmetic(node, x, resized(node.shape, rows))

    def _arithmetic(self, node: Node, x: list[Any], shape: tuple[int, ...]) -> Any:
        match name := _ALIASES.get(node.op, node.op):
            case "convert_element_type":
                return self._each("ne", x[0], self.constant(0)) if node.dtype == bool else x[0]
            case "integer_pow":
                return self._each("pow", x[0], self.constant(node.params["y"]))
            case "not":
                return self._each("eq", x[0], self.constant(0))
            case "dot_general":
                left, right = (as_matrices(node, side, x[side]) for side in (0, 1))
                products = self._each("mul", left[:, :, None], right[:, None])
                return self._fold("add", np.moveaxis(products, -1, 0))[-1].reshape(shape)
            case "scatter-add":
                total, (targets, lands) = np.array(x[0]), scatter_targets(node, x)
                for target, symbol in zip(targets[lands], x[2][lands], strict=True):
                    total.flat[target] = self._each("add", total.flat[target], symbol)
                return total
            case "cumsum" | "cumprod" if not node.params["reverse"]:
                along = np.moveaxis(x[0], node.params["axis"], 0)
                return np.stack(self._fold(_FOLDS[name], along), node.params["axis"])
            case _ if name in _FOLDS and name in ops.REDUCTIONS and x[0].size:
                axes = tuple(node.params["axes"])
                along = np.moveaxis(x[0], axes, range(len(axes))).reshape(-1, *shape)
                return self._fold(_FOLDS[name], along)[-1]
            case _ if name in OPERATIONS:
                return self._each(name, *x)
        raise Unwritable(f"they pass through {node.label}")

    def _fold(self, name: str, parts: Ints) -> list[Ints]:
        """The running results of an operation along the first axis."""
        if not 0 < len(parts) <= _LONGEST_SUM:
            raise Unwritable(f"they enter a sum of {len(parts):,} values")
        results = [parts[0]]
        for part in parts[1:]:
            results.append(self._each(name, results[-1], part))
        return results

    def product(self, symbols: Sequence[int]) -> int:
        return functools.reduce(functools.partial(self.apply, "mul"), symbols, self.constant(1))

    def tape(
        self, log_prior: int, factors: Sequence[int], names: Mapping[str, int]
    ) -> tuple[Tape, bool]:
        """The steps that these outputs need, and whether they read the shared scales.

        The inputs are the shared scales if they are read, and then any local one.
        """
        needed = {log_prior, *factors, *names.values()}
        for symbol in reversed(range(len(self._expressions))):
            name, *operands = self._expressions[symbol]
            if name not in _RANKS and symbol in needed:
                needed.update(operands)
        if is_coupled := min(needed) < self._n_shared or not self._is_local[log_prior]:
            needed.update(range(self._n_shared))
        order = sorted(needed, key=lambda i: (_RANKS.get(self._expressions[i][0], 2), i))
        place = {symbol: i for i, symbol in enumerate(order)}
        kept = [self._expressions[symbol] for symbol in order]
        tape = Tape(
            constants=tuple(float(each[1]) for each in kept if each[0] == "constant"),
            steps=tuple((name, *map(place.get, x)) for name, *x in kept if name not in _RANKS),
            log_prior=place[log_prior],
            factors=tuple(place[symbol] for symbol in factors),
            names={name: place[symbol] for name, symbol in names.items()},
        )
        return tape, is_coupled


_RANKS = {"input": 0, "constant": 1}  # on a tape, before the steps
