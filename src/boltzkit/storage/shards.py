"""Arrays on disk, one below another, as a matrix that is read a few rows at a time."""

import math
import mmap
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Reading over a gap of fewer rows than this costs less than another request.
_BRIDGED_ROWS, _SUMMED_ROWS = 32, 4096


def is_on_disk(matrix: Any) -> bool:
    while isinstance(matrix, np.ndarray):
        matrix = matrix.base
    return isinstance(matrix, mmap.mmap | Shards)


def _read(part: Any, rows: NDArray[np.int64]) -> NDArray[Any]:
    """`rows` are in order."""
    if isinstance(part, np.ndarray):
        return np.asarray(part)[rows]
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > _BRIDGED_ROWS) + 1)
    return np.concatenate([part[run[0] : run[-1] + 1][run - run[0]] for run in runs])


class _Frames:
    """Sequences of one length, end to end, which can be sliced."""

    def __init__(self, sequences: Any) -> None:
        self._sequences, (n_sequences, self._length, *shape) = sequences, sequences.shape
        self.shape, self.dtype = (n_sequences * self._length, *shape), sequences.dtype

    def __getitem__(self, frames: slice) -> NDArray[Any]:
        first, skipped = divmod(frames.start, self._length)
        whole = self._sequences[first : -(-frames.stop // self._length)]
        return whole.reshape(-1, *self.shape[1:])[skipped:][: frames.stop - frames.start]


class Shards:
    """`parts` are memory maps, HDF5 datasets or any other arrays with rows of one shape."""

    def __init__(self, parts: Iterable[Any], dtype: Any = None, row_shape: Any = None) -> None:
        self._parts = list(parts)
        if not self._parts or any(not part.shape for part in self._parts):
            raise ValueError("Shards need one array of rows or more.")
        first = self._parts[0].shape[1:]
        for number, part in enumerate(self._parts):
            if part.shape[1:] != first:
                raise ValueError(
                    f"Shard {number} has rows of the shape {part.shape[1:]}, but the first has "
                    f"{first}."
                )
        self._starts = np.cumsum([0, *(part.shape[0] for part in self._parts)])
        self.shape = (int(self._starts[-1]), *(first if row_shape is None else row_shape))
        self.dtype = np.dtype(dtype or np.result_type(*(part.dtype for part in self._parts)))
        self.ndim = len(self.shape)
        # HDF5 decompresses a whole chunk to read any of it.
        self.chunk_rows = max((getattr(part, "chunks", None) or [1])[0] for part in self._parts)

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, n_rows: int, *row_shape: int) -> Any:
        """It stays on disk if its rows stay as they are, or if sequences become their frames."""
        if n_rows == len(self):
            shape = np.empty(self.shape[1:], bool).reshape(row_shape).shape
            return Shards(self._parts, self.dtype, shape)
        if (n_rows, *row_shape) == (math.prod(self.shape[:2]), *self._parts[0].shape[2:]):
            return Shards(map(_Frames, self._parts), self.dtype)
        return self[:].reshape(n_rows, *row_shape)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        rows, *rest = index if isinstance(index, tuple) else (index,)
        if isinstance(rows, int | np.integer):
            return self[np.array([rows])][(0, *rest)]
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows + len(self) * (rows < 0)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"There are only {len(self):,} rows.")
        if rest and len(rows) > _SUMMED_ROWS:
            blocks = np.array_split(rows, math.ceil(len(rows) / _SUMMED_ROWS))
            return np.concatenate([self[(block, *rest)] for block in blocks])
        found, order = (
            np.empty((len(rows), *self.shape[1:]), self.dtype),
            rows.argsort(kind="stable"),
        )
        edges = rows[order].searchsorted(self._starts)
        for part, start, (low, high) in zip(
            self._parts, self._starts, pairwise(edges), strict=False
        ):
            if low < high:
                own = _read(part, rows[order[low:high]] - start)
                found[order[low:high]] = own.reshape(-1, *self.shape[1:])
        return found[(slice(None), *rest)]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def astype(self, dtype: Any) -> NDArray[Any]:
        return np.asarray(self, dtype)

    def sum(self, axis: int | None = None, dtype: Any = None) -> Any:
        """Of each row, or of all."""
        blocks = (self[start : start + _SUMMED_ROWS] for start in range(0, len(self), _SUMMED_ROWS))
        sums = np.concatenate([block.sum(1, dtype) for block in blocks])
        return sums.sum() if axis is None else sums
