"""Running a recurrent cell through time, under autograd."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boltzkit.kernels.tensors import product

# The next state, from this step's drive, the recurrent input and the last state.
Cell = Callable[[Tensor, Tensor, Tensor], Tensor]


class _WeightGradient(torch.autograd.Function):
    """Zeros that each step adds to its product, to collect that product's gradient.

    The weights then get their gradient from one large product, and not one for each step.
    """

    @staticmethod
    def forward(
        context: Any, weights: Tensor, seen: list[Tensor], n_steps: int, n_rows: int
    ) -> Any:
        context.seen = seen
        return weights.new_zeros(()).expand(n_steps, n_rows, weights.shape[1])

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        return product(torch.cat(context.seen).T, slope.flatten(0, 1)), None, None, None


class Trace(NamedTuple):
    """For each step, the part of the state that the weights read, and what they made of it."""

    read: list[Tensor]
    recurrent: list[Tensor]
    last_state: Tensor


def recur(cell: Cell, drives: Tensor, weights: Tensor, state: Tensor) -> Trace:
    """`drives` is (sequence, time, column)."""
    seen: list[Tensor] = []
    n_rows, n_steps, _ = drives.shape
    taps: Any = [None] * n_steps
    if torch.is_grad_enabled() and weights.requires_grad:
        taps = _WeightGradient.apply(weights, seen, n_steps, n_rows).contiguous().unbind()
    fixed, read, recurrent = weights.detach(), [], []
    for drive, tap in zip(drives.unbind(1), taps, strict=True):
        read.append(state[:, : len(fixed)] if state.shape[1] > len(fixed) else state)
        seen.append(read[-1].detach())
        recurrent.append(product(read[-1], fixed, tap))
        state = cell(drive, recurrent[-1], state)
    return Trace(read, recurrent, state)


def gru(drive: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
    sizes = [2 * state.shape[1], state.shape[1]]
    (gate_drive, new_drive), (gate_input, new_input) = (
        drive.split(sizes, 1),
        recurrent.split(sizes, 1),
    )
    reset, keep = torch.sigmoid(gate_drive + gate_input).chunk(2, 1)
    return torch.lerp(torch.tanh(torch.addcmul(new_drive, reset, new_input)), state, keep)


def lstm(drive: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
    """The state is the output, then the memory."""
    size = state.shape[1] // 2
    gates, new = (drive + recurrent).split([3 * size, size], 1)
    write, keep, read = torch.sigmoid(gates).chunk(3, 1)
    memory = torch.addcmul(keep * state[:, size:], write, torch.tanh(new))
    return torch.cat([read * torch.tanh(memory), memory], 1)
