"""Fine-tuning a stack of sequence models, from where greedy training left its levels."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import final

import numpy as np
import torch
from torch import Tensor

from boltzkit.evaluation.stacked import StackWalk
from boltzkit.fitting.levels import assemble
from boltzkit.fitting.task import Split, Task
from boltzkit.inference.gibbs import sweep_cost
from boltzkit.inference.partition import Effort
from boltzkit.kernels.gpu.replay import has_gaps
from boltzkit.learning.adam import Adam
from boltzkit.learning.contrast import Rule
from boltzkit.learning.negative import Persistent
from boltzkit.learning.wake_sleep import WakeSleep
from boltzkit.machine import HIDDEN, VISIBLE
from boltzkit.models import reconstruction
from boltzkit.models.levels import RECOGNITION, frame_of
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS, numbered
from boltzkit.models.stack import Stacked
from boltzkit.models.windowed import Windowed
from boltzkit.storage.cuts import Cuts
from boltzkit.storage.lanes import Windows
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.sequences import Sequences

_QUICK, _PATHS = Effort(n_chains=2, n_steps=(40,)), 2
_SCORED_FRAMES, _SCORED_STEPS = 500, 100
# How surely a shared level starts by copying: the field of a unit whose source is on.
_COPYING_FIELD = 2.0


@final
class StackTask(Task):
    """It starts from its greedy `levels`, by their numbers, or else from `fitted` arrays.

    Recognition learns at `recognition_rate` times the rate. `decays` has the weight decay, for a
    frame of their own, of the levels that were given one.
    """

    def __init__(
        self, model: Stacked, window: int, n_chains: int, is_contrastive: bool,
        recognition_rate: float, decays: Mapping[int, float], device: torch.device,
        fitted: Arrays | None = None,
    ) -> None:  # fmt: skip
        self.model, self.parameters = model, Parameters(model.specs(), device)
        self.levels: dict[int, Task] = {}
        self._window, self._n_chains, self._is_contrastive = window, n_chains, is_contrastive
        self._recognition_rate = recognition_rate
        self._fitted: Mapping[str, np.ndarray] = fitted or {}
        self._stack = model.bind(self.parameters.named(), window)
        self._lengths = self._stack.lengths(window)
        self._decays: dict[str, float] = defaultdict(float)
        for level, length in zip(self._stack.levels, self._lengths, strict=False):
            for name in level.parameters if level.number in decays else ():
                self._decays[numbered(name, level.number)] += decays[level.number] * length / window

    def lanes(self, data: Sequences) -> Cuts:
        return Cuts(data, self._window, self._window, period=self.model.period(self._window))

    def walk(self, key: int, layer: int | None = None) -> StackWalk:
        return StackWalk(self.model, self.parameters.named(), key, layer)

    @property
    def is_warm(self) -> bool:
        return bool(self._fitted)

    def assemble(self) -> None:
        assemble(self.parameters, self.levels)
        self.parameters.assign({name: torch.tensor(part) for name, part in self._fitted.items()})
        if self.model.shared and not self.is_warm:
            self._start_as_copier(self.model.shared)

    def fix(self, data: Cuts, key: int) -> None:
        self.assemble()

    def initialise(self, data: Cuts, key: int) -> None:
        self.assemble()

    def _start_as_copier(self, number: int) -> None:
        """Each frame is repeated going down, so the shared level keeps the code (thesis 5.5)."""
        shared = self.model.models[number - 1]
        assert isinstance(shared, Windowed)
        own = {name: self.parameters[numbered(name, number)] for name in shared.specs()}
        n_copies = int(shared.stride)
        own[WEIGHTS][:n_copies].diagonal(dim1=1, dim2=2).fill_(2 * _COPYING_FIELD)
        self.parameters[numbered(RECOGNITION, number)].copy_(own[WEIGHTS] / n_copies)
        own[VISIBLE_BIAS].fill_(-_COPYING_FIELD)
        own[HIDDEN_BIAS].fill_(-_COPYING_FIELD)

    def _read(self, batch: Windows, key: int) -> tuple[Tensor, Tensor]:
        frames, inputs = (torch.as_tensor(part).to(self.parameters.values) for part in batch[:2])
        if has_gaps(frames):
            stack = self.model.bind(self.parameters.named(), frames.shape[1]).given(inputs)
            frames = reconstruction.redraw_gaps(stack, frames, key)
        return frames, inputs

    def learner(self, data: Cuts, batch_size: int, key: int) -> tuple[Rule, Adam]:
        kept, top = None, self._stack.top
        if isinstance(top.model, Windowed):
            cuts = replace(
                data, data=data.data.select(data.data.lengths >= self._window), fresh=None
            )
            machine = top.model.machine(top.parameters, self._lengths[-2])
            kept = Persistent(machine, self._n_chains)
            if len(cuts):
                frames, _ = self._read(next(cuts.batches(self._n_chains, key, 0)), key)
                path = self._stack.ascend(frames)
                kept.chains.states[VISIBLE].copy_(path[-1].flatten(1))
                kept.chains.states[HIDDEN].copy_(machine.infer(path[-1].flatten(1)))
        rule = WakeSleep(self.model, self.parameters, self._read, kept, self._is_contrastive)
        optimiser = Adam(self.parameters, 0.9, constrain=self.model.constrain, decays=self._decays)
        optimiser.slow_down(self.model.recognition_names(), self._recognition_rate)
        return rule, optimiser

    def _frame_costs(self) -> tuple[float, float]:
        """For a frame of data: the products of one pass through all levels, and a sweep of each."""
        products = sweeps = 0.0
        for level, length in zip(self._stack.levels, self._lengths, strict=False):
            share, specs = length / self._window, level.model.specs()
            products += 1.5e-11 * share * sum(spec.size for spec in specs.values())
            frame = frame_of(level.model).machine(level.parameters)
            sweeps += 3 * share * sweep_cost(frame)
        return products, sweeps

    def update_cost(self, batch_size: int, n_sweeps: float) -> float:
        products, sweeps = self._frame_costs()
        of_frames = batch_size * self._window * (3 * products + n_sweeps * sweeps)
        return 3e-3 + 4e-4 * self._window + 2e-9 * len(self.parameters.values) + of_frames

    def least_score_cost(self, held_out: Sequences) -> float:
        products, sweeps = self._frame_costs()
        return 0.1 + min(held_out.n_frames, _SCORED_FRAMES) * _PATHS * (products + 100 * sweeps)

    def score(self, split: Split, key: int, budget: float) -> dict[str, float]:
        """On the first frames of some held-out sequences, the same at every point of the curve."""
        data = split.held_out
        data = replace(data, lengths=data.lengths.clip(max=self._window))
        data = data.select(np.cumsum(data.lengths) - data.lengths < _SCORED_FRAMES)
        values, error = self.walk(0).bounds(data, _PATHS, _QUICK, _SCORED_STEPS)
        n_frames = max(1, int(data.count_observed().sum()))
        return {"log_likelihood": float(values.sum()) / n_frames, "stderr": error / n_frames}
