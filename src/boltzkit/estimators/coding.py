"""How the user's data is laid out: the way in to the model's units, and the way back."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from boltzkit.estimators import checking, detection
from boltzkit.estimators.codebook import BERNOULLI, GAUSSIAN, Codebook, plain
from boltzkit.estimators.containers import (
    as_array,
    as_frame,
    as_labels,
    frame_kind,
    is_text,
    make_frame,
    to_kind,
)
from boltzkit.storage.rows import Augment, Block, Rows, dense

# The size of data that comes in chunks, whose end is not known.
PLENTY = 10**9


def as_matrix(data: Any, name: str = "X") -> tuple[Any, tuple[int, ...]]:
    """A matrix with a row for each case, and the shape that a row had."""
    array = as_labels(data)
    array = as_array(data, name) if array is None else array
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


def _as_table(data: Any, name: str) -> tuple[Any, tuple[int, ...]]:
    """A pandas frame where the data has labels or named columns, and else a numeric matrix."""
    if (frame := as_frame(data)) is not None:
        return frame, as_matrix(np.broadcast_to(0, frame.shape), name)[1]
    matrix, shape = as_matrix(data, name)
    return make_frame(None, matrix, None) if matrix.dtype == object else matrix, shape


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


@dataclass(frozen=True)
class Coding:
    """The data that a model was fitted on.

    In a mix of types that `is_guessed`, only their values said which columns are two-valued.
    """

    shape: tuple[int, ...]
    book: Codebook
    columns: tuple[str, ...] | None = None
    frame_kind: str | None = None
    is_grey: bool = False
    is_guessed: bool = False
    has_gaps: bool = False
    n_rows: int = 1
    input_names: tuple[str, ...] | None = None
    input_means: tuple[float, ...] = ()
    input_scales: tuple[float, ...] = ()

    @classmethod
    def learn(cls, data: Any, visible: Any, is_chunk: bool = False) -> tuple[Self, Rows]:
        table, shape = _as_table(data, "X")
        columns = _names(as_frame(data))
        book = detection.detect(table, visible, as_frame(data) is None, is_chunk)
        coding = cls(shape, book, columns, frame_kind(data))
        rows = coding._check(table, "X")
        return replace(
            coding,
            is_grey=book.is_all(BERNOULLI) and not rows.is_binary,
            is_guessed=visible == detection.AUTO and GAUSSIAN in book.columns,
            has_gaps=rows.has_gaps,
            n_rows=PLENTY if is_chunk else len(rows),
        ), rows

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        book = Codebook(**{name: _tuples(value) for name, value in saved["book"].items()})
        if book.width != math.prod(saved["shape"]) or len(book.kinds) not in (1, book.width):
            raise ValueError(f"its columns do not fit the shape {saved['shape']}")
        fields: dict[str, Any] = {name: _tuples(value) for name, value in saved.items()}
        fields["book"] = book
        return cls(**fields)

    @property
    def visible(self) -> str | dict[Any, str]:
        """The type of all columns, or of each."""
        kinds = self.book.kinds
        names = self.columns or range(self.width)
        return kinds[0] if len(kinds) == 1 else dict(zip(names, kinds, strict=True))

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
        table, shape = _as_table(data, name)
        table = table if as_frame(table) is None else self._align(table)
        if table.shape[1] != self.width:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting {self.width} "
                "features as input."
            )
        given, learned = ([size for size in sizes if size > 1] for sizes in (shape, self.shape))
        if len(given) > 1 and len(learned) > 1 and given != learned:
            raise ValueError(f"X has cases of the shape {shape}, but {owner} learned {self.shape}.")
        return self._check(table, name)

    def _check(self, table: Any, name: str) -> Rows:
        book, is_frame = self.book, as_frame(table) is not None
        if is_frame:
            numbers = {
                column: book.numbers_of(column, table.iloc[:, column]) for column in book.labels
            }
            table = as_array(table, name, np.float64 if book.means else np.float32, numbers)
        return checking.check(table, book, name, self.columns, is_frame, self.is_guessed)

    def around(self, augment: Callable[..., Any]) -> Augment:
        """The user's `augment`, which works in their units and shapes, as one on coded rows."""
        if self.book.labels:
            raise ValueError("augment works on numbers, but X has categorical columns.")

        def coded(rows: Block, generator: np.random.Generator) -> Block:
            given = self.book.decode(rows).reshape(len(rows), *self.shape)
            changed = np.asarray(augment(given, generator))
            if changed.shape != given.shape:
                raise ValueError(f"augment turned the shape {given.shape} into {changed.shape}.")
            matrix = changed.reshape(len(rows), -1)
            checking.check(matrix, replace(self.book, scale=self.book.scale + 1e-6), "augment(X)")
            return self.book.encode(matrix)

        return coded

    def log_jacobians(self, rows: Rows) -> NDArray[np.float64]:
        """For each row, what turns the log density of its coded values into the user's units."""
        book, logs = self.book, -np.log(self.book.spreads)
        if not (book.means and rows.has_gaps):
            return np.full(len(rows), logs.sum())
        known = (~np.isnan(block[:, book.places[GAUSSIAN]]) for _, block in rows.blocks())
        return np.concatenate([part @ logs for part in known])

    def decode(self, values: Block) -> NDArray[Any]:
        """Visible values in the user's units and labels."""
        return self.book.labelled(self.book.decode(values))

    def arrange(self, values: NDArray[Any], like: Any) -> NDArray[Any]:
        """Decoded rows in the column order and the shape of the input `like`."""
        if (frame := as_frame(like)) is None:
            shape = np.shape(like)
            return values.reshape(shape) if math.prod(shape) == values.size else values
        if self.columns is None or (names := _names(frame)) is None:
            return values
        places = {name: place for place, name in enumerate(self.columns)}
        return values[:, [places[name] for name in names]]

    def frame(self, kind: str | None, values: NDArray[Any], columns: Any, index: Any = None) -> Any:
        """Decoded rows as a frame, in which whole-numbered labels are integers again."""
        frame = make_frame(None, values, columns, index)
        for column, labels in self.book.labels.items():
            name = (
                self.columns[column]
                if self.columns and self.columns[column] in frame
                else frame.columns[column]
            )
            if len(types := set(map(type, labels))) == 1 and types != {str}:
                frame[name] = frame[name].astype(types.pop())
        return to_kind(kind, frame)

    def present(self, values: NDArray[Any]) -> Any:
        """Decoded rows, as a frame if the model was fitted on one."""
        if self.frame_kind is None:
            return values
        return self.frame(self.frame_kind, values, self.columns or range(self.width))

    def fill(self, data: Any, filled: Block) -> Any:
        """`data` with its gaps taken from `filled`, and every other value exactly as it was."""
        if len(filled) == 0:
            return data
        guesses = self.arrange(self.decode(filled), data)
        if (frame := as_frame(data)) is not None:
            frame = frame.copy()
            for place in np.flatnonzero(frame.isna().any()):
                frame.isetitem(place, _filled_column(frame.iloc[:, place], guesses[:, place]))
            return to_kind(frame_kind(data), frame)
        if (own := as_labels(data)) is not None:
            import pandas as pd

            return np.where(pd.isna(own), guesses.astype(object), own)
        own = dense(as_array(data))
        own = own.astype(np.result_type(own.dtype, np.float32))
        guesses = guesses.astype(own.dtype if guesses.dtype.kind in "biuf" else object)
        return np.where(np.isnan(own), guesses, own)

    def like(self, values: NDArray[Any], data: Any, has_labels: bool = True) -> Any:
        """Decoded rows as the same kind of thing as the input `data`."""
        if (frame := as_frame(data)) is None:
            return self.arrange(values, data) if len(values) else values
        make = self.frame if has_labels else make_frame
        return make(frame_kind(data), self.arrange(values, data), frame.columns, frame.index)

    def mask(self, clamp: Any, like: Any, n_rows: int) -> NDArray[np.bool_]:
        """A mask over the input `like`, or over one of its rows, as one over the model's units."""
        mask = np.asarray(clamp)
        if mask.dtype != bool or mask.size not in (self.width, n_rows * self.width):
            raise ValueError(
                f"clamp must be a boolean mask of the shape ({self.width},) or ({n_rows}, "
                f"{self.width}), not {mask.dtype} of the shape {mask.shape}."
            )
        order = np.arange(self.width)[None]
        order = order if as_frame(like) is None else self.arrange(order, like)
        units = mask.reshape(-1, self.width)[:, order[0].argsort()[self.book.owners]]
        return np.broadcast_to(units, (n_rows, self.book.n_units))


def _filled_column(column: Any, guesses: NDArray[Any]) -> Any:
    """A column keeps its type, unless that cannot hold what fills it."""
    import pandas as pd

    guessed = pd.Series(guesses, column.index).infer_objects()
    if column.dtype.name == "category":
        own = {plain(label): label for label in column.cat.categories}
        guessed = guessed.astype(object).map(lambda label: own.get(label, label))
        new = [label for label in guessed[column.isna()].unique() if plain(label) not in own]
        dtype = column.cat.add_categories(new).dtype
        return column.astype(object).where(column.notna(), guessed).astype(dtype)
    if guessed.dtype.kind in "biuf" and not is_text(column):
        values = column.astype(object).where(column.notna(), np.nan).to_numpy(float)
        return np.where(np.isnan(values), guessed, values).astype(
            column.dtype if column.dtype == np.float32 else float
        )
    return column.astype(object).where(column.notna(), guessed).infer_objects()
