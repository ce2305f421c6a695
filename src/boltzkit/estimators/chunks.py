"""The first chunks of `partial_fit`, kept until they show the columns' scales and labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from boltzkit.estimators.containers import as_array, as_frame, as_labels, frame_kind, to_kind
from boltzkit.storage.rows import dense

_ENOUGH_ROWS = 1000


def _stack(parts: list[Any]) -> Any:
    """A copy, because callers often fill one buffer again and again."""
    if all(as_frame(part) is not None for part in parts):
        import pandas as pd

        return to_kind(
            frame_kind(parts[0]), pd.concat(map(as_frame, parts), ignore_index=True).copy()
        )
    arrays = [as_array(part) if (text := as_labels(part)) is None else text for part in parts]
    if any(map(sparse.issparse, arrays)):
        return sparse.vstack([sparse.csr_array(array) for array in arrays], "csr").copy()
    return np.concatenate([dense(a).reshape(len(a), *arrays[0].shape[1:]) for a in arrays])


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


def is_enough(chunk: Chunk) -> bool:
    return len(chunk) >= _ENOUGH_ROWS
