"""Layers joined by couplings: the one form that every model takes for inference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from boltzkit.couplings import Coupling, Dense, Sparse
from boltzkit.kernels.draws import NEVER
from boltzkit.kernels.tensors import dot, wide
from boltzkit.units import Counts, Gaussian, Mixed, Units
from boltzkit.units.whitening import Whitening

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
        return field if self.absent is None else torch.where(self.absent, NEVER, field)

    @property
    def totals(self) -> Tensor | None:
        """The sizes of the layer's bags of counts, if it has any."""
        found = self.units.find(Counts, self.n_units)
        return None if found is None else found[0].totals

    @property
    def basis(self) -> Tensor | None:
        """What confines the layer's Gaussian units, if anything does."""
        found = self.units.find(Gaussian, self.n_units)
        return None if found is None else found[0].basis

    def with_units(self, new: Units) -> Self:
        """With `new` in place of the units of its type."""
        return replace(
            self, units=self.units.map_parts(lambda old: new if type(old) is type(new) else old)
        )

    def is_unbounded(self) -> Tensor:
        """A mask of the shape (1, size)."""
        mask = torch.zeros(self.n_units, dtype=torch.bool, device=self.bias.device)
        for units, place in self.units.parts(self.n_units):
            mask[place] = not units.is_bounded
        return mask.repeat(1, self.n_frames)


class Stripe(NamedTuple):
    """The frames `phase`, `phase + period`, ... of a layer, no two of which are joined."""

    layer: int
    phase: int
    period: int


