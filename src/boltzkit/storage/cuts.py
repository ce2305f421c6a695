"""Training batches for stacks: stretches of one length, cut from sequences at random."""

import bisect
import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from boltzkit.storage.lanes import Lanes, Windows
from boltzkit.storage.order import Indices
from boltzkit.storage.sequences import Sequences


@dataclass(frozen=True, eq=False)
class Cuts(Lanes):
    """A batch is as long as one random sequence, up to `window`. The others are at least as long.

    Cuts start at multiples of `period`, and each counts as the start of a sequence.
    """

    period: int = 1

    def _batch(
        self, data: Sequences, ends: Indices, batch_size: int, generator: np.random.Generator
    ) -> Windows:
        """`data` has its longest sequences first, and `ends` counts their windows so far."""
        chosen = ends.searchsorted(generator.integers(ends[-1]), "right")
        length = min(self.window, int(data.lengths[chosen]))
        reach = ends[bisect.bisect(data.lengths, -length, key=operator.neg) - 1]
        which = ends.searchsorted(generator.integers(reach, size=batch_size), "right")
        offsets = generator.integers((data.lengths[which] - length) // self.period + 1)
        places = (data.starts[which] + offsets * self.period)[:, None] + np.arange(length)
        frames = data.frames.take(places.ravel()).reshape(batch_size, length, -1)
        if self.augment is not None:
            frames = np.stack([self.augment(cut, generator) for cut in frames])
        every = np.ones(batch_size, bool)
        return Windows(frames, data.inputs[places], length * every, every)

    def batches(self, batch_size: int, key: int, start: int) -> Iterator[Windows]:
        numbers = itertools.count(start)
        for data in self._epochs():
            data = data.select(np.argsort(-data.lengths, kind="stable"))
            ends = np.cumsum(-(-data.lengths // self.window))
            n_batches = None if self.fresh is None else -(-len(self) // batch_size)
            for number in itertools.islice(numbers, n_batches):
                yield self._batch(data, ends, batch_size, np.random.default_rng([key, number]))
