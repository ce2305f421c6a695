"""The linear map from real-valued data to Gaussian units of unit variance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from boltzkit.kernels.tensors import product, wide


def staged_product(values: Tensor, matrices: Tensor, stages: Tensor | None) -> Tensor:
    """Each row times the matrix of its stage, or the last. Vectors stand for diagonals."""
    if matrices.ndim == 2:
        return values * matrices[-1 if stages is None else stages[:, 0]]
    result = product(values, matrices[-1])
    if stages is not None and not values.is_cpu:  # Finding the rows would make the host wait.
        for stage in range(len(matrices) - 1):
            result = torch.where(stages == stage, product(values, matrices[stage]), result)
    elif stages is not None:
        numbers = stages.numpy()[:, 0].repeat(len(values) // len(stages))
        for stage in set(numbers[numbers < len(matrices) - 1].tolist()):
            rows = torch.from_numpy((numbers == stage).nonzero()[0])
            result = result.index_copy(0, rows, product(values[rows], matrices[stage]))
    return result


@dataclass(frozen=True)
class Whitening:
    """`(values - shift) @ matrix * exp(-log_scale)`, on the `columns` of frames of this `width`.

    `log_scale` is learned, and the rest is fixed before training. The first frames of a sequence
    have a shorter past, and so more noise: each row's entry in `stages` picks one of `matrices`.
    """

    columns: slice
    width: int
    log_scale: Tensor
    matrices: Tensor
    inverses: Tensor
    log_determinants: Tensor
    shift: Tensor | None = None
    stages: Tensor | None = None

    @property
    def is_diagonal(self) -> bool:
        return self.matrices.ndim == 2

    def own(self, values: Tensor) -> Tensor:
        """The Gaussian columns, with a row for each frame."""
        return values.reshape(-1, self.width)[:, self.columns]

    def place(self, values: Tensor, own: Tensor) -> Tensor:
        """`values` with other Gaussian columns."""
        if own.shape[1] < self.width:
            frames = values.reshape(-1, self.width)
            own = torch.cat(
                [frames[:, : self.columns.start], own, frames[:, self.columns.stop :]], 1
            )
        return own.reshape(values.shape)

    def _centred(self, values: Tensor) -> Tensor:
        return self.own(values) if self.shift is None else self.own(values) - self.shift

    def _whiten(self, centred: Tensor) -> Tensor:
        return staged_product(centred, self.matrices, self.stages) * (-self.log_scale).exp()

    def encode(self, values: Tensor) -> Tensor:
        """A gap counts as its column's shift."""
        return self.place(values, self._whiten(self._centred(values).nan_to_num()))

    def decode(self, states: Tensor) -> Tensor:
        own = staged_product(self.own(states) * self.log_scale.exp(), self.inverses, self.stages)
        return self.place(states, own if self.shift is None else own + self.shift)

    def log_jacobian(self) -> Tensor:
        """Of one frame, for each row."""
        stages = slice(-1, None) if self.stages is None else self.stages[:, 0]
        return wide(self.log_determinants[0, stages]) - wide(self.log_scale).sum()

    def noise_variance(self) -> Tensor:
        """Of each Gaussian column, given the hidden units."""
        variance = (
            (2 * self.log_scale).exp().expand(1 if self.shift is None else len(self.shift), -1)
        )
        return staged_product(variance, self.inverses.square(), self.stages)

    def free_directions(self, is_free: Tensor) -> tuple[Tensor | None, Tensor]:
        """Where the states of each frame can go when only its `is_free` columns move.

        Returns an orthonormal basis, as (frame, direction, unit) with zeros for padding, or None
        where the map is diagonal. Also returns the log of the volume that a unit cube takes there.
        """
        stages = torch.zeros_like(is_free[:, 0], dtype=torch.int64)
        stages = stages + (len(self.matrices) - 1 if self.stages is None else self.stages[:, 0])
        gain = (-wide(self.log_scale)).exp()
        if self.is_diagonal:
            return None, ((self.matrices[stages] * gain).log() * is_free).sum(1)
        order = is_free.logical_not().byte().argsort(dim=1, stable=True)
        order = order[:, : max(1, int(is_free.sum(1).max()))]
        is_used = is_free.gather(1, order)
        basis, triangle = torch.linalg.qr((self.matrices[stages[:, None], order] * gain).mT)
        volume = (triangle.diagonal(dim1=1, dim2=2).abs().log() * is_used).sum(1)
        return (basis.mT * is_used[:, :, None]).to(self.matrices.dtype).contiguous(), volume

    def map_rows(self, change: Callable[[Tensor], Tensor]) -> Self:
        if self.shift is None:
            return self
        stages = None if self.stages is None else change(self.stages)
        return replace(self, shift=change(self.shift), stages=stages)
