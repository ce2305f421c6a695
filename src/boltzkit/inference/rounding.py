"""A machine's weights as the sweep kernel reads them: 16-bit planes, in both layouts."""

import itertools
import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from boltzkit.kernels.compiler import aligned_zeros
from boltzkit.kernels.packing import pack, packed_size
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.tensors import row_major
from boltzkit.machine import Machine

# The most that rounding may add to a field, as a root mean square with every input on.
FIELD_ERROR = 0.01
TRAINING_FIELD_ERROR = 0.05


class RoundedWeights:
    """Plane `p` of the machine's matrix `m` starts at `offsets[m * n_planes + p]` in `packed`.

    Where one plane would be too coarse, a second holds what the first leaves over. A plane's
    unit is its entry in `steps`, and its entry in `depths` rows can be added without overflow.
    """

    def __init__(self, machine: Machine, field_error: float) -> None:
        fan_in = [0] * len(machine.layers)
        for coupling in machine.couplings:
            fan_in[coupling.upper] += coupling.weights.numel() // coupling.weights.shape[-1]
            fan_in[coupling.lower] += coupling.weights.numel() // coupling.weights.shape[-2]
        coarsest = 2.0 ** math.floor(math.log2(field_error * math.sqrt(12 / max(fan_in))))
        # Spare bits let the kernel add rows in 16 bits. Small machines keep them as precision.
        self._limits = coarsest, float(min(max(max(fan_in) // 16, 1), 64))
        self.bind(machine)
        self._lay_out(1)
        if self.steps.max() > coarsest:
            self._lay_out(2)

    def _lay_out(self, n_planes: int) -> None:
        sizes = [2 * packed_size(*matrix.shape) for matrix in self._matrices]
        self.n_planes, self.offsets = (
            n_planes,
            [0, *itertools.accumulate(size for size in sizes for _ in range(n_planes))],
        )
        self.packed = aligned_zeros((self.offsets[-1],), np.int16)
        self.steps = np.full(len(sizes) * n_planes, self._limits[0], np.float32)
        self.depths = np.ones(len(self.steps), np.int64)
        self._planes = [
            (*self._limits, self.packed[start:], self.steps[k:], self.depths[k:])
            for k, start in enumerate(self.offsets[:-1])
        ]
        self.refresh()

    def bind(self, machine: Machine) -> None:
        matrices = (matrix for coupling in machine.couplings for matrix in coupling.matrices)
        self._matrices = [row_major(matrix).numpy(force=True) for matrix in matrices]

    def refresh(self) -> None:
        """Round the bound weights as they are now."""
        for number, matrix in enumerate(self._matrices):
            team = crew(8 * matrix.size)
            pack(*team, matrix, *self._planes[number * self.n_planes])
            if self.n_planes == 2:
                step = self.steps[2 * number]
                pack(*team, matrix - np.rint(matrix / step) * step, *self._planes[2 * number + 1])

    def apply(self, machine: Machine) -> Machine:
        """`machine` with the weights that the kernel sees."""
        steps = iter(self.steps.tolist())

        def round_next(matrix: Tensor) -> Tensor:
            step = next(steps)
            return (matrix / step).round_().mul_(step)

        def as_packed(matrix: Tensor) -> Tensor:
            first = round_next(matrix)
            return first if self.n_planes == 1 else first + round_next(matrix - first)

        couplings = []
        for coupling in machine.couplings:
            parts = [as_packed(matrix) for matrix in coupling.matrices]
            weights = parts[0] if coupling.weights.ndim == 2 else torch.stack(parts)
            couplings.append(replace(coupling, weights=weights))
        return replace(machine, couplings=tuple(couplings))
