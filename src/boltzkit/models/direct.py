"""An RBM's closed forms straight from its arrays, for hidden bits and rows with no gaps.

Tensors would cost one row more than its answer does, and would make sparse rows dense.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from boltzkit.kernels.parallel import crew
from boltzkit.kernels.product import multiply
from boltzkit.kernels.reduction import sum_softplus
from boltzkit.kernels.sparse_product import multiply_sparse
from boltzkit.storage.rows import Block, Rows, rows_per_block

_ZERO = np.zeros((1, 1), np.float32)


def _is_sparse(rows: Rows) -> bool:
    return rows.code is None and rows.chosen is None and isinstance(rows.matrix, sparse.csr_array)


def _apply(
    rows: Rows, places: slice, *maps: tuple[Block, Block, Block], squash: bool = False
) -> None:
    """For each (weights, bias, out), write the rows' fields or their sigmoid."""
    if _is_sparse(rows):
        for weights, bias, out in maps:
            multiply_sparse(rows.matrix, places, np.ascontiguousarray(weights), out, bias, squash)
        return
    block = rows.view(places)
    for weights, bias, out in maps:
        multiply(block, weights, out, bias, squash)


def _means(rows: Rows, weights: Block, bias: Block) -> Block:
    out = np.empty((len(rows), weights.shape[1]), np.float32)
    for places in _blocks(rows, weights.shape[1]):
        _apply(rows, places, (weights, bias, out[places]), squash=True)
    return out


def _blocks(rows: Rows, n_outputs: int) -> list[slice]:
    n_rows = len(rows)
    width = rows.matrix.nnz // n_rows if _is_sparse(rows) else rows.width
    size = rows_per_block(width + n_outputs)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


@dataclass(frozen=True)
class Direct:
    """Each bias is a matrix of one row."""

    weights: Block
    visible_bias: Block
    hidden_bias: Block

    def hidden_means(self, visible: Rows) -> Block:
        return _means(visible, self.weights, self.hidden_bias)

    def visible_means(self, hidden: Rows) -> Block:
        """Where the visible units are bits."""
        return _means(hidden, self.weights.T, self.visible_bias)

    def log_weights(self, visible: Rows, hidden: Rows | None = None) -> NDArray[np.float64]:
        """Without `hidden` states, they are summed out."""
        result = np.empty(len(visible))
        for places in _blocks(visible, n_hidden := self.weights.shape[1]):
            out: Any = result[places]
            fields, own = (np.empty((len(out), width), np.float32) for width in (n_hidden, 1))
            maps = (self.weights, self.hidden_bias, fields), (self.visible_bias.T, _ZERO, own)
            _apply(visible, places, *maps)
            if hidden is None:
                sum_softplus(*crew(30 * fields.size), fields, out)
            else:
                out[:] = np.vecdot(fields, hidden.view(places))
            out += own[:, 0]
        return result
