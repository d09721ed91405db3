"""The boundary with JAX: double precision for us, without touching the user's settings."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import jax.experimental
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

# NumPyro keeps one stack of handlers for the whole process, so one thread at a time runs a model.
model_lock = threading.RLock()

_enable_x64 = (jax if jax.__version_info__ >= (0, 8) else jax.experimental).enable_x64
_CACHES_CONVERSIONS = jax.__version_info__ >= (0, 9, 2)
if _CACHES_CONVERSIONS:
    from jax._src import dtypes, literals

    _canonicalize = dtypes.canonicalize_value

_process: int | None = None  # the one in which we first ran JAX
_lock = threading.Lock()
_open_blocks: list[int] = []  # a thread's id for each block that it is in


@contextmanager
def float64() -> Iterator[None]:
    """Run JAX in double precision on this thread. Let only NumPy arrays out of the block."""
    _refuse_a_fork()
    with _converting_copies() if _CACHES_CONVERSIONS else nullcontext(), _enable_x64(True):
        yield


def _refuse_a_fork() -> None:
    """A forked process inherits JAX's pools without their threads, and would wait for ever."""
    global _process
    _process = _process or os.getpid()
    if _process != os.getpid():
        raise RuntimeError(
            "This process was forked after JAX had run, and JAX would hang in it. Compile or load "
            "the agent after the fork (with gunicorn, leave out --preload), or start the workers "
            'with multiprocessing\'s "spawn" method.'
        )


@contextmanager
def _converting_copies() -> Iterator[None]:
    """Show JAX a copy of each NumPy array that this thread hands it.

    JAX caches its conversion of an array by identity, whatever the precision. An array that a
    model closes over would reach us in float32 after the user's own jitted run, and break that run
    after ours. No public setting avoids the cache, so this replaces a private function.
    """
    with _lock:
        _open_blocks.append(threading.get_ident())
        dtypes.canonicalize_value = _canonicalize_a_copy  # type: ignore[assignment]
    try:
        yield
    finally:
        with _lock:
            _open_blocks.remove(threading.get_ident())
            if not _open_blocks:
                dtypes.canonicalize_value = _canonicalize


def _canonicalize_a_copy(value: Any) -> Any:
    is_plain = isinstance(value, np.ndarray) and not isinstance(value, literals.TypedNdArray)
    if is_plain and threading.get_ident() in _open_blocks:
        value = np.array(value)
    return _canonicalize(value)


def owned(constant: Any) -> Any:
    """A constant of a trace made in `float64`, safe from later changes to the user's array."""
    is_safe = _CACHES_CONVERSIONS or isinstance(constant, jax.Array)  # a copy already, or immutable
    return constant if is_safe else np.array(constant)


def freeze(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """Trace ``function`` once, and return an equivalent that owns copies of its constants.

    Call this inside `float64`. The result takes arguments shaped like ``example``, does only the
    work that its outputs need, and can be jitted, mapped and differentiated.
    """
    # A new lambda each time, or JAX would reuse an earlier trace with that trace's constants.
    trace = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)
    with model_lock:
        traced, shapes = trace(*example)
    jaxpr, constants = traced.jaxpr, list(map(owned, traced.consts))
    jaxpr, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)
    layout = jax.tree.structure(shapes)

    def frozen(*arguments: Any) -> Any:
        flat = jax.core.eval_jaxpr(jaxpr, constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(layout, flat)

    return frozen
