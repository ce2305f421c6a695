"""A machine as the sweep kernel's tables: blocks, links, and one padded row for each chain."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boltzkit.inference.rounding import RoundedWeights
from boltzkit.kernels.compiler import padded
from boltzkit.kernels.draws import BITS
from boltzkit.kernels.packing import LINE, packed_size
from boltzkit.kernels.row_sums import WORD
from boltzkit.machine import VISIBLE, Machine, Stripe

Array = NDArray[np.float32]
Integers = NDArray[np.int64]


class Route(NamedTuple):
    """The order of a sweep, as the kernel's arguments of the same names."""

    blocks: Integers
    links: Integers
    n_first: int
    n_last: int
    n_free: int


class Layout:
    """Each frame of each layer is one block, which starts on a whole word of bits."""

    def __init__(self, machine: Machine, weights: RoundedWeights) -> None:
        self.shapes = [(layer.n_frames, layer.n_units) for layer in machine.layers]
        self.strides = [padded(layer.n_units, WORD) for layer in machine.layers]
        spans = [n * stride for (n, _), stride in zip(self.shapes, self.strides, strict=True)]
        self.starts = [sum(spans[:k]) for k in range(len(spans) + 1)]
        self.width = self.starts[-1]
        links = self._list_links(machine, weights)
        self._sources, self._links = links[:, 0], np.ascontiguousarray(links[:, 1:])
        # The arithmetic in one sweep of one chain, roughly.
        self.work = 40 * self.width + 8 * int(links[:, -1].sum())
        runs = [self._list_runs(machine, k) for k in range(len(machine.layers))]
        self._first_runs = np.cumsum([0, *map(len, runs)])
        self.runs = np.concatenate(runs)
        self.work *= 3 if len(self.runs) else 1

    def _list_runs(self, machine: Machine, layer: int) -> Integers:
        """The kernel's table, frame by frame. Only visible frames have totals or a basis."""
        n_frames, n_units = self.shapes[layer]
        runs = machine.layers[layer].units.runs(n_units)
        if runs == [(BITS, n_units)]:
            return np.zeros((0, 4), np.int64)
        (kinds, sizes), frames = np.array(runs).T, np.arange(n_frames)[:, None]
        ends = self._place(layer, frames) + np.cumsum(sizes)
        columns = kinds, ends - sizes, ends, frames if layer == VISIBLE else -1
        return np.stack(np.broadcast_arrays(*columns), axis=2).reshape(-1, 4)

    def _place(self, layer: int, frames: Integers) -> Integers:
        return self.starts[layer] + frames * self.strides[layer]

    def _list_links(self, machine: Machine, weights: RoundedWeights) -> Integers:
        """Each link in both directions, as its source's place and then the kernel's columns."""
        parts, n_before = [], 0
        for coupling in machine.couplings:
            matrix, lower, upper = coupling.links().T
            lower, upper = self._place(coupling.lower, lower), self._place(coupling.upper, upper)
            n_lower, n_upper = coupling.weights.shape[-2:]
            for part in range(weights.n_planes):
                plane = (n_before + matrix) * weights.n_planes + part
                at = weights.offsets[plane]
                turned = at + packed_size(n_lower, n_upper)
                parts.append([lower, upper, plane, at, np.full_like(at, padded(n_upper, LINE))])
                parts.append([upper, lower, plane, turned, np.full_like(at, padded(n_lower, LINE))])
            n_before += len(coupling.matrices)
        links = np.concatenate(parts, axis=1).T
        return links[np.argsort(links[:, 0], kind="stable")]

    def route(self, colours: list[list[Stripe]], n_free: int) -> Route:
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
