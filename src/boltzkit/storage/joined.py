"""Rows joined to more rows, or to their targets, without a copy of either."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from boltzkit.storage.order import Indices
from boltzkit.storage.rows import Augment, Block, Rows


@dataclass(frozen=True)
class _Below:
    upper: Rows
    lower: Rows

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.upper) + len(self.lower), self.upper.width

    def __getitem__(self, rows: Indices | slice) -> Block:
        rows = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        block, is_upper = np.empty((len(rows), self.shape[1]), np.float32), rows < len(self.upper)
        for part, own, first in (self.upper, is_upper, 0), (self.lower, ~is_upper, len(self.upper)):
            if own.any():
                block[own] = part.take(rows[own] - first)
        return block


@dataclass(frozen=True)
class _Beside:
    rows: Rows
    targets: Any

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.rows.width + self.targets.shape[1]

    def __getitem__(self, rows: Indices | slice) -> Block:
        return np.column_stack([self.rows.take(rows), self.targets[rows]])


def below(upper: Rows, lower: Rows | None) -> Rows:
    if lower is None:
        return upper
    is_binary, has_gaps = upper.is_binary and lower.is_binary, upper.has_gaps or lower.has_gaps
    return Rows(_Below(upper, lower), None, is_binary, has_gaps)


def beside(rows: Rows, targets: Any) -> Rows:
    """With a matrix of `targets` as their last columns."""
    return Rows(_Beside(rows, targets), has_gaps=rows.has_gaps)


def sparing_targets(augment: Augment, width: int) -> Augment:
    """An augmentation of the first `width` columns."""

    def spared(block: Block, generator: np.random.Generator) -> Block:
        return np.column_stack([augment(block[:, :width], generator), block[:, width:]])

    return spared
