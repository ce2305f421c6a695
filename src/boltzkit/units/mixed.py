"""Units of several types side by side, for tables."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import final

import torch
from torch import Tensor

from boltzkit.units.base import Run, Units


@final
@dataclass(frozen=True)
class Mixed(Units):
    """A frame has `widths[k]` units of the type `groups[k]`."""

    groups: tuple[Units, ...]
    widths: tuple[int, ...]

    def _split(self, values: Tensor) -> list[tuple[Units, Tensor]]:
        values = values.expand(max(len(values), self.n_rows), -1)
        pieces = values.unflatten(1, (-1, sum(self.widths))).split(list(self.widths), 2)
        return [(units, piece.flatten(1)) for units, piece in zip(self.groups, pieces, strict=True)]

    def _join(self, pieces: list[Tensor]) -> Tensor:
        frames = [p.unflatten(1, (-1, w)) for p, w in zip(pieces, self.widths, strict=True)]
        return torch.cat(frames, 2).flatten(1)

    def mean(self, field: Tensor) -> Tensor:
        return self._join([units.mean(own) for units, own in self._split(field)])

    def variance(self, mean: Tensor) -> Tensor:
        return self._join([units.variance(own) for units, own in self._split(mean)])

    def sample(self, field: Tensor, generator: torch.Generator) -> Tensor:
        return self._join([units.sample(own, generator) for units, own in self._split(field)])

    def log_normalizer(self, field: Tensor) -> Tensor:
        return torch.stack([units.log_normalizer(own) for units, own in self._split(field)]).sum(0)

    def field_for(self, mean: Tensor) -> Tensor:
        return self._join([units.field_for(own) for units, own in self._split(mean)])

    def log_base(self, state: Tensor) -> Tensor | float:
        return sum(units.log_base(own) for units, own in self._split(state))

    def smooth(self, mean: Tensor, n_rows: float) -> Tensor:
        return self._join([units.smooth(own, n_rows) for units, own in self._split(mean)])

    def _sized(self, n_units: int) -> list[tuple[Units, int]]:
        n_frames = n_units // sum(self.widths)
        return [(u, n_frames * width) for u, width in zip(self.groups, self.widths, strict=True)]

    def count_states(self, n_units: int) -> float:
        return math.prod(units.count_states(size) for units, size in self._sized(n_units))

    def states(self, numbers: Tensor, n_units: int) -> Tensor:
        pieces = []
        for units, size in self._sized(n_units):
            count = int(units.count_states(size))
            pieces.append(units.states(numbers % count, size))
            numbers = numbers // count
        return self._join(pieces)

    def runs(self, n_units: int) -> list[Run]:
        each = [units.runs(size) for units, size in self._sized(n_units)]
        return [run for runs in each for run in runs] if all(each) else []

    def parts(self, n_units: int) -> list[tuple[Units, slice]]:
        places = zip(self.groups, accumulate(self.widths), self.widths, strict=True)
        return [(units, slice(end - width, end)) for units, end, width in places]

    def map_parts(self, change: Callable[[Units], Units]) -> Units:
        return Mixed(tuple(map(change, self.groups)), self.widths)

    @property
    def n_rows(self) -> int:
        return max(units.n_rows for units in self.groups)

    def take(self, rows: Tensor | slice) -> Units:
        return self.map_parts(lambda units: units.take(rows))
