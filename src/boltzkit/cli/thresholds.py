"""Alarm thresholds from normal data that the model was not fitted on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from boltzkit import alarms, io
from boltzkit.cli import reading
from boltzkit.cli.printing import say
from boltzkit.estimators import arguments, splitting
from boltzkit.io.recipe import SEQUENCES

USUAL_RATE = 0.01
_SHARE, _MOST, _HISTORY, _FEWEST_SEQUENCES = 0.2, 5000, 64, 10


@dataclass(frozen=True)
class Normal:
    """Only the rows that are `counted` set the threshold. The others are their past."""

    data: io.Data
    counted: Any = True


def check_wanted(model: Any, rate: float | None, smooth: int | None) -> None:
    if rate is None and smooth is not None:
        raise ValueError("--smooth belongs to a threshold. Add --alarm 0.01.")
    if rate is not None:
        arguments.check_real("--alarm", rate, "(0, 1)")
        alarms.check_model(model)


def hold_out(data: io.Data, smooth: int) -> tuple[io.Data, Normal]:
    """A fifth: whole groups or sequences, the end of a few sequences, or else rows at random."""
    if (n_wanted := min(int(_SHARE * len(data)), _MOST)) == 0:
        raise ValueError(f"--alarm holds out a fifth of the rows, and {len(data)} are too few.")
    is_series = data.recipe.purpose == SEQUENCES or data.times is not None
    lengths = np.array([len(data)]) if data.lengths is None else data.lengths
    groups = data.groups
    if groups is None and is_series and len(lengths) >= _FEWEST_SEQUENCES:
        groups = np.arange(len(lengths)).repeat(lengths)
    if groups is None and is_series:
        to_end = np.cumsum(lengths).repeat(lengths) - np.arange(len(data))
        tails = (lengths * n_wanted // len(data)).repeat(lengths)
        is_held, is_scored = to_end <= tails, to_end <= tails + _HISTORY + smooth
    else:
        codes = None if groups is None else splitting.check_groups(groups, len(data))
        is_held = is_scored = splitting.choose_held_out(len(data), n_wanted, codes, 0)
    if not is_held.any():
        raise ValueError("--alarm found no rows to hold out. Give normal data with --valid.")
    scored = data.take(np.flatnonzero(is_scored))
    return data.take(np.flatnonzero(~is_held)), Normal(scored, is_held[is_scored])


def n_unsettled(model: Any, smooth: int) -> int:
    """The first frames lack the past that others are judged by, and would raise false alarms."""
    layer = (
        model._layers()[0] if hasattr(model, "pretrain") and reading.is_sequential(model) else model
    )
    return reading.is_sequential(model) * max(1, getattr(layer, "order", 1)) + smooth - 1


def is_settled(model: Any, data: io.Data, smooth: int) -> Any:
    lengths = [len(data)] if data.lengths is None else data.lengths
    return np.concatenate([np.arange(n) for n in lengths]) >= n_unsettled(model, smooth)


def calibrate(model: Any, normal: Normal, rate: float, smooth: int) -> dict[str, float]:
    data = normal.data
    values = alarms.surprise(model, data.values, smooth=smooth, **reading.layout(data))
    values = values[normal.counted & is_settled(model, data, smooth)]
    level, n = alarms.threshold(values, rate), int(np.isfinite(values).sum())
    odds = n // smooth + 1  # Windows that overlap are not separate cases.
    caveat = f"; with so few, expect up to 1 false alarm in {odds}" if odds * rate < 1 else ""
    say(f"Alarms start at a surprise of {level:.2f}, from {n:,} held-out normal cases{caveat}")
    return {"threshold": level, "rate": rate, "smooth": smooth}
