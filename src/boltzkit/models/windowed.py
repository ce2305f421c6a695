"""The windowed RBM (thesis 5.1) and its multigrid form (5.4)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor

from boltzkit.couplings import Coupling, Window
from boltzkit.kernels.tensors import product
from boltzkit.machine import HIDDEN, VISIBLE, Layer, Machine
from boltzkit.models.parameters import Parameters, Spec
from boltzkit.models.rbm import (
    HIDDEN_BIAS,
    LARGEST_GAIN,
    VISIBLE_BIAS,
    WEIGHTS,
    Restricted,
    limit_gain,
)

LATERAL = "lateral"


@dataclass(frozen=True)
class Windowed:
    """Hidden frame `j` sees visible frame `ceil((j + 1) * stride) - 1` and the `order` before it.

    Each frame that a window lacks, at either end, is replaced by a learned bias for its lag.
    """

    frame: Restricted
    order: int
    lateral_order: int
    stride: Fraction

    def specs(self) -> dict[str, Spec]:
        n_lags, n_visible, n_hidden = self.order + 1, self.frame.n_visible, self.frame.n_hidden
        specs = self.frame.specs() | {
            WEIGHTS: Spec((n_lags, n_visible, n_hidden), True, (VISIBLE_BIAS, HIDDEN_BIAS)),
            f"{WEIGHTS}_edge": Spec((n_lags, n_hidden), rate=5),
        }
        if self.lateral_order:
            shape = self.lateral_order, n_visible, n_visible
            specs[LATERAL] = Spec(shape, True, (VISIBLE_BIAS, VISIBLE_BIAS), rate=0.5)
            specs[f"{LATERAL}_edge"] = Spec(shape[:2], rate=5)
        return specs

    def constrain(self, parameters: Parameters) -> None:
        """Unbounded units stay proper at any length if their links' gains add up to less than 1."""
        frame = self.frame
        room = LARGEST_GAIN / (1 + (self.lateral_order > 0 and not frame.hidden.is_bounded))
        frame.constrain(parameters, math.sqrt(room / (self.order + 1)))
        if frame.n_reals and self.lateral_order:
            lateral = parameters[LATERAL][:, frame.reals, frame.reals]
            limit_gain(lateral, room / (2 * math.sqrt(self.lateral_order)))

    def n_hidden_frames(self, n_frames: int) -> int:
        return math.ceil(n_frames / self.stride)

    def machine(self, parameters: Mapping[str, Tensor], n_frames: int) -> Machine:
        device = parameters[WEIGHTS].device
        couplings: list[Coupling] = []

        def join(name: str, upper: int, anchors: Tensor, first_lag: int, bias: Tensor) -> Tensor:
            sources = (
                anchors[:, None] - first_lag - torch.arange(len(parameters[name]), device=device)
            )
            is_outside = (sources < 0) | (sources >= n_frames)
            sources = sources.masked_fill(is_outside, n_frames)
            couplings.append(Window(parameters[name], VISIBLE, upper, sources, n_frames))
            return product(is_outside.to(bias.dtype), parameters[f"{name}_edge"], bias)

        ends = torch.arange(1, self.n_hidden_frames(n_frames) + 1, device=device)
        anchors = (ends * self.stride.numerator - 1) // self.stride.denominator
        hidden = join(WEIGHTS, HIDDEN, anchors, 0, parameters[HIDDEN_BIAS])
        visible = parameters[VISIBLE_BIAS].expand(n_frames, -1)
        if self.lateral_order:
            times = torch.arange(n_frames, device=device)
            visible = join(LATERAL, VISIBLE, times, 1, parameters[VISIBLE_BIAS])
        parts = (self.frame.visible, visible), (self.frame.hidden, hidden)
        layers = tuple(Layer(units, bias.reshape(1, -1), len(bias)) for units, bias in parts)
        return Machine(layers, tuple(couplings), self.frame.whitening(parameters))
