"""Greedy training: each level of a deep model learns from what the levels below make of data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from boltzkit.fitting.rbm_task import RBMTask
from boltzkit.fitting.task import Task
from boltzkit.learning.gaps import GapFiller
from boltzkit.models.levels import RECOGNITION
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS, numbered
from boltzkit.storage.rows import Block, Code, Rows, draw_bits


@dataclass(frozen=True)
class _Lift:
    below: Code | None
    task: RBMTask
    gain: int

    @property
    def n_units(self) -> int:
        return self.task.model.n_hidden

    def encode(self, block: NDArray[np.generic]) -> Block:
        coded = np.array(block, np.float32) if self.below is None else self.below.encode(block)
        data, machine = torch.from_numpy(coded).to(self.task.parameters.values), self.task.machine
        data = GapFiller()(machine, data, 0) if data.sum().isnan() else data
        return torch.sigmoid(self.gain * machine.drive(data)).cpu().numpy()


def lifted(rows: Rows, task: RBMTask, gain: int = 1) -> Rows:
    """The hidden means of `rows` under the task as it then is. Training batches are draws."""
    code = _Lift(rows.code, task, gain)
    return replace(rows, code=code, is_binary=True, has_gaps=False, augment=draw_bits)


def turn_over(below: RBMTask, parameters: Parameters) -> None:
    """Start as the transpose of the level below, which leaves the bound as it was (thesis 3.3)."""
    lower, n_mirrored = below.machine, below.model.n_visible
    parameters[WEIGHTS][:, :n_mirrored] = lower.couplings[0].weights.T
    parameters[HIDDEN_BIAS][:, :n_mirrored] = below.parameters[VISIBLE_BIAS]
    # The spare units keep their small weights, whose mean effect the bias takes off again.
    spare = (
        torch.sigmoid(parameters[HIDDEN_BIAS][:, n_mirrored:]) * parameters[WEIGHTS][:, n_mirrored:]
    )
    parameters[VISIBLE_BIAS].copy_(below.parameters[HIDDEN_BIAS] - spare.sum(1))


def assemble(parameters: Parameters, levels: Mapping[int, Task]) -> None:
    """Copy numbered levels into a stack. Recognition starts tied to the generating weights."""
    for number, task in levels.items():
        arrays = task.arrays()
        own = (arrays | {RECOGNITION: arrays[WEIGHTS]}).items()
        parameters.assign({numbered(name, number): torch.from_numpy(part) for name, part in own})
