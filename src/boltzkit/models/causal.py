"""A causal sequence model: an RBM for each frame, whose biases its histories give (thesis 4.1)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference import conditional
from boltzkit.inference.conditional import USUAL, Filling
from boltzkit.kernels.gpu.replay import has_gaps
from boltzkit.kernels.tensors import is_compiled
from boltzkit.machine import HIDDEN, VISIBLE, Layer, Machine
from boltzkit.models.arrays import Array, as_matrix
from boltzkit.models.histories import MEAN, Arrays, Biases, HiddenLags, History, Stretch
from boltzkit.models.parameters import Parameters, Spec
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS, Named, Restricted
from boltzkit.models.trend import Trend
from boltzkit.units.whitening import Whitening

# A state for each history, and then the trend's.
State = list[Tensor]
# For each side, the endings of the weights that feed only the other.
_UNUSED = ("_hidden",), ("_visible", "_itself")


def _same(tensor: Tensor) -> Tensor:
    return tensor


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


class Traced(NamedTuple):
    """A machine with a row for each frame, sequence by sequence, and the state after the last.

    Then the frames as visible states, and what each history keeps for its gradient.
    """

    machine: Machine
    state: State
    visible: Array
    kept: list[Any]


class Filter:
    """A causal model with its parameters, which takes sequences forward from a state.

    With a `side`, only that layer's biases need be right. `arrays` are views of the parameters,
    where the histories can work on those.
    """

    def __init__(self, model: Causal, parameters: Named, side: int | None = None) -> None:
        self.model, self.parameters, self._trend = model, parameters, model.trend
        self._static, self._histories = model.frame.machine(parameters), model.histories
        last = model.histories[-1]
        if side == VISIBLE and isinstance(last, HiddenLags):
            self._histories, last = model.histories[:-1], model.histories[0]
        self.needs_hidden = isinstance(last, HiddenLags)
        unused = () if side is None else _UNUSED[side]
        self._tensors = {k: v for k, v in parameters.items() if not k.endswith(unused)}
        self.arrays: Any = None
        if is_compiled(parameters[WEIGHTS]) and not (
            isinstance(last, HiddenLags) and last.cell.code is None
        ):
            is_live = parameters[WEIGHTS].requires_grad
            self.arrays = {
                k: (v.detach() if is_live else v).numpy() for k, v in self._tensors.items()
            }

    def _form(self) -> tuple[Any, Callable[[Tensor], Array], Callable[[Array], Tensor]]:
        """The parameters for the histories, and the ways to and from their kind."""
        if self.arrays is None or (
            torch.is_grad_enabled() and self._tensors[WEIGHTS].requires_grad
        ):
            return self._tensors, _same, _same
        return self.arrays, Tensor.numpy, torch.from_numpy

    def _machine(self, biases: Iterable[Tensor], whitening: Whitening | None) -> Machine:
        frame, (visible, hidden) = self.model.frame, biases
        layers = Layer(frame.visible, visible), Layer(frame.hidden, hidden)
        return Machine(layers, self._static.couplings, whitening)

    def start(self, n_sequences: int) -> State:
        parts, (parameters, _, back) = [*self.model.histories, self._trend], self._form()
        return [back(part.start(parameters, n_sequences)).detach() for part in parts if part]

    def next_machine(self, state: State, inputs: Tensor) -> Machine:
        """The machine of each sequence's next frame, which has these known inputs."""
        (parameters, into, back), whitening = self._form(), self._static.whitening
        biases, known = (parameters[VISIBLE_BIAS], parameters[HIDDEN_BIAS]), into(inputs)
        for history, own in zip(self._histories, state, strict=False):
            biases = history.step(parameters, into(own), known, biases)
        if self._trend and whitening:
            whitening = self._trend.shift(parameters, whitening, into(state[-1]), known, back)
        return self._machine(map(back, biases), whitening)

    def advance(self, state: State, frame: Tensor, inputs: Tensor, hidden: Tensor | None) -> State:
        """`hidden` is the frame's hidden units, if the model `needs_hidden`."""
        parameters, into, back = self._form()
        given = into(frame), into(inputs), None if hidden is None else into(hidden)
        parts = zip(self._histories, state, strict=False)
        after = [history.advance(parameters, into(own), *given) for history, own in parts]
        if self._trend:
            after.append(self._trend.advance(into(state[-1]), given[0][:, self.model.frame.reals]))
        return list(map(back, after))

    def observe(self, state: State, machine: Machine, frame: Tensor, inputs: Tensor) -> State:
        """`advance` with the hidden means under the frame's `machine`."""
        return self.advance(
            state, frame, inputs, machine.infer(frame) if self.needs_hidden else None
        )

    def trace(self, state: State, stretch: Stretch) -> Traced:
        (parameters, into, back), whitening = self._form(), self._static.whitening
        frames, inputs, last = into(stretch.frames), into(stretch.inputs), []
        if self._trend and whitening:
            before, end = self._trend.unroll(into(state[-1]), frames[:, :, whitening.columns])
            known = inputs.reshape(len(before), inputs.shape[2])
            whitening, last = self._trend.shift(parameters, whitening, before, known, back), [end]
        visible = as_matrix(frames)
        visible = into(whitening.encode(back(visible))) if whitening else visible
        stretch = Stretch(frames, inputs, stretch.generator, visible)
        biases, after, kept = (parameters[VISIBLE_BIAS], parameters[HIDDEN_BIAS]), [], []
        for history, own in zip(self._histories, state, strict=False):
            biases, own, memory = history.unroll(parameters, into(own), stretch, biases)
            after.append(own)
            kept.append(memory)
        machine = self._machine(map(back, biases), whitening)
        return Traced(machine, list(map(back, after + last)), visible, kept)

    def unroll(self, state: State, stretch: Stretch) -> tuple[Machine, State]:
        return self.trace(state, stretch)[:2]

    def features(self, state: State, stretch: Stretch) -> tuple[Tensor, State]:
        """The hidden means, as (sequence, time, unit), and the last state."""
        machine, state, visible, kept = self.trace(state, stretch)
        if self.needs_hidden and isinstance(visible, np.ndarray):
            means = torch.from_numpy(kept[-1][0].gates)  # The filter has worked them out.
        else:
            means = machine.mean(HIDDEN, [torch.as_tensor(visible), None])
        return means.view(*stretch.frames.shape[:2], -1), state

    def backward(self, kept: list[Any], slopes: Biases, gradient: Arrays) -> Biases:
        """Fill the histories' gradients from the slopes of a trace's biases, and give the rest."""
        for history, own in zip(self._histories[::-1], kept[::-1], strict=True):
            slopes = history.backward(self.arrays, own, slopes, gradient)
        return slopes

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
