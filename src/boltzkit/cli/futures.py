"""Forecasts, with the times that they are for."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boltzkit import io
from boltzkit.cli import options, writing
from boltzkit.io import formats, roles
from boltzkit.io.formats import PICTURES, suffix_of
from boltzkit.io.images import image_shape

_FRAMES, _FUTURES_FOR_BANDS, _MOST_PANELS = 50, 100, 12
_SHORTEST_MONTH, _DAYS_A_MONTH = 28, 30.44


def known_inputs(
    model: Any, source: str | None, n_sequences: int, n_frames: int | None
) -> tuple[Any, int | None]:
    """The inputs of the frames to come, the same for each sequence, and how many those are."""
    n_inputs = getattr(model._coding, "n_inputs", 0)
    if (source is None) != (n_inputs == 0):
        raise ValueError(f"This model has {n_inputs} known input(s), which --inputs must give.")
    if source is None:
        return None, n_frames
    values, names = io.read(source), io.Recipe.of(model).inputs
    if names and isinstance(values, pd.DataFrame):
        own = roles.Finder(list(values.columns)).each(names)
        values = values[own].set_axis(list(names), axis=1)
    if n_frames is not None and n_frames > len(values):
        raise ValueError(f"{source} has inputs for {len(values):,} frames, not {n_frames:,}.")
    values = values[:n_frames]
    return io.join([values] * n_sequences), len(values)


def _continued(past: pd.Series[Any], n_frames: int) -> pd.Series[Any]:
    """Times, and then more of them at their usual step. Months and years differ in length."""
    step: Any = past.diff().median()
    if past.dtype.kind == "M" and step.days >= _SHORTEST_MONTH:
        months = round(step.days / _DAYS_A_MONTH)
        if past.dt.is_month_end.all():
            step = pd.offsets.MonthEnd(months)
        elif past.dt.day.nunique() == 1:
            step = pd.DateOffset(months=months)
    elif past.dtype.kind in "iu" and step == int(step):
        step = int(step)
    later = pd.Series([past.iloc[-1] + step * (k + 1) for k in range(n_frames)], name=past.name)
    return pd.concat(
        [past, later.round(9) if later.dtype.kind == "f" else later], ignore_index=True
    )


def _times(data: io.Data, n_frames: int) -> list[pd.Series[Any]] | None:
    pasts = [] if data.times is None else replace(data, values=data.times).sequences()
    if not pasts or min(map(len, pasts)) < 2:
        return None
    return [_continued(past, n_frames) for past in pasts]


def _as_data(data: io.Data, futures: list[Any], times: Any) -> io.Data:
    result = writing.sequences_like(data, futures)
    if times is None:
        return result
    later = pd.concat([own.iloc[-len(futures[0]) :] for own in times], ignore_index=True)
    return replace(
        result, passed=pd.concat([result.passed, later.rename(data.recipe.time)], axis=1)
    )


def _numbered(parts: list[io.Data]) -> io.Data:
    """Sampled futures one after another, each a sequence of its own."""
    sequences = [sequence for part in parts for sequence in part.sequences()]
    joined = io.Data.joining(sequences, parts[0].recipe)
    numbers = pd.Series(np.arange(len(parts)).repeat(len(parts[0])), name="sample")
    passed = None if parts[0].passed is None else io.join([part.passed for part in parts])
    if passed is None and len(sequences) > len(parts):
        owners = np.arange(len(sequences)).repeat(joined.lengths) % (len(sequences) // len(parts))
        passed = pd.DataFrame({roles.SEQUENCE: owners})
    return replace(joined, passed=pd.concat([numbers, passed], axis=1))


def _draw_bands(output: Path, model: Any, past: Any, futures: list[Any], times: Any) -> None:
    from boltzkit import plotting
    from boltzkit.plotting.canvas import panels

    coding = model._coding
    names: Any = list(past.columns) if isinstance(past, pd.DataFrame) else range(coding.width)
    names = [name for k, name in enumerate(names) if k not in coding.book.labels][:_MOST_PANELS]
    axes = panels(len(names), 1, (9, 2.2))
    for name, ax in zip(names, axes, strict=True):
        plotting.forecast(past, futures, name, times, ax)
    plotting.save(axes[0], output)


def _has_bands(model: Any) -> bool:
    coding = model._coding
    is_image = coding.columns is None and image_shape(coding.shape)
    return bool(coding.book.means) and not is_image and io.Recipe.of(model).kind != formats.SOUND


def write(
    outputs: Sequence[Path], model: Any, data: io.Data, n_frames: int | None = None,
    n_samples: int | None = None, known: str | None = None, seed: int | None = None,
) -> None:  # fmt: skip
    pasts = data.sequences()
    inputs, n_frames = known_inputs(model, known, len(pasts), n_frames)
    n_frames = _FRAMES if n_frames is None else n_frames
    named = options.given(inputs=data.inputs, future_inputs=inputs, random_state=seed)
    forecast = functools.cache(lambda n: model.forecast(pasts, n_frames, n, **named))
    for output in outputs:
        if suffix_of(output) in PICTURES and _has_bands(model):
            futures = [future[-1] for future in forecast(n_samples or _FUTURES_FOR_BANDS)]
            times = _times(data, n_frames)
            _draw_bands(output, model, pasts[-1], futures, times and times[-1])
            continue
        # The mean of many tunes is no tune.
        is_music = suffix_of(output) in formats.writable(formats.MUSIC) or (
            not suffix_of(output) and data.recipe.kind == formats.MUSIC
        )
        futures = forecast(n := n_samples or (1 if is_music else None))
        times = _times(data, n_frames)
        parts = [_as_data(data, list(one), times) for one in (futures if n else [futures])]
        writing.write_cases([output], model, _numbered(parts) if n else parts[0])
