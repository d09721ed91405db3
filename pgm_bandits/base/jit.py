"""How the kernels are compiled, and where their machine code is cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import ArrayLike, DTypeLike, NDArray


def _kernels_digest() -> str:
    """A hash of every file that uses this one. Kernels inline helpers from other files."""
    digest = hashlib.blake2b(digest_size=6)
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        if b"pgm_bandits.base.jit" in (source := path.read_bytes()):
            digest.update(source)
    return digest.hexdigest()


_DIGEST = _kernels_digest()


def kernel(function: Any = None, **options: Any) -> Any:
    """An entry point, called from Python. It releases the GIL.

    numba names a cache file after the function, and notices a change only in the function's own
    file, so the name carries the hash of them all.
    """
    if function is None:
        return lambda function: kernel(function, **options)
    function.__qualname__ += f"_{_DIGEST}"
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder is writable, so each process compiles for itself
        return numba.njit(**options)(function)


# Called only by other kernels, and allocates nothing, so it needs no atomic reference counts.
_INNER: dict[str, Any] = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
inner: Any = numba.njit(**_INNER)
reducing: Any = numba.njit(fastmath={"reassoc", "contract"}, **_INNER)  # its sums use SIMD lanes
inline: Any = numba.njit(forceinline=True, **_INNER)

# Casts inside kernels. numba compiles a function once for each integer type, and for each literal,
# that it is given. An unsigned index spares the check for a negative one.
signed: Any = np.int64
unsigned: Any = np.uint64

Records = Any  # a structured array, whose fields a kernel reads as attributes


def pinned(function: Any) -> Callable[..., Any]:
    """A kernel for Python callers that always pass the same types.

    Looking up the type of a structured array takes numba longer than a small update takes to run,
    so this does it on the first call only.
    """
    entry: Any = None

    def call(*arguments: Any) -> Any:
        nonlocal entry
        entry = entry or function.compile(tuple(map(numba.typeof, arguments)))
        return entry(*arguments)

    return call


def _prefetch(_: Any, address: Any) -> Any:
    """Ask the processor to start loading the cache line at an address. It cannot fault."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        read, keep, data = flag(0), flag(3), flag(1)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), read, keep, data])

    return numba.void(numba.intp), emit


prefetch: Any = intrinsic(_prefetch)


def plain(values: ArrayLike, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """A contiguous, writeable array: numba would compile a kernel again for any other kind."""
    array = np.ascontiguousarray(values, dtype)
    return array if array.flags.writeable else array.copy()
