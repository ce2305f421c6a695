"""Histories: what a causal model keeps of the past, and how that shifts a frame's biases."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import torch
from torch import Tensor

from boltzkit.kernels.tensors import product
from boltzkit.models import recurrence
from boltzkit.models.parameters import Spec
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS, Named
from boltzkit.units import Units

Biases = tuple[Tensor, Tensor]
# The training frames' mean, which stands in for frames before the first. It is not trained.
MEAN = "mean"


class Stretch(NamedTuple):
    """Frames and their known inputs, as (sequence, time, column). Training gives a generator.

    `visible` has the frames as visible states, a row for each.
    """

    frames: Tensor
    inputs: Tensor
    generator: torch.Generator | None = None
    visible: Tensor | None = None


class History(ABC):
    """A state is a matrix with a row for each sequence. It shifts the biases."""

    @abstractmethod
    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]: ...

    @abstractmethod
    def start(self, parameters: Named) -> Tensor:
        """The state before the first frame, as one row."""

    @abstractmethod
    def unroll(
        self, parameters: Named, state: Tensor, stretch: Stretch, biases: Biases
    ) -> tuple[Biases, Tensor]:
        """`biases` shifted for each frame, sequence by sequence, and the state after the last."""

    @abstractmethod
    def step(self, parameters: Named, state: Tensor, inputs: Tensor, biases: Biases) -> Biases:
        """`biases` shifted for the next frame, which has these known inputs."""

    @abstractmethod
    def advance(self, parameters: Named, state: Tensor, stretch: Stretch, hidden: Tensor) -> Tensor:
        """The state after one frame, whose hidden units were `hidden`."""


def _readers(
    name: str, n_features: int, n_visible: int, n_hidden: int, **options: Any
) -> dict[str, Spec]:
    return {
        f"{name}_visible": Spec((n_features, n_visible), **options),
        f"{name}_hidden": Spec((n_features, n_hidden), **options),
    }


def _read(name: str, parameters: Named, features: Tensor, biases: Biases) -> Biases:
    """Add a linear function of `features` to each bias that has weights under this name."""
    visible, hidden = (
        product(features.flatten(0, -2), parameters[key].flatten(0, -2), bias)
        if key in parameters
        else bias
        for key, bias in zip((f"{name}_visible", f"{name}_hidden"), biases, strict=True)
    )
    return visible, hidden


def _drop(features: Tensor, share: float, generator: torch.Generator | None) -> Tensor:
    if generator is None or share == 0:
        return features
    return features * torch.empty_like(features).uniform_(generator=generator).ge_(share).div_(
        1 - share
    )


def _slide(state: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
    """The window that each of the `new` frames meets, oldest frame first, and the last window."""
    width, joined = state.shape[1], torch.cat([state, new.flatten(1)], 1)
    windows = joined.unfold(1, width, new.shape[2])
    return windows[:, :-1], windows[:, -1]


def _push(state: Tensor, frame: Tensor) -> Tensor:
    """`_slide` for one frame."""
    return torch.cat([state[:, frame.shape[1] :], frame], 1)


@final
@dataclass(frozen=True)
class Start(History):
    """A learned bias for each of the first frames, in place of the lags that they lack (4.1)."""

    order: int

    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]:
        return _readers("start", self.order, n_visible, n_hidden, decays=True, rate=10)

    def start(self, parameters: Named) -> Tensor:
        return torch.nn.functional.pad(parameters[MEAN].new_ones(1, 1), (self.order - 1, 0))

    def unroll(
        self, parameters: Named, state: Tensor, stretch: Stretch, biases: Biases
    ) -> tuple[Biases, Tensor]:
        marks, state = _slide(state, state.new_zeros(*stretch.frames.shape[:2], 1))
        return _read("start", parameters, marks, biases), state

    def step(self, parameters: Named, state: Tensor, inputs: Tensor, biases: Biases) -> Biases:
        # Past the start there is nothing to add, but several sequences still need a row each.
        if len(state) == 1 and not state.any():
            return biases
        return _read("start", parameters, state, biases)

    def advance(self, parameters: Named, state: Tensor, stretch: Stretch, hidden: Tensor) -> Tensor:
        return _push(state, state.new_zeros(len(state), 1))


@final
@dataclass(frozen=True)
class Inputs(History):
    """The known inputs of the frame itself, which need no state."""

    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]:
        return _readers("inputs", n_inputs, n_visible, n_hidden, rate=3)

    def start(self, parameters: Named) -> Tensor:
        return parameters[MEAN].new_zeros(1, 1)

    def unroll(
        self, parameters: Named, state: Tensor, stretch: Stretch, biases: Biases
    ) -> tuple[Biases, Tensor]:
        return _read("inputs", parameters, stretch.inputs, biases), state

    def step(self, parameters: Named, state: Tensor, inputs: Tensor, biases: Biases) -> Biases:
        return _read("inputs", parameters, inputs, biases)

    def advance(self, parameters: Named, state: Tensor, stretch: Stretch, hidden: Tensor) -> Tensor:
        return state


@final
@dataclass(frozen=True)
class VisibleLags(History):
    """The last frames, linked to all visible units, to all hidden ones, or each value to itself."""

    order: int
    to_visible: bool = False
    to_hidden: bool = False
    to_itself: bool = False

    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]:
        specs, lags = {}, (self.order, n_visible)
        if self.to_visible:
            links = VISIBLE_BIAS, VISIBLE_BIAS
            specs["past_visible_visible"] = Spec((*lags, n_visible), True, links, directed=True)
        if self.to_hidden:
            links = VISIBLE_BIAS, HIDDEN_BIAS
            specs["past_visible_hidden"] = Spec((*lags, n_hidden), True, links, directed=True)
        if self.to_itself:
            specs["past_visible_itself"] = Spec(lags, rate=5)
        return specs

    def start(self, parameters: Named) -> Tensor:
        return parameters[MEAN].repeat(1, self.order)

    def unroll(
        self, parameters: Named, state: Tensor, stretch: Stretch, biases: Biases
    ) -> tuple[Biases, Tensor]:
        windows, state = _slide(state, stretch.frames)
        return self.step(parameters, windows.flatten(0, 1), stretch.inputs, biases), state

    def step(self, parameters: Named, state: Tensor, inputs: Tensor, biases: Biases) -> Biases:
        visible, hidden = _read("past_visible", parameters, state, biases)
        if self.to_itself:
            lags = state.chunk(self.order, 1)
            for frames, weights in zip(lags, parameters["past_visible_itself"], strict=True):
                visible = torch.addcmul(visible, frames, weights)
        return visible, hidden

    def advance(self, parameters: Named, state: Tensor, stretch: Stretch, hidden: Tensor) -> Tensor:
        return _push(state, stretch.frames[:, 0])


@final
@dataclass(frozen=True)
class HiddenLags(History):
    """The last filtered hidden means (4.6). It must come last, for it needs the whole field."""

    order: int
    units: Units
    through_time: bool = True
    dropout: float = 0.0

    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]:
        shape, links = (self.order, n_hidden, n_hidden), (HIDDEN_BIAS, HIDDEN_BIAS)
        return {"past_hidden_hidden": Spec(shape, True, links, directed=True)}

    def start(self, parameters: Named) -> Tensor:
        return torch.zeros_like(parameters[HIDDEN_BIAS]).repeat(1, self.order)

    def unroll(
        self, parameters: Named, state: Tensor, stretch: Stretch, biases: Biases
    ) -> tuple[Biases, Tensor]:
        def cell(drive: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
            means = self.units.mean(drive + recurrent)
            return _push(state, means if self.through_time else means.detach())

        visible, hidden = biases
        assert stretch.visible is not None
        drives = product(stretch.visible, parameters[WEIGHTS], hidden)
        weights = parameters["past_hidden_hidden"].flatten(0, 1)
        trace = recurrence.recur(cell, drives.unflatten(0, (len(state), -1)), weights, state)
        if self.dropout and stretch.generator is not None:
            past = _drop(torch.stack(trace.read, 1), self.dropout, stretch.generator)
            return _read("past_hidden", parameters, past, biases), trace.last_state
        return (visible, hidden + torch.stack(trace.recurrent, 1).flatten(0, 1)), trace.last_state

    def step(self, parameters: Named, state: Tensor, inputs: Tensor, biases: Biases) -> Biases:
        # Added as `unroll` adds it, so that a stream gets the same bits as a batch.
        visible, hidden = biases
        return visible, hidden + product(state, parameters["past_hidden_hidden"].flatten(0, 1))

    def advance(self, parameters: Named, state: Tensor, stretch: Stretch, hidden: Tensor) -> Tensor:
        return _push(state, hidden)


@final
@dataclass(frozen=True)
class Recurrent(History):
    """A GRU or an LSTM over the frames and inputs, with dropout on its output."""

    cell: str
    size: int
    dropout: float = 0.0

    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]:
        n_gates, spread = self.size * (3 if self.cell == "gru" else 4), self.size**-0.5 / 2
        return _readers("recurrent", self.size, n_visible, n_hidden, decays=True, spread=0.01) | {
            "cell_input": Spec((n_visible + n_inputs, n_gates), spread=spread),
            "cell_state": Spec((self.size, n_gates), spread=spread),
            "cell_bias": Spec((1, n_gates)),
        }

    def start(self, parameters: Named) -> Tensor:
        return parameters[MEAN].new_zeros(1, self.size * (1 if self.cell == "gru" else 2))

    def _trace(self, parameters: Named, state: Tensor, stretch: Stretch) -> recurrence.Trace:
        frames, inputs = stretch[:2]
        seen = torch.cat([frames, inputs], 2) if inputs.shape[2] else frames
        drives = product(seen.flatten(0, 1), parameters["cell_input"], parameters["cell_bias"])
        cell = recurrence.gru if self.cell == "gru" else recurrence.lstm
        return recurrence.recur(
            cell, drives.unflatten(0, (len(state), -1)), parameters["cell_state"], state
        )

    def unroll(
        self, parameters: Named, state: Tensor, stretch: Stretch, biases: Biases
    ) -> tuple[Biases, Tensor]:
        trace = self._trace(parameters, state, stretch)
        outputs = _drop(torch.stack(trace.read, 1), self.dropout, stretch.generator)
        return _read("recurrent", parameters, outputs, biases), trace.last_state

    def step(self, parameters: Named, state: Tensor, inputs: Tensor, biases: Biases) -> Biases:
        return _read("recurrent", parameters, state[:, : self.size], biases)

    def advance(self, parameters: Named, state: Tensor, stretch: Stretch, hidden: Tensor) -> Tensor:
        return self._trace(parameters, state, stretch).last_state
