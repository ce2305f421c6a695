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
from boltzkit.kernels import abreast
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.tensors import is_compiled, row_major

# A fixed number of partial sums, which threads share out, leaves the total the same for any count.
_BLOCK_CELLS, _MOST_SHARES, _ROWS_A_SHARE = 2**20, 8, 64


class Table(NamedTuple):
    """For each unit in turn, between two entries of `starts`: its neighbours, and the edges."""

    starts: NDArray[np.uint32]
    neighbours: NDArray[np.uint32]
    edges: NDArray[np.int64]


class Lists(NamedTuple):
    """A `Table` as PyTorch takes it."""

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

    @cached_property
    def both_ways(self) -> Table:
        return _table(self.numbers)

    @cached_property
    def one_way(self) -> list[Table]:
        """Of the edges in which each unit is the first end, and of those where it is the second."""
        numbers, shape = np.arange(1, len(self) + 1), (self.n_units,) * 2
        return [_table(sparse.csr_array((numbers, self.pairs[::step]), shape)) for step in (1, -1)]

    def lists(self, end: int, device: torch.device) -> Lists:
        if (end, device) not in self._lists:
            starts, neighbours, edges = self.one_way[end]
            parts = neighbours, starts[:-1], edges, self.pairs[end]
            tensors = (torch.from_numpy(part.astype(np.int64)).to(device) for part in parts)
            self._lists[end, device] = Lists(*tensors)
        return self._lists[end, device]


def _table(numbers: sparse.csr_array) -> Table:
    return Table(
        numbers.indptr.astype(np.uint32), numbers.indices.astype(np.uint32), numbers.data - 1
    )


def _has_kernel(*tensors: Tensor) -> bool:
    is_tracked = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return is_compiled(tensors[0]) and not is_tracked


def _array(tensor: Tensor) -> NDArray[np.float32]:
    return row_major(tensor).numpy(force=True)


@final
@dataclass(frozen=True)
class Sparse(Coupling):
    """`weights` is one row, with an entry for each of `edges`."""

    edges: Edges

    def _gather(self, end: int, states: Tensor, bias: Tensor | None) -> Tensor:
        offset = states.new_zeros(1, states.shape[1]) if bias is None else bias
        if _has_kernel(states, self.weights, offset) and len(offset) in (1, len(states)):
            table, out = self.edges.one_way[end], np.empty(states.shape, np.float32)
            n_threads, loop = crew(len(states) * (len(self.edges) + 10 * states.shape[1]))
            abreast.add_inputs(
                n_threads, loop, table.starts, table.neighbours,
                _array(self.weights)[0].take(table.edges), _array(states), _array(offset), out,
                abreast.memory_for(n_threads, states.shape[1]),
            )  # fmt: skip
            return torch.from_numpy(out)
        neighbours, starts, edges, _ = self.edges.lists(end, states.device)
        sums = torch.nn.functional.embedding_bag(
            neighbours, states.T.contiguous(), starts, mode="sum",
            per_sample_weights=self.weights[0].index_select(0, edges),
        ).T.contiguous()  # fmt: skip
        return sums + offset

    def up(self, lower: Tensor, bias: Tensor | None = None) -> Tensor:
        return self._gather(1, lower, bias)

    def down(self, upper: Tensor, bias: Tensor | None = None) -> Tensor:
        return self._gather(0, upper, bias)

    def statistics(self, lower: Tensor, upper: Tensor) -> Tensor:
        if _has_kernel(lower, upper):
            n_shares = min(_MOST_SHARES, -(-len(lower) // _ROWS_A_SHARE))
            shares = np.zeros((n_shares, len(self.edges)), np.float32)
            n_threads, loop = crew(len(lower) * (len(self.edges) + 10 * lower.shape[1]))
            abreast.add_products(
                n_threads, loop, np.ascontiguousarray(self.edges.pairs), _array(lower),
                _array(upper), shares, abreast.memory_for(n_threads, lower.shape[1]),
            )  # fmt: skip
            return torch.from_numpy(shares.sum(0, keepdims=True))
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
