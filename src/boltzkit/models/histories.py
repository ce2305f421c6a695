"""Histories: what a causal model keeps of the past, and how that shifts a frame's biases."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import torch
from torch import Tensor

from boltzkit.kernels.tensors import product
from boltzkit.models import recurrence
from boltzkit.models.parameters import Spec
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS

Named = Mapping[str, Tensor]
Biases = tuple[Tensor, Tensor]
# The training frames' mean, which stands in for frames before the first. It is not trained.
MEAN = "mean"


class Stretch(NamedTuple):
    """Frames and their known inputs, as (sequence, time, column). Training gives a generator."""

    frames: Tensor
    inputs: Tensor
    generator: torch.Generator | None = None


class History(ABC):
    """A state is a matrix with a row for each sequence. Features of it shift the biases."""

    name: str

    @abstractmethod
    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]: ...

    @abstractmethod
    def start(self, parameters: Named) -> Tensor:
        """The state before the first frame, as one row."""

    @abstractmethod
    def trace(
        self, parameters: Named, state: Tensor, stretch: Stretch, hidden_bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The features that each frame meets, and the state after the last frame.

        `hidden_bias` is what the histories before this one have made of the hidden bias.
        """

    def features(self, state: Tensor, inputs: Tensor) -> Tensor:
        """The features that the next frame meets."""
        return state

    def advance(self, parameters: Named, state: Tensor, stretch: Stretch, hidden: Tensor) -> Tensor:
        """The state after one frame, whose hidden units were `hidden`."""
        return self.trace(parameters, state, stretch, hidden)[1]

    def shift(self, parameters: Named, features: Tensor, biases: Biases) -> Biases:
        visible, hidden = (
            product(features, parameters[name].flatten(0, -2), bias) if name in parameters else bias
            for name, bias in zip(
                (f"{self.name}_visible", f"{self.name}_hidden"), biases, strict=True
            )
        )
        return visible, hidden

    def _readers(
        self, n_features: int, n_visible: int, n_hidden: int, **options: Any
    ) -> dict[str, Spec]:
        sizes = {"visible": n_visible, "hidden": n_hidden}
        return {f"{self.name}_{k}": Spec((n_features, n), **options) for k, n in sizes.items()}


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


