"""Operations on tensors and on NumPy arrays alike.

An operation costs PyTorch several microseconds, which is most of what a frame takes. So histories
are written over either, and get arrays wherever the kernels apply and autograd is not needed.
"""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from boltzkit.inference.feedforward import affine
from boltzkit.kernels.product import NO_BIAS, multiply

type Array = Any


class _Mode(threading.local):
    is_rough = False


_mode = _Mode()


@contextlib.contextmanager
def training() -> Iterator[None]:
    """Within it, products may be rough."""
    before, _mode.is_rough = _mode.is_rough, True
    try:
        yield
    finally:
        _mode.is_rough = before


def product(left: Array, right: Array, bias: Array = None, out: Array = None) -> Array:
    """`left @ right + bias`. Arrays may go into `out`."""
    if out is None or not isinstance(left, np.ndarray):
        return affine(left, right, bias, rough=_mode.is_rough)
    multiply(left, right, out, NO_BIAS if bias is None else bias, rough=_mode.is_rough)
    return out


def join(parts: Sequence[Array]) -> Array:
    """Side by side."""
    return (
        np.concatenate(parts, 1) if isinstance(parts[0], np.ndarray) else torch.cat(list(parts), 1)
    )


def zeros(like: Array, *shape: int) -> Array:
    return np.zeros(shape, np.float32) if isinstance(like, np.ndarray) else like.new_zeros(shape)


def as_matrix(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1])


def slide(state: Array, new: Array, step: int) -> tuple[Array, Array]:
    """Move each row of `state` on through its row of `new`, `step` columns at a time.

    Returns the window that each step meets, a row for each, and the last window.
    """
    width, joined = state.shape[1], join([state, new])
    if isinstance(state, np.ndarray):
        shape, strides = (len(state), new.shape[1] // step, width), (joined.strides[0], 4 * step, 4)
        windows = np.ndarray(shape, np.float32, joined, 0, strides)
    else:
        windows = joined.unfold(1, width, step)[:, :-1]
    return as_matrix(windows), joined[:, -width:]


def dropout_mask(like: Array, share: float, generator: torch.Generator) -> Array:
    is_array = isinstance(like, np.ndarray)
    noise = torch.empty(like.shape, dtype=torch.float32) if is_array else like.new_empty(like.shape)
    mask = noise.uniform_(generator=generator).ge_(share).div_(1 - share)
    return mask.numpy() if is_array else mask
