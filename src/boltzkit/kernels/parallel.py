"""Running a kernel's tasks on all cores.

A kernel cuts its work into tasks that do not depend on the number of threads, so neither does
its result. Every kernel shares one `prange` loop, which it reaches through a function pointer:
a loop of its own would treble the time that it takes to compile.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import numba
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from boltzkit.kernels.compiler import kernel

# Arithmetic operations below which waking a second thread costs more than it saves.
_WORTH_SHARING = 1_000_000
_SHARE_ARGUMENTS = (types.int64, types.int64, types.int64)
_LOOP_ARGUMENTS = (types.int64, types.int64, types.int64)


class _Team(threading.local):
    size = 1
    is_open = False
    # What Numba's count was, once a kernel has needed another.
    numba_threads = 0


team = _Team()
_pool_lock = threading.Lock()
_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


@intrinsic
def _call_share(_: Any, address: Any, payload: Any, thread: Any, n_threads: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = context.call_conv.get_function_type(types.void, _SHARE_ARGUMENTS)
        share = builder.inttoptr(args[0], kind.as_pointer())
        context.call_conv.call_function(builder, share, types.void, _SHARE_ARGUMENTS, args[1:])

    return types.void(types.int64, *_SHARE_ARGUMENTS), emit


def _run_shares(address: int, payload: int, n_threads: int) -> None:
    for thread in numba.prange(n_threads):
        _call_share(address, payload, thread, n_threads)


_shared_loop: Any = kernel(_run_shares, parallel=True, _nrt=True)


@functools.cache
def _loop_address() -> int:
    """Where the compiled `prange` loop lies in this process."""
    (result,) = _shared_loop.compiled().overloads.values()
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def crew(work: float) -> tuple[int, int]:
    """A kernel's first two arguments, for a call of about `work` arithmetic operations."""
    if work < _WORTH_SHARING or team.size == 1:
        return 1, 0
    if not team.numba_threads:
        torch_threads = torch.get_num_threads()
        team.numba_threads = numba.get_num_threads()
        numba.set_num_threads(team.size)
        torch.set_num_threads(torch_threads)  # Starting Numba's pool resets it.
    return team.size, _loop_address()


@intrinsic
def spread(
    typing_context: Any, n_threads: Any, loop: Any, n_tasks: Any, task: Any, arguments: Any
) -> Any:
    """Call `task(first, last, thread, *arguments)` on each thread's share of `range(n_tasks)`."""
    task_types = (types.int64, types.int64, types.int64, *map(types.unliteral, arguments))
    task_signature = typing_context.resolve_function_type(task, task_types, {})
    payload_type = types.Tuple([types.int64, *task_types[3:]])

    def define_share(context: Any, module: Any) -> Any:
        convention = context.call_conv
        kind = convention.get_function_type(types.void, _SHARE_ARGUMENTS)
        share = ir.Function(module, kind, module.get_unique_name("share"))
        share.linkage = "internal"
        builder = ir.IRBuilder(share.append_basic_block())
        payload, thread, count = convention.decode_arguments(builder, _SHARE_ARGUMENTS, share)
        pointer = builder.inttoptr(payload, context.get_value_type(payload_type).as_pointer())
        size, *values = cgutils.unpack_tuple(builder, builder.load(pointer))
        first, last = (
            builder.sdiv(builder.mul(size, edge), count)
            for edge in (thread, builder.add(thread, thread.type(1)))
        )
        context.get_function(task, task_signature)(builder, [first, last, thread, *values])
        convention.return_native_none(builder)
        return share

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        convention, word = context.call_conv, ir.IntType(64)
        share = define_share(context, builder.module)
        values = [args[2], *cgutils.unpack_tuple(builder, args[4])]
        packed = context.make_tuple(builder, payload_type, values)
        payload = builder.ptrtoint(cgutils.alloca_once_value(builder, packed), word)
        with builder.if_else(builder.icmp_signed("==", args[0], word(1))) as (alone, together):
            with alone:
                whole = [payload, word(0), word(1)]
                convention.call_function(builder, share, types.void, _SHARE_ARGUMENTS, whole)
            with together:
                kind = convention.get_function_type(types.void, _LOOP_ARGUMENTS)
                run = builder.inttoptr(args[1], kind.as_pointer())
                shares = [builder.ptrtoint(share, word), payload, args[0]]
                convention.call_function(builder, run, types.void, _LOOP_ARGUMENTS, shares)

    return types.void(types.int64, types.int64, types.int64, task, arguments), emit


def _thread_count(n_jobs: int | None, torch_threads: int) -> int:
    available = numba.config.NUMBA_NUM_THREADS
    if _forked:  # An OpenMP pool does not survive a fork.
        return 1
    if n_jobs is None:  # PyTorch's count follows OMP_NUM_THREADS, which joblib sets for workers.
        return int(min(torch_threads, available))
    return int(max(1, available + 1 + n_jobs) if n_jobs < 0 else min(n_jobs, available))


@contextlib.contextmanager
def threads(n_jobs: int | None = None, *, repeatable: bool = False) -> Iterator[None]:
    """Let kernels and PyTorch use `n_jobs` threads. Outside this block, kernels use one.

    With `repeatable`, PyTorch gets one thread, because its sums change with the thread count.
    """
    if team.is_open:
        yield
        return
    torch_threads = torch.get_num_threads()
    size = _thread_count(n_jobs, torch_threads)
    # Not every threading layer of Numba's can be entered twice: a second caller works alone.
    has_pool = _pool_lock.acquire(blocking=False)
    team.is_open = True
    try:
        if has_pool or _forked:
            team.size = size
            torch.set_num_threads(1 if repeatable else size)
        yield
    finally:
        if team.numba_threads:
            numba.set_num_threads(team.numba_threads)
        if has_pool:
            torch.set_num_threads(torch_threads)
            _pool_lock.release()
        team.size, team.is_open, team.numba_threads = 1, False, 0