@final
@dataclass(frozen=True)
class Start(History):
    """A learned bias for each of the first frames, in place of the lags that they lack (4.1)."""

    order: int
    name = "start"

    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]:
        return self._readers(self.order, n_visible, n_hidden, rate=10)

    def start(self, parameters: Named) -> Tensor:
        return torch.eye(self.order)[-1:].to(parameters[MEAN])

    def trace(
        self, parameters: Named, state: Tensor, stretch: Stretch, hidden_bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        return _slide(state, state.new_zeros(*stretch.frames.shape[:2], 1))


@final
@dataclass(frozen=True)
class Inputs(History):
    """The known inputs of the frame itself."""

    name = "inputs"

    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]:
        return self._readers(n_inputs, n_visible, n_hidden, rate=3)

    def start(self, parameters: Named) -> Tensor:
        return parameters[MEAN].new_zeros(1, 1)

    def trace(
        self, parameters: Named, state: Tensor, stretch: Stretch, hidden_bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        return stretch.inputs, state

    def features(self, state: Tensor, inputs: Tensor) -> Tensor:
        return inputs


@final
@dataclass(frozen=True)
class VisibleLags(History):
    """The last frames, linked to all visible units, to all hidden ones, or each value to itself."""

    order: int
    to_visible: bool = False
    to_hidden: bool = False
    to_itself: bool = False
    name = "past_visible"

    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]:
        specs, lags = {}, (self.order, n_visible)
        if self.to_visible:
            links = VISIBLE_BIAS, VISIBLE_BIAS
            specs[f"{self.name}_visible"] = Spec((*lags, n_visible), True, links, directed=True)
        if self.to_hidden:
            links = VISIBLE_BIAS, HIDDEN_BIAS
            specs[f"{self.name}_hidden"] = Spec((*lags, n_hidden), True, links, directed=True)
        if self.to_itself:
            specs[f"{self.name}_itself"] = Spec(lags, rate=5)
        return specs

    def start(self, parameters: Named) -> Tensor:
        return parameters[MEAN].repeat(1, self.order)

    def trace(
        self, parameters: Named, state: Tensor, stretch: Stretch, hidden_bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        return _slide(state, stretch.frames)

    def shift(self, parameters: Named, features: Tensor, biases: Biases) -> Biases:
        visible, hidden = super().shift(parameters, features, biases)
        if self.to_itself:
            lags = features.chunk(self.order, 1)
            for frames, weights in zip(lags, parameters[f"{self.name}_itself"], strict=True):
                visible = torch.addcmul(visible, frames, weights)
        return visible, hidden


@final
@dataclass(frozen=True)
class HiddenLags(History):
    """The last filtered hidden means (4.6). It must come last, for it needs the whole field."""

    order: int
    through_time: bool = True
    dropout: float = 0.0
    name = "past_hidden"

    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]:
        shape, links = (self.order, n_hidden, n_hidden), (HIDDEN_BIAS, HIDDEN_BIAS)
        return {f"{self.name}_hidden": Spec(shape, True, links, directed=True)}

    def start(self, parameters: Named) -> Tensor:
        return torch.zeros_like(parameters[HIDDEN_BIAS]).repeat(1, self.order)

    def _push(self, state: Tensor, hidden: Tensor) -> Tensor:
        return hidden if self.order == 1 else torch.cat([state[:, hidden.shape[1] :], hidden], 1)

    def trace(
        self, parameters: Named, state: Tensor, stretch: Stretch, hidden_bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        def cell(drive: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
            return self._push(state, torch.sigmoid(drive + recurrent))

        with torch.set_grad_enabled(self.through_time and torch.is_grad_enabled()):
            drives = product(stretch.frames.flatten(0, 1), parameters[WEIGHTS], hidden_bias)
            weights = parameters[f"{self.name}_hidden"].flatten(0, 1)
            past, state = recurrence.recur(
                cell, drives.unflatten(0, (len(state), -1)), weights, state
            )
        return _drop(past, self.dropout, stretch.generator), state

    def advance(self, parameters: Named, state: Tensor, stretch: Stretch, hidden: Tensor) -> Tensor:
        return self._push(state, hidden)


@final
@dataclass(frozen=True)
class Recurrent(History):
    """A GRU or an LSTM over the frames and inputs, with dropout on its output."""

    cell: str
    size: int
    dropout: float = 0.0
    name = "recurrent"

    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]:
        n_gates, spread = self.size * (3 if self.cell == "gru" else 4), self.size**-0.5 / 2
        return self._readers(self.size, n_visible, n_hidden, decays=True, spread=0.01) | {
            "cell_input": Spec((n_visible + n_inputs, n_gates), spread=spread),
            "cell_state": Spec((self.size, n_gates), spread=spread),
            "cell_bias": Spec((1, n_gates)),
        }

    def start(self, parameters: Named) -> Tensor:
        return parameters[MEAN].new_zeros(1, self.size * (1 if self.cell == "gru" else 2))

    def trace(
        self, parameters: Named, state: Tensor, stretch: Stretch, hidden_bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        frames, inputs, generator = stretch
        seen = torch.cat([frames, inputs], 2) if inputs.shape[2] else frames
        drives = product(seen.flatten(0, 1), parameters["cell_input"], parameters["cell_bias"])
        cell = recurrence.gru if self.cell == "gru" else recurrence.lstm
        drives = drives.unflatten(0, (len(state), -1))
        outputs, state = recurrence.recur(cell, drives, parameters["cell_state"], state)
        return _drop(outputs, self.dropout, generator), state

    def features(self, state: Tensor, inputs: Tensor) -> Tensor:
        return state[:, : self.size]
