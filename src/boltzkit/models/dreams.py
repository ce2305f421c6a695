"""Sampling a stack from the top down."""

from dataclasses import dataclass

import torch
from torch import Tensor

from boltzkit.inference import laws, sampling
from boltzkit.inference.keys import derive, generator_on
from boltzkit.machine import Machine
from boltzkit.models import prediction
from boltzkit.models.levels import CausalLevel, Level
from boltzkit.models.stack import Path, Stack
from boltzkit.units import Bernoulli

_SWEEPS_A_FRAME = 0.05


@dataclass(frozen=True)
class Drawing:
    """Draws for `Stack.descend`. `totals` are the sizes of bags, as (sequence, time)."""

    generator: torch.Generator
    n_sweeps: int
    totals: Tensor | None = None
    as_mean: bool = False

    def __call__(self, law: Machine, times: slice) -> Tensor:
        law = law if self.totals is None else law.with_totals(self.totals[:, times])
        return law.decode(laws.draw(law, self.generator, self.n_sweeps, self.as_mean))

    def bits(self, field: Tensor) -> Tensor:
        """For `Stack.ascend`."""
        return Bernoulli().sample(field, self.generator)


def sample_top(top: Level, n_sequences: int, n_frames: int, key: int, n_steps: int) -> Tensor:
    """The layer below a top over time. A causal one takes a twentieth of the steps a frame."""
    if isinstance(top, CausalLevel):
        steps = prediction.generate(
            top.filter(), top.start(n_sequences), top.known(n_sequences, n_frames), key,
            max(1, int(n_steps * _SWEEPS_A_FRAME)), is_grey=False,
        )  # fmt: skip
        return torch.stack(list(steps), 1)
    machine = top.machine(torch.empty(0, n_frames))
    states = sampling.sample_unweighted(machine, n_sequences, key, n_steps, as_means=False)
    return states.view(n_sequences, n_frames, -1)


def descend(
    stack: Stack, highest: Tensor, n_frames: int, key: int, n_sweeps: int,
    totals: Tensor | None = None, as_mean: bool = False,
) -> Path:  # fmt: skip
    """From a state of the layer below the top. `as_mean` makes the data a mean, for grey levels."""
    generator = generator_on(highest.device, derive(key, "descend"))
    draws = Drawing(generator, n_sweeps), Drawing(generator, n_sweeps, totals, as_mean)
    return stack.descend(highest, len(stack.levels) - 1, n_frames, *draws)
