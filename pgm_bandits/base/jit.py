"""How the kernels are compiled, and where their machine code is cached."""

import hashlib
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import ArrayLike, DTypeLike, NDArray

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (pgm_bandits[\w.]*) import \(?([\w\s,]*?)\)?$", re.MULTILINE)


@cache
def _digest(path: Path) -> str:
    """A hash of a file of kernels, and of those from which it can inline helpers."""
    source = path.read_bytes() if path.is_file() else b""
    if b"base.jit import" not in source or path == Path(__file__):
        return ""
    digest = hashlib.blake2b(source + Path(__file__).read_bytes(), digest_size=6)
    for module, names in _IMPORT.findall(source):
        folder = _ROOT.joinpath(*module.decode().split("."))
        for imported in (folder, *(folder / name.strip() for name in names.decode().split(","))):
            digest.update(_digest(imported.with_suffix(".py")).encode())
    return digest.hexdigest()


def kernel(function: Any = None, **options: Any) -> Any:
    """An entry point, called from Python. It releases the GIL.

    numba names a cache file after the function, and notices a change only in the function's own
    file, so the name carries a hash that covers its imports too.
    """
    if function is None:
        return lambda function: kernel(function, **options)
    function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename))}"
    options |= {"nogil": options.get("nogil", True), "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder is writable, so each process compiles for itself
        return numba.njit(**options)(function)


# For a step of a microsecond. To release the GIL would be to wait for it again, often under a lock.
brief = partial(kernel, nogil=False)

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
inline_reducing: Any = numba.njit(forceinline=True, fastmath={"reassoc", "contract"}, **_INNER)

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


def callback(function: Callable[..., Any], n_results: int, takes_vector: bool = False) -> Any:
    """Machine code for a function of four floats, which `call` runs from its ``address``.

    So one cached kernel serves any such function. The third argument may be a vector instead.
    """
    function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename))}"
    number = numba.float64
    third = numba.types.CPointer(number) if takes_vector else number
    signature = numba.types.UniTuple(number, n_results)(number, number, third, number)
    try:
        return numba.cfunc(signature, cache=True, error_model="numpy")(function)
    except RuntimeError:
        return numba.cfunc(signature, error_model="numpy")(function)


def _call(_: Any, address: Any, n_results: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """``call(address, n_results, a, b, c, d)`` runs a `callback`. ``n_results`` is a literal."""
    number, result = numba.float64, numba.types.UniTuple(numba.float64, n_results.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = list(values[2:])
        if isinstance(c, numba.types.Array):
            arguments[2] = context.make_array(c)(context, builder, arguments[2]).data
        kind = ir.FunctionType(context.get_value_type(result), [x.type for x in arguments])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    return result(numba.intp, n_results, number, number, c, number), emit


call: Any = intrinsic(prefer_literal=True)(_call)
