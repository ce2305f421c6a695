"""A machine as the sweep kernel's tables: blocks, links, and one padded row for each chain."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boltzkit.inference.rounding import RoundedWeights
from boltzkit.kernels.compiler import padded
from boltzkit.kernels.draws import BITS
from boltzkit.kernels.packing import LINE, packed_size
from boltzkit.kernels.row_sums import WORD
from boltzkit.machine import VISIBLE, Machine, Stripe
from boltzkit.units.base import Run

Array = NDArray[np.float32]
Integers = NDArray[np.int64]


class Route(NamedTuple):
    """The order of a sweep, as the kernel's arguments of the same names."""

    blocks: Integers
    links: Integers
    n_first: int
    n_last: int
    n_free: int


class _Joint(NamedTuple):
    """A coupling's layers, the shape of its stack of matrices, and its links as bytes."""

    lower: int
    upper: int
    shape: tuple[int, ...]
    links: bytes


def layout_of(machine: Machine, weights: RoundedWeights) -> Layout:
    """Machines of one form share a layout."""
    layers = ((k.n_frames, k.n_units, tuple(k.units.runs(k.n_units))) for k in machine.layers)
    joints = (
        _Joint(c.lower, c.upper, tuple(c.weights.shape), c.links().tobytes())
        for c in machine.couplings
    )
    return _layout(tuple(layers), tuple(joints), weights.n_planes, tuple(weights.offsets))


class Layout:
    """Each frame of each layer is one block, which starts on a whole word of bits.

    `layers` have their numbers of frames and units, and their runs.
    """

    def __init__(
        self, layers: tuple[tuple[int, int, tuple[Run, ...]], ...], joints: tuple[_Joint, ...],
        n_planes: int, offsets: tuple[int, ...],
    ) -> None:  # fmt: skip
        self.shapes = [layer[:2] for layer in layers]
        self.strides = [padded(n_units, WORD) for _, n_units in self.shapes]
        spans = [n * stride for (n, _), stride in zip(self.shapes, self.strides, strict=True)]
        self.starts = [sum(spans[:k]) for k in range(len(spans) + 1)]
        self.width = self.starts[-1]
        links = self._list_links(joints, n_planes, np.array(offsets))
        self._sources, self._links = links[:, 0], np.ascontiguousarray(links[:, 1:])
        # The arithmetic in one sweep of one chain, roughly.
        self.work = 40 * self.width + 8 * int(links[:, -1].sum())
        runs = [self._list_runs(k, layer[2]) for k, layer in enumerate(layers)]
        self._first_runs = np.cumsum([0, *map(len, runs)])
        self.runs = np.concatenate(runs)
        self.work *= 3 if len(self.runs) else 1
        self.route = functools.cache(self._route)

    def _list_runs(self, layer: int, runs: tuple[Run, ...]) -> Integers:
        """The kernel's table, frame by frame. Only visible frames have totals or a basis."""
        n_frames, n_units = self.shapes[layer]
        if runs == ((BITS, n_units),):
            return np.zeros((0, 4), np.int64)
        (kinds, sizes), frames = np.array(runs).T, np.arange(n_frames)[:, None]
        ends = self._place(layer, frames) + np.cumsum(sizes)
        columns = kinds, ends - sizes, ends, frames if layer == VISIBLE else -1
        return np.stack(np.broadcast_arrays(*columns), axis=2).reshape(-1, 4)

    def _place(self, layer: int, frames: Integers) -> Integers:
        return self.starts[layer] + frames * self.strides[layer]

    def _list_links(self, joints: tuple[_Joint, ...], n_planes: int, offsets: Integers) -> Integers:
        """Each link in both directions, as its source's place and then the kernel's columns."""
        parts, n_before = [], 0
        for joint in joints:
            matrix, lower, upper = np.frombuffer(joint.links, np.int64).reshape(-1, 3).T
            lower, upper = self._place(joint.lower, lower), self._place(joint.upper, upper)
            n_lower, n_upper = joint.shape[-2:]
            for part in range(n_planes):
                plane = (n_before + matrix) * n_planes + part
                at = offsets[plane]
                turned = at + packed_size(n_lower, n_upper)
                parts.append([lower, upper, plane, at, np.full_like(at, padded(n_upper, LINE))])
                parts.append([upper, lower, plane, turned, np.full_like(at, padded(n_lower, LINE))])
            n_before += math.prod(joint.shape[:-2])
        links = np.concatenate(parts, axis=1).T
        return links[np.argsort(links[:, 0], kind="stable")]

    def _route(self, colours: tuple[tuple[Stripe, ...], ...], n_free: int) -> Route:
        """Visit the first `n_free` colours in order, and hold the others."""
        places, sizes, runs, counts = [], [], [], []
        for colour in colours:
            counts.append(0)
            for k, phase, period in colour:
                frames = np.arange(phase, self.shapes[k][0], period)
                places.append(self._place(k, frames))
                sizes.append(np.full(len(frames), self.shapes[k][1]))
                n_runs = (self._first_runs[k + 1] - self._first_runs[k]) // self.shapes[k][0]
                runs.append(self._first_runs[k] + n_runs * (frames[:, None] + np.arange(2)))
                counts[-1] += len(frames)
        starts = np.concatenate(places)
        first, last = self._sources.searchsorted(starts), self._sources.searchsorted(starts + 1)
        blocks = np.column_stack([starts, np.concatenate(sizes), first, last, np.concatenate(runs)])
        return Route(blocks, self._links, counts[0], counts[n_free - 1], sum(counts[:n_free]))

    def view(self, rows: Array, layer: int) -> Array:
        """A layer's part of `rows`, as (row, frame, unit)."""
        n_frames, n_units = self.shapes[layer]
        part = rows[:, self.starts[layer] : self.starts[layer + 1]]
        return part.reshape(len(rows), n_frames, self.strides[layer])[:, :, :n_units]


_layout = functools.lru_cache(16)(Layout)
