"""Labels and column names as a model file holds them, and the way back to their own types."""

import contextlib
import datetime
from collections import Counter
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

Label = str | int | float | bool
_CATEGORY, _ORDERED, _DATE = "category of ", "ordered category of ", "date"


def plain(label: Any) -> Label:
    """Intervals and dates are known by their text."""
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, Label):
        return label
    return label.decode() if isinstance(label, bytes) else str(label)


def gist(label: Label) -> int | str:
    """What is left of a label whatever its type, its case, its precision or its padding."""
    text = str(label).strip().casefold().removesuffix(" 00:00:00")
    text = {"false": "0", "true": "1"}.get(text, text)
    with contextlib.suppress(ValueError):
        return int(text)
    with contextlib.suppress(ValueError):
        return int(number) if (number := float(text)).is_integer() else f"{number:.6g}"
    return text


def numbers_by_gist(labels: Sequence[Label]) -> dict[int | str, int]:
    """The place of each label that no other resembles."""
    counts = Counter(gists := [gist(label) for label in labels])
    return {key: number for number, key in enumerate(gists) if counts[key] == 1}


def type_name(column: Any) -> str:
    """The type of a frame's column, as `as_type` needs it."""
    import pandas as pd

    prefix, values = "", column
    if isinstance(column.dtype, pd.CategoricalDtype):
        prefix, values = _ORDERED if column.dtype.ordered else _CATEGORY, column.dtype.categories
    if values.dtype != object:
        return f"{prefix}{values.dtype}"
    held = pd.api.types.infer_dtype(values)
    return prefix + (held if held in (_DATE, "boolean") else "object")


def as_type(labels: Sequence[Label], name: str) -> Any:
    """Plain labels as a pandas array of the type that they came from."""
    import pandas as pd

    own = name.removeprefix(_ORDERED).removeprefix(_CATEGORY)
    values: Any = pd.Index(labels, dtype=object)
    with contextlib.suppress(TypeError, ValueError):  # The rarest types stay as their text.
        if own == _DATE:
            values = pd.Index([datetime.date.fromisoformat(text) for text in values])
        elif isinstance(dtype := pd.api.types.pandas_dtype(own), pd.IntervalDtype):
            ends = pd.DataFrame([text[1:-1].split(", ") for text in values]).astype(
                cast(Any, dtype.subtype)
            )
            values = pd.IntervalIndex.from_arrays(ends[0], ends[1], dtype=dtype)
        else:
            values = values.astype(dtype)
    if own == name:
        return values.array
    return pd.Categorical.from_codes(range(len(values)), values, name.startswith(_ORDERED))
