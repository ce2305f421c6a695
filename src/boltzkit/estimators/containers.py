"""The containers that users hold data in, as plain matrices."""

import numbers
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from scipy import sparse

_FEWEST_NUMBERED, _MOSTLY = 20, 0.9


def as_frame(data: Any) -> Any:
    """A pandas or polars frame as a pandas frame, and anything else as None."""
    if "polars" in sys.modules and isinstance(data, sys.modules["polars"].DataFrame):
        import pandas as pd

        return pd.DataFrame({name: data[name].to_numpy() for name in data.columns})
    is_pandas = "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)
    return data if is_pandas else None


def frame_kind(data: Any) -> str | None:
    if "polars" in sys.modules and isinstance(data, sys.modules["polars"].DataFrame):
        return "polars"
    return None if as_frame(data) is None else "pandas"


def to_kind(kind: str | None, frame: Any) -> Any:
    """A pandas frame as a frame of this kind."""
    if kind != "polars":
        return frame
    import polars as pl

    def plainly(column: Any) -> Any:
        is_number = column.dtype.kind in "biuf"
        return column.to_numpy() if is_number else column.to_numpy(object, na_value=None).tolist()

    return pl.DataFrame({str(name): plainly(column) for name, column in frame.items()})


def make_frame(kind: str | None, values: Any, columns: Any, index: Any = None) -> Any:
    import pandas as pd

    return to_kind(kind, pd.DataFrame(values, columns=columns, index=index).infer_objects())


def is_text(column: Any) -> bool:
    """Whether a frame's column holds labels, and not numbers."""
    if column.dtype.name == "category" or column.dtype.kind not in "OSUT":
        return bool(column.dtype.name == "category")
    return any(isinstance(value, str | bytes) for value in column.dropna().unique())


def as_labels(data: Any) -> Any:
    """An array or a list that holds text, as an array with a symbol in each cell, or else None."""
    if not isinstance(data, np.ndarray | list | tuple) and not hasattr(data, "to_list"):
        return None
    array = np.asarray(data)
    if array.dtype.kind not in "OSUT" or not any(isinstance(x, str | bytes) for x in array.flat):
        return None
    # NumPy turns the numbers in a list of mixed rows into text.
    array = np.array(data, object)
    if np.ma.isMaskedArray(data):
        array[np.ma.getmaskarray(data)] = None
    if array.ndim == 1 and all(isinstance(row, str) for row in array):
        if len(lengths := {len(row) for row in array}) > 1:
            raise ValueError(
                f"X is a list of texts of {min(lengths)} to {max(lengths)} letters. Align "
                "sequences to one length, or count the words of documents with CountVectorizer."
            )
        return np.array([list(row) for row in array], object)
    return array


def numbers_rows(values: Any) -> bool:
    """Whether a column holds each whole number of a range once, as row numbers do."""
    head = np.ma.filled(values[:100], 0)
    if (
        len(values) < _FEWEST_NUMBERED
        or (head != np.round(head)).any()
        or len(np.unique(head)) < len(head)
    ):
        return False
    return bool((np.diff(np.sort(values)) == 1).all())


def identifier_columns(frame: Any) -> list[Any]:
    """The columns that name or number the rows: rising or consecutive numbers, or unique text."""

    def identifies(column: Any) -> bool:
        if column.dtype.kind in "iuf":
            values = column.to_numpy(float, na_value=np.nan)
            head = np.nan_to_num(values[:100], nan=0.5, posinf=0.5, neginf=0.5)
            counts = len(head) > 2 and (np.diff(head) > 0).all() and (head % 1 == 0).all()
            rises = counts and column.is_monotonic_increasing and column.is_unique
            return bool(rises or (np.isfinite(values).all() and numbers_rows(values)))
        if column.dtype.kind == "M":
            return bool(column.is_unique)
        if column.dtype.name == "category" or not is_text(column) or column.count() < 3:
            return False
        is_letters = column.dropna().map(lambda x: len(str(x))).max() == 1
        return bool(column.nunique() > _MOSTLY * column.count() and not is_letters)

    return [name for name, column in frame.items() if len(frame) and identifies(column)]


def _frame_values(frame: Any, mixed: type, given: Mapping[int, Any]) -> Any:
    if not given and all(isinstance(t, np.dtype) and t.kind in "biuf" for t in frame.dtypes):
        is_uniform = frame.dtypes.nunique() <= 1
        return frame.to_numpy() if is_uniform else frame.to_numpy(mixed)
    values = np.empty(frame.shape, mixed)
    for number, (name, column) in enumerate(frame.items()):
        if number in given:
            values[:, number] = given[number]
            continue
        try:
            if column.dtype.kind in "mMc":
                raise TypeError(column.dtype)
            values[:, number] = column.astype(object).where(column.notna(), np.nan).to_numpy(float)
        except (TypeError, ValueError) as error:
            odd = [x for x in column.dropna() if not isinstance(x, numbers.Real)]
            raise ValueError(
                f"Column {name!r} must hold numbers here, but has {odd[0]!r}. "
                "Drop it, or convert it."
            ) from error
    return values


def as_array(
    data: Any, name: str = "X", mixed: type = np.float32, given: Mapping[int, Any] | None = None
) -> Any:
    """A numeric array, masked array or CSR matrix, sharing the user's memory where it can.

    A frame whose columns have several types is converted to `mixed`, with the `given` values in
    place of some columns.
    """
    if isinstance(data, Iterator):
        raise ValueError(f"{name} must be an array or a list here, not an iterator.")
    if (frame := as_frame(data)) is not None:
        return _frame_values(frame, mixed, given or {})
    if isinstance(data, torch.Tensor):
        data = data.detach().cpu()
        data = data.float() if data.dtype == torch.bfloat16 else data
        if data.layout == torch.strided:
            return data.numpy()
        entries = data.to_sparse_coo().coalesce()
        data = sparse.coo_array((entries.values().numpy(), entries.indices().numpy()), data.shape)
    if sparse.issparse(data):
        array = sparse.csr_array(data)
        if not array.has_canonical_format:
            array = array.copy()
            array.sum_duplicates()
    else:
        array = data if np.ma.isMaskedArray(data) else np.asarray(data)
    if array.dtype.kind == "O":
        import pandas as pd

        array = np.where(pd.isna(array), np.nan, array).astype(np.float64)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but {name} has the type {array.dtype}.")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, but has the type {array.dtype}.")
    return array
