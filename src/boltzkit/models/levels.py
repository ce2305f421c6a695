"""One level of a stack: a model that joins the layer below it to the layer above.

Its weights generate the layer below. Recognition has a copy of its own, and also takes all that
feeds the hidden units alone. States have the shape (sequence, time, unit); a row is one frame.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, final

import torch
from torch import Tensor

from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.models.causal import Causal, Filter, State
from boltzkit.models.histories import HiddenLags, Stretch
from boltzkit.models.rbm import LOG_SCALE, WEIGHTS, Named, Restricted
from boltzkit.models.windowed import Windowed

RECOGNITION = "recognition"
Model = Restricted | Windowed | Causal
# Gives data for a law, which is a machine of one layer over some frames of each sequence.
Draw = Callable[[Machine, slice], Tensor]


def frame_of(model: Model) -> Restricted:
    return model if isinstance(model, Restricted) else model.frame


def count_above(model: Model, n_frames: int) -> int:
    return model.n_hidden_frames(n_frames) if isinstance(model, Windowed) else n_frames


def as_rows(states: Tensor, machine: Machine, layer: int = VISIBLE) -> Tensor:
    """A row is a frame under a causal model, and a whole sequence under any other."""
    return states.reshape(-1, machine.layers[layer].size)


def law_below(machine: Machine, above: Tensor) -> Machine:
    """The visible layer of `machine` alone, given its hidden one."""
    field = machine.field(VISIBLE, [None, as_rows(above, machine, HIDDEN)])
    lateral = tuple(coupling for coupling in machine.couplings if coupling.upper == VISIBLE)
    return Machine((replace(machine.layers[VISIBLE], bias=field),), lateral, machine.whitening)


@dataclass(frozen=True)
class Level:
    """`number` goes after the names of its parameters among those of the whole stack."""

    model: Model
    parameters: Named
    number: int

    def _machine(self, parameters: Named, below: Tensor, side: int | None = None) -> Machine:
        """With a `side`, only that layer's field need be right."""
        if isinstance(self.model, Windowed):
            model = replace(self.model, lateral_order=0) if side == HIDDEN else self.model
            return model.machine(parameters, below.shape[1])
        return frame_of(self.model).machine(parameters)

    def _recognition(self) -> Named:
        own = {
            **self.parameters,
            WEIGHTS: self.parameters.get(RECOGNITION, self.parameters[WEIGHTS]),
        }
        return own | ({LOG_SCALE: own[LOG_SCALE].detach()} if LOG_SCALE in own else {})

    def machine(self, below: Tensor, side: int | None = None) -> Machine:
        """Both layers, for frames whose past, or whose number, is as in `below`."""
        return self._machine(self.parameters, below, side)

    def generator(self, above: Tensor, below: Tensor) -> Machine:
        return law_below(self.machine(below, VISIBLE), above)

    def guess(self, below: Tensor) -> Tensor:
        """Recognition's fields for the layer above, whose units it takes to be independent."""
        machine = self._machine(self._recognition(), below, HIDDEN)
        fields = machine.drive(as_rows(below, machine))
        return fields.view(len(below), -1, frame_of(self.model).n_hidden)

    def descend(self, above: Tensor, n_frames: int, draw: Draw) -> Tensor:
        law = self.generator(above, above.new_empty(0, n_frames))
        return draw(law, slice(None)).view(len(above), n_frames, -1)

    def given(self, inputs: Tensor) -> Self:
        """With known inputs, as (sequence, time, input), from the next frame on."""
        return self

    def take(self, rows: Tensor | slice) -> Self:
        """For these of its sequences."""
        return self


@final
@dataclass(frozen=True)
class CausalLevel(Level):
    """It generates as a sigmoid belief net, a frame at a time (thesis 4.4).

    Its sequences go on from `state`, or start where it has none.
    """

    model: Causal
    inputs: Tensor | None = None
    state: State | None = None

    def filter(self, parameters: Named, side: int | None = None) -> Filter:
        model, unused = self.model, () if side is None else (("_hidden", "_visible")[side],)
        if side == VISIBLE:
            histories = tuple(h for h in model.histories if not isinstance(h, HiddenLags))
            model = replace(model, histories=histories)
        return Filter(model, {k: v for k, v in parameters.items() if not k.endswith(unused)})

    def start(self, n_sequences: int) -> State:
        return self.state or self.filter(self.parameters).start(n_sequences)

    def known(self, n_sequences: int, n_frames: int) -> Tensor:
        if self.inputs is None:
            return self.parameters[WEIGHTS].new_zeros(n_sequences, n_frames, 0)
        return self.inputs[:, :n_frames]

    def _unroll(self, parameters: Named, below: Tensor, side: int | None) -> tuple[Machine, State]:
        stretch = Stretch(below, self.known(*below.shape[:2]))
        return self.filter(parameters, side).unroll(self.start(len(below)), stretch)

    def _machine(self, parameters: Named, below: Tensor, side: int | None = None) -> Machine:
        return self._unroll(parameters, below, side)[0]

    def descend(self, above: Tensor, n_frames: int, draw: Draw) -> Tensor:
        model, state = self.filter(self.parameters, VISIBLE), self.start(len(above))
        frames = []
        for time, known in enumerate(self.known(len(above), n_frames).unbind(1)):
            law = law_below(model.next_machine(state, known), above[:, time])
            frames.append(draw(law, slice(time, time + 1)))
            state = model.advance(state, frames[-1], known, above[:, time])
        return torch.stack(frames, 1)

    def after(self, below: Tensor) -> Self:
        """Ready for the frames that follow these."""
        state = self._unroll(self._recognition(), below, HIDDEN)[1]
        inputs = None if self.inputs is None else self.inputs[:, below.shape[1] :]
        return replace(self, inputs=inputs, state=[part.clone() for part in state])

    def given(self, inputs: Tensor) -> Self:
        return replace(self, inputs=inputs)

    def take(self, rows: Tensor | slice) -> Self:
        inputs = None if self.inputs is None else self.inputs[rows]
        return replace(self, inputs=inputs, state=self.state and [s[rows] for s in self.state])
