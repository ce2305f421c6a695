"""A model's parameters, in one flat buffer that the optimiser takes in a single pass."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.kernels.compiler import aligned_zeros, padded
from boltzkit.kernels.packing import LINE

# Tensors under autograd, each with the gradient with respect to it.
Terms = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Spec:
    """One parameter. Weights `between` two biases are centred on those units' mean activities.

    `directed` weights only feed the second bias. A parameter starts as noise of the size `spread`,
    and `rate` and `decays` multiply the model's. One that `is_fixed` is set before training.
    """

    shape: tuple[int, ...]
    decays: float = False
    between: tuple[str, str] | None = None
    directed: bool = False
    rate: float = 1.0
    spread: float = 0.0
    is_fixed: bool = False

    @property
    def width(self) -> int:
        """Rows are padded, so that kernels can take them in whole vectors."""
        return padded(self.shape[-1], LINE)

    @property
    def strides(self) -> list[int]:
        axes = range(1, len(self.shape))
        return [*(math.prod(self.shape[k:-1]) * self.width for k in axes), 1]

    @property
    def size(self) -> int:
        return math.prod(self.shape[:-1]) * self.width


class _Seeded(torch.autograd.Function):
    """A scalar with given slopes. Passing them to `grad` itself would import SymPy, for seconds."""

    @staticmethod
    def forward(context: Any, slopes: tuple[Tensor, ...], *outputs: Tensor) -> Tensor:
        context.slopes = slopes
        return outputs[0].new_empty(())

    @staticmethod
    def backward(context: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.slopes


class Parameters:
    """Named views of `values`, and of `gradient`, which a rule fills.

    The biases of centred weights come first. For them a rule also fills `means` with the mean
    activity of their units on the data.
    """

    def __init__(
        self, specs: Mapping[str, Spec], device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        self.fixed = {
            name: torch.zeros(spec.shape, device=device, dtype=dtype)
            for name, spec in specs.items()
            if spec.is_fixed
        }
        specs = {name: spec for name, spec in specs.items() if not spec.is_fixed}
        biases = {name for spec in specs.values() for name in spec.between or ()}
        self.specs = dict(sorted(specs.items(), key=lambda item: item[0] not in biases))
        ends = np.cumsum([spec.size for spec in self.specs.values()]).tolist()
        self.offsets = dict(zip(self.specs, [0, *ends], strict=False))
        self.n_centred = sum(self.specs[name].size for name in biases)
        self.device, self.dtype = device, dtype
        self.values = self.zeros(ends[-1])
        # Two rows of one array, so that a single product can fill both.
        self.moments = self.zeros(2, ends[-1])
        self.gradient, self.means = self.moments[0], self.moments[1, : self.n_centred]
        self._views = {name: self.view(self.values, name) for name in self.specs} | self.fixed
        self._slopes = {name: self.view(self.gradient, name) for name in self.specs}

    def zeros(self, *shape: int) -> Tensor:
        return torch.from_numpy(aligned_zeros(shape, np.float32)).to(self.device, self.dtype)

    def padded_view(self, flat: Tensor, name: str) -> Tensor:
        spec, start = self.specs[name], self.offsets[name]
        return flat[..., start : start + spec.size].unflatten(-1, (*spec.shape[:-1], spec.width))

    def view(self, flat: Tensor, name: str) -> Tensor:
        """The part of a buffer, laid out like `values` along its last axis, that `name` takes."""
        spec = self.specs[name]
        strides = [*flat.stride()[:-1], *(step * flat.stride(-1) for step in spec.strides)]
        start = flat.storage_offset() + self.offsets[name] * flat.stride(-1)
        return flat.as_strided((*flat.shape[:-1], *spec.shape), strides, start)

    def __getitem__(self, name: str) -> Tensor:
        return self._views[name]

    def named(self) -> dict[str, Tensor]:
        return dict(self._views)

    def arrays(self, values: Tensor | None = None) -> dict[str, NDArray[np.float32]]:
        """Copies of all parameters, with the learned ones from `values` if that is given."""
        named = {k: self.view(self.values if values is None else values, k) for k in self.specs}
        return {name: part.cpu().numpy().copy() for name, part in (named | self.fixed).items()}

    def assign(self, named: Mapping[str, Tensor]) -> None:
        for name in self._views.keys() & named.keys():
            self[name].copy_(named[name])

    def leaves(self) -> dict[str, Tensor]:
        """The learned parameters, for autograd."""
        return {name: self[name].detach().requires_grad_() for name in self.specs}

    def take_gradient(self, leaves: Mapping[str, Tensor], terms: Terms) -> None:
        """Fill `gradient` by autograd, from tensors that were computed from `leaves`."""
        outputs, slopes = zip(*terms, strict=True)
        with torch.enable_grad():
            total = _Seeded.apply(slopes, *outputs)
        found = torch.autograd.grad(total, list(leaves.values()), materialize_grads=True)
        for name, slope in zip(leaves, found, strict=True):
            self.slope(name).copy_(slope)

    def note_means(self, bias: str, states: Tensor) -> None:
        """Record the mean activity of the units with this bias, if weights are centred on it."""
        if self.offsets[bias] >= self.n_centred:
            return
        n_units = self.specs[bias].shape[-1]
        self.view(self.moments[1], bias).copy_(states.reshape(-1, n_units).mean(0))

    def slope(self, name: str) -> Tensor:
        return self._slopes[name]
