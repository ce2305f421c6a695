"""Launching a Triton kernel, with its compilation left off the clock."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from boltzkit.kernels.compiler import off_the_clock

_compiled: set[object] = set()


def _kind(argument: Tensor | float) -> object:
    """What Triton may compile again for."""
    if isinstance(argument, Tensor):
        return argument.dtype, argument.device
    return argument == 1, argument % 16 == 0


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """On the device of the first argument."""
    form = kernel.__name__, *map(_kind, arguments), *constants.values()
    clock = contextlib.nullcontext() if form in _compiled else off_the_clock()
    with clock, torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **constants, enable_fp_fusion=True)
    _compiled.add(form)
