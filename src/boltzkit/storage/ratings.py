"""Ratings as lists, never as a table of users by items.

A row is what one machine sees: a user's ratings, or an item's. The other side are the columns.
"""

import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from boltzkit.storage.order import Indices, shuffled_epochs

Codes = NDArray[np.int32]
Levels = NDArray[np.uint8]


def _digest(*arrays: NDArray[Any]) -> str:
    digest = 0
    for array in arrays:
        digest = zlib.crc32(array.data, digest)
    return f"{len(arrays[-1])}:{digest:08x}"


@dataclass(frozen=True)
class Triples:
    """Ratings in any order. `levels` number the rating values from the lowest."""

    rows: Codes
    columns: Codes
    levels: Levels

    def __len__(self) -> int:
        return len(self.levels)

    def fingerprint(self) -> str:
        return _digest(self.rows, self.columns, self.levels)


@dataclass(frozen=True)
class RatingRows:
    """Row r has the ratings from `starts[r]` to `starts[r + 1]`."""

    starts: Indices
    columns: Codes
    levels: Levels

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def n_ratings(self) -> int:
        return len(self.levels)

    def fingerprint(self) -> str:
        return _digest(self.starts, self.columns, self.levels)

    def owners(self) -> Codes:
        """The row of each rating."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.starts))

    def part(self, is_held: NDArray[np.bool_]) -> tuple[Self, Triples]:
        """These rows without some of their ratings, and those ratings."""
        held, kept = np.flatnonzero(is_held), ~is_held
        rows = (self.starts.searchsorted(held, side="right") - 1).astype(np.int32)
        starts = self.starts - held.searchsorted(self.starts)
        rest = type(self)(starts, self.columns[kept], self.levels[kept])
        return rest, Triples(rows, self.columns[held], self.levels[held])

    def blocks(self, n_ratings: int) -> Iterator[Self]:
        """Runs of whole rows, of about `n_ratings` each."""
        cuts = np.flatnonzero(np.diff(self.starts[:-1] // n_ratings)) + 1
        for first, last in itertools.pairwise([0, *cuts, len(self)]):
            starts = self.starts[first : last + 1]
            run = slice(starts[0], starts[-1])
            yield type(self)(starts - starts[0], self.columns[run], self.levels[run])

    def batches(self, batch_size: int, key: int, start: int) -> Iterator[tuple[Self, Indices]]:
        for epoch in shuffled_epochs(len(self), batch_size, key, start):
            for rows in epoch:
                yield self, rows
