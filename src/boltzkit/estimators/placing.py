"""Which work `device="auto"` keeps on the CPU although there is a GPU.

A GPU takes seconds to start and microseconds for each launch, which small work never earns back.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from boltzkit.fitting.task import Task
from boltzkit.storage.model_file import Arrays

# Estimates, from counts of launches against the costs of the CPU's kernels.
_FEWEST_WEIGHTS, _FEWEST_ROWS = 2**16, 16
_ANYWHERE = contextlib.nullcontext()


class _Work(threading.local):
    """None leaves it to the size of the fitted model."""

    is_small: bool | None = None


_work = _Work()


@functools.cache
def _gpu() -> Any:
    return "cuda" if torch.cuda.is_available() else None


def automatic(arrays: Callable[[], Arrays] = dict) -> Any:
    """The device that "auto" now stands for, for a model with these arrays, if they are known."""
    if _gpu() is None:
        return "cpu"
    if (is_small := _work.is_small) is None:
        is_small = 0 < sum(array.size for array in arrays().values()) < _FEWEST_WEIGHTS
    return "cpu" if is_small else _gpu()


@contextlib.contextmanager
def marked(is_small: bool | None) -> Iterator[None]:
    before, _work.is_small = _work.is_small, is_small
    try:
        yield
    finally:
        _work.is_small = before


def for_rows(X: Any) -> contextlib.AbstractContextManager[None]:
    """A block that works on these rows or, with None, on the model as a whole."""
    if _gpu() is None:
        return _ANYWHERE
    shape = (len(X),) if isinstance(X, list | tuple) else getattr(X, "shape", ())
    return marked(True if shape and shape[0] < _FEWEST_ROWS else None)


def sized[Made](device: Any, make: Callable[[], Made], task: Callable[[Made], Task]) -> Made:
    """Set training up on the CPU, and again on the GPU if its `task` turns out to be large.

    The choice holds to the end of the `marked` block that this is called in.
    """
    if device != "auto" or _gpu() is None:
        return make()
    _work.is_small = True
    made = make()
    _work.is_small = len(task(made).parameters.values) < _FEWEST_WEIGHTS
    return made if _work.is_small else make()
