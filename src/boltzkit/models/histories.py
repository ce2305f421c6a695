"""Histories: what a causal model keeps of the past, and how that shifts a frame's biases.

They work on tensors, under autograd or not, and on arrays, for which `backward` gives the gradient.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, final

import numpy as np
import torch

from boltzkit.models import recurrence
from boltzkit.models.arrays import Array, as_matrix, dropout_mask, join, product, slide, zeros
from boltzkit.models.parameters import Spec
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS
from boltzkit.units import Units

type Arrays = Mapping[str, Array]
# The visible and the hidden biases, or their slopes.
type Biases = tuple[Array, Array]
# The training frames' mean, which stands in for frames before the first. It is not trained.
MEAN = "mean"
_ITSELF, _HIDDEN_LINKS = "past_visible_itself", "past_hidden_hidden"


class Stretch(NamedTuple):
    """Frames and their known inputs, as (sequence, time, column). Training gives a generator.

    `visible` has the frames as visible states, a row for each.
    """

    frames: Array
    inputs: Array
    generator: torch.Generator | None = None
    visible: Array = None


class Unrolled(NamedTuple):
    """Biases for each frame, sequence by sequence; the last state; and what `backward` needs."""

    biases: Biases
    state: Array
    kept: Any


class History(ABC):
    """A state is a matrix with a row for each sequence. It shifts the biases."""

    @abstractmethod
    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]: ...

    @abstractmethod
    def start(self, parameters: Arrays, n_sequences: int) -> Array:
        """The state before the first frame."""

    @abstractmethod
    def unroll(
        self, parameters: Arrays, state: Array, stretch: Stretch, biases: Biases
    ) -> Unrolled: ...

    @abstractmethod
    def backward(self, parameters: Arrays, kept: Any, slopes: Biases, gradient: Arrays) -> Biases:
        """Fill its own part of `gradient`, and give the slopes of the biases that it was given."""

    @abstractmethod
    def step(self, parameters: Arrays, state: Array, inputs: Array, biases: Biases) -> Biases:
        """`biases` shifted for the next frame, which has these known inputs."""

    @abstractmethod
    def advance(
        self, parameters: Arrays, state: Array, frame: Array, inputs: Array, hidden: Array
    ) -> Array:
        """The state after one frame, whose hidden units were `hidden`."""


def _readers(
    name: str, n_features: int, n_visible: int, n_hidden: int, **options: Any
) -> dict[str, Spec]:
    return {
        f"{name}_visible": Spec((n_features, n_visible), **options),
        f"{name}_hidden": Spec((n_features, n_hidden), **options),
    }


def _shifted(bias: Array, features: Array, weights: Array) -> Array:
    if weights is None:
        return bias
    # An array that is no view is not a parameter, but was made by an earlier history.
    is_spare = isinstance(bias, np.ndarray) and bias.base is None
    return product(features, as_matrix(weights), bias, bias if is_spare else None)


def _read(name: str, parameters: Arrays, features: Array, biases: Biases) -> Biases:
    """Add a linear function of `features` to each bias that has weights under this name."""
    return (
        _shifted(biases[0], features, parameters.get(f"{name}_visible")),
        _shifted(biases[1], features, parameters.get(f"{name}_hidden")),
    )


def _unread(name: str, features: Array, slopes: Biases, gradient: Arrays) -> Biases:
    for key, slope in zip((f"{name}_visible", f"{name}_hidden"), slopes, strict=True):
        if key in gradient:
            product(features.T, slope, out=as_matrix(gradient[key]))
    return slopes


def _drop(features: Array, share: float, generator: torch.Generator | None) -> tuple[Array, Array]:
    """What is left of the features, and the mask, if there is one."""
    if generator is None or share == 0:
        return features, None
    mask = dropout_mask(features, share, generator)
    return features * mask, mask


def _push(state: Array, frame: Array) -> Array:
    return join([state[:, frame.shape[1] :], frame])


@final
@dataclass(frozen=True)
class Start(History):
    """A learned bias for each of the first frames, in place of the lags that they lack (4.1)."""

    order: int

    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]:
        return _readers("start", self.order, n_visible, n_hidden, decays=True, rate=10)

    def start(self, parameters: Arrays, n_sequences: int) -> Array:
        marks = zeros(parameters[MEAN], n_sequences, self.order)
        marks[:, -1] += 1
        return marks

    def unroll(
        self, parameters: Arrays, state: Array, stretch: Stretch, biases: Biases
    ) -> Unrolled:
        marks, state = slide(state, zeros(state, *stretch.frames.shape[:2]), 1)
        return Unrolled(_read("start", parameters, marks, biases), state, marks)

    def backward(self, parameters: Arrays, kept: Any, slopes: Biases, gradient: Arrays) -> Biases:
        return _unread("start", kept, slopes, gradient)

    def step(self, parameters: Arrays, state: Array, inputs: Array, biases: Biases) -> Biases:
        # Past the start there is nothing to add, but several sequences still need a row each.
        if len(state) == 1 and isinstance(state, np.ndarray) and not np.count_nonzero(state):
            return biases
        return _read("start", parameters, state, biases)

    def advance(
        self, parameters: Arrays, state: Array, frame: Array, inputs: Array, hidden: Array
    ) -> Array:
        return _push(state, zeros(state, len(state), 1))


@final
@dataclass(frozen=True)
class Inputs(History):
    """The known inputs of the frame itself, which need no state."""

    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]:
        return _readers("inputs", n_inputs, n_visible, n_hidden, rate=3)

    def start(self, parameters: Arrays, n_sequences: int) -> Array:
        return zeros(parameters[MEAN], n_sequences, 1)

    def unroll(
        self, parameters: Arrays, state: Array, stretch: Stretch, biases: Biases
    ) -> Unrolled:
        inputs = as_matrix(stretch.inputs)
        return Unrolled(_read("inputs", parameters, inputs, biases), state, inputs)

    def backward(self, parameters: Arrays, kept: Any, slopes: Biases, gradient: Arrays) -> Biases:
        return _unread("inputs", kept, slopes, gradient)

    def step(self, parameters: Arrays, state: Array, inputs: Array, biases: Biases) -> Biases:
        return _read("inputs", parameters, inputs, biases)

    def advance(
        self, parameters: Arrays, state: Array, frame: Array, inputs: Array, hidden: Array
    ) -> Array:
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
            specs[_ITSELF] = Spec(lags, rate=5)
        return specs

    def start(self, parameters: Arrays, n_sequences: int) -> Array:
        return join([parameters[MEAN]] * self.order) + zeros(parameters[MEAN], n_sequences, 1)

    def unroll(
        self, parameters: Arrays, state: Array, stretch: Stretch, biases: Biases
    ) -> Unrolled:
        frames = stretch.frames
        windows, state = slide(state, frames.reshape(len(frames), -1), frames.shape[2])
        return Unrolled(self.step(parameters, windows, None, biases), state, windows)

    def backward(self, parameters: Arrays, kept: Any, slopes: Biases, gradient: Arrays) -> Biases:
        if self.to_itself:
            lags = kept.reshape(len(kept), self.order, -1)
            gradient[_ITSELF][:] = np.einsum("rkv,rv->kv", lags, slopes[0])
        return _unread("past_visible", kept, slopes, gradient)

    def step(self, parameters: Arrays, state: Array, inputs: Array, biases: Biases) -> Biases:
        visible, hidden = _read("past_visible", parameters, state, biases)
        for lag, weights in enumerate(parameters.get(_ITSELF, ())):
            visible = visible + state[:, lag * len(weights) : (lag + 1) * len(weights)] * weights
        return visible, hidden

    def advance(
        self, parameters: Arrays, state: Array, frame: Array, inputs: Array, hidden: Array
    ) -> Array:
        return _push(state, frame)


@final
@dataclass(frozen=True)
class HiddenLags(History):
    """The last filtered hidden means (4.6). It must come last, for it needs the whole field.

    `backward` leaves out the weights of the frame's own RBM, which share its change of slope.
    """

    order: int
    units: Units
    through_time: bool = True
    dropout: float = 0.0

    @cached_property
    def cell(self) -> recurrence.Cell:
        return recurrence.lags(self.units, holds=not self.through_time)

    def specs(self, n_visible: int, n_hidden: int, n_inputs: int) -> dict[str, Spec]:
        shape, links = (self.order, n_hidden, n_hidden), (HIDDEN_BIAS, HIDDEN_BIAS)
        return {_HIDDEN_LINKS: Spec(shape, True, links, directed=True)}

    def start(self, parameters: Arrays, n_sequences: int) -> Array:
        bias = parameters[HIDDEN_BIAS]
        return zeros(bias, n_sequences, self.order * bias.shape[1])

    def unroll(
        self, parameters: Arrays, state: Array, stretch: Stretch, biases: Biases
    ) -> Unrolled:
        drives = product(stretch.visible, parameters[WEIGHTS], biases[1])
        trace = recurrence.recur(self.cell, drives, as_matrix(parameters[_HIDDEN_LINKS]), state)
        past, mask = _drop(trace.read, self.dropout, stretch.generator)
        if mask is None:
            biases = biases[0], biases[1] + trace.recurrent
        else:
            biases = _read("past_hidden", parameters, past, biases)
        return Unrolled(biases, trace.last_state, (trace, past, mask))

    def backward(self, parameters: Arrays, kept: Any, slopes: Biases, gradient: Arrays) -> Biases:
        (trace, past, mask), (visible, hidden) = kept, slopes
        weights, out = (as_matrix(part[_HIDDEN_LINKS]) for part in (parameters, gradient))
        given = (None, hidden) if mask is None else (product(hidden, weights.T) * mask, None)
        of_drives, of_recurrent = recurrence.retrace(self.cell, trace, weights, *given)
        product(trace.read.T, of_recurrent, out=out)
        if mask is not None:
            product(past.T, hidden, out, out)
        return visible, hidden + of_drives

    def step(self, parameters: Arrays, state: Array, inputs: Array, biases: Biases) -> Biases:
        return _read("past_hidden", parameters, state, biases)

    def advance(
        self, parameters: Arrays, state: Array, frame: Array, inputs: Array, hidden: Array
    ) -> Array:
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

    def start(self, parameters: Arrays, n_sequences: int) -> Array:
        return zeros(parameters[MEAN], n_sequences, self.size * (1 if self.cell == "gru" else 2))

    def _trace(
        self, parameters: Arrays, state: Array, frames: Array, inputs: Array
    ) -> tuple[recurrence.Trace, Array]:
        seen = join([frames, as_matrix(inputs)]) if inputs.shape[-1] else frames
        drives = product(seen, parameters["cell_input"], parameters["cell_bias"])
        cell = recurrence.CELLS[self.cell]
        return recurrence.recur(cell, drives, parameters["cell_state"], state), seen

    def unroll(
        self, parameters: Arrays, state: Array, stretch: Stretch, biases: Biases
    ) -> Unrolled:
        trace, seen = self._trace(parameters, state, as_matrix(stretch.frames), stretch.inputs)
        outputs, mask = _drop(trace.read, self.dropout, stretch.generator)
        biases = _read("recurrent", parameters, outputs, biases)
        return Unrolled(biases, trace.last_state, (trace, seen, outputs, mask))

    def backward(self, parameters: Arrays, kept: Any, slopes: Biases, gradient: Arrays) -> Biases:
        trace, seen, outputs, mask = kept
        of_read = product(slopes[0], parameters["recurrent_visible"].T)
        product(slopes[1], parameters["recurrent_hidden"].T, of_read, of_read)
        of_read = of_read if mask is None else of_read * mask
        cell, weights = recurrence.CELLS[self.cell], parameters["cell_state"]
        of_drives, of_recurrent = recurrence.retrace(cell, trace, weights, of_read, None)
        product(trace.read.T, of_recurrent, out=gradient["cell_state"])
        product(seen.T, of_drives, out=gradient["cell_input"])
        gradient["cell_bias"][:] = of_drives.sum(0)
        return _unread("recurrent", outputs, slopes, gradient)

    def step(self, parameters: Arrays, state: Array, inputs: Array, biases: Biases) -> Biases:
        return _read("recurrent", parameters, state[:, : self.size], biases)

    def advance(
        self, parameters: Arrays, state: Array, frame: Array, inputs: Array, hidden: Array
    ) -> Array:
        return self._trace(parameters, state, frame, inputs)[0].last_state
