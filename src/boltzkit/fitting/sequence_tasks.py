"""Fitting causal and windowed models to lanes of sequences."""

from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from boltzkit.evaluation import frames
from boltzkit.evaluation.lengths import PartitionByLength
from boltzkit.evaluation.likelihood import log_marginals
from boltzkit.fitting import covariance
from boltzkit.fitting.task import Split, Task
from boltzkit.inference import partition
from boltzkit.inference.gibbs import sweep_cost
from boltzkit.inference.partition import Effort
from boltzkit.learning.adam import Adam
from boltzkit.learning.contrast import Contrast, Rule
from boltzkit.learning.negative import Persistent
from boltzkit.learning.unrolling import Unrolling
from boltzkit.machine import VISIBLE, Machine
from boltzkit.models.causal import Causal, Filter
from boltzkit.models.histories import MEAN
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import Restricted
from boltzkit.models.windowed import Windowed
from boltzkit.storage.lanes import Lanes, Windows
from boltzkit.storage.sequences import Sequences

_QUICK = Effort(n_chains=4, n_steps=(100,))
_FEWEST_SCORED = 200
_SHORTEST_RUN, _LONGEST_RUN = 128, 320
_CONTEXT, _ENOUGH_STARTS = 8, 10


def _initialise(frame: Restricted, parameters: Parameters, data: Lanes, key: int) -> Tensor:
    mean = torch.from_numpy(data.data.rows.mean).to(parameters.values)
    frame.initialise(parameters, mean, data.data.n_frames, key)
    return mean


