"""The kernels as functions of tensors. Other devices and types get the same result from PyTorch."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.kernels.parallel import crew
from boltzkit.kernels.product import NO_BIAS, multiply
from boltzkit.kernels.reduction import sum_products, sum_softplus

Array = NDArray[np.float32]


def is_compiled(tensor: Tensor) -> bool:
    """Whether the kernels can work on this tensor."""
    return tensor.is_cpu and tensor.dtype == torch.float32


def row_major(matrix: Tensor) -> Tensor:
    return matrix if matrix.stride(-1) == 1 else matrix.clone(memory_format=torch.contiguous_format)


def array_product(
    left: Array, right: Array, bias: Array | None = None, squash: bool = False, rough: bool = False
) -> Array:
    """`product` for float32 arrays, which spares a small call the cost of tensors."""
    out = np.empty((len(left), right.shape[1]), np.float32)
    if out.size:
        multiply(left, right, out, NO_BIAS if bias is None else bias, squash, rough=rough)
    return out


def _run_product(
    left: Tensor, right: Tensor, bias: Tensor | None, squash: bool, rough: bool
) -> Tensor:
    own = None if bias is None else row_major(bias).numpy(force=True)
    factors = left.numpy(force=True), right.numpy(force=True)
    return torch.from_numpy(array_product(*factors, own, squash, rough))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, left: Tensor, right: Tensor, bias: Tensor | None, rough: bool
    ) -> Tensor:
        context.save_for_backward(left, right)
        context.shared_bias, context.rough = bias is not None and len(bias) == 1, rough
        return _run_product(left, right, bias, False, rough)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        left, right = context.saved_tensors
        of_left, of_right, of_bias, _ = context.needs_input_grad
        return (
            _run_product(slope, right.T, None, False, context.rough) if of_left else None,
            _run_product(left.T, row_major(slope), None, False, context.rough)
            if of_right
            else None,
            (slope.sum(0, keepdim=True) if context.shared_bias else slope) if of_bias else None,
            None,
        )


def product(
    left: Tensor, right: Tensor, bias: Tensor | None = None, squash: bool = False,
    rough: bool = False,
) -> Tensor:  # fmt: skip
    """`left @ right + bias`, or its sigmoid. All are matrices; `bias` may have a single row.

    `multiply` says what `rough` allows.
    """
    if not is_compiled(left):
        out = left @ right if bias is None else torch.addmm(bias, left, right)
    elif torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in (left, right, bias)
    ):
        out = _Product.apply(left, right, bias, rough)
    else:
        return _run_product(left, right, bias, squash, rough)
    return torch.sigmoid(out) if squash else out


def softplus_sums(fields: Tensor) -> Tensor:
    """The sum of log(1 + exp(field)) over each row, in float64."""
    if not is_compiled(fields) or fields.requires_grad:
        # Above the threshold, the softplus and its argument are the same float64.
        return wide_sum(torch.nn.functional.softplus(fields, threshold=40))
    out = np.empty(len(fields))
    sum_softplus(*crew(30 * fields.numel()), row_major(fields).numpy(), out)
    return torch.from_numpy(out)


def dot(first: Tensor, second: Tensor) -> Tensor:
    """Of each pair of rows, in float64."""
    if not (
        is_compiled(first) and is_compiled(second)
        and not (first.requires_grad or second.requires_grad)
        and first.ndim == second.ndim == 2 and first.shape[1] == second.shape[1]
        and (first.shape[0] == second.shape[0] or second.shape[0] == 1)
    ):  # fmt: skip
        return wide_sum(first * second)
    out = np.empty(first.shape[0])
    sum_products(*crew(8 * first.numel()), row_major(first).numpy(), row_major(second).numpy(), out)
    return torch.from_numpy(out)


def widest(device: torch.device) -> torch.dtype:
    """Apple's devices have no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


def wide(tensor: Tensor) -> Tensor:
    return tensor.to(widest(tensor.device))


def wide_sum(tensor: Tensor, axis: int = -1) -> Tensor:
    return tensor.sum(axis, dtype=widest(tensor.device))


def upload(array: Any, device: torch.device) -> Tensor:
    """An array on a device, without making the host wait for it."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    tensor = tensor.to(widest(device)) if tensor.dtype == torch.float64 else tensor
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
