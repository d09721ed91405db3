"""Splitting each loading into a constant and a factor that holds all its unknown scales.

Going back from the predictor, the graph only copies, adds and multiplies until it reaches the
*atoms*: values such as ``exp(u)``. So each loading is a polynomial in the atoms. With every atom
at 1 a single product shows its constant, and with each at a prime of its own it shows its atoms.
A third run, at random values, confirms that it was a single product.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.compiler.graph import ops
from pgm_bandits.compiler.graph.jaxprs import apply
from pgm_bandits.compiler.graph.nodes import Node, rewrite, sites_of
from pgm_bandits.compiler.linear.symbols import Symbols, Unwritable

_PRIMES = [n for n in range(2, 1620) if all(n % k for k in range(2, math.isqrt(n) + 1))]
_TOLERANCE = 1e-11

Measure = Callable[[dict[Any, Any]], Floats]  # the values of a graph's inputs -> some results


class Factors:
    """The distinct factors met so far. The first is 1."""

    def __init__(self, unknown: Mapping[str, tuple[int, ...]]) -> None:
        self.symbols = Symbols(unknown)
        self._kinds = {self.symbols.constant(1): 0}

    @property
    def found(self) -> list[int]:
        """Each factor's symbol."""
        return list(self._kinds)

    def kinds_of(self, nodes: Sequence[Node]) -> Ints:
        """Make a factor of each entry of these nodes, which must be free of the data."""
        symbols = [x for part in self.symbols.of(nodes, {}, None) for x in part.ravel().tolist()]
        return np.array([self._kinds.setdefault(x, len(self._kinds)) for x in symbols], np.int32)

    def prepared(self, output: Node, power: int = 1) -> Node:
        """``output`` to the power 1 or -1, with divisions by unknowns as products, for `split`."""

        def rule(node: Node) -> Node:
            is_division = node.op == "div" and node.dtype.kind == "f"
            if is_division and self._is_unknown(node.inputs[1]):
                return apply(jax.lax.mul, node.inputs[0], apply(lambda x: 1 / x, node.inputs[1]))
            return node

        return rewrite([output if power > 0 else apply(lambda x: 1 / x, output)], rule)[0]

    def split(
        self, outputs: Sequence[Node], data: Mapping[Any, Any], rows: int, measure: Measure
    ) -> tuple[Floats, Ints]:
        """Constants and kinds, with ``measure = constant * factors[kind]`` for all scales."""
        atoms = self._atoms(outputs)
        symbols = self.symbols.of(atoms, data, rows)
        distinct = sorted({symbol for part in symbols for symbol in np.unique(part).tolist()})
        variables = [symbol for symbol in distinct if self.symbols.value(symbol) is None]
        if len(variables) > len(_PRIMES):
            raise Unwritable(f"they enter the loadings in over {len(_PRIMES)} ways")

        def at(values: Any) -> Floats:
            table = np.zeros(max(distinct, default=0) + 1)
            table[distinct] = [self.symbols.value(symbol) or 0.0 for symbol in distinct]
            table[variables] = values
            given = {atom: table[part] for atom, part in zip(atoms, symbols, strict=True)}
            return measure({**data, **given})

        constant = at(1.0)
        if not variables:
            return constant, np.zeros(constant.shape, np.int32)
        random = np.random.default_rng(0).uniform(0.5, 1.5, len(variables))
        primes = _PRIMES[: len(variables)]
        with np.errstate(all="ignore"):
            ratios = np.where(constant != 0, np.round(at(primes) / constant), 1.0)
        products, which = np.unique(ratios, return_inverse=True)
        members = [_divisors(product, primes) for product in products]
        predicted = constant * np.array([random[each].prod() for each in members])[which]
        if not np.allclose(at(random), predicted, _TOLERANCE, 0):
            raise Unwritable("one Gaussian value is multiplied by a sum of them")
        factors = (self.symbols.product([variables[i] for i in each]) for each in members)
        kinds = [self._kinds.setdefault(factor, len(self._kinds)) for factor in factors]
        return constant, np.array(kinds, np.int32)[which]

    def _is_unknown(self, node: Node) -> bool:
        return not node.sources.isdisjoint(self.symbols.inputs)

    def _atoms(self, outputs: Sequence[Node]) -> list[Node]:
        atoms, pending = [], [node for node in outputs if self._is_unknown(node)]
        seen = set(pending)
        while pending:
            node = pending.pop()
            linear = ops.linear_operands(node)
            operands = {i: x for i, x in enumerate(node.inputs) if self._is_unknown(x)}
            is_linear = bool(operands) and all(
                i in linear and x.dtype.kind == "f" for i, x in operands.items()
            )
            has_features = any(isinstance(source, int) for source in node.sources)
            is_pure = sites_of(node) <= self.symbols.inputs.keys() and not has_features
            only_scales = node.op in ops.MOVEMENT or node.op in ("mul", "div", "neg")
            if is_pure and not (is_linear and only_scales):
                atoms.append(node)
            elif is_linear:
                pending += (new := set(operands.values()) - seen)
                seen |= new
            else:
                raise Unwritable(f"they pass through {node.label}, with the context or an effect")
        return sorted(atoms, key=lambda node: node.serial)


def _divisors(product: float, primes: Sequence[int]) -> list[int]:
    """The positions of the primes that divide ``product``, each as often as it does."""
    found, rest = [], int(product) if 1 <= product < 2**53 else 1
    for position, prime in enumerate(primes):
        while rest % prime == 0:
            found.append(position)
            rest //= prime
    return found
