"""Sequences of any lengths, as stretches of one matrix of frames."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from boltzkit.storage.order import Indices
from boltzkit.storage.rows import Block, Rows


def spans(starts: Indices, lengths: Indices) -> Indices:
    """`arange(start, start + length)` for each pair, joined."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True, eq=False)
class Sequences:
    """`inputs` has a row of known inputs, perhaps with no columns, for each row of `frames`."""

    frames: Rows
    inputs: Block
    starts: Indices
    lengths: Indices

    @property
    def n_frames(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def rows(self) -> Rows:
        """The frames that the sequences cover."""
        return self.frames.subset(spans(self.starts, self.lengths))

    def count_observed(self) -> Indices:
        """For each sequence, the frames that are not missing altogether."""
        running = np.cumsum(np.append(0, self.rows.is_observed))
        return np.diff(running[np.cumsum([0, *self.lengths])])

    def sums(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each sequence, the sum of `values`, which has one for each frame in order."""
        owners = np.repeat(np.arange(len(self.lengths)), self.lengths)
        return np.bincount(owners, values, len(self.lengths)).astype(np.float64)

    def select(self, which: Any) -> Self:
        return replace(self, starts=self.starts[which], lengths=self.lengths[which])

    def fingerprint(self) -> str:
        rest = zlib.crc32(self.lengths.tobytes(), zlib.crc32(self.inputs.tobytes()))
        return f"{self.rows.fingerprint()}:{rest:08x}"

    def groups(self, n_frames: int) -> Iterator[Indices]:
        """The sequences that have frames, longest first, in groups to be taken side by side."""
        order = np.argsort(-self.lengths, kind="stable")[: np.count_nonzero(self.lengths)]
        while len(order):
            longest = self.lengths[order[0]]
            # Padding never more than doubles the work.
            nearest = self.lengths[order[: max(1, n_frames // min(longest, 32))]]
            size = np.count_nonzero(2 * nearest > longest)
            yield order[:size]
            order = order[size:]

    def alike(self) -> Iterator[Indices]:
        """The sequences that have frames, in groups of one length."""
        for length in sorted(set(self.lengths.tolist()) - {0}):
            yield (self.lengths == length).nonzero()[0]

    def side_by_side(
        self, which: Indices, first: int, last: int
    ) -> tuple[Indices, NDArray[np.bool_], Block, Block]:
        """Frames `first` to `last` of some sequences: their rows, which exist, values and inputs.

        Past its end, a sequence repeats its last frame.
        """
        times, lengths = np.arange(first, last), self.lengths[which, None]
        places = self.starts[which, None] + np.minimum(times, lengths - 1)
        rows: Any = places.ravel()
        if rows[-1] - rows[0] + 1 == len(rows) and (np.diff(rows) == 1).all():
            rows = slice(rows[0], rows[-1] + 1)  # Which saves a copy.
        values = self.frames.take(rows).reshape(*places.shape, -1)
        return places, times < lengths, values, self.inputs[places]
