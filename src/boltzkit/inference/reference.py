"""The sweep in plain PyTorch: the path for any device, and the kernel's reference in tests."""

from collections.abc import Sequence
from dataclasses import replace
from typing import final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.inference.chains import Betas, Chains
from boltzkit.inference.keys import generator_on
from boltzkit.machine import Machine


@final
class ReferenceChains(Chains):
    def __init__(self, machine: Machine, n_chains: int, visible_first: bool = False) -> None:
        self.states = [layer.bias.new_zeros(n_chains, layer.size) for layer in machine.layers]
        self.means = [torch.zeros_like(state) for state in self.states]
        self._colours = machine.colours()[:: -1 if visible_first else 1]
        self.load(machine)

    def load(self, machine: Machine, base: Sequence[Tensor] | None = None) -> None:
        n_chains = len(self.states[0])
        self.machine = machine
        self.refresh()
        self._base = [
            part.repeat_interleave(n_chains // len(part), dim=0)
            for part in base or [torch.zeros_like(layer.bias) for layer in machine.layers]
        ]

    def refresh(self) -> None:
        self._by_chain = self.machine.repeat(len(self.states[0]) // self.machine.n_rows)

    def sampled_machine(self) -> Machine:
        return self.machine

    def _at(self, beta: float) -> Machine:
        machine = self._by_chain
        if beta == 1:
            return machine
        layers = (
            replace(layer, bias=torch.lerp(base, layer.bias, beta))
            for layer, base in zip(machine.layers, self._base, strict=True)
        )
        couplings = (replace(c, weights=beta * c.weights) for c in machine.couplings)
        return Machine(tuple(layers), tuple(couplings))

    @torch.no_grad()
    def run(
        self, key: int, betas: Betas, mean_of: int | None = None, n_averaged: int = 1
    ) -> NDArray[np.float64]:
        states = self.states
        generator = generator_on(states[0].device, key)
        for layer, state in zip(self.machine.layers, states, strict=True):
            state.copy_(layer.units.resolve(state, generator))
        summed = {stripe.layer for stripe in self._colours[0]}
        rest = [None if k in summed else state for k, state in enumerate(states)]
        log_weights = states[0].new_zeros(len(states[0]), dtype=torch.float64)
        machine = self._at(float(betas[0]))
        for step, beta in enumerate(betas[1:]):
            if beta != betas[step]:
                log_weights -= machine.log_weight(rest)
                machine = self._at(float(beta))
                log_weights += machine.log_weight(rest)
            n_done = step - (len(betas) - 1 - n_averaged)
            for k, phase, period in (stripe for colour in self._colours for stripe in colour):
                layer = machine.layers[k]
                field = machine.field(k, states)
                new, shape = layer.units.sample(field, generator), (len(field), layer.n_frames, -1)
                states[k].view(shape)[:, phase::period] = new.view(shape)[:, phase::period]
                if k == mean_of and n_done >= 0:
                    mean = layer.units.mean(field).view(shape)[:, phase::period]
                    self.means[k].view(shape)[:, phase::period].lerp_(mean, 1 / (n_done + 1))
        return log_weights.cpu().numpy()
