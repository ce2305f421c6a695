"""Guesses put into the gaps of the user's data, with every other value left exactly as it was."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from boltzkit.estimators.containers import as_array, as_labels, is_text
from boltzkit.estimators.labels import type_name
from boltzkit.storage.rows import dense

_LARGEST_EXACT = 2**53


def is_beyond_floats(values: Any) -> bool:
    """Whether these are integers of which float64 would round some."""
    if values.dtype.kind not in "iu" or not len(values):
        return False
    return bool(values.max() > _LARGEST_EXACT or values.min() < -_LARGEST_EXACT)


def fill_array(data: Any, guesses: NDArray[Any]) -> NDArray[Any]:
    import pandas as pd

    if (own := as_labels(data)) is not None:
        return np.where(pd.isna(own), guesses.astype(object), own)
    own = as_array(data)
    if isinstance(own, np.ndarray) and is_beyond_floats(whole := np.ma.filled(own, 0)):
        guesses = guesses.round() if guesses.dtype.kind == "f" else guesses
        return np.where(np.ma.getmaskarray(own), guesses.astype(own.dtype), whole)
    own = dense(own)
    own = own.astype(np.result_type(own.dtype, np.float32))
    guesses = guesses.astype(own.dtype if guesses.dtype.kind in "biuf" else object)
    return np.where(np.isnan(own), guesses, own)


def fill_numbers(column: Any, guesses: NDArray[Any]) -> Any:
    """Means make integers real, where that rounds none. Booleans take the likelier value."""
    guesses, is_gap = guesses.astype(float), column.isna().to_numpy()
    if type_name(column) == "boolean" and ((guesses >= 0) & (guesses <= 1)).all():
        return fill_labels(column, guesses[is_gap] > 0.5)
    if is_beyond_floats(column.dropna()):
        return fill_labels(column, [round(guess) for guess in guesses[is_gap]])
    if column.dtype.name == "category" or is_text(column):
        return fill_labels(column, guesses[is_gap])
    values = np.where(is_gap, guesses, column.to_numpy(float, na_value=np.nan))
    return (
        column.mask(is_gap, values.astype(column.dtype.type))
        if column.dtype.kind == "f"
        else values
    )


def fill_labels(column: Any, labels: Any) -> Any:
    """With a label for each gap. A column keeps its type, unless that cannot hold them."""
    import pandas as pd

    values, dtype = column.to_numpy(object, copy=True), column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        new = [label for label in dict.fromkeys(labels) if label not in dtype.categories]
        dtype = column.cat.add_categories(new).dtype if new else dtype
    values[column.isna()] = np.fromiter(labels, object)
    filled = pd.Series(values, column.index, object)
    try:
        typed = filled.astype(dtype)
    except TypeError, ValueError, OverflowError:
        return filled.infer_objects()
    is_same = dtype.name != "object" and (typed.to_numpy(object) == values).all()
    return typed if is_same else filled.infer_objects()
