"""Running a recurrent cell through time, and its gradient back."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from boltzkit.kernels.parallel import crew
from boltzkit.kernels.sequences import recurrence as kernels
from boltzkit.kernels.tensors import is_compiled, row_major
from boltzkit.models.arrays import Array, product
from boltzkit.units import Bernoulli, Units

_NO_SLOPE = np.zeros((0, 0), np.float32)


class Cell(NamedTuple):
    """`step` gives the next state from a drive, the recurrent input and the last state.

    `code` names the same to the kernels, if they have it. No gradient passes a cell that `holds`.
    """

    step: Callable[[Tensor, Tensor, Tensor], Tensor]
    code: int | None
    holds: bool = False


class Trace(NamedTuple):
    """For each frame, the part of the state that the weights read, and what they made of it.

    Arrays come with what `retrace` needs.
    """

    read: Array
    recurrent: Array
    last_state: Array
    before: Array = None
    gates: Array = None


def _gru(drive: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
    sizes = [2 * state.shape[1], state.shape[1]]
    gate_drive, new_drive = drive.split(sizes, 1)
    gate_input, new_input = recurrent.split(sizes, 1)
    reset, keep = torch.sigmoid(gate_drive + gate_input).chunk(2, 1)
    return torch.lerp(torch.tanh(torch.addcmul(new_drive, reset, new_input)), state, keep)


def _lstm(drive: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
    """The state is the output, then the memory."""
    size = state.shape[1] // 2
    gates, new = (drive + recurrent).split([3 * size, size], 1)
    write, keep, read = torch.sigmoid(gates).chunk(3, 1)
    memory = torch.addcmul(keep * state[:, size:], write, torch.tanh(new))
    return torch.cat([read * torch.tanh(memory), memory], 1)


CELLS = {"gru": Cell(_gru, kernels.GRU), "lstm": Cell(_lstm, kernels.LSTM)}


def _lags(units: Units, holds: bool, drive: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
    means = units.mean(drive + recurrent)
    return torch.cat([state[:, means.shape[1] :], means.detach() if holds else means], 1)


def lags(units: Units, holds: bool) -> Cell:
    """A window of the last means of these units."""
    code = kernels.LAGS if isinstance(units, Bernoulli) else None
    return Cell(partial(_lags, units, holds), code, holds)


def _header(cell: Cell, weights: Array, state: Array, n_frames: int) -> tuple[Any, ...]:
    size = weights.shape[cell.code == kernels.LAGS]
    return *crew(n_frames * weights.size * (len(state) > 1)), cell.code, size


def _recur_arrays(cell: Cell, drives: Array, weights: Array, state: Array) -> Trace:
    before, state = np.empty((len(drives), state.shape[1]), np.float32), state.copy()
    recurrent, gates = np.empty_like(drives), np.empty_like(drives)
    header = _header(cell, weights, state, len(drives))
    kernels.forward(*header, drives, weights, state, before, recurrent, gates)
    return Trace(before[:, : len(weights)], recurrent, state, before, gates)


def retrace(
    cell: Cell, trace: Trace, weights: Array, of_read: Array, of_recurrent: Array
) -> tuple[Array, Array]:
    """The slopes of drives and recurrent inputs, from those of a trace's first parts, or None."""
    of_drives = np.zeros_like(trace.recurrent)
    of_recurrent = of_drives.copy() if of_recurrent is None else of_recurrent.copy()
    if not cell.holds:
        turned = row_major(torch.from_numpy(weights).T).numpy()
        kernels.backward(
            *_header(cell, weights, trace.last_state, len(of_drives)), turned, trace.before,
            trace.recurrent, trace.gates, np.zeros_like(trace.last_state),
            _NO_SLOPE if of_read is None else of_read, of_drives, of_recurrent,
            np.empty(trace.read.shape, np.float32),
        )  # fmt: skip
    return of_drives, of_recurrent


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, cell: Cell, *given: Tensor) -> Any:
        drives, weights, state = (part.detach().numpy() for part in given)
        trace = _recur_arrays(cell, drives, weights, state)
        context.set_materialize_grads(False)
        context.kept = cell, trace, weights
        read, recurrent, last_state = map(torch.from_numpy, trace[:3])
        context.mark_non_differentiable(last_state)
        return read, recurrent, last_state

    @staticmethod
    def backward(context: Any, *slopes: Tensor | None) -> Any:
        given = (None if slope is None else slope.contiguous().numpy() for slope in slopes[:2])
        of_drives, of_recurrent = retrace(*context.kept, *given)
        of_weights = product(context.kept[1].read.T, of_recurrent)
        return None, torch.from_numpy(of_drives), torch.from_numpy(of_weights), None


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


def _recur_tensors(cell: Cell, drives: Tensor, weights: Tensor, state: Tensor) -> Trace:
    seen: list[Tensor] = []
    n_steps = len(drives) // len(state)
    taps: Any = [None] * n_steps
    if torch.is_grad_enabled() and weights.requires_grad:
        taps = _WeightGradient.apply(weights, seen, n_steps, len(state)).contiguous().unbind()
    fixed, read, recurrent = weights.detach(), [], []
    for drive, tap in zip(drives.unflatten(0, (len(state), -1)).unbind(1), taps, strict=True):
        read.append(state[:, : len(fixed)] if state.shape[1] > len(fixed) else state)
        seen.append(read[-1].detach())
        recurrent.append(product(read[-1], fixed, tap))
        state = cell.step(drive, recurrent[-1], state)
    return Trace(torch.stack(read, 1).flatten(0, 1), torch.stack(recurrent, 1).flatten(0, 1), state)


def recur(cell: Cell, drives: Array, weights: Array, state: Array) -> Trace:
    """`drives` has a row for each frame, sequence by sequence."""
    if isinstance(drives, np.ndarray):
        return _recur_arrays(cell, drives, weights, state)
    if cell.code is not None and is_compiled(drives):
        return Trace(*_Compiled.apply(cell, drives, weights, state))
    return _recur_tensors(cell, drives, weights, state)
