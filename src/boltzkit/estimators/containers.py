"""The containers that users hold data in, as plain matrices."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse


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


def make_frame(kind: str, values: Any, columns: Any, index: Any = None) -> Any:
    if kind == "polars":
        import polars as pl

        return pl.DataFrame(values, schema=list(columns), orient="row")
    import pandas as pd

    return pd.DataFrame(values, columns=columns, index=index)


def identifier_columns(frame: Any) -> list[Any]:
    """The columns that name or number the rows: text or rising whole numbers, all different."""

    def identifies(column: Any) -> bool:
        if column.dtype.kind in "iuf":
            head = column.to_numpy(float, na_value=np.nan)[:100]
            counts = len(head) > 2 and (np.diff(head) > 0).all() and (head % 1 == 0).all()
            return bool(counts and column.is_monotonic_increasing and column.is_unique)
        is_text = column.dtype.kind != "b" and isinstance(column.iloc[0], str)
        return bool((is_text or column.dtype.kind == "M") and column.is_unique)

    return [name for name, column in frame.items() if len(frame) and identifies(column)]


def _frame_values(frame: Any, mixed: type) -> Any:
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes):
        is_uniform = frame.dtypes.nunique() <= 1
        return frame.to_numpy() if is_uniform else frame.to_numpy(mixed)
    values = np.empty(frame.shape, mixed)
    for number, (name, column) in enumerate(frame.items()):
        try:
            if column.dtype.kind in "mMc":
                raise TypeError(column.dtype)
            values[:, number] = column.astype(object).where(column.notna(), np.nan).to_numpy(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Column {name!r} holds values that are not numbers, such as "
                f"{column.dropna().iloc[0]!r}. Drop it, or code it as columns of 0 and 1."
            ) from error
    return values


def as_array(data: Any, name: str = "X", mixed: type = np.float32) -> Any:
    """A numeric array, masked array or CSR matrix, sharing the user's memory where it can.

    A frame whose columns have several types is converted to `mixed`.
    """
    if isinstance(data, Iterator):
        raise ValueError(f"{name} must be an array or a list here, not an iterator.")
    if (frame := as_frame(data)) is not None:
        return _frame_values(frame, mixed)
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
