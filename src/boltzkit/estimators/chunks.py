"""The first chunks of `partial_fit`, kept until they show the columns' types, scales and labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from boltzkit.estimators.containers import (
    as_cells,
    as_frame,
    frame_kind,
    join_frames,
    to_kind,
)
from boltzkit.storage.rows import dense

ENOUGH_ROWS = 1000
_MOST_MISFITS = 0.02


def join_arrays(arrays: list[Any]) -> Any:
    """One below another, in the shape of the first. It is sparse, or else masked, if any is."""
    if any(map(sparse.issparse, arrays)):
        rows = (a if sparse.issparse(a) else dense(a).reshape(len(a), -1) for a in arrays)
        return sparse.vstack([sparse.csr_array(part) for part in rows], "csr")
    concatenate = np.ma.concatenate if any(map(np.ma.isMaskedArray, arrays)) else np.concatenate
    return concatenate([array.reshape(len(array), *arrays[0].shape[1:]) for array in arrays])


def _stack(parts: list[Any]) -> Any:
    """A copy, because callers often fill one buffer again and again."""
    if all(as_frame(part) is not None for part in parts):
        frames = list(map(as_frame, parts))
        if len({frozenset(frame.columns) for frame in frames}) > 1:  # Matched by position.
            frames = [frame.set_axis(frames[0].columns, axis=1) for frame in frames]
        return to_kind(frame_kind(parts[0]), join_frames(frames).copy())
    joined = join_arrays([as_cells(part) for part in parts])
    return joined.copy() if sparse.issparse(joined) else dense(joined)


@dataclass(frozen=True)
class Chunk:
    """Rows with their weights, or frames with their sequences' lengths and known inputs."""

    data: Any
    weights: Any = None
    lengths: Any = None
    inputs: Any = None

    def __len__(self) -> int:
        return int(np.shape(self.data)[0])


def join(chunks: list[Chunk]) -> Chunk:
    weights = [np.broadcast_to(1.0 if c.weights is None else c.weights, len(c)) for c in chunks]
    return Chunk(
        _stack([chunk.data for chunk in chunks]),
        None if all(chunk.weights is None for chunk in chunks) else np.concatenate(weights),
        None if chunks[0].lengths is None else np.concatenate([c.lengths for c in chunks]),
        None if chunks[0].inputs is None else _stack([chunk.inputs for chunk in chunks]),
    )


@dataclass(frozen=True)
class Tally:
    """The values of each column that came too late for its type and labels, in `n_rows`."""

    misfits: Any = 0
    n_rows: int = 0

    def add(self, misfits: Any, n_rows: int, names: Sequence[Any]) -> Tally:
        """Rare labels may count as missing, but not so many that the model would be wrong."""
        total = Tally(self.misfits + misfits, self.n_rows + n_rows)
        is_many = total.misfits >= _MOST_MISFITS * max(total.n_rows, ENOUGH_ROWS)
        for column in np.flatnonzero(is_many & (misfits > 0)).tolist():
            raise ValueError(
                f"Column {names[column]!r} has had {total.misfits[column]:,} values of a kind that "
                "the model's first rows lacked: new labels, or changes in a constant. Start again "
                "with shuffled rows, or with a first chunk that shows them all."
            )
        return total
