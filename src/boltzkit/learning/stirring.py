"""What keeps persistent chains moving between modes, beside their own Gibbs sweeps.

A tempering sampler moves a few of the chains in each update, which about doubles its cost.
"""

import math

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference import annealing, jumps
from boltzkit.inference.annealing import Base
from boltzkit.inference.chains import Chains
from boltzkit.inference.gibbs import sweep_cost
from boltzkit.inference.keys import derive, generator_on
from boltzkit.inference.samplers import GIBBS, SAMPLERS, Sampler, TemperedTransitions
from boltzkit.inference.tempering import ROUND_SWEEPS, first_rungs
from boltzkit.machine import VISIBLE

_TUNING_PERIOD, _NEWS_SHARE, _BASE_ROWS = 100, 0.3, 100.0
# Watching takes this share of the time. Its rough seconds are those of its sweeps, and these.
_WATCH_SHARE, _WATCH_COST, _UPDATE_COST, _SHORTEST_WATCH = 0.025, 8e-4, 2e-5, 25
# A transition that is taken renews a chain in all directions, and the watch sees only one.
_TRANSITION_WORTH, _LEAST_RATE = 3.0, 0.02
# A correlation from one watch to the next, and a gain in nats that no mixing chain would meet.
_SLOW, _MISSED, _ALARM_MOVES = 0.4, 15.0, 50
# On a device, these updates cannot be replayed, and so cost several.
_UNRECORDED_COST = 4
_MEMORY, _N_WATCHES, _N_TEMPERED, _ALARM, _RATE = range(5)


def _turn(key: int) -> int:
    """The low bits of an update's key count up, and all ranks share them."""
    return key % 2**40


