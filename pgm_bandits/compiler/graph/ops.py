"""What the proofs may assume of each primitive. Anything not listed here is refused."""

import numpy as np

from pgm_bandits.compiler.graph.nodes import Node


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ELEMENTWISE = _names(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt
    ceil clamp convert_element_type cos cosh cospi digamma div eq eq_to erf erf_inv erfc exp
    exp2 expm1 floor fma ge gt igamma igammac integer_pow is_finite le le_to lgamma log log1p
    log2 logistic lt lt_to max min mul ne neg nextafter not or polygamma polynomial pow
    regularized_incomplete_beta rem round rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh sinpi sqrt square sub tan tanh xor"""
)
# Each element of the result is a copy of one element of an operand.
MOVEMENT = _names(
    """broadcast_in_dim concatenate dynamic_slice dynamic_update_slice gather pad reshape rev
    scatter select_n slice split squeeze stack tile transpose unstack"""
)
REDUCTIONS = _names(
    "argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum"
)
CUMULATIVE = _names("cumlogsumexp cummax cummin cumprod cumsum")
SUMS = _names("add add_any convert_element_type cumsum neg reduce_sum scatter-add sub")
# Linear in either operand while the other is fixed.
PRODUCTS = _names("dot_general mul")


def linear_operands(node: Node) -> range:
    """The positions of the operands in which a node is linear, given all the others.

    It is linear in them jointly, unless it is one of the `PRODUCTS`.
    """
    if node.dtype not in (np.float32, np.float64):  # so no rounding to integers or half precision
        return range(0)
    return copied_operands(node) if node.op in MOVEMENT else _summed_operands(node)


def copied_operands(node: Node) -> range:
    """The positions of a movement's operands that hold values, and not indices."""
    match node.op:
        case "gather" | "dynamic_slice":
            return range(1)
        case "dynamic_update_slice":
            return range(2)
        case "scatter":
            return range(0, 3, 2)
        case "select_n":
            return range(1, len(node.inputs))
    return range(len(node.inputs))


def _summed_operands(node: Node) -> range:
    """For arithmetic, all but a divisor and a scatter's indices; none if it is not linear."""
    match node.op:
        case "div":
            return range(1)
        case "scatter-add":
            return range(0, 3, 2)
    return range(len(node.inputs) if node.op in SUMS | PRODUCTS else 0)


def is_reshape(node: Node) -> bool:
    """Whether a node only reshapes, broadcasts, or casts to one of the usual number types."""
    if node.op == "convert_element_type":
        return node.dtype in (np.float32, np.float64, np.int32, np.int64)
    return node.op in ("broadcast_in_dim", "reshape", "squeeze")


def beneath_reshapes(node: Node) -> Node:
    """The node whose elements this one holds, after casts and changes of shape alone."""
    while is_reshape(node):
        node = node.inputs[0]
    return node