@dataclass(frozen=True)
class Machine:
    """A Boltzmann machine or, where biases differ by row, one machine for each row.

    Layer 0 is visible. A coupling joins an even layer to an odd one, or an even layer to itself.
    Data becomes visible states by `encode`, which differ from it only in real-valued columns.
    """

    layers: tuple[Layer, ...]
    couplings: tuple[Coupling, ...]
    whitening: Whitening | None = None

    @property
    def n_rows(self) -> int:
        parts = (part for layer in self.layers for part in (layer.bias, layer.absent))
        n_rows = max(len(part) for part in parts if part is not None)
        return max(n_rows, self.layers[VISIBLE].units.n_rows)

    @property
    def n_units(self) -> int:
        return sum(layer.size for layer in self.layers)

    @property
    def n_links(self) -> int:
        """How many pairs of units are joined."""
        return sum(len(c.links()) * c.matrices[0].numel() for c in self.couplings)

    @property
    def graph(self) -> Dense | Sparse | None:
        """What joins the units of a machine of one layer to each other, if it is such a machine."""
        within = (c for c in self.couplings if c.lower == c.upper)
        return next((c for c in within if isinstance(c, Dense | Sparse)), None)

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
            else dot(state, layer.bias) + layer.units.log_base(state)
            for k, (layer, state) in enumerate(zip(self.layers, states, strict=True))
        ]
        for coupling in self.couplings:
            lower, upper = states[coupling.lower], states[coupling.upper]
            if lower is not None and upper is not None:
                terms.append(dot(coupling.up(lower), upper))
        return sum(terms[1:], terms[0])

    def encode(self, data: Tensor) -> Tensor:
        return data if self.whitening is None else self.whitening.encode(data)

    def decode(self, visible: Tensor) -> Tensor:
        return visible if self.whitening is None else self.whitening.decode(visible)

    def log_jacobian(self) -> Tensor | float:
        """What turns the log density of visible states into that of data."""
        if self.whitening is None:
            return 0.0
        return self.layers[VISIBLE].n_frames * self.whitening.log_jacobian()

    def drive(self, data: Tensor) -> Tensor:
        """The field of the first hidden layer, given whole data alone."""
        return self.field(HIDDEN, [self.encode(data), *[None] * (len(self.layers) - 1)])

    def infer(self, data: Tensor) -> Tensor:
        return self.layers[HIDDEN].units.mean(self.drive(data))

    def _with_visible(self, layer: Layer) -> Self:
        return replace(self, layers=(layer, *self.layers[1:]))

    def with_totals(self, totals: Tensor) -> Self:
        """For bags of counts with these sizes, as (row, frame)."""
        layer = self.layers[VISIBLE]
        found = layer.units.find(Counts, layer.n_units)
        assert found is not None
        return self._with_visible(layer.with_units(replace(found[0], totals=totals)))

    def sized_like(self, data: Tensor) -> Self:
        """For bags of counts as large as those in `data`, if there are any."""
        layer = self.layers[VISIBLE]
        if (found := layer.units.find(Counts, layer.n_units)) is None:
            return self
        return self.with_totals(data.unflatten(1, (layer.n_frames, -1))[:, :, found[1]].nansum(2))

    def clamp(self, data: Tensor, known: Tensor) -> Clamped:
        """The machines that are left when the `known` columns hold `data`."""
        visible = self.sized_like(data.masked_fill(known, 0)).layers[VISIBLE]
        fixed = self.encode(data.masked_fill(~known, torch.nan)).nan_to_num()
        own = wide(fixed.new_zeros(len(fixed))) + self.log_jacobian()
        if (whitening := self.whitening) is not None:
            is_free = ~whitening.own(known)
            basis, volume = whitening.free_directions(is_free)
            own -= volume.view(len(data), -1).sum(1)
            if basis is not None:
                confined = Gaussian(basis.unflatten(0, (len(data), -1)))
                real = whitening.own(fixed)
                real = real - confined.mean(real.reshape(len(data), -1)).view(real.shape)
                visible, fixed = visible.with_units(confined), whitening.place(fixed, real)
                known = whitening.place(known, torch.zeros_like(is_free))
        states: States = [fixed] + [None] * (len(self.layers) - 1)
        whole = replace(self, layers=tuple(replace(layer, absent=None) for layer in self.layers))
        layers = [
            replace(layer, bias=whole.field(k, states)) for k, layer in enumerate(self.layers)
        ]
        absent = known if visible.absent is None else known | visible.absent
        layers[VISIBLE] = replace(visible, bias=layers[VISIBLE].bias, absent=absent)
        # Lateral links among the known units show twice in the new bias.
        own += dot(fixed, (visible.bias + layers[VISIBLE].bias) / 2)
        own += visible.units.log_base(fixed)
        return Clamped(replace(self, layers=tuple(layers)), fixed, own)

    def map_rows(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Apply `change` to each tensor that differs by row, apart from the units' own."""

        def apply(part: Tensor) -> Tensor:
            return part if len(part) == 1 else change(part)

        layers = (
            replace(layer, bias=apply(layer.bias), absent=None if mask is None else apply(mask))
            for layer in self.layers
            for mask in [layer.absent]
        )
        whitening = self.whitening and self.whitening.map_rows(apply)
        return replace(self, layers=tuple(layers), whitening=whitening)

    def take(self, rows: Tensor | slice) -> Self:
        taken = self.map_rows(lambda part: part[rows])
        visible = taken.layers[VISIBLE]
        return taken._with_visible(replace(visible, units=visible.units.take(rows)))

    def repeat(self, times: int) -> Self:
        """For states that hold each row `times` over. Rows cannot be taken from the result."""
        return self.map_rows(lambda part: part.repeat_interleave(times, dim=0))

    def map_parameters(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Apply `change` to every bias and weight: detach them, or move them to another type."""
        layers = tuple(replace(layer, bias=change(layer.bias)) for layer in self.layers)
        couplings = tuple(replace(c, weights=change(c.weights)) for c in self.couplings)
        return replace(self, layers=layers, couplings=couplings)

    def folded(self) -> Machine:
        """A chain of dense couplings as two layers: the even ones side by side, and the odd."""
        if len(self.layers) <= 2:
            return self
        even, odd = self.layers[::2], self.layers[1::2]
        blocks = [[low.bias.new_zeros(low.size, high.size) for high in odd] for low in even]
        for c in self.couplings:
            is_turned = c.lower % 2
            row, column = (c.upper, c.lower) if is_turned else (c.lower, c.upper)
            blocks[row // 2][column // 2] = c.weights.T if is_turned else c.weights
        parts = [part for layer in even for part in layer.units.parts(layer.size)]
        units = Mixed(tuple(u for u, _ in parts), tuple(at.stop - at.start for _, at in parts))
        biases = (torch.cat([layer.bias for layer in side], 1) for side in (even, odd))
        layers = tuple(map(Layer, (units, odd[0].units), biases, strict=True))
        weights = torch.cat([torch.cat(row, 1) for row in blocks])
        return Machine(layers, (Dense(weights, VISIBLE, HIDDEN),))

    def tempered(self, beta: float) -> Self:
        """At another inverse temperature. Unbounded units are rescaled to keep their variance."""
        gains = [
            torch.where(layer.is_unbounded(), beta**-0.5 if beta else 1.0, 1.0).to(layer.bias)
            for layer in self.layers
        ]
        parts = zip(self.layers, gains, strict=True)
        layers = tuple(replace(layer, bias=layer.bias * gain * beta) for layer, gain in parts)
        # A graph's units are all bounded.
        sizes = [1 if self.graph else layer.n_units for layer in layers]
        gains = [gain[:, :size] for gain, size in zip(gains, sizes, strict=True)]
        couplings = tuple(
            replace(c, weights=c.weights * gains[c.lower].T * gains[c.upper] * beta)
            for c in self.couplings
        )
        whitening = self.whitening and replace(
            self.whitening, log_scale=self.whitening.log_scale - math.log(beta) / 2
        )
        return replace(self, layers=layers, couplings=couplings, whitening=whitening)


class Clamped(NamedTuple):
    """A visible state is `fixed` plus one of `machine`'s, and has `log_weight` more than that."""

    machine: Machine
    fixed: Tensor
    log_weight: Tensor

    def complete(self, free: Tensor) -> Tensor:
        """Data, from states or means of what was left free."""
        return self.machine.decode(self.fixed + free)
