"""The forms that users hold sequences in, and results put back into them."""

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boltzkit.estimators import sources
from boltzkit.estimators.chunks import join_arrays
from boltzkit.estimators.containers import (
    as_array,
    as_cells,
    as_frame,
    frame_kind,
    join_frames,
    to_kind,
)
from boltzkit.storage.order import Indices


@dataclass(frozen=True)
class Form:
    """`kind` is "list", "array" (sequence, time, ...) or "joined" (time, ...).

    `joined` is all the frames in one array or data frame, and `parts` the items of a list.
    """

    kind: str
    lengths: Indices
    joined: Any
    parts: tuple[Any, ...] = ()

    def describe(self) -> str:
        shortest, longest = self.lengths.min(), self.lengths.max()
        span = f"{shortest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
        shape = tuple(self.joined.shape[1:])
        return f"{len(self.lengths):,} sequence(s) of {span} frames of the shape {shape}"

    def locate(self, error: ValueError, name: str) -> ValueError:
        """An error about a row of the joined frames, told by sequence and frame."""

        def place(match: re.Match[str]) -> str:
            ends = np.cumsum(self.lengths)
            number = ends.searchsorted(int(match[1]), "right")
            return f"{name}[{number}][{int(match[1]) - ends[number] + self.lengths[number]},"

        return (
            error
            if self.kind == "joined"
            else ValueError(re.sub(rf"{name}\[(\d+),", place, str(error)))
        )

    def split(self, values: Any, lengths: Indices | None = None) -> Any:
        """Rows, for all the sequences in order, in the form that went in."""
        lengths = self.lengths if lengths is None else lengths
        if self.kind == "joined":
            return values
        if self.kind == "array":
            return values.reshape(len(lengths), lengths[0], *values.shape[1:])
        pieces = [values[end - n : end] for end, n in zip(np.cumsum(lengths), lengths, strict=True)]
        if as_frame(values) is None:
            return pieces
        return [
            piece
            if (own := as_frame(part)) is None or own.empty
            else to_kind(frame_kind(part), piece[own.columns].set_axis(own.index))
            for piece, part in zip(pieces, self.parts, strict=True)
        ]


def _check_lengths(lengths: Any, n_frames: int) -> Indices:
    counts = np.asarray(lengths)
    if counts.ndim != 1 or counts.dtype.kind not in "iu" or (counts < 0).any():
        raise ValueError("lengths must be a list of whole numbers, none of them negative.")
    if counts.sum() != n_frames:
        raise ValueError(f"lengths add up to {counts.sum()}, but there are {n_frames} frames.")
    return counts.astype(np.int64)


def _join(parts: list[Any], name: str) -> Any:
    frames = {n: as_frame(part) for n, part in enumerate(parts) if np.shape(part)[0]}
    if any(frame is not None for frame in frames.values()):
        first = next(number for number, frame in frames.items() if frame is not None)
        for number, frame in frames.items():
            if frame is None:
                raise ValueError(f"{name}[{first}] is a data frame, but {name}[{number}] is not.")
            if odd := set(frame.columns) ^ set(frames[first].columns):
                raise ValueError(
                    f"{name}[{first}] and {name}[{number}] differ in the column {odd.pop()!r}."
                )
        return join_frames(list(frames.values()))
    arrays = {n: as_cells(part, name) for n, part in enumerate(parts) if np.shape(part)[0]}
    if not arrays:
        shapes = [np.shape(part) for part in parts if np.ndim(part) > 1]
        return np.zeros(shapes[0] if shapes else (0, 0), np.float32)
    first = next(iter(arrays))
    for number, array in arrays.items():
        if array.shape[1:] != arrays[first].shape[1:]:
            raise ValueError(
                f"{name}[{number}] has frames of the shape {array.shape[1:]}, but {name}[{first}] "
                f"has {arrays[first].shape[1:]}."
            )
    return join_arrays(list(arrays.values()))


def read_form(data: Any, lengths: Any = None, name: str = "X") -> Form:
    data = sources.opened(data) if isinstance(data, str | os.PathLike) else data
    if getattr(data, "dtype", None) == np.dtype(object) and np.ndim(data) == 1:
        data = data if all(isinstance(item, str) for item in data) else list(data)
    if isinstance(data, list | tuple) and data and all(getattr(p, "ndim", 0) == 1 for p in data):
        raise ValueError(
            f"{name} is a list of 1-D arrays, which could be frames or series. Pass "
            f"np.stack({name}) for one sequence, or [x[:, None] for x in {name}] for several."
        )
    if isinstance(data, list | tuple) and any(np.ndim(part) > 1 for part in data):
        if lengths is not None:
            raise ValueError(
                f"lengths= cuts one array into sequences, but {name} is a list of them."
            )
        counts = np.array([np.shape(part)[0] for part in data], np.int64)
        return Form("list", counts, _join(list(data), name), tuple(data))
    joined = data if as_frame(data) is not None else as_cells(data, name)
    if len(joined.shape) < 2:
        raise ValueError(
            f"{name} must be a list of (n_frames, ...) arrays, one (n_sequences, n_frames, ...) "
            f"array, or a matrix of frames, but has the shape {joined.shape}."
        )
    if lengths is not None:
        return Form("joined", _check_lengths(lengths, joined.shape[0]), joined)
    if len(joined.shape) == 2:
        return Form("joined", np.array([joined.shape[0]]), joined)
    n_sequences, n_frames, *shape = joined.shape
    if n_sequences == 0:
        raise ValueError(f"{name} has no sequences.")
    return Form(
        "array", np.full(n_sequences, n_frames), joined.reshape(n_sequences * n_frames, *shape)
    )


def _with_columns(inputs: Any, lengths: Indices) -> Any:
    """A single known input may come without an axis of its own."""
    if isinstance(inputs, list | tuple):
        if [np.shape(part) for part in inputs] == [(length,) for length in lengths]:
            return np.ma.concatenate([as_array(part, "inputs") for part in inputs])[:, None]
        if any(np.ndim(part) > 1 for part in inputs):
            return inputs
    is_one_for_each = np.shape(inputs) == (len(lengths), lengths.max()) and lengths.min() > 1
    return (
        as_array(inputs, "inputs", np.float64).reshape(-1, 1)
        if is_one_for_each or np.ndim(inputs) == 1
        else inputs
    )


def read_inputs(inputs: Any, lengths: Indices, name: str = "inputs") -> tuple[NDArray[Any], Any]:
    """Known inputs with a row for each frame, and their column names if they have any."""
    form = read_form(_with_columns(inputs, lengths), name=name)
    if form.lengths.sum() != lengths.sum() or (
        form.kind != "joined" and list(form.lengths) != list(lengths)
    ):
        raise ValueError(
            f"{name} must have a row for each frame: {lengths.sum():,} in {len(lengths):,} "
            f"sequence(s). It has {form.describe()}."
        )
    frame = as_frame(form.joined)
    values = as_array(form.joined, name, np.float64).astype(np.float64)
    values = values.toarray() if hasattr(values, "toarray") else np.ma.filled(values, np.nan)
    values = values.reshape(len(values), int(np.prod(values.shape[1:])))
    if len(bad := np.argwhere(~np.isfinite(values))):
        raise ValueError(f"{name} must be known, but row {bad[0, 0]} has {values[tuple(bad[0])]}.")
    return values, None if frame is None else [str(column) for column in frame.columns]
