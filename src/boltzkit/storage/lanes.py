"""Training batches of sequences: lanes that each move through one run of frames at a time.

A batch holds the next window of every lane, so a model can carry its state from batch to batch,
and memory does not grow with the length of a sequence.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boltzkit.storage.order import Indices
from boltzkit.storage.rows import Augment, Block
from boltzkit.storage.sequences import Sequences


class Windows(NamedTuple):
    """`frames` and `inputs` are (lane, time, column), with zeros past a lane's length."""

    frames: Block
    inputs: Block
    lengths: Indices
    is_start: NDArray[np.bool_]


@dataclass
class _Run:
    data: Sequences
    start: int
    length: int
    seed: tuple[int, ...]
    done: int = 0
    augmented: Block | None = None


@dataclass(frozen=True, eq=False)
class Lanes:
    """Sequences longer than `run` frames are cut, anew in each epoch, to runs of that length.

    `fresh` gives the epochs after the first, where data comes without end. With `stagger`, the
    lanes' first runs are cut short, so that sequences of one length do not move in step.
    """

    data: Sequences
    window: int
    run: int
    augment: Augment | None = None
    fresh: Iterable[Sequences] | None = None
    stagger: bool = True

    def _cuts(self, data: Sequences) -> Indices:
        return -(-data.lengths // self.run)

    @property
    def n_runs(self) -> int:
        return int(self._cuts(self.data).sum())

    def __len__(self) -> int:
        """The windows in an epoch."""
        return int(
            self._cuts(self.data) @ -(-np.minimum(self.data.lengths, self.run) // self.window)
        )

    def fingerprint(self) -> str:
        return self.data.fingerprint()

    def _runs(self, key: int) -> Iterator[_Run]:
        later = itertools.repeat(self.data) if self.fresh is None else self.fresh
        for epoch, data in enumerate(itertools.chain([self.data], later)):
            generator, cuts = np.random.default_rng([key, epoch]), self._cuts(data)
            which = np.repeat(np.arange(len(cuts)), cuts)
            lengths = data.lengths[which]
            # Cuts lie on a grid with a random shift, and the outer ones are pushed inside.
            slots = np.arange(len(which)) - (np.cumsum(cuts) - cuts)[which]
            shifts = generator.integers(-(self.run // 2), self.run // 2 + 1, len(cuts))[which]
            offsets = (slots * self.run + shifts).clip(0, (lengths - self.run).clip(min=0))
            starts, lengths = (
                (data.starts[which] + offsets).tolist(),
                lengths.clip(max=self.run).tolist(),
            )
            for number in generator.permutation(len(which)).tolist():
                yield _Run(data, starts[number], lengths[number], (key, epoch, number))
        raise ValueError("The iterator of sequences ended before the fit did. Pass a list instead.")

    def _frames_of(self, run: _Run, first: int, last: int) -> Block:
        if self.augment is None:
            return run.data.frames.take(slice(run.start + first, run.start + last))
        if run.augmented is None:
            whole = run.data.frames.take(slice(run.start, run.start + run.length))
            run.augmented = self.augment(whole, np.random.default_rng(run.seed))
        return run.augmented[first:last]

    def _cut_windows(self, lanes: list[_Run]) -> Windows:
        lengths = np.array([min(self.window, run.length - run.done) for run in lanes])
        frames, inputs = (
            np.zeros((len(lanes), lengths.max(), width), np.float32)
            for width in (self.data.frames.width, self.data.inputs.shape[1])
        )
        for lane, (run, length) in enumerate(zip(lanes, lengths.tolist(), strict=True)):
            frames[lane, :length] = self._frames_of(run, run.done, run.done + length)
            if inputs.size:
                inputs[lane, :length] = run.data.inputs[run.start + run.done :][:length]
        return Windows(frames, inputs, lengths, np.array([run.done == 0 for run in lanes]))

    def batches(self, batch_size: int, key: int, start: int) -> Iterator[Windows]:
        runs = self._runs(key)
        lanes = list(itertools.islice(runs, batch_size))
        for lane, run in enumerate(lanes if self.stagger else ()):
            run.length = min(run.length, self.window * (1 + lane % -(-run.length // self.window)))
        for number in itertools.count():
            if number >= start:
                yield self._cut_windows(lanes)
            for lane, run in enumerate(lanes):
                run.done += self.window
                if run.done >= run.length:
                    lanes[lane] = next(runs)
