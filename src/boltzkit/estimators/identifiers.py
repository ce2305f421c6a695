"""Columns that number or name the rows, from which there is nothing to learn."""

import re
from typing import Any

import numpy as np

from boltzkit.estimators.containers import is_text

# Fewer rows can look like identifiers by chance, so then only a column's name can tell.
FEWEST_ROWS = 20
_MOSTLY, _REGULAR = 0.9, 0.3
_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|name|row|timestamp)|index|key|time|unnamed: 0|column 1)|.*[a-z](Id|ID)"
)


def _are_whole_and_distinct(values: Any) -> bool:
    is_whole = np.isfinite(values).all() and (values == np.round(values)).all()
    return bool(is_whole and len(np.unique(values)) == len(values))


def numbers_rows(values: Any, fewest: int = FEWEST_ROWS) -> bool:
    """Whether a column holds each whole number of a range once, as row numbers do."""
    if len(values) < fewest or not _are_whole_and_distinct(np.ma.filled(values[:100], 0)):
        return False
    return bool((np.diff(np.sort(values)) == 1).all())


def _identifies(column: Any, is_named: bool, fewest: int) -> bool:
    if column.dtype.kind == "M":
        return bool(column.is_unique)
    column = column.dropna()
    if len(column) < (3 if is_named else fewest):
        return False
    if column.dtype.kind in "iuf":
        values = column.to_numpy()
        if not (_are_whole_and_distinct(values[:100]) and _are_whole_and_distinct(values)):
            return False
        # Sorted measurements rise too, but by steps of all sizes.
        commonest = np.unique(np.diff(values), return_counts=True)[1].max()
        is_regular = column.is_monotonic_increasing and commonest >= _REGULAR * len(values)
        return bool(is_named or is_regular or numbers_rows(values, fewest))
    if column.dtype.name == "category" or column.nunique() <= _MOSTLY * len(column):
        return False
    return is_text(column) and any(len(str(x)) != 1 for x in column)


def identifier_columns(frame: Any, fewest: int = FEWEST_ROWS) -> list[Any]:
    """Dates, text that hardly repeats, and whole numbers that count or are named as if they did."""
    return [
        name
        for name, column in frame.items()
        if len(frame) and _identifies(column, bool(_NAME.fullmatch(str(name))), fewest)
    ]
