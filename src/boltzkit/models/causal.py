"""A causal sequence model: an RBM for each frame, whose biases its histories give (thesis 4.1)."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from boltzkit.inference import conditional
from boltzkit.machine import Machine
from boltzkit.models import rbm
from boltzkit.models.histories import MEAN, Biases, History, Named, Stretch
from boltzkit.models.parameters import Spec

# A state for each history.
State = list[Tensor]


@dataclass(frozen=True)
class Causal:
    n_visible: int
    n_hidden: int
    n_inputs: int
    histories: tuple[History, ...]

    def specs(self) -> dict[str, Spec]:
        specs = rbm.rbm_specs(self.n_visible, self.n_hidden)
        for history in self.histories:
            specs |= history.specs(self.n_visible, self.n_hidden, self.n_inputs)
        return specs | {MEAN: Spec((1, self.n_visible), rate=0)}


class Filter:
    """A causal model with its parameters, which takes sequences forward from a state."""

    def __init__(self, model: Causal, parameters: Named) -> None:
        self.model, self.parameters = model, parameters
        self._static = rbm.machine_of(parameters)
        self._biases: Biases = parameters[rbm.VISIBLE_BIAS], parameters[rbm.HIDDEN_BIAS]

    def _machine(self, biases: Biases) -> Machine:
        parts = zip(self._static.layers, biases, strict=True)
        return Machine(tuple(replace(layer, bias=b) for layer, b in parts), self._static.couplings)

    def start(self, n_sequences: int) -> State:
        starts = (history.start(self.parameters) for history in self.model.histories)
        return [start.detach().repeat(n_sequences, 1) for start in starts]

    def next_machine(self, state: State, inputs: Tensor) -> Machine:
        """The machine of each sequence's next frame, which has these known inputs."""
        biases = self._biases
        for history, own in zip(self.model.histories, state, strict=True):
            biases = history.step(self.parameters, own, inputs, biases)
        return self._machine(biases)

    def advance(self, state: State, frame: Tensor, inputs: Tensor, hidden: Tensor) -> State:
        stretch = Stretch(frame[:, None], inputs[:, None])
        parts = zip(self.model.histories, state, strict=True)
        return [history.advance(self.parameters, own, stretch, hidden) for history, own in parts]

    def unroll(self, state: State, stretch: Stretch) -> tuple[Machine, State]:
        """A machine with a row for each whole frame, sequence by sequence, and the last state."""
        biases, after = self._biases, []
        for history, own in zip(self.model.histories, state, strict=True):
            biases, own = history.unroll(self.parameters, own, stretch, biases)
            after.append(own)
        return self._machine(biases), after

    @torch.no_grad()
    def fill(self, state: State, stretch: Stretch, key: int, n_sweeps: int = 100) -> Tensor:
        """The frames with each gap set to its mean, given the past and the rest of its frame."""
        frames, inputs, _ = stretch
        times = frames.sum((0, 2)).isnan().nonzero()[:, 0].tolist()
        frames, done = frames.clone() if times else frames, 0
        for time in times:
            if time > done:
                _, state = self.unroll(state, Stretch(frames[:, done:time], inputs[:, done:time]))
            machine, done = self.next_machine(state, inputs[:, time]), time
            frames[:, time] = conditional.fill(machine, frames[:, time], key, n_sweeps=n_sweeps)
        return frames
