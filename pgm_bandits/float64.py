"""The boundary with JAX: double precision for us, without touching the user's settings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np


@contextmanager
def float64() -> Iterator[None]:
    """Run JAX in double precision on this thread. Let only NumPy arrays out of the block."""
    with jax.enable_x64(True):
        yield


def freeze(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """Trace ``function`` once, and return an equivalent that owns copies of its constants.

    JAX remembers the precision in which a live jitted function met a NumPy array, so jitting the
    user's model directly would break their own float32 code. Call this inside `float64`. The
    result takes arguments shaped like ``example``, and can be jitted, mapped and differentiated.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
    jaxpr, constants = traced.jaxpr, [np.array(constant) for constant in traced.consts]
    layout = jax.tree.structure(shapes)

    def frozen(*arguments: Any) -> Any:
        flat = jax.core.eval_jaxpr(jaxpr, constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(layout, flat)

    return frozen
