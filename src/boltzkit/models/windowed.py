"""The windowed RBM (thesis 5.1) and its multigrid form (5.4)."""

import functools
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
_EVERY_FRAME, _LONGEST_KEPT = Fraction(1), 1024


def _sources(
    n_frames: int, stride: Fraction, lags: range, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """A `Window`'s table, and ones where it lacks a frame."""
    ends = torch.arange(1, math.ceil(n_frames / stride) + 1, device=device)
    anchors = (ends * stride.numerator - 1) // stride.denominator
    sources = anchors[:, None] - torch.arange(lags.start, lags.stop, device=device)
    is_outside = (sources < 0) | (sources >= n_frames)
    return sources.masked_fill(is_outside, n_frames), is_outside.to(dtype)


_kept_sources = functools.lru_cache(maxsize=256)(_sources)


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
        return -(-n_frames * self.stride.denominator // self.stride.numerator)

    def machine(self, parameters: Mapping[str, Tensor], n_frames: int) -> Machine:
        like, couplings = parameters[WEIGHTS], list[Coupling]()
        # Tables are kept on the CPU alone, for a recorded CUDA graph could outlive them.
        find = _kept_sources if like.is_cpu and n_frames <= _LONGEST_KEPT else _sources

        def join(name: str, upper: int, stride: Fraction, lags: range, bias: Tensor) -> Tensor:
            sources, is_outside = find(n_frames, stride, lags, like.device, like.dtype)
            couplings.append(Window(parameters[name], VISIBLE, upper, sources, n_frames))
            return product(is_outside, parameters[f"{name}_edge"], bias)

        hidden = join(WEIGHTS, HIDDEN, self.stride, range(self.order + 1), parameters[HIDDEN_BIAS])
        if self.lateral_order:
            lags = range(1, self.lateral_order + 1)
            visible = join(LATERAL, VISIBLE, _EVERY_FRAME, lags, parameters[VISIBLE_BIAS])
        else:
            visible = parameters[VISIBLE_BIAS].expand(n_frames, -1)
        parts = (self.frame.visible, visible), (self.frame.hidden, hidden)
        layers = tuple(Layer(units, bias.reshape(1, -1), len(bias)) for units, bias in parts)
        return Machine(layers, tuple(couplings), self.frame.whitening(parameters))
