"""Triton compiles for each device and driver, so a kernel is tried before it is trusted."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike

from boltzkit.kernels.compiler import off_the_clock
from boltzkit.kernels.gpu.replay import step


def passes(work: str, differences: Callable[[], ArrayLike], tolerances: ArrayLike) -> bool:
    """Whether a kernel's `differences` from plain PyTorch are small. If not, a warning says so."""
    # The trial must leave the noise of a step that it interrupts as it is.
    generator, step.generator = step.generator, None
    try:
        with torch.no_grad(), off_the_clock():
            errors = differences()
        problem = None if np.less(errors, tolerances).all() else f"it is off by {errors!s}"
    except Exception as error:  # Such as no C compiler. Triton's errors share no base.
        problem = repr(error)
    finally:
        step.generator = generator
    if problem:
        warnings.warn(f"{work} use plain PyTorch, not the Triton kernel: {problem}", stacklevel=3)
    return problem is None
