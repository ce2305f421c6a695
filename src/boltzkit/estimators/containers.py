"""The containers that users hold data in, as plain matrices."""

import numbers
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from scipy import sparse

from boltzkit.storage.shards import Shards

# Fewer sites than this are more likely a few columns of labels, or the letters of a word.
FEWEST_SITES = 8


def _from_polars(column: Any) -> Any:
    import pandas as pd
    import polars as pl

    if column.dtype == pl.Enum:
        return pd.Categorical(column.to_list(), column.dtype.categories.to_list(), ordered=True)
    if column.dtype == pl.Categorical:
        return pd.Categorical(column.to_list())
    if column.null_count() and (column.dtype.is_integer() or column.dtype == pl.Boolean):
        values = pd.array(column.fill_null(strategy="zero").to_numpy())
        values[column.is_null().to_numpy()] = pd.NA
        return values
    return column.to_list() if column.dtype.is_temporal() else column.to_numpy()


def _to_polars(column: Any) -> Any:
    import polars as pl

    if column.dtype.kind in "biuf":
        values = column.to_numpy(column.dtype.type, na_value=column.dtype.type(0))
        return pl.Series(values).scatter(np.flatnonzero(column.isna()), None)
    values = pl.Series(column.to_numpy(object, na_value=None).tolist(), strict=False)
    if column.dtype.name != "category" or values.dtype != pl.String:
        return values
    return values.cast(
        pl.Enum(list(column.cat.categories)) if column.cat.ordered else pl.Categorical
    )


def as_frame(data: Any) -> Any:
    """A pandas or polars frame as a pandas frame, and anything else as None."""
    if "polars" in sys.modules and isinstance(data, sys.modules["polars"].DataFrame):
        import pandas as pd

        return pd.DataFrame({column.name: _from_polars(column) for column in data})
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

    return pl.DataFrame({str(name): _to_polars(column) for name, column in frame.items()})


def join_frames(frames: list[Any]) -> Any:
    """One pandas frame below another. A column that is categorical in any of them stays so."""
    import pandas as pd

    joined = pd.concat(frames, ignore_index=True)
    declared = {n for f in frames for n, dtype in f.dtypes.items() if dtype.name == "category"}
    for name in declared:
        if joined[name].dtype.name != "category":
            parts = [frame[name].astype("category") for frame in frames if name in frame]
            labels = list(dict.fromkeys(x for part in parts for x in part.cat.categories))
            values = np.concatenate([part.to_numpy(object) for part in parts])
            joined[name] = pd.Categorical(values, labels)
    return joined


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
        lengths = {len(row) for row in array}
        if hasattr(data, "to_frame") and (len(lengths) > 1 or min(lengths) < FEWEST_SITES):
            raise ValueError(
                "X is one column of text. Pass X.to_frame() for labels, X.to_list() for aligned "
                "sequences, or count the words of documents with CountVectorizer."
            )
        if len(lengths) > 1:
            raise ValueError(
                f"X is a list of texts of {min(lengths)} to {max(lengths)} letters. Align "
                "sequences to one length, or count the words of documents with CountVectorizer."
            )
        return np.array([list(row) for row in array], object)
    return array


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
            cells = column if column.dtype.kind in "biuf" else column.astype(object)
            values[:, number] = cells.to_numpy(float, na_value=np.nan)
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
    """A numeric array, masked array, CSR matrix or `Shards`, in the user's memory if it can be.

    A frame whose columns have several types is converted to `mixed`, with the `given` values in
    place of some columns.
    """
    if isinstance(data, Iterator):
        raise ValueError(f"{name} must be an array or a list here, not an iterator.")
    if (frame := as_frame(data)) is not None:
        return _frame_values(frame, mixed, given or {})
    if "h5py" in sys.modules and isinstance(data, sys.modules["h5py"].Dataset):
        data = Shards([data])
    if isinstance(data, torch.Tensor):
        data = data.detach().cpu()
        data = data.float() if data.dtype == torch.bfloat16 else data
        if data.layout == torch.strided:
            return data.numpy()
        entries = data.to_sparse_coo().coalesce()
        data = sparse.coo_array((entries.values().numpy(), entries.indices().numpy()), data.shape)
    if sparse.issparse(data):
        array = data if isinstance(data, sparse.csr_array) else sparse.csr_array(data)
        if not array.has_canonical_format:
            array = array.copy()
            array.sum_duplicates()
    else:
        array = data if isinstance(data, np.ma.MaskedArray | Shards) else np.asarray(data)
    if array.dtype.kind == "O":
        import pandas as pd

        array = np.where(pd.isna(array), np.nan, array).astype(np.float64)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but {name} has the type {array.dtype}.")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, but has the type {array.dtype}.")
    return array


def as_cells(data: Any, name: str = "X") -> Any:
    """`as_labels` for data that holds text, and else `as_array`."""
    return as_array(data, name) if (labels := as_labels(data)) is None else labels
