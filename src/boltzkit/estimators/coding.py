"""The one input check, and the way back from the model's numbers to the user's."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from boltzkit.estimators.containers import (
    as_array,
    as_frame,
    frame_kind,
    identifier_columns,
    make_frame,
)
from boltzkit.storage.rows import Augment, Rows, rows_per_block

# The size of data that comes in chunks, whose end is not known.
PLENTY = 10**9


def as_matrix(data: Any, name: str = "X") -> tuple[Any, tuple[int, ...]]:
    """A matrix with a row for each case, and the shape that a row had."""
    array = as_array(data, name)
    if array.ndim < 2:
        raise ValueError(
            f"{name} must have a row for each case, but has the shape {array.shape}. Reshape your "
            f"data: {name}.reshape(1, -1) is one case, and {name}.reshape(-1, 1) is one column."
        )
    shape = array.shape[1:]
    if array.shape[0] == 0 or math.prod(shape) == 0:
        kind = "sample(s)" if array.shape[0] == 0 else "feature(s)"
        raise ValueError(
            f"{name} has 0 {kind} (shape={array.shape}) while a minimum of 1 is required."
        )
    return (array if array.ndim == 2 else array.reshape(len(array), -1)), shape


def _names(frame: Any) -> tuple[str, ...] | None:
    if frame is None or not all(isinstance(name, str) for name in frame.columns):
        return None
    for name, count in Counter(frame.columns).items():
        if count > 1:
            raise ValueError(f"X has {count} columns named {name!r}. Give each its own name.")
    return tuple(frame.columns)


@dataclass(frozen=True)
class Coding:
    """How the data that a model was fitted on was laid out. Values are divided by `scale`."""

    shape: tuple[int, ...]
    scale: float = 1.0
    columns: tuple[str, ...] | None = None
    frame_kind: str | None = None
    is_grey: bool = False
    n_rows: int = 1
    input_names: tuple[str, ...] | None = None
    input_means: tuple[float, ...] = ()
    input_scales: tuple[float, ...] = ()

    @classmethod
    def learn(cls, data: Any, may_scale: bool, is_chunk: bool = False) -> tuple[Self, Rows]:
        frame = as_frame(data)
        if frame is not None and (identifiers := identifier_columns(frame)):
            raise ValueError(
                f"Column {identifiers[0]!r} numbers or names the rows, so there is nothing to "
                "learn from it. Drop it, or make it the index."
            )
        matrix, shape = as_matrix(data if frame is None else frame)
        scale = 1
        if may_scale and matrix.dtype == np.uint8 and frame is None and not sparse.issparse(matrix):
            top = int(np.ma.filled(matrix.max(), 1))
            # One chunk cannot show the whole range.
            scale = 255 if top > (1 if is_chunk else 127) else max(top, 1)
        coding = cls(shape, float(scale), _names(frame), frame_kind(data))
        rows = coding.check(matrix)
        return replace(
            coding, is_grey=not rows.is_binary, n_rows=PLENTY if is_chunk else len(rows)
        ), rows

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        saved = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()}
        return cls(**saved)

    @property
    def n_inputs(self) -> int:
        return len(self.input_means)

    def with_inputs(self, inputs: NDArray[np.float64], names: list[str] | None) -> Self:
        """Known inputs are standardised, so that their units do not matter."""
        means, scales = (
            inputs.mean(axis=0),
            np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), np.abs(inputs[0]) + 1),
        )
        return replace(
            self,
            input_names=None if names is None else tuple(names),
            input_means=tuple(means.tolist()),
            input_scales=tuple(scales.tolist()),
        )

    def code_inputs(
        self, inputs: NDArray[np.float64], names: list[str] | None
    ) -> NDArray[np.float32]:
        if inputs.shape[1] != self.n_inputs:
            raise ValueError(
                f"The model takes {self.n_inputs} known input(s), not {inputs.shape[1]}."
            )
        if names is not None and self.input_names is not None:
            if missing := set(self.input_names) - set(names):
                raise ValueError(f"The known inputs lack the column {missing.pop()!r}.")
            inputs = inputs[:, [names.index(name) for name in self.input_names]]
        return np.array((inputs - self.input_means) / self.input_scales, np.float32, order="C")

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def _align(self, frame: Any) -> Any:
        names = _names(frame)
        if self.columns is None or names is None or names == self.columns:
            return frame
        for problem, these, those in [
            ("lacks columns that the model was fitted on", self.columns, set(names)),
            ("has columns that the model was not fitted on", names, set(self.columns)),
        ]:
            if odd := [name for name in these if name not in those]:
                more = f" and {len(odd) - 5} more" if len(odd) > 5 else ""
                raise ValueError(f"X {problem}: {', '.join(map(repr, odd[:5]))}{more}.")
        return frame[list(self.columns)]

    def rows(self, data: Any, owner: str, name: str = "X") -> Rows:
        """Check data for a fitted model. A frame's columns are matched by name."""
        frame = as_frame(data)
        matrix, shape = as_matrix(data if frame is None else self._align(frame), name)
        if matrix.shape[1] != self.width:
            raise ValueError(
                f"X has {matrix.shape[1]} features, but {owner} is expecting {self.width} "
                "features as input."
            )
        given, learned = ([size for size in sizes if size > 1] for sizes in (shape, self.shape))
        if len(given) > 1 and len(learned) > 1 and given != learned:
            raise ValueError(f"X has cases of the shape {shape}, but {owner} learned {self.shape}.")
        return self.check(matrix, name)

    def check(self, matrix: Any, name: str = "X") -> Rows:
        is_masked = np.ma.isMaskedArray(matrix)
        values = matrix.data[:, None] if sparse.issparse(matrix) else matrix
        is_binary, has_gaps, top = True, False, 0.0
        size = rows_per_block(values.shape[1], 2**17)
        for start in range(0, len(values), size):
            block = values[start : start + size]
            block = block.astype(float).filled(np.nan) if is_masked else block
            n_on = np.count_nonzero(block == self.scale)
            top = self.scale if n_on else top
            if n_on + np.count_nonzero(block == 0) == block.size:
                continue
            low, high = np.fmin.reduce(block, axis=None), np.fmax.reduce(block, axis=None)
            if low < 0 or high > self.scale:
                row, column = np.argwhere((block < 0) | (block > self.scale))[0]
                raise self._out_of_range(
                    matrix, start + row, column, block[row, column].item(), name
                )
            top, has_gaps = max(top, float(high)), has_gaps or bool(np.isnan(block).any())
            is_binary = is_binary and not ((block > 0) & (block < self.scale)).any()
        if self.scale == 255 and 0 < top <= 1 and values.dtype != np.uint8 and len(values) > 1:
            raise ValueError(
                "This model was fitted on grey levels from 0 to 255, but X lies within [0, 1]. "
                "Multiply X by 255."
            )
        return Rows(matrix, self.scale, is_binary, has_gaps)

    def _out_of_range(
        self, matrix: Any, row: int, column: int, value: float, name: str
    ) -> ValueError:
        if sparse.issparse(matrix):
            row, column = matrix.indptr.searchsorted(row, "right") - 1, matrix.indices[row]
        place = f"{name}[{row}, {column if self.columns is None else repr(self.columns[column])}]"
        if math.isinf(value):
            return ValueError(f"{place} is {value}. Infinity is not a value; use NaN for a gap.")
        advice = "Rescale X (divide 8-bit pixels by 255; turn spins s into (s + 1) / 2)."
        advice = advice if self.scale == 1 else "That was the range of the training data."
        return ValueError(
            f"Bernoulli units need values in [0, {self.scale:g}], but {place} is "
            f"{value:g}. {advice}"
        )

    def around(self, augment: Callable[..., Any]) -> Augment:
        """The user's `augment`, which works in their units and shapes, as one on coded rows."""

        def coded(rows: NDArray[np.float32], generator: np.random.Generator) -> NDArray[np.float32]:
            given = self.decode(rows).reshape(len(rows), *self.shape)
            changed = np.array(augment(given, generator), np.float32, order="C")
            if changed.shape != given.shape:
                raise ValueError(f"augment turned the shape {given.shape} into {changed.shape}.")
            changed = changed.reshape(rows.shape) / np.float32(self.scale)
            if (changed < 0).any() or (changed > 1).any():
                raise ValueError(f"augment gave values outside [0, {self.scale:g}].")
            return changed

        return coded

    def decode(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Visible values in the user's units."""
        return np.multiply(values, self.scale, dtype=np.float32, order="C")

    def arrange(self, values: NDArray[Any], like: Any) -> NDArray[Any]:
        """Decoded rows in the column order and the shape of the input `like`."""
        if (frame := as_frame(like)) is None:
            return values.reshape(np.shape(like))
        if self.columns is None or (names := _names(frame)) is None:
            return values
        places = {name: place for place, name in enumerate(self.columns)}
        return values[:, [places[name] for name in names]]

    def present(self, values: NDArray[Any]) -> Any:
        """Decoded rows, as a frame if the model was fitted on one."""
        if self.frame_kind is None:
            return values
        return make_frame(self.frame_kind, values, self.columns or range(self.width))

    def fill(self, data: Any, filled: NDArray[np.float32]) -> Any:
        """`data` with its gaps taken from `filled`, and every other value exactly as it was."""
        own = (
            as_array(data)
            if (frame := as_frame(data)) is None
            else frame.to_numpy(float, na_value=np.nan)
        )
        own = own.toarray() if sparse.issparse(own) else own
        own = np.ma.filled(own.astype(np.result_type(own.dtype, np.float32)), np.nan)
        result = np.where(np.isnan(own), self.arrange(self.decode(filled), data), own)
        if frame is None:
            return result
        return make_frame(frame_kind(data) or "pandas", result, frame.columns, frame.index)

    def like(self, values: NDArray[Any], data: Any) -> Any:
        """Decoded rows as the same kind of thing as the input `data`."""
        if (frame := as_frame(data)) is None:
            return self.arrange(values, data) if len(values) else values
        return make_frame(
            frame_kind(data) or "pandas", self.arrange(values, data), frame.columns, frame.index
        )

    def mask(self, clamp: Any, like: Any, n_rows: int) -> NDArray[np.bool_]:
        """A mask over the input `like`, or over one of its rows, in the model's column order."""
        mask = np.asarray(clamp)
        if mask.dtype != bool or mask.size not in (self.width, n_rows * self.width):
            raise ValueError(
                f"clamp must be a boolean mask of the shape ({self.width},) or ({n_rows}, "
                f"{self.width}), not {mask.dtype} of the shape {mask.shape}."
            )
        order = np.arange(self.width)[None]
        order = order if as_frame(like) is None else self.arrange(order, like)
        return np.broadcast_to(
            mask.reshape(-1, self.width)[:, order[0].argsort()], (n_rows, self.width)
        )
