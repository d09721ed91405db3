"""The boundary with JAX: double precision for us, without touching the user's settings."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax._src import dtypes, literals
from jax.interpreters.partial_eval import dce_jaxpr

# NumPyro keeps one stack of handlers for the whole process, so one thread at a time runs a model.
model_lock = threading.RLock()

_canonicalize = dtypes.canonicalize_value
_lock = threading.Lock()
_open_blocks: list[int] = []  # a thread's id for each block that it is in


def _canonicalize_a_copy(value: Any) -> Any:
    is_plain = isinstance(value, np.ndarray) and not isinstance(value, literals.TypedNdArray)
    if is_plain and threading.get_ident() in _open_blocks:
        value = np.array(value)
    return _canonicalize(value)


@contextmanager
def float64() -> Iterator[None]:
    """Run JAX in double precision on this thread. Let only NumPy arrays out of the block.

    JAX caches its conversion of each NumPy array by identity, whatever the precision. An array
    that a model closes over would reach us in float32 after the user's own jitted run, and break
    that run after ours. No public setting avoids the cache, so inside the block it is shown copies.
    """
    with _lock:
        _open_blocks.append(threading.get_ident())
        dtypes.canonicalize_value = _canonicalize_a_copy  # type: ignore[assignment]
    try:
        with jax.enable_x64(True):
            yield
    finally:
        with _lock:
            _open_blocks.remove(threading.get_ident())
            if not _open_blocks:
                dtypes.canonicalize_value = _canonicalize


def freeze(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """Trace ``function`` once, and return an equivalent that owns copies of its constants.

    Call this inside `float64`. The result takes arguments shaped like ``example``, does only the
    work that its outputs need, and can be jitted, mapped and differentiated.
    """
    # A new lambda each time, or JAX would reuse an earlier trace with that trace's constants.
    trace = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)
    with model_lock:
        traced, shapes = trace(*example)
    jaxpr, constants = traced.jaxpr, list(traced.consts)
    jaxpr, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)
    layout = jax.tree.structure(shapes)

    def frozen(*arguments: Any) -> Any:
        flat = jax.core.eval_jaxpr(jaxpr, constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(layout, flat)

    return frozen
