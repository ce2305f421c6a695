"""The sweep in plain PyTorch: the path for any device, and the kernels' reference in tests."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.inference.chains import Betas, Chains
from boltzkit.inference.graphs import colour_graph
from boltzkit.inference.keys import generator_on
from boltzkit.kernels.gpu.replay import Replay, recordable
from boltzkit.kernels.tensors import dot, upload, wide
from boltzkit.machine import VISIBLE, Machine

_WORTH_RECORDING = 12


@final
class ReferenceChains(Chains):
    def __init__(self, machine: Machine, n_chains: int, visible_first: bool = False) -> None:
        self.states = [layer.bias.new_zeros(n_chains, layer.size) for layer in machine.layers]
        self.means = [torch.zeros_like(state) for state in self.states]
        # A sweep redraws, for each of `_turns`, the units of a layer that have one colour.
        if machine.graph is None:
            colours = machine.colours()[:: -1 if visible_first else 1]
            self._summed = {stripe.layer for stripe in colours[0]}
            self._turns = [(k, phase) for colour in colours for k, phase, _ in colour]
            periods = {k: period for colour in colours for k, _, period in colour}
            tints = [
                np.repeat(np.arange(layer.n_frames) % periods[k], layer.n_units)
                for k, layer in enumerate(machine.layers)
            ]
        else:
            self._summed, tints = set(), [colour_graph(machine)]
            self._turns = [(VISIBLE, colour) for colour in range(tints[0].max() + 1)]
        device = self.states[VISIBLE].device
        self._tints = [torch.from_numpy(t).to(device) if t.any() else None for t in tints]
        self.load(machine)

    def load(self, machine: Machine, base: Sequence[Tensor] | None = None) -> None:
        n_chains = len(self.states[0])
        self.machine = machine
        self.refresh()
        self._base = [
            part if len(part) == 1 else part.repeat_interleave(n_chains // len(part), dim=0)
            for part in base or [layer.bias for layer in machine.layers]
        ]

    def refresh(self) -> None:
        times = len(self.states[0]) // self.machine.n_rows
        self._by_chain = self.machine.repeat(times) if times > 1 else self.machine

    def sampled_machine(self) -> Machine:
        return self.machine

    def _temper(self, k: int, field: Tensor, beta: Tensor | None) -> Tensor:
        if beta is None:
            return field
        return self._by_chain.layers[k].silence(torch.lerp(self._base[k], field, beta.to(field)))

    def _log_ratio(self, old: Tensor, new: Tensor) -> Tensor:
        machine, states = self._by_chain, self.states
        change = slope = wide(states[0].new_zeros(len(states[0])))
        for k, layer in enumerate(machine.layers):
            if k in self._summed:
                field, normalizer = machine.field(k, states), layer.units.log_normalizer
                change = change + normalizer(self._temper(k, field, new))
                change = change - normalizer(self._temper(k, field, old))
            else:
                slope = slope + dot(states[k], layer.bias - self._base[k])
        for c in machine.couplings:
            if not {c.lower, c.upper} & self._summed:
                slope = slope + dot(c.up(states[c.lower]), states[c.upper])
        return change + slope * (new - old)[:, 0]

    def _sweep(
        self, beta: Tensor | None, is_back: bool, generator: torch.Generator, mean_of: int | None,
        share: Tensor,
    ) -> None:  # fmt: skip
        for k, colour in self._turns[:: -1 if is_back else 1]:
            units, tint = self.machine.layers[k].units, self._tints[k]
            field = self._temper(k, self._by_chain.field(k, self.states), beta)
            changes = [(self.states[k], units.sample(field, generator))]
            if k == mean_of:
                changes.append((self.means[k], self.means[k].lerp(units.mean(field), share)))
            for old, new in changes:
                old.copy_(new if tint is None else torch.where(tint == colour, new, old))

    @torch.no_grad()
    def run(
        self, key: int, betas: Betas, mean_of: int | None = None, n_averaged: int = 1,
        toward: Betas | None = None,
    ) -> NDArray[np.float64]:  # fmt: skip
        states, betas = self.states, np.atleast_2d(betas)
        generator = generator_on(states[0].device, key)
        for layer, state in zip(self.machine.layers, states, strict=True):
            state.copy_(layer.units.resolve(state, generator))
        device, n_sweeps = states[0].device, betas.shape[1] - 1
        is_plain = toward is None and (betas == 1).all()
        columns = None if is_plain else upload(betas.T[:, :, None], device)
        log_weights = wide(states[0].new_zeros(len(states[0])))
        # A step finds its place on the device, so that one recording serves for all like it.
        place, n_means = torch.arange(2, device=device), states[0].new_zeros(())

        def advance(has_moved: bool, is_back: bool, is_averaged: bool) -> None:
            old, beta = (None, None) if columns is None else columns.index_select(0, place)
            if old is not None and beta is not None:
                log_weights.add_(self._log_ratio(old, beta) if has_moved else 0)
                place.add_(1)
            share = n_means.add_(1).reciprocal() if is_averaged else n_means
            self._sweep(beta, is_back, generator, mean_of if is_averaged else None, share)

        replays = defaultdict[tuple[bool, ...], Replay](lambda: Replay(device))
        with recordable(device):
            for number, rise in enumerate(np.diff(betas).T):
                is_averaged = mean_of is not None and number >= n_sweeps - n_averaged
                form = bool(rise.any()), bool(rise[0] < 0 and not self._summed), is_averaged
                work = partial(advance, *form)
                replays[form](work) if n_sweeps >= _WORTH_RECORDING else work()
        if columns is None:
            return np.zeros(len(log_weights))
        if toward is not None:
            log_weights += self._log_ratio(columns[-1], upload(toward[:, None], device))
        return log_weights.cpu().double().numpy()
