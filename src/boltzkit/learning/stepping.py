"""Adam's step off the CPU's kernel: on Triton's, or in PyTorch. CUDA records either."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, final

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference.tiled import has_triton
from boltzkit.kernels.adam import EPSILON
from boltzkit.kernels.gpu import trial
from boltzkit.kernels.gpu.launch import launch
from boltzkit.kernels.gpu.replay import Replay
from boltzkit.kernels.tensors import upload
from boltzkit.models.parameters import Parameters, Spec

_ROWS, _COLUMNS, _RECENTRED = 16, 128, 256
_TOLERANCE = 1e-4


class Stepping(NamedTuple):
    """Adam's `state`, the shares of its two moments that stay, and each parameter's own factors."""

    parameters: Parameters
    state: Mapping[str, Tensor]
    keeps: tuple[float, float]
    rates: np.ndarray
    decays: np.ndarray


def _plain(stepping: Stepping, rate: Tensor, share: Tensor) -> Callable[[], None]:
    """Few operations, on whole buffers."""
    parameters, (first, second, centres) = stepping.parameters, stepping.state.values()
    rates, decays, slopes = parameters.zeros(3, len(parameters.values))
    for number, name in enumerate(parameters.specs):
        parameters.view(rates, name).fill_(float(stepping.rates[number]))
        parameters.view(decays, name).fill_(float(stepping.decays[number]))

    @torch.no_grad()
    def move() -> None:
        torch.addcmul(parameters.gradient, decays, parameters.values, value=-1, out=slopes)
        centred = [
            (parameters.view(slopes, name), spec.directed, *spec.between)
            for name, spec in parameters.specs.items()
            if spec.between
        ]
        for own, is_directed, rows, columns in centred:
            own.addcmul_(parameters.view(centres, rows).T, parameters.slope(columns), value=-1)
            if not is_directed:
                own.addcmul_(parameters.slope(rows).T, parameters.view(centres, columns), value=-1)
        first.lerp_(slopes, 1 - stepping.keeps[0])
        second.lerp_(slopes.square_(), 1 - stepping.keeps[1])
        # The slopes' buffer, and so each of `centred`, now takes the changes.
        torch.div(first, torch.sqrt(second, out=slopes).add_(EPSILON), out=slopes)
        parameters.values.add_(slopes.mul_(rates).mul_(rate))
        for own, is_directed, rows, columns in centred:
            summed = own.sum(0) if own.ndim == 3 else own
            parameters[columns][0].addmv_(summed.T, parameters.view(centres, rows)[0], alpha=-1)
            if not is_directed:
                parameters[rows][0].addmv_(summed, parameters.view(centres, columns)[0], alpha=-1)
        centres.lerp_(parameters.means, share)

    return move


def _tiles(parameters: Parameters) -> Iterator[tuple[int, ...]]:
    for number, (name, spec) in enumerate(parameters.specs.items()):
        height, start = math.prod(spec.shape[-2:-1]), parameters.offsets[name]
        biases = [parameters.offsets[bias] for bias in spec.between] if spec.between else [-1, -1]
        for matrix, *corner in itertools.product(
            range(start, start + spec.size, height * spec.width or 1),
            range(0, height, _ROWS),
            range(0, spec.width, _COLUMNS),
        ):
            yield number, matrix, height, spec.width, *biases, not spec.directed, *corner


def _tiled(stepping: Stepping, rate: Tensor, share: Tensor) -> Callable[[], None]:
    """Two launches."""
    from boltzkit.kernels.gpu.update import recentre, step_tiles

    parameters, (first, second, centres) = stepping.parameters, stepping.state.values()
    tables = np.array([*_tiles(parameters)], np.int64), stepping.rates, stepping.decays
    tiles, rates, decays = (upload(table, parameters.device) for table in tables)
    values, shifts = parameters.values, torch.zeros_like(centres, dtype=torch.int64)

    def move() -> None:
        launch(
            step_tiles, (len(tiles),), tiles, values, parameters.gradient, first, second, centres,
            shifts, rates, decays, rate, *stepping.keeps, ROWS=_ROWS, COLUMNS=_COLUMNS,
        )  # fmt: skip
        launch(
            recentre, (-(-len(centres) // _RECENTRED),), values, shifts, centres, parameters.means,
            share, len(centres), SIZE=_RECENTRED,
        )  # fmt: skip

    return move


def _difference(device: torch.device) -> float:
    """Between the two forms, after two steps on every kind of parameter."""
    specs = {"a": Spec((1, 37)), "b": Spec((1, 150)), "free": Spec((20, 5))}
    specs["mutual"] = Spec((37, 150), between=("a", "b"))
    specs["lags"] = Spec((2, 150, 37), between=("b", "a"), directed=True)
    ends = []
    for form in _plain, _tiled:
        parameters, generator = Parameters(specs, device), torch.Generator().manual_seed(0)
        buffers = parameters.zeros(3, len(parameters.values))
        for flat, name in itertools.product(
            (parameters.values, parameters.moments, buffers), specs
        ):
            part = parameters.view(flat, name)
            part.copy_(torch.rand(part.shape, generator=generator))
        state = {"first": buffers[0], "second": buffers[1]}
        state["centres"] = buffers[2, : parameters.n_centred]
        rates, decays = torch.rand(2, len(specs), generator=generator).numpy()
        scalars = (parameters.zeros(1).fill_(value)[0] for value in (0.01, 0.3))
        move = form(Stepping(parameters, state, (0.5, 0.9), rates, decays), *scalars)
        move()
        move()
        ends.append(torch.cat([parameters.values, *buffers]))
    return float((ends[0] - ends[1]).abs().max())


@functools.cache
def matches_reference(device: torch.device) -> bool:
    return trial.passes(f"Adam's steps on {device}", lambda: _difference(device), _TOLERANCE)


@final
class DeviceStep:
    def __init__(self, stepping: Stepping) -> None:
        parameters = stepping.parameters
        is_tiled = has_triton(parameters.values) and matches_reference(parameters.device)
        self._rate, self._share = parameters.zeros(1)[0], parameters.zeros(1)[0]
        self._move = (_tiled if is_tiled else _plain)(stepping, self._rate, self._share)
        self._last_share, self._replay = 0.0, Replay(parameters.device)

    def __call__(self, rate: float, share: float) -> None:
        """`share` is how far the centres move toward the batch's means."""
        self._rate.fill_(rate)
        if share != self._last_share:
            self._last_share = share
            self._share.fill_(share)
        self._replay(self._move)