class Stirrer:
    """With the "auto" `sampler`, chains are offered jumps and now and then a tempered transition.

    Those take half the time while they renew chains faster than sweeps do, and after one finds a
    mode that the chains missed.
    """

    def __init__(self, chains: Chains, sampler: str) -> None:
        machine, n_chains = chains.machine, len(chains.states[VISIBLE])
        self._chains, self._is_auto = chains, sampler == "auto"
        self._is_idle = sampler == GIBBS or not jumps.applies(machine)
        self._kind, self._n_rungs = SAMPLERS.get(sampler, TemperedTransitions), first_rungs(machine)
        self._n_moved = min(n_chains, max(2, n_chains // self._kind.cost(self._n_rungs)))
        self._known_periods: dict[int, tuple[int, int]] = {}
        self._means = [torch.zeros_like(layer.bias[:1]) for layer in machine.layers]
        self._direction = torch.ones_like(chains.states[VISIBLE][0])
        self._before = torch.zeros_like(chains.states[VISIBLE])
        self._facts = np.zeros(5)
        self._sampler: Sampler | None = None

    def _tempers_at(self, key: int, watch: int) -> bool:
        if not self._is_auto:
            return True
        if _turn(key) % math.ceil(2 * watch * _WATCH_SHARE):
            return False
        # The chains that each way renews in the time of one transition.
        by_sweeps = len(self._before) * (1 - self._facts[_MEMORY]) * _WATCH_SHARE
        by_melting = self._n_moved * max(self._facts[_RATE], _LEAST_RATE)
        is_stuck = self._facts[_MEMORY] > _SLOW and _TRANSITION_WORTH * by_melting > by_sweeps
        return bool(is_stuck or self._facts[_ALARM] > 0)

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
        own |= {} if self._is_auto else self._opened().tensors()
        own |= {f"means{k}": mean for k, mean in enumerate(self._means)}
        return {f"stirring_{name}": tensor for name, tensor in own.items()}

    def _base(self) -> Base:
        counts = [_BASE_ROWS] * len(self._means)
        return annealing.base_from_means(self._chains.machine, self._means, counts)

    def _periods(self, n_sweeps: int) -> tuple[int, int]:
        """The updates from one jump to the next, and from one watch to the next."""
        if n_sweeps not in self._known_periods:
            machine, n_chains = self._chains.machine, len(self._before)
            cost, n_tempered = sweep_cost(machine), self._n_moved * self._kind.cost(self._n_rungs)
            of_watch = _WATCH_COST + cost * n_tempered * ROUND_SWEEPS
            of_update = _UPDATE_COST + cost * n_chains * (n_sweeps + 3)
            watch = max(_SHORTEST_WATCH, math.ceil(of_watch / of_update / _WATCH_SHARE))
            jump = jumps.period(machine, n_sweeps * n_chains)
            factor = 1 if self._before.is_cpu else _UNRECORDED_COST
            self._known_periods[n_sweeps] = factor * jump, factor * watch
        return self._known_periods[n_sweeps]

    def is_due(self, key: int, n_sweeps: int) -> bool:
        if self._is_idle:
            return False
        jump, watch = self._known_periods.get(n_sweeps) or self._periods(n_sweeps)
        turn = _turn(key)
        return turn % jump == 0 or turn % watch == 0 or self._tempers_at(turn, watch)

    def __call__(self, data: list[Tensor], key: int, n_sweeps: int) -> None:
        """`data` has the states or the means of each layer on a batch."""
        (jump, watch), facts = self._periods(n_sweeps), self._facts
        # A cluster that melting has emptied can be filled again only by jumps.
        if self._is_auto and (_turn(key) % jump == 0 or self._tempers_at(key, watch)):
            jumps.jump_layers(self._chains.machine, self._chains.states, data, key)
        if is_watching := _turn(key) % watch == 0 or not (self._is_auto or facts[_N_WATCHES]):
            self._watch(data)
        if is_watching or self._tempers_at(key, watch):
            gain = self._temper(derive(key, "temper"), n_sweeps)
            facts[_ALARM] = _ALARM_MOVES if gain > _MISSED else max(0, facts[_ALARM] - 1)

    def _watch(self, data: list[Tensor]) -> None:
        """Chains are stuck if they keep their places along the data's leading direction."""
        self._facts[_N_WATCHES] += 1
        for mean, rows in zip(self._means, data, strict=True):
            mean.lerp_(rows.mean(0, keepdim=True), max(_NEWS_SHARE, 1 / self._facts[_N_WATCHES]))
        centred, now = data[VISIBLE] - self._means[VISIBLE], self._chains.states[VISIBLE]
        pull = centred.T @ (centred @ self._direction)
        self._direction.copy_(pull / pull.norm().clamp(min=1e-20) + 1e-6)
        places = torch.stack([now @ self._direction, self._before @ self._direction])
        self._before.copy_(now)
        if len(now) > 2:
            memory = float(torch.corrcoef(places)[0, 1].nan_to_num())
            # The first watch has nothing to compare with.
            share = max(_NEWS_SHARE, 1 / max(1, self._facts[_N_WATCHES] - 1))
            self._facts[_MEMORY] += share * (memory - self._facts[_MEMORY])

    def _temper(self, key: int, n_sweeps: int) -> float:
        """Move some chains, and return the largest gain in log weight that any was offered."""
        sampler, machine, states = self._opened(), self._chains.machine, self._chains.states
        sampler.chains.load(machine, self._base())
        sampler.chains.refresh()
        if not self._facts[_N_TEMPERED]:
            sampler.start(key)
        self._facts[_N_TEMPERED] += 1
        generator = generator_on(states[VISIBLE].device, key)
        order = torch.randperm(len(self._before), generator=generator, device=generator.device)
        chosen = order[: self._n_moved]
        moved, gain = [state[chosen] for state in states], -math.inf
        for number in range(max(1, n_sweeps // (2 * ROUND_SWEEPS))):
            sampler.advance(moved, derive(key, number), ROUND_SWEEPS, adapts=True)
            gain = max(gain, sampler.rungs.last_gain)
            self._facts[_RATE] += _NEWS_SHARE / 3 * (sampler.rungs.last_rate - self._facts[_RATE])
        for k, (layer, state) in enumerate(zip(machine.layers, states, strict=True)):
            is_summed = k % 2
            state[chosen] = (
                layer.units.sample(machine.field(k, moved), generator) if is_summed else moved[k]
            )
        if self._facts[_N_TEMPERED] % _TUNING_PERIOD == 0:
            sampler.tune()
        return gain
