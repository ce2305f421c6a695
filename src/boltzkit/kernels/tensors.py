"""The kernels as functions of tensors. Other devices and types get the same result from PyTorch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from boltzkit.kernels.parallel import crew
from boltzkit.kernels.product import multiply
from boltzkit.kernels.reduction import sum_softplus


def is_compiled(tensor: Tensor) -> bool:
    """Whether the kernels can work on this tensor."""
    return tensor.is_cpu and tensor.dtype == torch.float32


def row_major(matrix: Tensor) -> Tensor:
    return matrix if matrix.stride(-1) == 1 else matrix.clone(memory_format=torch.contiguous_format)


def _run_product(left: Tensor, right: Tensor, bias: Tensor | None, squash: bool) -> Tensor:
    out = torch.empty(len(left), right.shape[1], dtype=torch.float32)
    if out.numel():
        extra = {} if bias is None else {"bias": row_major(bias.detach()).numpy()}
        multiply(left.detach().numpy(), right.detach().numpy(), out.numpy(), squash=squash, **extra)
    return out


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(left, right)
        context.shared_bias = bias is not None and len(bias) == 1
        return _run_product(left, right, bias, False)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        left, right = context.saved_tensors
        of_left, of_right, of_bias = context.needs_input_grad
        return (
            _run_product(slope, right.T, None, False) if of_left else None,
            _run_product(left.T, row_major(slope), None, False) if of_right else None,
            (slope.sum(0, keepdim=True) if context.shared_bias else slope) if of_bias else None,
        )


def product(
    left: Tensor, right: Tensor, bias: Tensor | None = None, squash: bool = False
) -> Tensor:
    """`left @ right + bias`, or its sigmoid. All are matrices; `bias` may have a single row."""
    if not is_compiled(left):
        out = left @ right if bias is None else torch.addmm(bias, left, right)
    elif torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in (left, right, bias)
    ):
        out = _Product.apply(left, right, bias)
    else:
        return _run_product(left, right, bias, squash)
    return torch.sigmoid(out) if squash else out


def softplus_sums(fields: Tensor) -> Tensor:
    """The sum of log(1 + exp(field)) over each row, in float64."""
    if not is_compiled(fields) or fields.requires_grad:
        # Above the threshold, the softplus and its argument are the same float64.
        return wide_sum(torch.nn.functional.softplus(fields, threshold=40))
    out = np.empty(len(fields))
    sum_softplus(*crew(30 * fields.numel()), row_major(fields).numpy(), out)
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
