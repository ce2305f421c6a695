"""What keeps persistent chains moving between modes, beside their own Gibbs sweeps.

A tempering sampler moves a few of the chains in each update, which about doubles its cost.
"""

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference import annealing, jumps
from boltzkit.inference.annealing import Base
from boltzkit.inference.chains import Chains
from boltzkit.inference.keys import derive, generator_on
from boltzkit.inference.samplers import GIBBS, SAMPLERS, ParallelTempering, Sampler
from boltzkit.inference.tempering import ROUND_SWEEPS, first_rungs
from boltzkit.machine import VISIBLE

_WATCH_PERIOD, _TUNING_PERIOD, _NEWS_SHARE, _BASE_ROWS = 50, 100, 0.2, 100.0
_STUCK = 0.5


class Stirrer:
    """With the "auto" `sampler` chains are offered jumps, and tempered once they seem stuck."""

    def __init__(self, chains: Chains, sampler: str) -> None:
        machine, n_chains = chains.machine, len(chains.states[VISIBLE])
        self._chains, self._is_auto = chains, sampler == "auto"
        self._is_idle = sampler == GIBBS or not jumps.applies(machine)
        self._kind, self._n_rungs = SAMPLERS.get(sampler, ParallelTempering), first_rungs(machine)
        self._n_moved = min(n_chains, max(2, n_chains // self._kind.cost(self._n_rungs)))
        self._jump_periods: dict[int, int] = {}
        self._means = [torch.zeros_like(layer.bias[:1]) for layer in machine.layers]
        self._before = torch.zeros_like(chains.states[VISIBLE])
        self._direction = torch.ones_like(self._before[0])
        # The chains' correlation over a watch, the watches, and the updates with tempering.
        self._facts = np.array([0.0, 0.0, 0.0 if self._is_auto else 1.0])
        self._sampler: Sampler | None = None

    @property
    def is_tempering(self) -> bool:
        return bool(self._facts[2])

    def _opened(self) -> Sampler:
        if self._sampler is None:
            machine = self._chains.machine
            self._sampler = self._kind(machine, self._base(), self._n_moved, self._n_rungs)
        return self._sampler

    def tensors(self) -> dict[str, Tensor]:
        if self._is_idle:
            return {}
        own = {"before": self._before, "direction": self._direction}
        own["facts"] = torch.from_numpy(self._facts)
        own |= self._opened().tensors() if self.is_tempering else {}
        own |= {f"means{k}": mean for k, mean in enumerate(self._means)}
        return {f"stirring_{name}": tensor for name, tensor in own.items()}

    def _base(self) -> Base:
        counts = [_BASE_ROWS] * len(self._means)
        return annealing.base_from_means(self._chains.machine, self._means, counts)

    def _jumps_at(self, key: int, n_sweeps: int) -> bool:
        if n_sweeps not in self._jump_periods:
            n_all = n_sweeps * len(self._before)
            self._jump_periods[n_sweeps] = jumps.period(self._chains.machine, n_all)
        return self._is_auto and key % self._jump_periods[n_sweeps] == 0

    def is_due(self, key: int, n_sweeps: int) -> bool:
        if self._is_idle:
            return False
        return self.is_tempering or key % _WATCH_PERIOD == 0 or self._jumps_at(key, n_sweeps)

    def __call__(self, data: list[Tensor], key: int, n_sweeps: int) -> None:
        """`data` has the states or the means of each layer on a batch."""
        if self._jumps_at(key, n_sweeps):
            jumps.jump_layers(self._chains.machine, self._chains.states, data, key)
        if key % _WATCH_PERIOD == 0 or (self.is_tempering and not self._facts[1]):
            self._watch(data)
        if self.is_tempering:
            self._temper(derive(key, "temper"), n_sweeps)

    def _watch(self, data: list[Tensor]) -> None:
        """Chains are stuck if they keep their places along the data's leading direction."""
        self._facts[1] += 1
        for mean, rows in zip(self._means, data, strict=True):
            mean.lerp_(rows.mean(0, keepdim=True), max(_NEWS_SHARE, 1 / self._facts[1]))
        centred, now = data[VISIBLE] - self._means[VISIBLE], self._chains.states[VISIBLE]
        pull = centred.T @ (centred @ self._direction)
        self._direction.lerp_(pull / pull.norm().clamp(min=1e-20), 0.5)
        places = torch.stack([now @ self._direction, self._before @ self._direction])
        self._before.copy_(now)
        if len(now) > 2:
            memory = float(torch.corrcoef(places)[0, 1].nan_to_num())
            self._facts[0] += _NEWS_SHARE * (memory - self._facts[0])
        if self._is_auto and not self.is_tempering and self._facts[0] > _STUCK:
            self._facts[2] = 1

    def _temper(self, key: int, n_sweeps: int) -> None:
        sampler, machine, states = self._opened(), self._chains.machine, self._chains.states
        sampler.chains.load(machine, self._base())
        sampler.chains.refresh()
        if self._facts[2] == 1:
            sampler.start(key)
        self._facts[2] += 1
        generator = generator_on(states[VISIBLE].device, key)
        chosen = torch.randperm(len(self._before), generator=generator, device=generator.device)
        moved = [state[chosen[: self._n_moved]] for state in states]
        for number in range(max(1, n_sweeps // ROUND_SWEEPS)):
            sampler.advance(moved, derive(key, number), min(n_sweeps, ROUND_SWEEPS), adapts=True)
        for k, state in enumerate(states):
            new = (
                machine.layers[k].units.sample(machine.field(k, moved), generator)
                if k % 2
                else moved[k]
            )
            state[chosen[: self._n_moved]] = new
        if self._facts[2] % _TUNING_PERIOD == 0:
            sampler.tune()
