"""The sweep on the CPU kernel."""

from collections.abc import Sequence
from typing import final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.inference.chains import Betas, Chains, as_tables, steady
from boltzkit.inference.layout import Array, Integers, Route, layout_of
from boltzkit.inference.rounding import FIELD_ERROR, RoundedWeights
from boltzkit.kernels.compiler import aligned_zeros, padded
from boltzkit.kernels.draws import NEVER
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.row_sums import GROUP, WORD
from boltzkit.kernels.sweep import sweep
from boltzkit.machine import HIDDEN, VISIBLE, Machine

# The chains that take each strip of weights in turn have at most this many units in all.
_GROUP_UNITS = 2**20
_ONE_SWEEP = steady(1)
_NO_TOTALS, _NO_BASIS = np.zeros((1, 0), np.float32), np.zeros((1, 0, 0, 0), np.float32)


@final
class CompiledChains(Chains):
    """A chain's noise depends only on the key and its `streams` entry.

    `state_rows` and `mean_rows` give NumPy views of one-frame layers, with `n_data` rows for a
    batch of data above the chains' own, so that both can enter one product. A `width` past the
    layer's size takes in padding, which is zero.
    """

    def __init__(
        self,
        machine: Machine,
        n_chains: int,
        visible_first: bool = False,
        streams: Integers | None = None,
        n_data: int = 0,
        field_error: float = FIELD_ERROR,
    ) -> None:
        self._weights = RoundedWeights(machine, field_error)
        self._layout = layout = layout_of(machine, self._weights)
        colours = tuple(map(tuple, machine.colours()))
        self._route = layout.route(colours[:: -1 if visible_first else 1], len(colours))
        self._data_route = layout.route(colours, 1) if n_data else self._route
        self.streams = np.arange(max(n_chains, n_data)) if streams is None else streams
        # The kernel may read, but not use, a vector's worth past the last row.
        self._all_states, self._all_means = (
            aligned_zeros((n_data + n_chains + 1, layout.width), np.float32)[:-1] for _ in range(2)
        )
        self._data = self._all_states[:n_data], self._all_means[:n_data]
        self._own = self._all_states[n_data:], self._all_means[n_data:]
        self._bias = self._base = np.full((machine.n_rows, layout.width), NEVER, np.float32)
        self._memory: dict[int, tuple[Array, Integers, Array]] = {}
        self._has_runs = len(layout.runs) > 0
        self._apart = [k for k, layer in enumerate(machine.layers) if layer.n_frames > 1]
        self.states, self.means = (self._expose(rows) for rows in self._own)
        self.machine = machine
        self.load(machine)

    def _expose(self, rows: Array) -> list[Tensor]:
        """Tensors over the kernel's rows, or copies for layers whose frames are padded apart."""
        return [
            torch.zeros(len(rows), n_frames * n_units, dtype=torch.float32)
            if k in self._apart
            else torch.from_numpy(self._layout.view(rows, k)[:, 0])
            for k, (n_frames, n_units) in enumerate(self._layout.shapes)
        ]

    def state_rows(self, layer: int, width: int) -> Array:
        return self._all_states[:, self._layout.starts[layer] :][:, :width]

    def mean_rows(self, layer: int, width: int) -> Array:
        return self._all_means[:, self._layout.starts[layer] :][:, :width]

    def _pair(self, rows: Array, layer: int, part: Tensor) -> tuple[Array, Array]:
        """A layer's part of `rows`, and a tensor as an array of the same shape."""
        view = self._layout.view(rows, layer)
        return view, part.detach().numpy().reshape(len(part), *view.shape[1:])

    def load(self, machine: Machine, base: Sequence[Tensor] | None = None) -> None:
        layers = list(enumerate(machine.layers))
        self._biases = [self._pair(self._bias, k, layer.silence(layer.bias)) for k, layer in layers]
        self._base = self._bias if base is None else np.full_like(self._bias, NEVER)
        for k, part in enumerate(base or ()):
            np.copyto(*self._pair(self._base, k, machine.layers[k].silence(part)))
        self._totals, self._basis = _NO_TOTALS, _NO_BASIS
        if self._has_runs:
            visible = machine.layers[VISIBLE]
            if (totals := visible.totals) is not None:
                self._totals = totals.float().expand(-1, visible.n_frames).contiguous().numpy()
            if (basis := visible.basis) is not None:
                self._basis = basis.contiguous().numpy()
        new_weights = machine.couplings is not self.machine.couplings
        self.machine = machine
        if new_weights:
            self._weights.bind(machine)
        self.refresh(new_weights)

    def refresh(self, weights: bool = True) -> None:
        if weights:
            self._weights.refresh()
        for view, bias in self._biases:
            view[...] = bias

    def sampled_machine(self) -> Machine:
        return self._weights.apply(self.machine)

    def _allot(self, n_threads: int) -> tuple[Array, Integers, Array]:
        width = self._layout.width
        group = max(1, min(GROUP, len(self.streams), _GROUP_UNITS // width))
        # The margins spread rows over the sets of the cache, and leave room for reads past the end.
        self._memory[n_threads] = (
            aligned_zeros((n_threads, group, width + WORD // 4), np.float32),
            aligned_zeros((n_threads, 2, group, padded(width // WORD, 8)), np.int64),
            aligned_zeros((n_threads, (group + 1) * self._has_runs, width + 4 * WORD), np.float32),
        )
        return self._memory[n_threads]

    def _sweep(
        self, key: int, route: Route, betas: Betas, mean_of: int | None, n_averaged: int,
        rows: tuple[Array, Array], toward: Betas | None = None,
    ) -> NDArray[np.float64]:  # fmt: skip
        layout, weights, n_sweeps = self._layout, self._weights, betas.shape[-1] - 1
        log_weights = np.empty(len(rows[0]))
        n_threads, loop = crew(layout.work * len(log_weights) * (n_sweeps + 1))
        span = (0, 0) if mean_of is None else layout.starts[mean_of : mean_of + 2]
        inputs, bits, changes = self._memory.get(n_threads) or self._allot(n_threads)
        valued = (layout.runs, self._totals, self._basis, changes) if self._has_runs else None
        sweep(
            n_threads, loop, key, self.streams, *route, weights.packed, weights.steps,
            weights.depths, self._bias, self._base, *as_tables(betas, toward),
            n_sweeps - n_averaged, *span, *rows, log_weights, inputs, bits, valued,
        )  # fmt: skip
        return log_weights

    def infer_data(self) -> None:
        """Fill in the hidden means of the data rows, which must be binary."""
        self._sweep(0, self._data_route, _ONE_SWEEP, HIDDEN, 1, self._data)

    def run(
        self, key: int, betas: Betas, mean_of: int | None = None, n_averaged: int = 1,
        toward: Betas | None = None,
    ) -> NDArray[np.float64]:  # fmt: skip
        states, means = self._own
        for k in self._apart:
            np.copyto(*self._pair(states, k, self.states[k]))
        log_weights = self._sweep(key, self._route, betas, mean_of, n_averaged, self._own, toward)
        for k in self._apart:
            np.copyto(*self._pair(states, k, self.states[k])[::-1])
            if k == mean_of:
                np.copyto(*self._pair(means, k, self.means[k])[::-1])
        return log_weights
