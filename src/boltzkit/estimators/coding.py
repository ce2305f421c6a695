"""How the user's data is laid out: the way in to the model's units, and the way back."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from boltzkit.estimators import agreement, checking, chunks, detection, filling, sources, splitting
from boltzkit.estimators.codebook import BERNOULLI, GAUSSIAN, GREY, Codebook
from boltzkit.estimators.containers import (
    as_array,
    as_cells,
    as_frame,
    frame_kind,
    make_frame,
    to_kind,
)
from boltzkit.estimators.labels import Label, as_type, plain, type_name
from boltzkit.storage import ranks
from boltzkit.storage.order import Indices
from boltzkit.storage.rows import Augment, Block, Rows, dense

# The size of data that comes in chunks, whose end is not known.
PLENTY = 10**9


def as_matrix(data: Any, name: str = "X") -> tuple[Any, tuple[int, ...]]:
    """A matrix with a row for each case, and the shape that a row had."""
    array = as_cells(data, name)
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


def _names(frame: Any) -> tuple[Label, ...] | None:
    """None for no frame, and for one whose columns are only numbered in order."""
    if frame is None or (names := tuple(map(plain, frame.columns))) == tuple(range(len(names))):
        return None
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"X has {count} columns named {name!r}. Give each its own name.")
    return names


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
    """The data that a model was fitted on. A frame has `types`, one for each column."""

    shape: tuple[int, ...]
    book: Codebook
    columns: tuple[Label, ...] | None = None
    frame_kind: str | None = None
    types: tuple[str, ...] = ()
    is_grey: bool = False
    has_gaps: bool = False
    n_rows: int = 1
    input_names: tuple[str, ...] | None = None
    input_means: tuple[float, ...] = ()
    input_scales: tuple[float, ...] = ()

    @classmethod
    def learn(
        cls, data: Any, visible: Any, is_chunk: bool = False, sample_weight: Any = None
    ) -> tuple[Self, Rows]:
        table, shape = _as_table(data := sources.opened(data), "X")
        frame = table if frame_kind(data) else None
        columns = _names(frame)
        types = () if frame is None else tuple(type_name(column) for _, column in frame.items())
        weights = splitting.check_weights(
            1 if sample_weight is None else sample_weight, table.shape[0]
        )
        book = detection.detect(table, visible, weights, frame is None, is_chunk)
        book = agreement.pooled_book(book, table, team := ranks.team())
        coding = cls(shape, book, columns, frame_kind(data), types)
        rows = coding._check(table, "X", is_later=False)
        if rows.has_gaps and (not is_chunk or len(rows) >= chunks.ENOUGH_ROWS):
            kept = rows.subset(np.flatnonzero(weights))
            for column in np.flatnonzero(coding._count_gaps(kept) == len(kept)).tolist():
                raise ValueError(
                    f"Every value of column {coding.names[column]!r} is missing, so there is "
                    "nothing to learn about it. Drop it."
                )
        are_binary, have_gaps = zip(*team.gather((rows.is_binary, rows.has_gaps)), strict=True)
        return replace(
            coding,
            is_grey=book.is_all(BERNOULLI) and not all(are_binary),
            has_gaps=any(have_gaps),
            n_rows=PLENTY if is_chunk else round(team.total(len(rows))),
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
    def names(self) -> Sequence[Label]:
        return self.columns or range(self.width)

    @property
    def visible(self) -> str | dict[Any, str]:
        """The type of all columns, or of each."""
        kinds = self.book.kinds if self.book.scale == 1 else (GREY,)
        return kinds[0] if len(kinds) == 1 else dict(zip(self.names, kinds, strict=True))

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

    def _order(self, frame: Any) -> Indices | None:
        """The model's column for each of a frame's, or None where they match by position."""
        names, own = _names(frame), self.names
        if self.frame_kind is None or names == self.columns:
            return None
        if names is None:
            if set(own) != set(names := tuple(frame.columns)):
                return None
        elif self.columns is None and not set(own) & set(names):
            return None
        for problem, these, those in [
            ("lacks columns that the model was fitted on", own, set(names)),
            ("has columns that the model was not fitted on", names, set(own)),
        ]:
            if odd := [name for name in these if name not in those]:
                more = f" and {len(odd) - 5} more" if len(odd) > 5 else ""
                raise ValueError(f"X {problem}: {', '.join(map(repr, odd[:5]))}{more}.")
        places = {name: place for place, name in enumerate(own)}
        return np.array([places[name] for name in names])

    def _columns_of(self, frame: Any) -> list[int]:
        return list(range(self.width)) if (order := self._order(frame)) is None else order.tolist()

    def table(self, data: Any, owner: str, name: str = "X") -> Any:
        """Data for a fitted model, in its layout. A frame's columns are matched by name."""
        table, shape = _as_table(data := sources.opened(data), name)
        if frame_kind(data) and (order := self._order(table)) is not None:
            table = table.iloc[:, order.argsort()]
        if table.shape[1] != self.width:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting {self.width} "
                "features as input."
            )
        given, learned = ([size for size in sizes if size > 1] for sizes in (shape, self.shape))
        if len(given) > 1 and len(learned) > 1 and given != learned:
            raise ValueError(f"X has cases of the shape {shape}, but {owner} learned {self.shape}.")
        return table

    def rows(self, data: Any, owner: str, name: str = "X") -> Rows:
        is_numbers = type(data) is np.ndarray and data.dtype.kind in "biuf"
        if is_numbers and data.shape[1:] == (self.width,) and len(data):
            return checking.check(data, self.book, name, self.columns, False, True)
        return self._check(self.table(data, owner, name), name)

    def _check(self, table: Any, name: str, is_later: bool = True) -> Rows:
        book, is_frame = self.book, as_frame(table) is not None
        if is_frame:
            numbers = {k: book.numbers_of(k, table.iloc[:, k], self.names[k]) for k in book.labels}
            table = as_array(table, name, np.float64 if book.means else np.float32, numbers)
        return checking.check(table, book, name, self.columns, is_frame, is_later)

    def _count_gaps(self, rows: Rows) -> Indices:
        counts = np.zeros(self.width, np.int64)
        if rows.has_gaps:
            counts[self.book.owners] = sum(np.isnan(block).sum(0) for _, block in rows.blocks())
        return counts

    def count_misfits(self, table: Any) -> Indices:
        """For each column, the values that would count as missing, or that leave a constant."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            rows = self._check(table, "X")
        counts = self._count_gaps(rows)
        if rows.has_gaps:
            is_frame = as_frame(table) is not None
            counts -= (table.isna().to_numpy() if is_frame else np.isnan(dense(table))).sum(0)
        if constants := list(self.book.constants):
            units = np.isin(self.book.owners, constants)
            counts[constants] += sum((np.abs(b[:, units]) > 0).sum(0) for _, b in rows.blocks())
        return counts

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
        return values if (order := self._order(frame)) is None else values[:, order]

    def _typed_labels(self, column: int) -> Any:
        import pandas as pd

        labels = self.book.labels[column]
        return as_type(labels, self.types[column]) if self.types else pd.Index(labels).array

    def frame(self, kind: str | None, values: NDArray[Any], columns: Any, index: Any = None) -> Any:
        """Decoded rows as a frame, in which labels have the types that they had in training."""
        frame = make_frame(None, values, columns, index)
        for place, column in enumerate(self._columns_of(frame)):
            if column in self.book.labels:
                numbers = self.book.numbers_of(column, values[:, place])
                if not np.isnan(numbers).any():
                    frame.isetitem(place, self._typed_labels(column).take(numbers.astype(int)))
        return to_kind(kind, frame)

    def present(self, values: NDArray[Any]) -> Any:
        """Decoded rows, as a frame if the model was fitted on one."""
        if self.frame_kind is None:
            return values
        frame = self.frame(None, values, self.names)
        for place, name in enumerate(self.types):
            if name in ("bool", "boolean") and frame.iloc[:, place].isin((0, 1)).all():
                frame.isetitem(place, frame.iloc[:, place].astype(name))
        return to_kind(self.frame_kind, frame)

    def _filled_column(self, own: Any, column: int, guesses: NDArray[Any]) -> Any:
        if column not in self.book.labels:
            return filling.fill_numbers(own, guesses)
        # Where the user spells a label in another way than training did, their way is kept.
        labels, present = list(self._typed_labels(column)), own.dropna().drop_duplicates()
        for number, label in zip(self.book.numbers_of(column, present), present, strict=True):
            if not np.isnan(number):
                labels[int(number)] = label
        numbers = self.book.numbers_of(column, guesses[own.isna()]).astype(int)
        return filling.fill_labels(own, [labels[number] for number in numbers])

    def fill(self, data: Any, filled: Block) -> Any:
        """`data` with its gaps taken from `filled`, and every other value exactly as it was."""
        if len(filled) == 0:
            return data
        guesses = self.arrange(self.decode(filled), data)
        if (frame := as_frame(data)) is None:
            return filling.fill_array(data, guesses)
        frame, columns = frame.copy(), self._columns_of(frame)
        for place in np.flatnonzero(frame.isna().any()):
            own = frame.iloc[:, place]
            frame.isetitem(place, self._filled_column(own, columns[place], guesses[:, place]))
        return to_kind(frame_kind(data), frame)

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
