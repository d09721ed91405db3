"""Splitting each loading into a constant and a factor that holds all its unknown scales.

Going back from the predictor, the graph only copies, adds and multiplies until it reaches the
*atoms*: values such as ``exp(u)``. So each loading is a polynomial in the atoms. With every atom
at 1 a single product shows its constant, and with each at a prime of its own it shows its atoms.
A third run, with each local scale at its own number, shows whose it is. A last one, at random
values, confirms that it was a single product.

A *kind* here is a shared factor's number, plus ``OWNER`` times any local scale's, counted from 1.
"""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.compiler.graph import ops
from pgm_bandits.compiler.graph.evaluate import Shapes
from pgm_bandits.compiler.graph.jaxprs import apply
from pgm_bandits.compiler.graph.nodes import Node, rewrite, sites_of
from pgm_bandits.compiler.linear.symbols import OWNER, Symbols, Unwritable

_PRIMES = [n for n in range(2, 1620) if all(n % k for k in range(2, math.isqrt(n) + 1))]
_TOLERANCE = 1e-11

Measure = Callable[[dict[Any, Any]], Floats]  # the values of a graph's inputs -> some results


class Factors:
    """The distinct shared factors met so far, of which the first is 1, and the local scales."""

    def __init__(self, unknown: Shapes, local: Container[str]) -> None:
        self.symbols = Symbols(unknown, local)
        self.shared = {self.symbols.constant(1): 0}  # by symbol
        # By owner: the symbol of its value, where it multiplies anything.
        self.local = np.full(1 + self.symbols.n_local, self.symbols.constant(1))

    def kinds(self, symbols: Iterable[int]) -> Ints:
        """Make a shared factor of each symbol."""
        return np.array([self.shared.setdefault(x, len(self.shared)) for x in symbols], np.int64)

    def prepared(self, output: Node) -> Node:
        """``output``, with divisions by unknowns as products, for `split`."""

        def rule(node: Node) -> Node:
            is_division = node.op == "div" and node.dtype.kind == "f"
            if is_division and self._is_unknown(node.inputs[1]):
                return apply(jax.lax.mul, node.inputs[0], apply(lambda x: 1 / x, node.inputs[1]))
            return node

        return rewrite([output], rule)[0]

    def split(
        self, outputs: Sequence[Node], data: Mapping[Any, Any], rows: int, measure: Measure
    ) -> tuple[Floats, Ints]:
        """Constants and kinds, with ``measure = constant * factors[kind]`` for all scales."""
        atoms, symbols = self._atoms(outputs), self.symbols
        codes = [np.divmod(part, OWNER) for part in symbols.of(atoms, data, rows)]
        distinct = sorted({symbol for _, part in codes for symbol in np.unique(part).tolist()})
        variables = np.array([x for x in distinct if symbols.value(x) is None], np.int64)
        if len(variables) > len(_PRIMES):
            raise Unwritable(f"they enter the loadings in over {len(_PRIMES)} ways")

        def at(values: Any, by_owner: Floats | None = None) -> Floats:
            """An atom with a local scale is also times ``by_owner``, to its value's power."""
            table = np.zeros(max(distinct, default=0) + 1)
            table[distinct] = [symbols.value(symbol) or 0.0 for symbol in distinct]
            table[variables] = values
            given = {
                atom: table[part] * (1.0 if by_owner is None else by_owner[owner] ** table[part])
                for atom, (owner, part) in zip(atoms, codes, strict=True)
            }
            return measure({**data, **given})

        constant = at(1.0)
        if not len(variables):
            return constant, np.zeros(constant.shape, np.int64)
        rng, primes = np.random.default_rng(0), _PRIMES[: len(variables)]
        random, is_local = rng.uniform(0.5, 1.5, len(variables)), symbols.is_local(variables)
        by_owner, owner = np.r_[1.0, rng.uniform(0.5, 1.5, symbols.n_local)], np.zeros(1, np.int64)
        with np.errstate(all="ignore"):
            ratios = np.where(constant != 0, np.round(at(primes) / constant), 1.0)
            products, which = np.unique(ratios, return_inverse=True)
            # For each distinct product, the power of each variable.
            powers = np.array([_powers(each, primes) for each in products]).reshape(-1, len(primes))
            if is_local.any():
                degree, numbers = (powers @ is_local)[which], np.arange(len(by_owner)).clip(1)
                found = np.nan_to_num((at(1.0, 1.0 * numbers) / constant) ** (1 / degree))
                owner = np.round(found.clip(1, symbols.n_local) * (degree > 0)).astype(np.int64)
        predicted = constant * (random**powers).prod(axis=1)[which]
        predicted *= by_owner[owner] ** (powers @ (random * is_local))[which]
        if not np.allclose(at(random, by_owner), predicted, _TOLERANCE, 0):
            raise Unwritable("one Gaussian value is multiplied by a sum of them, or two local ones")
        shared, local = (
            [symbols.product(variables.repeat(each * side).tolist()) for each in powers]
            for side in (~is_local, is_local)
        )
        self._claim(*np.broadcast_arrays(owner, np.array(local, np.int64)[which]))
        return constant, self.kinds(shared)[which] + OWNER * owner

    def _claim(self, owner: Ints, value: Ints) -> None:
        """Note each local scale's value, which must be the same wherever it is used."""
        is_new = ~self.symbols.is_local(self.local[owner])
        self.local[owner[is_new]] = value[is_new]
        if (self.local[owner] != value).any():
            raise Unwritable("one local scale enters in two ways")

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


def _powers(product: float, primes: Sequence[int]) -> list[int]:
    """How often each prime divides ``product``."""
    found, rest = [0] * len(primes), int(product) if 1 <= product < 2**53 else 1
    for position, prime in enumerate(primes):
        while rest % prime == 0:
            found[position] += 1
            rest //= prime
    return found
