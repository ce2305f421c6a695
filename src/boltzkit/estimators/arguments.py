"""Checks of an estimator's arguments."""

import math
import numbers
import os
import secrets
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import torch

from boltzkit.estimators import placing
from boltzkit.inference.keys import derive
from boltzkit.storage import ranks
from boltzkit.storage.model_file import Arrays

# Adam moves each weight by about the rate at every update, whatever the gradient's size.
MAX_LEARNING_RATE = 1.0
_CPU = torch.device("cpu")


def _is_number(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def check_count(name: str, value: Any, least: int = 1, *others: object) -> None:
    """Require a whole number of at least `least`, or one of `others`."""
    if not (value >= least if _is_number(value, numbers.Integral) else value in others):
        choices = "".join(f" or {other!r}" for other in others)
        raise ValueError(f"{name} must be a whole number from {least} up{choices}, not {value!r}.")


def check_real(name: str, value: Any, interval: str, *others: object) -> None:
    """Require a number in an interval written like "(0, 1]", or one of `others`."""
    low, high = (float(edge) for edge in interval[1:-1].split(","))
    if _is_number(value, numbers.Real):
        edges = [low] * (interval[0] == "[") + [high] * (interval[-1] == "]")
        if low < value < high or value in edges:
            return
    elif value in others:
        return
    choices = "".join(f" or {other!r}" for other in others)
    raise ValueError(f"{name} must be a number in {interval}{choices}, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_layer(layer: Any, depth: int) -> int:
    """A hidden layer, counted from 1 or back from the top with -1, as counted from 1."""
    if not _is_number(layer, numbers.Integral) or not 1 <= abs(layer) <= depth:
        raise ValueError(
            f"This model has {depth} hidden layer(s), so layer must be from 1 to {depth}, or "
            f"from -1 down, not {layer!r}."
        )
    return int(layer % (depth + 1))


def check_learning_rate(rate: Any) -> None:
    check_real("learning_rate", rate, "(0, inf)", "auto")
    if rate != "auto" and rate > MAX_LEARNING_RATE:
        raise ValueError(
            f"learning_rate={rate} would make training diverge: every update moves each weight by "
            f"about that much. The limit is {MAX_LEARNING_RATE:g}; use about 0.01, or 'auto'."
        )


def check_memory(n_floats: float, what: str) -> None:
    """Refuse work that needs more memory than the machine has."""
    total = 2.0**40
    if hasattr(os, "sysconf"):
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if 4 * n_floats > total:
        raise ValueError(
            f"{what} would need {math.ceil(4 * n_floats / 2**30):,} GiB of memory. The limit is "
            f"this machine's {total / 2**30:.0f} GiB."
        )


def check_arrays(arrays: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Require learned arrays to be finite float32 of the right shapes."""
    for name, array in arrays.items():
        if array.shape != shapes.get(name) or array.dtype != np.float32:
            raise ValueError(
                f"The {name.replace('_', ' ')} must be float32 of the shape {shapes.get(name)}, "
                f"not {array.dtype} of the shape {array.shape}."
            )
        if not np.isfinite(array).all():
            raise ValueError(f"The {name.replace('_', ' ')} must be finite.")


def key_from(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbits(62)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(8), "little") >> 2
    check_count("random_state", random_state, 0, None)
    return derive(random_state)


def choose_device(device: Any, arrays: Callable[[], Arrays] = dict) -> torch.device:
    if device == "auto":
        device = placing.automatic(arrays)
    if device == "cpu":
        return _CPU
    if str(device) == "cuda" and (number := ranks.local_rank()) is not None:
        device = f"cuda:{number}"
    try:
        return torch.zeros(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(
            f"device={device!r} cannot be used: {str(error).splitlines()[0]}"
        ) from error
