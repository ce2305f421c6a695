"""The sweep on the Triton kernel, for layers of bits with dense weights between them."""

import functools
import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.couplings import Dense
from boltzkit.inference.chains import Betas, Chains
from boltzkit.inference.keys import generator_on
from boltzkit.inference.layout import Integers
from boltzkit.inference.reference import ReferenceChains
from boltzkit.inference.rounding import FIELD_ERROR
from boltzkit.kernels.compiler import padded
from boltzkit.kernels.draws import NEVER
from boltzkit.kernels.gpu import trial
from boltzkit.kernels.gpu.launch import launch
from boltzkit.kernels.tensors import upload
from boltzkit.machine import HIDDEN, VISIBLE, Layer, Machine
from boltzkit.units import Bernoulli

# The root-mean-square error of a float16, as a share of its size.
_HALF_ERROR = 2.0**-11 / 3**0.5
# A count of chains for each tile, and bounds on what `_differences` returns.
_TRIED_CHAINS, _TOLERANCES = (100, 4000), (1e-4, 1e-2, 6)


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    n_warps: int
    n_stages: int


# For few chains, small tiles keep the most processors busy.
_TILES = Tile(16, 64, 128, 4, 3), Tile(64, 64, 128, 8, 3)


@functools.cache
def _n_processors(device: torch.device) -> int:
    """Zero where the kernel cannot run: it needs Triton, and tensor cores from Ampere on."""
    if device.type != "cuda" or torch.version.hip or not importlib.util.find_spec("triton"):
        return 0
    facts = torch.cuda.get_device_properties(device)
    return int(facts.multi_processor_count) if facts.major >= 8 else 0


def has_triton(tensor: Tensor) -> bool:
    """Whether the Triton kernels can work on this tensor."""
    return tensor.dtype == torch.float32 and _n_processors(tensor.device) > 0


def has_tiles(machine: Machine, is_coarse: bool) -> bool:
    if not (
        has_triton(machine.layers[VISIBLE].bias)
        and all(isinstance(layer.units, Bernoulli) for layer in machine.layers)
        and all(isinstance(c, Dense) and c.lower != c.upper for c in machine.couplings)
        and 0 < machine.n_links < 2**29
        and matches_reference(machine.layers[VISIBLE].bias.device)
    ):
        return False
    norms = (c.weights.norm(dim=axis).max() for c in machine.couplings for axis in (0, 1))
    return is_coarse or bool(torch.stack([*norms]).max() * _HALF_ERROR < FIELD_ERROR)


def _tile_for(n_chains: int, width: int, n_processors: int) -> Tile:
    small, large = _TILES
    return small if n_chains * width <= 4 * n_processors * small.rows * small.columns else large


