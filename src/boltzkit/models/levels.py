"""One level of a stack: a model that joins the layer below it to the layer above.

Its weights generate the layer below. Recognition has a copy of its own, and also takes all that
feeds the hidden units alone. States have the shape (sequence, time, unit); a row is one frame.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self, final

import torch
from torch import Tensor

from boltzkit.kernels.tensors import product
from boltzkit.machine import HIDDEN, VISIBLE, Layer, Machine
from boltzkit.models.causal import Causal, Filter, State
from boltzkit.models.histories import Stretch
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
    bias = machine.field(VISIBLE, [None, as_rows(above, machine, HIDDEN)])
    lateral = tuple(coupling for coupling in machine.couplings if coupling.upper == VISIBLE)
    return Machine((replace(machine.layers[VISIBLE], bias=bias),), lateral, machine.whitening)


@dataclass(frozen=True)
class Level:
    """`number` goes after the names of its parameters among those of the whole stack."""

    model: Model
    parameters: Named
    number: int

    def _parameters(self, side: int | None) -> Named:
        """The hidden side's are recognition's."""
        own = self.parameters
        if side != HIDDEN:
            return own
        own = {**own, WEIGHTS: own.get(RECOGNITION, own[WEIGHTS])}
        return own | ({LOG_SCALE: own[LOG_SCALE].detach()} if LOG_SCALE in own else {})

    def machine(self, below: Tensor, side: int | None = None) -> Machine:
        """Both layers, for frames whose past, or whose number, is as in `below`.

        With a `side`, only that layer's field need be right.
        """
        if isinstance(self.model, Windowed):
            model = replace(self.model, lateral_order=0) if side == HIDDEN else self.model
            return model.machine(self._parameters(side), below.shape[1])
        return frame_of(self.model).machine(self._parameters(side))

    def generator(self, above: Tensor, below: Tensor) -> Machine:
        return law_below(self.machine(below, VISIBLE), above)

    def guess(self, below: Tensor) -> Tensor:
        """Recognition's fields for the layer above, whose units it takes to be independent."""
        machine = self.machine(below, HIDDEN)
        fields = machine.drive(as_rows(below, machine))
        return fields.view(len(below), -1, frame_of(self.model).n_hidden)

    def features(self, below: Tensor) -> Tensor:
        """Recognition's means."""
        return torch.sigmoid(self.guess(below))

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
    # Copies for other sequences share these, so other parameters need a level of their own.
    _filters: dict[int | None, Filter] = field(default_factory=dict)

    def filter(self, side: int | None = None) -> Filter:
        if side not in self._filters:
            self._filters[side] = Filter(self.model, self._parameters(side), side)
        return self._filters[side]

    def start(self, n_sequences: int) -> State:
        return self.state or self.filter(HIDDEN).start(n_sequences)

    def known(self, n_sequences: int, n_frames: int) -> Tensor:
        if self.inputs is None:
            return self.parameters[WEIGHTS].new_zeros(n_sequences, n_frames, 0)
        return self.inputs[:, :n_frames]

    def _stretch(self, below: Tensor) -> Stretch:
        return Stretch(below, self.known(*below.shape[:2]))

    def machine(self, below: Tensor, side: int | None = None) -> Machine:
        return self.filter(side).unroll(self.start(len(below)), self._stretch(below))[0]

    def next_machine(self, n_sequences: int, side: int | None = None) -> Machine:
        known = self.known(n_sequences, 1)[:, 0]
        return self.filter(side).next_machine(self.start(n_sequences), known)

    def descend(self, above: Tensor, n_frames: int, draw: Draw) -> Tensor:
        model, state, frames = self.filter(VISIBLE), self.start(len(above)), []
        drives = product(above.flatten(0, 1), self.parameters[WEIGHTS].T)
        steps = self.known(len(above), n_frames), drives.unflatten(0, (len(above), -1))
        for time, (known, drive) in enumerate(zip(*(s.unbind(1) for s in steps), strict=True)):
            machine = model.next_machine(state, known)
            layer = Layer(self.model.frame.visible, machine.layers[VISIBLE].bias + drive)
            frames.append(draw(Machine((layer,), (), machine.whitening), slice(time, time + 1)))
            state = model.advance(state, frames[-1], known, None)
        return torch.stack(frames, 1)

    def features(self, below: Tensor) -> Tensor:
        return self.follow(below)[1]

    def follow(self, below: Tensor) -> tuple[Self, Tensor]:
        """The level, ready for the frames after these, and recognition's means above them."""
        means, state = self.filter(HIDDEN).features(self.start(len(below)), self._stretch(below))
        inputs = None if self.inputs is None else self.inputs[:, below.shape[1] :]
        return replace(self, inputs=inputs, state=state), means

    def given(self, inputs: Tensor) -> Self:
        return replace(self, inputs=inputs)

    def take(self, rows: Tensor | slice) -> Self:
        inputs = None if self.inputs is None else self.inputs[rows]
        return replace(self, inputs=inputs, state=self.state and [s[rows] for s in self.state])
