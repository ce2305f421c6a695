"""The negative phase: states that stand for the model in the contrastive rule."""

from typing import Protocol, final

import torch
from torch import Tensor

from boltzkit.inference.chains import Chains, steady
from boltzkit.inference.gibbs import open_chains, start_hidden
from boltzkit.inference.keys import derive, generator_on
from boltzkit.kernels.tensors import wide
from boltzkit.learning import bags
from boltzkit.learning.stirring import Stirrer
from boltzkit.machine import HIDDEN, VISIBLE, Machine

_LEAST_ESS, _LONGEST_USE = 0.5, 10


class Negative(Protocol):
    def __call__(
        self, machine: Machine, data: list[Tensor], drive: Tensor | None, key: int, n_sweeps: int
    ) -> list[Tensor]:
        """States, but means for the first hidden layer, if any. `drive` is its field on data."""

    def tensors(self) -> dict[str, Tensor]: ...

    def is_routine(self, key: int, n_sweeps: int) -> bool: ...


def _swept(chains: Chains, key: int, n_sweeps: int) -> list[Tensor]:
    has_hidden = len(chains.states) > 1
    chains.run(key, steady(n_sweeps), HIDDEN if has_hidden else None)
    return [chains.states[VISIBLE], *chains.means[1:2], *chains.states[2:]]


@final
class Restarted:
    """CD-k restarts its chains at the data, and so works where every row has its own machine."""

    def __init__(self) -> None:
        self._chains: Chains | None = None

    def tensors(self) -> dict[str, Tensor]:
        return {}

    def is_routine(self, key: int, n_sweeps: int) -> bool:
        return True

    def __call__(
        self, machine: Machine, data: list[Tensor], drive: Tensor | None, key: int, n_sweeps: int
    ) -> list[Tensor]:
        visible = data[VISIBLE]
        if not machine.couplings:
            return [machine.mean(VISIBLE, [None])]
        # The last batch's chains serve again if they have the same shape.
        if self._chains is None or self._chains.states[VISIBLE].shape != visible.shape:
            self._chains = open_chains(machine, len(visible), visible_first=True, coarse=True)
        else:
            self._chains.load(machine)
        self._chains.states[VISIBLE].copy_(visible)
        if drive is not None:
            start_hidden(self._chains, drive, key)
        return _swept(self._chains, key, n_sweeps)


@final
class Persistent:
    """Chains that go on from one update to the next, on a machine of a single row."""

    def __init__(self, machine: Machine, n_chains: int, sampler: str = "auto") -> None:
        self.chains = open_chains(machine, n_chains, visible_first=True, coarse=True)
        self.stirrer = Stirrer(self.chains, sampler)

    def tensors(self) -> dict[str, Tensor]:
        own = {f"chains{k}": state for k, state in enumerate(self.chains.states)}
        return own | self.stirrer.tensors()

    def is_routine(self, key: int, n_sweeps: int) -> bool:
        return not self.stirrer.is_due(key, n_sweeps)

    def __call__(
        self, machine: Machine, data: list[Tensor], drive: Tensor | None, key: int, n_sweeps: int
    ) -> list[Tensor]:
        chains = self.chains
        if drive is not None and (totals := machine.layers[VISIBLE].totals) is not None:
            rows = bags.deal(totals, len(chains.states[HIDDEN]))
            chains.load(machine.with_totals(totals[rows]))
            if totals.shape[1] == 1 and bags.is_due(key, n_sweeps):
                bags.scout(chains, machine, drive[rows], key)
        else:
            chains.load(machine)
            if self.stirrer.is_due(key, n_sweeps):
                self.stirrer(data, key, n_sweeps)
        return _swept(chains, key, n_sweeps)


@final
class Reweighted:
    """MCMC maximum likelihood (Geyer 1991): one sample serves many updates, by importance weights.

    It is drawn again when half of it no longer counts, or before the model can learn its noise.
    """

    def __init__(self, machine: Machine, n_chains: int, sampler: str = "auto") -> None:
        self._source = Persistent(machine, n_chains, sampler)
        self._drawn_at = wide(machine.layers[VISIBLE].bias.new_zeros(n_chains))
        self._age = torch.tensor([_LONGEST_USE])

    def tensors(self) -> dict[str, Tensor]:
        return self._source.tensors() | {"drawn_at": self._drawn_at, "age": self._age}

    def is_routine(self, key: int, n_sweeps: int) -> bool:
        return False

    def __call__(
        self, machine: Machine, data: list[Tensor], drive: Tensor | None, key: int, n_sweeps: int
    ) -> list[Tensor]:
        visible = self._source.chains.states[VISIBLE]
        shares = (machine.log_weight([visible, None][: len(data)]) - self._drawn_at).softmax(0)
        if self._age >= _LONGEST_USE or shares.square().sum() * len(shares) > 1 / _LEAST_ESS:
            self._source(machine, data, drive, key, 2 * n_sweeps)
            self._drawn_at.copy_(machine.log_weight([visible, None][: len(data)]))
            self._age.zero_()
        else:
            generator = generator_on(visible.device, derive(key, "resample"))
            marks = torch.arange(len(shares)).to(shares) + shares.new_empty(1).uniform_(
                generator=generator
            )
            chosen = torch.searchsorted(shares.cumsum(0), marks / len(shares))
            visible = visible[chosen.clamp(max=len(shares) - 1)]
        self._age += 1
        return [visible, *(machine.mean(HIDDEN, [visible, None]) for _ in data[1:])]