@final
class TiledChains(Chains):
    """Weights are rounded to float16. A chain's noise depends on the key and its stream alone."""

    def __init__(
        self, machine: Machine, n_chains: int, visible_first: bool = False,
        streams: Integers | None = None,
    ) -> None:  # fmt: skip
        like, layers = machine.layers[VISIBLE].bias, machine.layers
        n_processors = max(1, _n_processors(like.device))
        self._tile = tile = _tile_for(n_chains, machine.n_units, n_processors)
        self._places, self._sides, end = {}, list[int](), 0
        for parity in (0, 1) if visible_first else (1, 0):
            for k in range(parity, len(layers), 2):
                self._places[k], end = slice(end, end + layers[k].size), end + layers[k].size
            end = padded(end, tile.columns)
            self._sides.append(end - sum(self._sides))
        n_groups = -(-n_chains // tile.rows)
        # The programs of a group wait for each other, so all must be on the device at once.
        self._n_parts = max(1, min(n_processors // n_groups, max(self._sides) // tile.columns))
        self._rows = like.new_zeros(2, n_groups * tile.rows, end)
        self._bits = torch.empty_like(self._rows[0], dtype=torch.float16)
        self._weights = like.new_zeros(self._sides[::-1], dtype=torch.float16)
        self._bias = self._base = like.new_full((machine.n_rows, end), NEVER)
        self._streams = torch.arange(n_chains, device=like.device)
        if streams is not None:
            self._streams = upload(streams, like.device)
        self._key, self._arrivals = self._streams.new_empty(1), self._streams.new_empty(n_groups)
        self._log_weights = like.new_empty(len(self._bits), self._n_parts, dtype=torch.float64)
        self.states, self.means = (
            [rows[:n_chains, self._places[k]] for k in range(len(layers))] for rows in self._rows
        )
        self.load(machine)

    def _pack(self, rows: Tensor, biases: Sequence[Tensor]) -> None:
        for k, (layer, bias) in enumerate(zip(self.machine.layers, biases, strict=True)):
            rows[:, self._places[k]] = layer.silence(bias.detach())

    def load(self, machine: Machine, base: Sequence[Tensor] | None = None) -> None:
        self.machine = machine
        self._base = self._bias if base is None else torch.full_like(self._bias, NEVER)
        if base is not None:
            self._pack(self._base, base)
        self.refresh()

    def refresh(self) -> None:
        self._pack(self._bias, [layer.bias for layer in self.machine.layers])
        for c in self.machine.couplings:
            lower, upper, weights = self._places[c.lower], self._places[c.upper], c.weights.detach()
            first, second = sorted((lower, upper), key=lambda place: place.start)
            rows = slice(second.start - self._sides[0], second.stop - self._sides[0])
            self._weights[rows, first] = weights if second is lower else weights.T

    def sampled_machine(self) -> Machine:
        rounded = (replace(c, weights=c.weights.half().float()) for c in self.machine.couplings)
        return replace(self.machine, couplings=tuple(rounded))

    def run(
        self, key: int, betas: Betas, mean_of: int | None = None, n_averaged: int = 1,
        toward: Betas | None = None,
    ) -> NDArray[np.float64]:  # fmt: skip
        from boltzkit.kernels.gpu.sweep import sweep

        n_chains, n_sweeps, device = len(self._streams), betas.shape[-1] - 1, self._bits.device
        weighs, table, stride = toward is not None or bool((betas != 1).any()), self._bias, 0
        if weighs:
            rows = np.atleast_2d(betas)
            last = rows[:, -1] if toward is None else toward
            rows = np.column_stack([np.broadcast_to(rows, (len(last), n_sweeps + 1)), last])
            table, stride = (
                upload(rows.astype(np.float32), device),
                (len(rows) > 1) * (n_sweeps + 2),
            )
        self._key.random_(generator=generator_on(device, key))
        span, tile = slice(0, 0) if mean_of is None else self._places[mean_of], self._tile
        launch(
            sweep, (len(self._arrivals) * self._n_parts,), self._key, self._streams, self._weights,
            self._bias, self._base, table, self._bits, *self._rows, self._log_weights,
            self._arrivals.zero_(), n_chains, n_chains // len(self._bias), stride, n_sweeps,
            n_sweeps - n_averaged * (mean_of is not None), span.start, span.stop, self._n_parts,
            *self._sides, WEIGHS=int(weighs), ROWS=tile.rows, COLUMNS=tile.columns,
            DEPTH=tile.depth, num_warps=tile.n_warps, num_stages=tile.n_stages,
        )  # fmt: skip
        return self._log_weights[:n_chains].sum(1).cpu().numpy() if weighs else np.zeros(n_chains)


def _differences(device: torch.device, n_chains: int) -> list[float]:
    """The kernel's largest errors in means and in weights, and its draws' in standard errors."""
    generator, sizes = torch.Generator().manual_seed(0), (200, 150)
    visible, hidden, weights = (
        torch.randn(shape, generator=generator).half().to(device, torch.float32)
        for shape in [(1, sizes[0]), (1, sizes[1]), sizes]
    )
    layers = Layer(Bernoulli(), visible), Layer(Bernoulli(), hidden)
    machine = Machine(layers, (Dense(weights / 8, VISIBLE, HIDDEN),))
    ours, reference = TiledChains(machine, n_chains), ReferenceChains(machine, n_chains)
    for chains in ours, reference:
        chains.load(machine, [visible / 2, hidden / 2])
        chains.states[VISIBLE].copy_(visible > 0)
    betas, toward = np.array([0.25, 1.0]), np.full(n_chains, 0.5)
    # The first move and the first means follow from the start, and the last move from the end.
    found, expected = ours.run(0, betas, HIDDEN, toward=toward), reference.run(0, betas, HIDDEN)
    for state, end in zip(reference.states, ours.states, strict=True):
        state.copy_(end)
    expected += reference.run(0, betas[1:], toward=toward)
    means = machine.mean(VISIBLE, ours.states)
    draws = (ours.states[VISIBLE] - means).sum(0) / ((means * (1 - means)).sum(0) + 1).sqrt()
    of_means, of_weights = ours.means[HIDDEN] - reference.means[HIDDEN], found - expected
    return [float(e.abs().max()) for e in (of_means, torch.from_numpy(of_weights), draws)]


@functools.cache
def matches_reference(device: torch.device) -> bool:
    def differences() -> list[list[float]]:
        return [_differences(device, n_chains) for n_chains in _TRIED_CHAINS]

    return trial.passes(f"Sweeps on {device}", differences, _TOLERANCES)
