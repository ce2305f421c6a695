"""Training batches of sequences: lanes that each move through one run of frames at a time.

A batch holds the next window of every lane, so a model can carry its state from batch to batch,
and memory does not grow with the length of a sequence.
"""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boltzkit.storage.order import Indices
from boltzkit.storage.rows import Augment, Block
from boltzkit.storage.sequences import Sequences, spans


class Windows(NamedTuple):
    """`frames` and `inputs` are (lane, time, column), with zeros past a lane's length.

    A lane's first `n_context` frames are there to set up its history, and are not learned from.
    """

    frames: Block
    inputs: Block
    lengths: Indices
    is_start: NDArray[np.bool_]
    n_context: Indices | int = 0

    def padded(self, window: int) -> Windows:
        spare = (0, 0), (0, window - self.frames.shape[1]), (0, 0)
        return self._replace(frames=np.pad(self.frames, spare), inputs=np.pad(self.inputs, spare))


@dataclass
class _Run:
    data: Sequences
    start: int
    length: int
    n_context: int
    seed: tuple[int, ...]
    done: int = 0
    augmented: Block | None = None


@dataclass(frozen=True, eq=False)
class Lanes:
    """Sequences longer than `run` frames are cut into runs of that length, which may overlap.

    A run that starts inside a sequence has `n_context` frames of history in front of it, so that
    it is not mistaken for a beginning. `fresh` gives the epochs after the first, where data comes
    without end. With `stagger`, the lanes' first runs are cut short, so that sequences of one
    length do not move in step.
    """

    data: Sequences
    window: int
    run: int
    n_context: int = 0
    augment: Augment | None = None
    fresh: Iterable[Sequences] | None = None
    stagger: bool = True

    def _cut(self, data: Sequences) -> tuple[Indices, Indices, Indices]:
        """Each run's first row, its length, and how much of it is context."""
        cuts = -(-data.lengths // self.run)
        which = np.repeat(np.arange(len(cuts)), cuts)
        lengths, slots = data.lengths[which], spans(0 * cuts, cuts)
        offsets = slots * (lengths - self.run).clip(min=0) // (cuts[which] - 1).clip(min=1)
        context = offsets.clip(max=self.n_context)
        return data.starts[which] + offsets - context, lengths.clip(max=self.run) + context, context

    @cached_property
    def _n_windows(self) -> Indices:
        return -(-self._cut(self.data)[1] // self.window)

    @property
    def n_runs(self) -> int:
        return len(self._n_windows)

    def __len__(self) -> int:
        """The windows in an epoch."""
        return int(self._n_windows.sum())

    def one_pass(self, batch_size: int, key: int) -> tuple[int, int]:
        """The lanes, and the batches after which every run is finished, when not staggered."""
        ends = [0] * min(batch_size, self.n_runs)
        for run in itertools.islice(self._runs(key), self.n_runs):
            heapq.heapreplace(ends, ends[0] - (-run.length // self.window))
        return len(ends), max(ends)

    def fingerprint(self) -> str:
        return self.data.fingerprint()

    def _epochs(self) -> Iterator[Sequences]:
        yield self.data
        # A `yield from` would close the user's iterator when this one is dropped.
        for data in itertools.repeat(self.data) if self.fresh is None else self.fresh:  # noqa: UP028
            yield data
        raise ValueError("The iterator of sequences ended before the fit did. Pass a list instead.")

    def _runs(self, key: int) -> Iterator[_Run]:
        for epoch, data in enumerate(self._epochs()):
            runs = np.column_stack(self._cut(data)).tolist()
            for number in np.random.default_rng([key, epoch]).permutation(len(runs)).tolist():
                start, length, n_context = runs[number]
                yield _Run(data, start, length, n_context, (key, epoch, number))

    def _augmented(self, run: _Run) -> Block:
        if run.augmented is None:
            whole = run.data.frames.take(slice(run.start, run.start + run.length))
            assert self.augment is not None
            run.augmented = self.augment(whole, np.random.default_rng(run.seed))
        return run.augmented

    def _cut_windows(self, lanes: list[_Run]) -> Windows:
        table = [(run.start, run.length, run.done, run.n_context) for run in lanes]
        starts, lengths, done, n_context = np.array(table).T
        lengths = np.minimum(lengths - done, self.window)
        exists = np.arange(lengths.max()) < lengths[:, None]
        frames, inputs = (
            np.zeros((*exists.shape, width), np.float32)
            for width in (self.data.frames.width, self.data.inputs.shape[1])
        )
        # Lanes may be in different epochs, which have different data if it is fresh.
        for data in {run.data for run in lanes}:
            own = exists & np.array([[run.data is data] for run in lanes])
            places = ((starts + done)[:, None] + np.arange(exists.shape[1]))[own]
            if self.augment is None:
                frames[own] = data.frames.take(places)
            if inputs.size:
                inputs[own] = data.inputs[places]
        for lane, run in enumerate(lanes if self.augment else ()):
            frames[lane, : lengths[lane]] = self._augmented(run)[run.done :][: lengths[lane]]
        return Windows(frames, inputs, lengths, done == 0, n_context - done)

    def batches(self, batch_size: int, key: int, start: int) -> Iterator[Windows]:
        runs = self._runs(key)
        lanes = list(itertools.islice(runs, batch_size))
        # The frames that this skips in the first epoch must be a small share of it.
        staggers = self.stagger and (self.fresh is not None or self.n_runs >= 8 * batch_size)
        for lane, run in enumerate(lanes if staggers else ()):
            run.length = min(run.length, self.window * (1 + lane % -(-run.length // self.window)))
        for number in itertools.count():
            if number >= start:
                yield self._cut_windows(lanes)
            for lane, run in enumerate(lanes):
                run.done += self.window
                if run.done >= run.length:
                    lanes[lane] = next(runs)
