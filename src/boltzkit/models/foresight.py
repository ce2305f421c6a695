"""What a causal stack expects of each frame, given only the frames before it."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference.gibbs import row_blocks
from boltzkit.inference.keys import derive
from boltzkit.machine import VISIBLE, Machine
from boltzkit.models.prediction import Settler, standardise

_DRAWS = 16


class Foresight:
    """Its methods take the machine of each level, with a row for each frame.

    Every row meets the same noise.
    """

    def __init__(self, key: int) -> None:
        self._key, self._settle = key, Settler(key, _DRAWS)
        self._noises: list[Tensor] = []

    def _draws(self, machines: list[Machine]) -> Iterator[Tensor]:
        """Blocks of the first level's means under hidden draws, as (row, draw, unit)."""
        if not self._noises:
            generator = np.random.default_rng(derive(self._key, "foresight"))
            biases = (machine.layers[VISIBLE].bias for machine in machines[1:])
            self._noises = [b.new_tensor(generator.random((_DRAWS, b.shape[1]))) for b in biases]
        blocks = row_blocks(machines[0].n_rows, _DRAWS * 16 * machines[0].n_units)
        for rows in blocks:
            *lower, top = machines if len(blocks) == 1 else (m.take(rows) for m in machines)
            means = self._settle(top).means[VISIBLE].unflatten(0, (-1, _DRAWS))
            for machine, noise in zip(lower[::-1], self._noises[::-1], strict=True):
                hidden, machine = (noise < means).flatten(0, 1).to(means), machine.repeat(_DRAWS)
                means = machine.decode(machine.mean(VISIBLE, [None, hidden]))
                means = means.unflatten(0, (-1, _DRAWS))
            yield means

    def means(self, machines: list[Machine]) -> Tensor:
        return torch.cat([draws.mean(1) for draws in self._draws(machines)])

    def residuals(self, machines: list[Machine], frames: Tensor) -> Tensor:
        first, parts = machines[0].sized_like(frames), []
        for draws in self._draws([first, *machines[1:]]):
            parts.append((means := draws.mean(1), draws.var(1) if first.whitening else means))
        return standardise(first, frames, *map(torch.cat, zip(*parts, strict=True)))
