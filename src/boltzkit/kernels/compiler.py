"""Compiling kernels: once for each version of their source, with a cache on disk."""

import contextlib
import functools
import hashlib
import math
import sys
import threading
import time
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import numba
import numpy as np
from numba import types
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys
from numpy.typing import NDArray

# A kernel's annotations are its Numba signature, so no array layout causes a second compilation.
Matrix = Annotated[NDArray[np.float32], types.float32[:, :]]
ConstMatrix = Annotated[NDArray[np.float32], types.Array(types.float32, 2, "A", readonly=True)]
Rows = Annotated[NDArray[np.float32], types.float32[:, ::1]]
Floats = Annotated[NDArray[np.float32], types.float32[::1]]
Doubles = Annotated[NDArray[np.float64], types.float64[::1]]
Schedules = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Shorts = Annotated[NDArray[np.int16], types.int16[::1]]
Longs = Annotated[NDArray[np.int64], types.int64[::1]]
Table = Annotated[NDArray[np.int64], types.int64[:, ::1]]
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}

# Without the runtime there are no reference counts for threads to fight over.
_OPTIONS = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Numba's cache notices a change to a kernel's own file only, not to the helpers that it calls.
_SOURCE_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
).hexdigest()[:8]

_lock = threading.RLock()
_seconds_loading = 0.0


class _LinkedOnly(JITCodeLibrary):
    """Code that runs only inside kernels, which optimise it and turn it into machine code."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in (
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "available_externally"),
        ):
            for function in module.functions:
                if not function.is_declaration and function.linkage == function.linkage.external:
                    function.linkage = linkage


class _SubroutineCompiler(Compiler):
    """Numba would otherwise compile a subroutine again at each level of the calls above it."""

    def define_pipelines(self) -> Any:
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), "subroutine")
        return super().define_pipelines()


def subroutine(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that only kernels call."""
    own = {"no_cpython_wrapper": True, "pipeline_class": _SubroutineCompiler}
    return numba.njit(**(_OPTIONS | own | options))(function)


def inline(function: Callable[..., Any]) -> Any:
    """As `subroutine`, for a small function in an inner loop."""
    return subroutine(function, forceinline=True)


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports all that compiling needs, which delays every process."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _Announcer(event.Listener):
    said = False

    def on_start(self, _: event.Event) -> None:
        if not self.said:
            self.said = True
            print("boltzkit: compiling kernels for this CPU (first use only)", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


_announcer = _Announcer()


@contextlib.contextmanager
def off_the_clock() -> Iterator[None]:
    global _seconds_loading
    with _lock, event.install_listener("numba:compile", _announcer):
        stopped_at = clock()
        yield
        _seconds_loading = time.perf_counter() - stopped_at


def clock() -> float:
    """Seconds on a clock that stops while kernels are compiled or loaded."""
    return time.perf_counter() - _seconds_loading


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile `function` when it is first called, for the types in its annotations.

    A last argument of None gets a compilation of its own, without the branches that need it.
    """
    hints = typing.get_type_hints(function, include_extras=True)
    del hints["return"]
    *signature, last = (_SCALARS.get(hint) or hint.__metadata__[0] for hint in hints.values())
    function.__qualname__ += f"_{_SOURCE_DIGEST}"

    @functools.cache
    def compiled(is_last_none: bool = False) -> Any:
        dispatcher: Any = numba.njit(**(_OPTIONS | options))(function)
        with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
            dispatcher._cache = _Cache(function)
        with off_the_clock():
            dispatcher.compile((*signature, types.none if is_last_none else last))
        dispatcher.disable_compile()
        return dispatcher

    def call(*args: Any) -> Any:
        return compiled(args[-1] is None)(*args)

    call.compiled = compiled  # type: ignore[attr-defined]
    return call


def padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    """Zeros that start on a cache line."""
    n_bytes = int(math.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + n_bytes].view(dtype).reshape(shape)
