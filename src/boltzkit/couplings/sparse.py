"""Weights on the edges of a graph, in memory that follows the edges."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, final

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from boltzkit.couplings.base import Coupling

_BLOCK_CELLS = 2**20


class Lists(NamedTuple):
    """For each unit in turn, from its entry in `starts` on: its neighbours, and the edges."""

    neighbours: Tensor
    starts: Tensor
    edges: Tensor
    # The unit at this end of each edge, in the edges' own order.
    ends: Tensor


@dataclass(frozen=True, eq=False)
class Edges:
    """Distinct `pairs` of distinct units, as (2, edge)."""

    pairs: NDArray[np.int64]
    n_units: int
    _lists: dict[tuple[int, torch.device], Lists] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.pairs.shape[1])

    def matrix(self, values: NDArray[np.generic]) -> sparse.csr_array:
        """Symmetric, with a value for each edge."""
        places = np.concatenate([self.pairs, self.pairs[::-1]], axis=1)
        return sparse.csr_array((np.tile(values, 2), places), (self.n_units,) * 2)

    @cached_property
    def numbers(self) -> sparse.csr_array:
        """Each edge's number, counted from 1."""
        return self.matrix(np.arange(1, len(self) + 1))

    def lists(self, end: int, device: torch.device) -> Lists:
        """Of the edges in which each unit is the first or the second `end`."""
        if (end, device) not in self._lists:
            order = np.argsort(self.pairs[end], kind="stable")
            starts = self.pairs[end, order].searchsorted(np.arange(self.n_units))
            parts = self.pairs[1 - end, order], starts, order, self.pairs[end].copy()
            self._lists[end, device] = Lists(*(torch.from_numpy(p).to(device) for p in parts))
        return self._lists[end, device]


@final
@dataclass(frozen=True)
class Sparse(Coupling):
    """`weights` is one row, with an entry for each of `edges`."""

    edges: Edges

    def _gather(self, end: int, states: Tensor, bias: Tensor | None) -> Tensor:
        neighbours, starts, edges, _ = self.edges.lists(end, states.device)
        sums = torch.nn.functional.embedding_bag(
            neighbours, states.T.contiguous(), starts, mode="sum",
            per_sample_weights=self.weights[0].index_select(0, edges),
        ).T.contiguous()  # fmt: skip
        return sums if bias is None else sums + bias

    def up(self, lower: Tensor, bias: Tensor | None = None) -> Tensor:
        return self._gather(1, lower, bias)

    def down(self, upper: Tensor, bias: Tensor | None = None) -> Tensor:
        return self._gather(0, upper, bias)

    def statistics(self, lower: Tensor, upper: Tensor) -> Tensor:
        ends = [self.edges.lists(end, lower.device).ends for end in (0, 1)]
        size, lower, upper = (
            _BLOCK_CELLS // len(lower) + 1,
            lower.T.contiguous(),
            upper.T.contiguous(),
        )
        blocks = zip(*(end.split(size) for end in ends), strict=True)
        sums = [(lower.index_select(0, i) * upper.index_select(0, j)).sum(1) for i, j in blocks]
        return torch.cat(sums)[None]

    def among(self, units: Tensor) -> Tensor:
        """The symmetric couplings among each row of `units`."""
        rows, columns = np.broadcast_arrays(
            *(u.cpu().numpy() for u in (units[:, :, None], units[:, None]))
        )
        numbers = self.edges.numbers[rows.ravel(), columns.ravel()].reshape(rows.shape)
        return torch.nn.functional.pad(self.weights[0], (1, 0))[torch.from_numpy(numbers).to(units)]

    def links(self) -> NDArray[np.int64]:
        return np.zeros((1, 3), np.int64)