@final
class CausalTask(Task):
    def __init__(self, model: Causal, window: int, n_lanes: int, device: torch.device) -> None:
        self.model, self._window, self._n_lanes = model, window, n_lanes
        self.parameters = Parameters(model.specs(), device)
        self._filter = Filter(model, self.parameters.named())
        self._sweep_cost = sweep_cost(model.frame.machine(self.parameters.named()))

    def lanes(self, data: Sequences) -> Lanes:
        """Runs are long, so that few frames lack a history, but short enough to fill the lanes."""
        run = int(np.clip(data.n_frames // self._n_lanes, _SHORTEST_RUN, _LONGEST_RUN))
        # A few sequences say nothing of how sequences begin, so then every cut counts as a start.
        order = self.parameters.specs["start_visible"].shape[0]
        n_context = max(order, _CONTEXT) if len(data.lengths) >= _ENOUGH_STARTS else 0
        return Lanes(data, self._window, max(4, run // self._window) * self._window, n_context)

    def shaped(self, batch: Windows) -> Windows:
        return batch.padded(self._window)

    def fix(self, data: Lanes, key: int) -> None:
        self.parameters.assign(covariance.for_sequences(self.model, data.data, key))

    def initialise(self, data: Lanes, key: int) -> None:
        self.parameters[MEAN].copy_(_initialise(self.model.frame, self.parameters, data, key))

    def learner(self, data: Lanes, batch_size: int, key: int) -> tuple[Rule, Adam]:
        rule = Unrolling(self.model, self.parameters, batch_size, self._window)
        return rule, Adam(self.parameters, keep_first=0.9, constrain=self.model.constrain)

    def update_cost(self, batch_size: int, n_sweeps: float) -> float:
        n_weights = len(self.parameters.values)
        of_frame = 1.5e-11 * n_weights + self._sweep_cost * (n_sweeps + 10)
        return 1e-3 + 1e-4 * self._window + 1e-9 * n_weights + batch_size * self._window * of_frame

    def _frame_cost(self) -> float:
        return 3 * self._sweep_cost * _QUICK.n_chains * _QUICK.n_steps[0]

    def least_score_cost(self, held_out: Sequences) -> float:
        filtering = held_out.n_frames * 5e-12 * len(self.parameters.values)
        filtering += held_out.lengths.max() * (1e-2 if held_out.frames.has_gaps else 1e-4)
        return float(1e-2 + filtering + min(held_out.n_frames, _FEWEST_SCORED) * self._frame_cost())

    def score(self, split: Split, key: int, budget: float) -> dict[str, float]:
        # Each point of a fit scores the same frames, so that the points can be compared.
        stride = int(
            np.ceil(split.held_out.n_frames / max(_FEWEST_SCORED, budget / self._frame_cost()))
        )
        results = []
        for part in frames.walk(self._filter, split.held_out, key):
            rows = torch.arange(0, len(part.places), stride)
            chosen = part.machine.take(rows), part.visible[rows], part.times[rows.numpy()]
            results.append(frames.log_likelihoods(*chosen, key, _QUICK))
        values, errors = np.concatenate(results, axis=1)
        return {
            "log_likelihood": float(values.sum()) / max(1, int(np.count_nonzero(values))),
            "stderr": float(np.linalg.norm(errors)) / len(errors),
        }


@final
class WindowedTask(Task):
    """Learns from stretches of `window` frames. A shorter one is taken to have missing frames."""

    def __init__(self, model: Windowed, window: int, n_chains: int | None, device: torch.device):
        self.model, self._window, self._n_chains = model, window, n_chains
        self.parameters = Parameters(model.specs(), device)
        self._sweep_cost = sweep_cost(self._machine())

    def lanes(self, data: Sequences) -> Lanes:
        return Lanes(data, self._window, self._window)

    def _machine(self) -> Machine:
        return self.model.machine(self.parameters.named(), self._window)

    def fix(self, data: Lanes, key: int) -> None:
        self.parameters.assign(covariance.for_rows(self.model.frame, data.data.rows, key))

    def initialise(self, data: Lanes, key: int) -> None:
        _initialise(self.model.frame, self.parameters, data, key)

    def shaped(self, batch: Windows) -> Windows:
        batch = batch.padded(self._window)
        batch.frames[np.arange(self._window) >= batch.lengths[:, None]] = np.nan
        return batch

    def _visible(self, batch: Any) -> Tensor:
        frames = self.shaped(batch).frames if isinstance(batch, Windows) else batch[0]
        return torch.as_tensor(frames).to(self.parameters.values).flatten(1)

    def learner(self, data: Lanes, batch_size: int, key: int) -> tuple[Rule, Adam]:
        def unroll(leaves: dict[str, Tensor], batch: Any, key: int) -> tuple[Machine, Tensor]:
            return self.model.machine(leaves, self._window), self._visible(batch)

        negative = None
        if self._n_chains:
            chains = (negative := Persistent(self._machine(), self._n_chains)).chains
            mean = torch.from_numpy(data.data.rows.mean).to(self.parameters.values)
            chains.states[VISIBLE].copy_(chains.machine.encode(mean.repeat(1, self._window)))
        optimiser = Adam(self.parameters, constrain=self.model.constrain)
        return Contrast(self.parameters, unroll, negative), optimiser

    def update_cost(self, batch_size: int, n_sweeps: float) -> float:
        n_sweeps = 12 * batch_size + (self._n_chains or batch_size) * (n_sweeps + 12)
        return 1e-3 + 2e-9 * len(self.parameters.values) + self._sweep_cost * n_sweeps

    def least_score_cost(self, held_out: Sequences) -> float:
        return 1e-2 + self._sweep_cost * 16 * 600

    def score(self, split: Split, key: int, budget: float) -> dict[str, float]:
        """On held-out stretches as long as the training ones, which need one log Z."""
        held_out, n_steps = split.held_out, int(np.clip(budget / self._sweep_cost / 48, 20, 5000))
        lanes = Lanes(held_out, self._window, self._window, stagger=False)
        batch = next(lanes.batches(min(lanes.n_runs, 64), 0, 0))
        machine, visible = self._machine(), self._visible(batch)
        values, _ = log_marginals(machine, visible, key, _QUICK)
        if machine.layers[VISIBLE].totals is None:
            by_length = PartitionByLength(self.model, self.parameters.named(), key, n_steps)
            log_z, stderr, _ = by_length(np.full(len(values), self._window))
        else:
            streams = np.arange(len(values)) << 20
            log_z, errors = partition.of_each_row(machine.sized_like(visible), key, streams, _QUICK)
            stderr = float(np.linalg.norm(errors))
        n_frames = int(batch.lengths.sum())
        return {
            "log_likelihood": float((values - log_z).sum()) / n_frames,
            "stderr": stderr / n_frames,
        }
