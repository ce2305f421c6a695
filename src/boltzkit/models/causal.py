"""A causal sequence model: an RBM for each frame, whose biases its histories give (thesis 4.1)."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from boltzkit.inference import conditional
from boltzkit.inference.conditional import USUAL, Filling
from boltzkit.kernels.gpu.replay import has_gaps
from boltzkit.machine import Machine
from boltzkit.models.histories import MEAN, Biases, History, Stretch
from boltzkit.models.parameters import Parameters, Spec
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, Named, Restricted
from boltzkit.models.trend import Trend
from boltzkit.units.whitening import Whitening

# A state for each history, and then the trend's.
State = list[Tensor]


@dataclass(frozen=True)
class Causal:
    frame: Restricted
    n_inputs: int
    histories: tuple[History, ...]

    @property
    def trend(self) -> Trend | None:
        order = self.frame.n_stages - 1
        return Trend(order, self.frame.n_reals) if order else None

    def specs(self) -> dict[str, Spec]:
        frame, specs = self.frame, self.frame.specs()
        for history in self.histories:
            specs |= history.specs(frame.n_visible, frame.n_hidden, self.n_inputs)
        specs |= self.trend.specs(self.n_inputs) if self.trend else {}
        return specs | {MEAN: Spec((1, frame.n_visible), rate=0)}

    def constrain(self, parameters: Parameters) -> None:
        """The trend is the only link between real values, so generated ones cannot run away."""
        self.frame.constrain(parameters)
        reals = self.frame.reals
        if self.trend and "past_visible_visible" in parameters.specs:
            parameters["past_visible_visible"][:, reals, reals] = 0
        if self.trend and "past_visible_itself" in parameters.specs:
            parameters["past_visible_itself"][:, reals] = 0


class Filter:
    """A causal model with its parameters, which takes sequences forward from a state."""

    def __init__(self, model: Causal, parameters: Named) -> None:
        self.model, self.parameters, self._trend = model, parameters, model.trend
        self._static = model.frame.machine(parameters)
        self._biases: Biases = parameters[VISIBLE_BIAS], parameters[HIDDEN_BIAS]

    def _machine(self, biases: Biases, whitening: Whitening | None) -> Machine:
        parts = zip(self._static.layers, biases, strict=True)
        layers = tuple(replace(layer, bias=bias) for layer, bias in parts)
        return Machine(layers, self._static.couplings, whitening)

    def start(self, n_sequences: int) -> State:
        parts = [*self.model.histories, self._trend]
        return [p.start(self.parameters).detach().repeat(n_sequences, 1) for p in parts if p]

    def next_machine(self, state: State, inputs: Tensor) -> Machine:
        """The machine of each sequence's next frame, which has these known inputs."""
        biases, whitening = self._biases, self._static.whitening
        for history, own in zip(self.model.histories, state, strict=False):
            biases = history.step(self.parameters, own, inputs, biases)
        if self._trend and whitening:
            whitening = self._trend.shift(self.parameters, whitening, state[-1], inputs)
        return self._machine(biases, whitening)

    def advance(self, state: State, frame: Tensor, inputs: Tensor, hidden: Tensor) -> State:
        stretch = Stretch(frame[:, None], inputs[:, None])
        parts = zip(self.model.histories, state, strict=False)
        after = [history.advance(self.parameters, own, stretch, hidden) for history, own in parts]
        if self._trend:
            after.append(
                self._trend.states(state[-1], frame[:, None, self.model.frame.reals])[:, 1]
            )
        return after

    def unroll(self, state: State, stretch: Stretch) -> tuple[Machine, State]:
        """A machine with a row for each whole frame, sequence by sequence, and the last state."""
        biases, whitening, after, last = self._biases, self._static.whitening, [], []
        if self._trend and whitening:
            states = self._trend.states(state[-1], stretch.frames[:, :, whitening.columns])
            known = states[:, :-1].flatten(0, 1), stretch.inputs.flatten(0, 1)
            whitening, last = self._trend.shift(self.parameters, whitening, *known), [states[:, -1]]
        frames = stretch.frames.flatten(0, 1)
        stretch = stretch._replace(visible=whitening.encode(frames) if whitening else frames)
        for history, own in zip(self.model.histories, state, strict=False):
            biases, own = history.unroll(self.parameters, own, stretch, biases)
            after.append(own)
        return self._machine(biases, whitening), after + last

    @torch.no_grad()
    def fill(self, state: State, stretch: Stretch, key: int, how: Filling = USUAL) -> Tensor:
        """The frames with each gap set to its mean, given the past and the rest of its frame."""
        frames, inputs = stretch[:2]
        if not has_gaps(frames):
            return frames
        times = frames.sum((0, 2)).isnan().nonzero()[:, 0].tolist()
        frames, done = frames.clone(), 0
        for time in times:
            if time > done:
                _, state = self.unroll(state, Stretch(frames[:, done:time], inputs[:, done:time]))
            machine, done = self.next_machine(state, inputs[:, time]), time
            frames[:, time] = conditional.fill(machine, frames[:, time], key, how=how)
        return frames
