"""CD-k for causal models: each lane's window is unrolled from where its last one ended."""

from functools import cached_property
from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference.conditional import Filling
from boltzkit.inference.keys import derive, generator_on
from boltzkit.learning.contrast import Contrast, Unrolled
from boltzkit.learning.negative import Restarted
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.models.arrays import Array, product, training
from boltzkit.models.causal import Causal, Filter
from boltzkit.models.histories import Stretch
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import HIDDEN_BIAS, LOG_SCALE, VISIBLE_BIAS, WEIGHTS
from boltzkit.storage.lanes import Windows

_ROUGH = Filling(2, 4)


@final
class Unrolling:
    """Gradients run through one window. The state goes on to the next window without them.

    Whole frames on the CPU get the histories' own gradients. All else goes through autograd.
    """

    def __init__(self, model: Causal, parameters: Parameters, n_lanes: int, window: int) -> None:
        self.n_sweeps, self._parameters, self._n_rows = 1, parameters, n_lanes * window
        self._filter = Filter(model, parameters.named())
        self._carried, self._negative = self._filter.start(n_lanes), Restarted()
        if self._filter.arrays is not None:
            self._gradient = {name: parameters.slope(name).numpy() for name in parameters.specs}
            self._means = [
                parameters.view(parameters.moments[1], name).numpy()
                for name in (VISIBLE_BIAS, HIDDEN_BIAS)
            ]

    def tensors(self) -> dict[str, Tensor]:
        return {f"state{k}": part for k, part in enumerate(self._carried)}

    @training()
    def __call__(self, batch: Any, key: int) -> None:
        if self._filter.arrays is not None and not np.isnan(batch.frames.sum()):
            return self._by_hand(batch, key)
        self._general.n_sweeps = self.n_sweeps
        return self._general(batch, key)

    @cached_property
    def _general(self) -> Contrast:
        return Contrast(self._parameters, self._unroll, n_rows=self._n_rows)

    def _unroll(self, leaves: dict[str, Tensor], batch: Windows, key: int) -> Unrolled:
        like = self._parameters.values
        visible, inputs = (torch.as_tensor(part).to(like) for part in batch[:2])
        lengths, is_start, n_context = (
            torch.as_tensor(part).to(like.device).reshape(-1, 1) for part in batch[2:]
        )
        state = [
            torch.where(is_start, *two)
            for two in zip(self._filter.start(1), self._carried, strict=True)
        ]
        generator = generator_on(like.device, derive(key, "dropout"))
        filled = self._filter.fill(state, Stretch(visible, inputs), key, _ROUGH)
        model = Filter(self._filter.model, leaves)
        machine, state = model.unroll(state, Stretch(filled, inputs, generator))
        for kept, new in zip(self._carried, state, strict=True):
            kept.copy_(new.detach())
        times, data = torch.arange(visible.shape[1], device=like.device), visible.flatten(0, 1)
        exists = ((times >= n_context) & (times < lengths)).flatten()
        if not like.is_cpu:  # Rows that are only marked leave every update the same shape.
            return machine, data, exists[:, None].to(like)
        if exists.all():
            return machine, data
        if len(rows := exists.nonzero()[:, 0]) == 0:
            return None
        return machine.map_rows(lambda part: part.index_select(0, rows)), data[rows]

    def _by_hand(self, batch: Windows, key: int) -> None:
        carried, frames = [part.numpy() for part in self._carried], torch.from_numpy(batch.frames)
        if batch.is_start.any():
            for own, first in zip(carried, self._filter.start(1), strict=True):
                own[batch.is_start] = first.numpy()
        generator = generator_on(frames.device, derive(key, "dropout"))
        stretch = Stretch(frames, torch.from_numpy(batch.inputs), generator)
        machine, state, visible, kept = self._filter.trace(self._carried, stretch)
        # A new tuple of couplings tells the chains that the weights have changed.
        machine = Machine(machine.layers, (*machine.couplings,), machine.whitening)
        machine, weights = machine.sized_like(frames.flatten(0, 1)), self._filter.arrays[WEIGHTS]
        drive = torch.from_numpy(product(visible, weights, machine.layers[HIDDEN].bias.numpy()))
        data = [torch.from_numpy(visible), machine.layers[HIDDEN].units.mean(drive)]
        model = self._negative(machine, data, drive, key, self.n_sweeps)
        times = np.arange(frames.shape[1])
        marks = (times >= np.reshape(batch.n_context, (-1, 1))) & (times < batch.lengths[:, None])
        shares = marks.reshape(-1, 1) * np.float32(1 / self._n_rows)
        self._take_gradient(machine, kept, shares, *(part.numpy() for part in (*data, *model)))
        for own, new in zip(carried, state, strict=True):
            own[:] = new.numpy()

    def _take_gradient(self, machine: Machine, kept: Any, shares: Array, *states: Array) -> None:
        (visible, hidden, dreamt, dreamt_hidden), gradient = states, self._gradient
        if total := shares.sum():
            for out, state in zip(self._means, (visible, hidden), strict=True):
                product((shares / total).T, state, out=out)
        falling = dreamt_hidden * -shares
        slopes = (visible - dreamt) * shares, hidden * shares + falling
        slopes = self._filter.backward(kept, slopes, gradient)
        gradient[VISIBLE_BIAS][:], gradient[HIDDEN_BIAS][:] = (slope.sum(0) for slope in slopes)
        # What the data's hidden fields gain, in their own frame and through later ones.
        rising = slopes[HIDDEN] - falling
        product(visible.T, rising, out=gradient[WEIGHTS])
        product(dreamt.T, falling, gradient[WEIGHTS], gradient[WEIGHTS])
        if machine.whitening is not None:
            reals = machine.whitening.columns
            own, bias = visible[:, reals], machine.layers[VISIBLE].bias.numpy()[:, reals]
            pull = product(rising, self._filter.arrays[WEIGHTS][reals].T, (bias - own) * shares)
            gradient[LOG_SCALE][:] = -(pull * own).sum(0) - total
