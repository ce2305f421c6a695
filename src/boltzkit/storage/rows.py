"""Rows of data, left where they are and turned into float32 a block at a time."""

import itertools
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from boltzkit.storage.order import Indices, Locality, shuffled_epochs
from boltzkit.storage.shards import is_on_disk

Block = NDArray[np.float32]
# A matrix, and which of its rows the batch is.
Batch = tuple[Block, Indices]
Augment = Callable[[Block, np.random.Generator], Block]
_BLOCK_CELLS = 2**20
# A disk is read in runs of this size, and a window has enough of them to stand for sorted data.
_RUN_BYTES, _WINDOW_BYTES, _FEWEST_RUNS, _FEWEST_WINDOWS = 2**16, 2**26, 128, 32


def rows_per_block(width: int, cells: int = _BLOCK_CELLS) -> int:
    return max(1, cells // max(width, 1))


class Code(Protocol):
    @property
    def n_units(self) -> int: ...

    def encode(self, block: NDArray[Any]) -> Block: ...


def dense(part: Any) -> NDArray[Any]:
    """Some rows as a plain array, with NaN where they were masked."""
    if type(part) is np.ndarray:
        return part
    if sparse.issparse(part):
        return np.asarray(part.toarray())
    if np.ma.isMaskedArray(part):
        return np.asarray(np.ma.filled(part.astype(np.result_type(part, np.float32)), np.nan))
    return np.asarray(part)


def draw_bits(means: Block, generator: np.random.Generator) -> Block:
    return (generator.random(means.shape, np.float32) < means).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Rows:
    """The `chosen` rows of an array, a masked array or a CSR matrix, in the units of `code`.

    Missing values come out as NaN. Units that `is_binary` are all 0 or 1. `weights` has an entry
    for each chosen row. `augment` changes training batches only.
    """

    matrix: Any
    code: Code | None = None
    is_binary: bool = False
    has_gaps: bool = False
    chosen: Indices | None = None
    weights: NDArray[np.float64] | None = None
    augment: Augment | None = None

    def __len__(self) -> int:
        return int(self.matrix.shape[0]) if self.chosen is None else len(self.chosen)

    @property
    def width(self) -> int:
        return int(self.matrix.shape[1]) if self.code is None else self.code.n_units

    def subset(self, rows: Indices) -> Self:
        chosen = rows if self.chosen is None else self.chosen[rows]
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, chosen=chosen, weights=weights)

    def spread(self, most: int) -> Self:
        """Up to `most` rows, evenly through the data, which may be sorted."""
        return self if len(self) <= most else self.subset(np.arange(most) * len(self) // most)

    def dealt(self, rank: int, size: int) -> Self:
        """One of `size` even shares, in runs from all over the data. Weights cannot be dealt."""
        if self.weights is not None or len(self) < size:
            return self
        run = min(len(self) // (256 * size) + 1, 4096)
        return self.subset(np.flatnonzero(np.arange(len(self)) // run % size == rank))

    def _raw(self, rows: Indices | slice) -> NDArray[Any]:
        """Coded rows in any numeric type, which may be the user's own memory."""
        part = dense(self.matrix[rows if self.chosen is None else self.chosen[rows]])
        return part if self.code is None else self.code.encode(part)

    def take(self, rows: Indices | slice) -> Block:
        return np.array(self._raw(rows), np.float32, order="C")

    def view(self, rows: slice) -> Block:
        """As `take`, to be read only: it may be the user's own memory."""
        return np.ascontiguousarray(self._raw(rows), np.float32)

    def blocks(self, n_outputs: int = 0, fewest: int = 1) -> Iterator[tuple[slice, Block]]:
        """All rows in order, in blocks that leave room for `n_outputs` results for each row."""
        size = max(fewest, rows_per_block(self.width + n_outputs))
        for start in range(0, len(self), size):
            rows = slice(start, min(start + size, len(self)))
            yield rows, self.take(rows)

    @cached_property
    def is_observed(self) -> NDArray[np.bool_]:
        """For each row, whether it has any value. One that has none is no case."""
        if not self.has_gaps:
            return np.ones(len(self), bool)
        return np.concatenate([~np.isnan(block).all(1) for _, block in self.blocks()])

    def one_pass(self, batch_size: int, key: int) -> tuple[int, int]:
        """The size and the number of even batches that cover the rows."""
        n_batches = -(-len(self) // batch_size)
        return -(-len(self) // n_batches), n_batches

    def batches(self, batch_size: int, key: int, start: int) -> Iterator[Batch]:
        batches = self._plain_batches(batch_size, key, start)
        if self.augment is None:
            return batches
        change, places = self.augment, np.arange(batch_size)
        return (
            (change(matrix[rows], np.random.default_rng([key, number, 1])), places)
            for number, (matrix, rows) in enumerate(batches, start)
        )

    def _locality(self, batch_size: int) -> Locality | None:
        """None for rows that can be fetched in any order."""
        if not is_on_disk(matrix := self.matrix):
            return None
        row_bytes = matrix.shape[1] * matrix.dtype.itemsize
        most = _WINDOW_BYTES // row_bytes + 1
        run = max(_RUN_BYTES // row_bytes + 1, getattr(matrix, "chunk_rows", 1))
        run = min(run, 2 * most // _FEWEST_RUNS + 1)
        window = max(min(most, len(self) // _FEWEST_WINDOWS), _FEWEST_RUNS * run)
        window += -window % batch_size
        is_small = len(self) <= window and isinstance(matrix, np.ndarray)
        return None if is_small else Locality(run, window)

    def _fetched(self, order: Indices) -> tuple[Self, Indices]:
        """The rows in `order`, read from first to last into memory, and their places there."""
        rows, places = np.unique(order, return_inverse=True)
        matrix = self.matrix[rows if self.chosen is None else self.chosen[rows]]
        return replace(self, matrix=matrix, chosen=None, weights=None), places.reshape(order.shape)

    def _windows(self, batch_size: int, key: int, start: int) -> Iterator[tuple[Self, Indices]]:
        """Rows in memory, and batches of them. The next window is read while one is in use."""
        locality = self._locality(batch_size)
        epochs = shuffled_epochs(len(self), batch_size, key, start, self.weights, locality)
        if locality is None:
            yield from zip(itertools.repeat(self), epochs)
            return
        if len(self) <= locality.window:
            yield from zip(itertools.repeat(self._fetched(np.arange(len(self)))[0]), epochs)
            return
        size = locality.window // batch_size
        # A resumed fit's first epoch is short, so its first window is too.
        n_batches = -(-len(self) // batch_size)
        orders = (
            order
            for epoch in epochs
            for order in np.split(
                epoch, range((len(epoch) - n_batches) % size or size, len(epoch), size)
            )
        )
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self._fetched, next(orders))
            for order in orders:
                window, coming = coming.result(), reader.submit(self._fetched, order)
                yield window

    def _plain_batches(self, batch_size: int, key: int, start: int) -> Iterator[Batch]:
        for rows, order in self._windows(batch_size, key, start):
            yield from rows._in_order(order)

    def _in_order(self, order: Indices) -> Iterator[Batch]:
        matrix, batch_size = self.matrix, order.shape[1]
        is_ready = isinstance(matrix, np.ndarray) and not np.ma.isMaskedArray(matrix)
        is_ready = is_ready and self.code is None and matrix.dtype == np.float32
        if is_ready and matrix.strides[1] == 4:
            order = order if self.chosen is None else self.chosen[order]
            yield from zip(itertools.repeat(np.asarray(matrix)), order)
            return
        # Fetching costs little for each row but much for each call, most of all when sparse.
        together = rows_per_block(batch_size * self.width, _BLOCK_CELLS // 8)
        places = np.arange(together * batch_size).reshape(together, batch_size)
        for first in range(0, len(order), together):
            rows = order[first : first + together]
            yield from zip(itertools.repeat(self.take(rows.ravel())), places[: len(rows)])

    def fingerprint(self) -> str:
        """A digest of the values and weights."""
        digest = zlib.crc32(b"" if self.weights is None else self.weights.tobytes())
        for _, block in self.blocks():
            digest = zlib.crc32(block.data, digest)
        return f"{len(self)}x{self.width}:{digest:08x}"

    @property
    def n_effective(self) -> float:
        """How many unweighted rows would tell as much."""
        weights = self.weights
        return len(self) if weights is None else float(weights.sum() ** 2 / (weights**2).sum())

    @cached_property
    def mean(self) -> NDArray[np.float64]:
        """Each column's weighted mean over the values present, or one half if none is."""
        sums, counts = np.zeros(self.width), np.zeros(self.width)
        size = rows_per_block(self.width)
        for start in range(0, len(self), size):
            block = self._raw(slice(start, start + size))
            present = ~np.isnan(block) if self.has_gaps else np.ones((len(block), 1))
            block = np.nan_to_num(block) if self.has_gaps else block
            if self.weights is not None:
                weights = self.weights[start : start + size, None]
                block, present = block * weights, present * weights
            sums += block.sum(axis=0, dtype=np.float32 if self.weights is None else np.float64)
            counts += present.sum(axis=0)
        return np.divide(sums, counts, out=np.full(self.width, 0.5), where=counts > 0)
