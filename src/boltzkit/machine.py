"""Layers joined by couplings: the one form that every model takes for inference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from boltzkit.couplings import Coupling
from boltzkit.units import Units

VISIBLE, HIDDEN = 0, 1

# A state for each layer. A layer that is None is left out, or summed out.
States = Sequence[Tensor | None]


@dataclass(frozen=True)
class Layer:
    """`bias` has the shape (1 or n_rows, n_frames * n_units).

    Units marked in `absent`, a mask of a like shape, are no part of that row's machine.
    """

    units: Units
    bias: Tensor
    n_frames: int = 1
    absent: Tensor | None = None

    @property
    def size(self) -> int:
        return self.bias.shape[1]

    @property
    def n_units(self) -> int:
        return self.size // self.n_frames

    def silence(self, field: Tensor) -> Tensor:
        return field if self.absent is None else self.units.silence(field, self.absent)


class Stripe(NamedTuple):
    """The frames `phase`, `phase + period`, ... of a layer, no two of which are joined."""

    layer: int
    phase: int
    period: int


@dataclass(frozen=True)
class Machine:
    """A Boltzmann machine or, where biases differ by row, one machine for each row.

    Layer 0 is visible. A coupling joins an even layer to an odd one, or an even layer to itself.
    """

    layers: tuple[Layer, ...]
    couplings: tuple[Coupling, ...]

    @property
    def n_rows(self) -> int:
        parts = (part for layer in self.layers for part in (layer.bias, layer.absent))
        return max(len(part) for part in parts if part is not None)

    @property
    def n_units(self) -> int:
        return sum(layer.size for layer in self.layers)

    @property
    def n_links(self) -> int:
        """How many pairs of units are joined."""
        return sum(len(c.links()) * c.matrices[0].numel() for c in self.couplings)

    def reach(self, layer: int) -> int:
        """How many frames apart the lateral links within a layer stretch."""
        lateral = [c.links() for c in self.couplings if c.lower == c.upper == layer]
        return max(
            (int((links[:, 2] - links[:, 1]).max(initial=0)) for links in lateral), default=0
        )

    def colours(self) -> list[list[Stripe]]:
        """Sets of units that are independent given the rest. The odd layers come first."""
        periods = {k: self.reach(k) + 1 for k in range(0, len(self.layers), 2)}
        return [[Stripe(k, 0, 1) for k in range(1, len(self.layers), 2)]] + [
            [Stripe(k, phase, period) for k, period in periods.items() if phase < period]
            for phase in range(max(periods.values()))
        ]

    def field(self, layer: int, states: States) -> Tensor:
        """A layer's bias plus its input from every layer that has a state."""
        field = self.layers[layer].bias
        for coupling in self.couplings:
            lower, upper = states[coupling.lower], states[coupling.upper]
            if coupling.upper == layer and lower is not None:
                field = coupling.up(lower, field)
            if coupling.lower == layer and upper is not None:
                field = coupling.down(upper, field)
        return self.layers[layer].silence(field)

    def mean(self, layer: int, states: States) -> Tensor:
        return self.layers[layer].units.mean(self.field(layer, states))

    def log_weight(self, states: States) -> Tensor:
        """The unnormalised log probability of each row, in float64, with None layers summed out."""
        terms = [
            layer.units.log_normalizer(self.field(k, states))
            if state is None
            else _dot(state, layer.bias)
            for k, (layer, state) in enumerate(zip(self.layers, states, strict=True))
        ]
        for coupling in self.couplings:
            lower, upper = states[coupling.lower], states[coupling.upper]
            if lower is not None and upper is not None:
                terms.append(_dot(coupling.up(lower), upper))
        return sum(terms[1:], terms[0])

    def clamp(self, values: Tensor, known: Tensor) -> tuple[Self, Tensor]:
        """The machines that are left when the `known` visible units hold `values`.

        Also returns the log weight that the known units account for by themselves.
        """
        fixed = torch.where(known, values, 0)
        states: States = [fixed] + [None] * (len(self.layers) - 1)
        whole = replace(self, layers=tuple(replace(layer, absent=None) for layer in self.layers))
        layers = [
            replace(layer, bias=whole.field(k, states)) for k, layer in enumerate(self.layers)
        ]
        visible = self.layers[VISIBLE]
        absent = known if visible.absent is None else known | visible.absent
        layers[VISIBLE] = replace(layers[VISIBLE], absent=absent)
        # Lateral links among the known units show twice in the new bias.
        own = _dot(fixed, (visible.bias + layers[VISIBLE].bias) / 2)
        return replace(self, layers=tuple(layers)), own

    def map_rows(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Apply `change` to each tensor that differs by row."""

        def apply(part: Tensor) -> Tensor:
            return part if len(part) == 1 else change(part)

        layers = (
            replace(layer, bias=apply(layer.bias), absent=None if mask is None else apply(mask))
            for layer in self.layers
            for mask in [layer.absent]
        )
        return replace(self, layers=tuple(layers))

    def take(self, rows: Tensor | slice) -> Self:
        return self.map_rows(lambda part: part[rows])

    def repeat(self, times: int) -> Self:
        return self.map_rows(lambda part: part.repeat_interleave(times, dim=0))

    def map_parameters(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Apply `change` to every bias and weight: scale them, or move them to another type."""
        layers = tuple(replace(layer, bias=change(layer.bias)) for layer in self.layers)
        couplings = tuple(replace(c, weights=change(c.weights)) for c in self.couplings)
        return replace(self, layers=layers, couplings=couplings)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, dtype=torch.float64)
