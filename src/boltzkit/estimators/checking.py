"""The one check of data against the unit types of its columns."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from boltzkit.estimators.codebook import (
    BERNOULLI,
    CATEGORICAL,
    COUNTS,
    GAUSSIAN,
    SPIN,
    Codebook,
    Unnumbered,
)
from boltzkit.storage.rows import Code, Rows, dense, rows_per_block

# A sweep draws each of a bag's words.
MOST_TOTAL = 1_000_000
_BLOCK_CELLS = 2**17
_RULES = {
    SPIN: "Spin units need -1 or 1, but {found}. Use visible='gaussian' for other numbers.",
    COUNTS: "Counts must be whole numbers from 0 up, with no gaps, but {found}.",
}


def _faults(kind: str, values: NDArray[Any], limit: float, is_later: bool) -> NDArray[np.bool_]:
    """Data that is later than training may hold the means that a model gave for spins."""
    if kind == BERNOULLI:
        return (values < 0) | (values > limit)
    if kind == SPIN:
        return (np.abs(values) > 1) | (values == 0 if is_later else np.abs(values) < 1)
    if kind == COUNTS:
        return ~((values >= 0) & (values == np.floor(values)) & (values < np.inf))
    return np.isinf(values)


def _error(kind: str, place: str, value: float, limit: float) -> ValueError:
    found = f"{place} is {value:g}"
    if np.isinf(value):
        return ValueError(f"{found}. Infinity is not a value; use NaN for a gap.")
    if kind in _RULES:
        return ValueError(_RULES[kind].format(found=found))
    advice = " Rescale it, or fit with visible='gaussian', 'spin' or, for 8-bit pixels, 'grey'."
    rule = f"Bernoulli units need values in [0, {limit:g}], but {found}."
    return ValueError(rule + advice * (limit < 2))


def _are_bytes(matrix: Any) -> bool:
    return matrix.dtype == np.uint8 and not np.ma.isMaskedArray(matrix)


def _count_bits(block: NDArray[Any], on: float) -> int | None:
    """How many are on, or None if some are neither on nor off."""
    n_on = np.count_nonzero(block if block.dtype == bool and on == 1 else block == on)
    is_whole = (block.dtype == bool and on == 1) or n_on + np.count_nonzero(
        block == 0
    ) == block.size
    return int(n_on) if is_whole else None


def _unit_interval(matrix: Any) -> Rows | None:
    """The usual case, quickly: a small plain array that is all bits or grey levels."""
    if type(matrix) is not np.ndarray or not 0 < matrix.size <= _BLOCK_CELLS:
        return None
    if _count_bits(matrix, 1) is not None:
        return Rows(matrix, is_binary=True)
    return Rows(matrix) if matrix.min() >= 0 and matrix.max() <= 1 else None


def check(
    matrix: Any, book: Codebook, name: str, columns: Sequence[Any] | None = None,
    is_numbered: bool = True, is_later: bool = False,
) -> Rows:  # fmt: skip
    """Rows over a numeric `matrix`, whose categories may be the user's labels or `is_numbered`.

    In data that `is_later` than training, a third value in a column that was only guessed to be
    two-valued is taken as an unseen category is.
    """
    if book.is_all(BERNOULLI) and book.scale == 1 and (usual := _unit_interval(matrix)):
        return usual
    code: Code | None = book if is_numbered or not book.labels else Unnumbered(book)
    is_entries = (
        sparse.issparse(matrix)
        and len(book.kinds) == 1
        and book.is_all(BERNOULLI, GAUSSIAN, COUNTS)
    )
    values, is_bits = matrix.data[:, None] if is_entries else matrix, book.is_all(BERNOULLI)
    is_binary, has_gaps, top = book.is_all(BERNOULLI, CATEGORICAL), False, 0.0
    size, strays = rows_per_block(values.shape[1], _BLOCK_CELLS), []
    limit = 255 if book.scale > 1 and is_later else book.scale
    for start in range(0, values.shape[0], size):
        if is_bits and not is_binary and limit == book.scale == 255 and _are_bytes(values):
            break  # They are grey levels, and none can be out of range.
        block = dense(values[start : start + size])
        if is_bits and is_binary and (n_on := _count_bits(block, book.scale)) is not None:
            top = book.scale if n_on else top
            continue
        if is_bits and block.min() >= 0 and (high := float(block.max())) <= limit:
            is_binary = is_binary and not ((block > 0) & (block < book.scale)).any()
            top = max(top, high)
            continue
        for kind, own in book.columns.items():
            part = block if len(book.kinds) == 1 else block[:, own]
            if (faults := _faults(kind, part, limit, is_later)).any():
                is_guessed = np.isin(own, book.guessed) & is_later if book.guessed else False
                refused = np.isinf(part) if np.isinf(part).any() else faults & ~np.array(is_guessed)
                rows, places = np.nonzero(refused if refused.any() else faults)
                row, column, value = (
                    start + rows[0],
                    own[places[0]],
                    float(part[rows[0], places[0]]),
                )
                if is_entries:
                    row, column = matrix.indptr.searchsorted(row, "right") - 1, matrix.indices[row]
                place = f"{name}[{row}, {column if columns is None else repr(columns[column])}]"
                if refused.any():
                    raise _error(kind, place, value, limit)
                strays.append((start + rows, own[places], place, value))
            if kind == BERNOULLI:
                top = max(top, float(np.fmax.reduce(part, None)))
                is_binary = is_binary and not ((part > 0) & (part < book.scale)).any()
        numbered = code.numbered(block) if isinstance(code, Unnumbered) else block
        has_gaps = has_gaps or bool(np.isnan(numbered).any())
    if book.scale == 255 and 0 < top <= 1 and values.dtype != np.uint8 and values.shape[0] > 1:
        raise ValueError(
            "This model was fitted on grey levels from 0 to 255, but X lies within [0, 1]. "
            "Multiply X by 255."
        )
    if is_later and top > book.scale > 1:
        warnings.warn(
            f"{name} has grey levels up to {top:g}. Those above {book.scale:g}, the brightest in "
            f"training, count as {book.scale:g}.",
            stacklevel=2,
        )
    if COUNTS in book.columns:
        _check_totals(matrix if len(book.kinds) == 1 else matrix[:, book.columns[COUNTS]], name)
    if strays:
        matrix, has_gaps = _without(matrix, strays), True
    is_plain = len(book.kinds) == 1 and book.is_all(BERNOULLI, SPIN, COUNTS) and book.scale == 1
    return Rows(matrix, None if is_plain else code, is_binary, has_gaps)


def totals_of(counts: Any) -> NDArray[np.float64]:
    if sparse.issparse(counts):  # SciPy's own sum takes several times as long.
        return counts @ np.ones(counts.shape[1])
    return np.asarray(counts.sum(axis=1, dtype=np.float64))


def _check_totals(counts: Any, name: str) -> None:
    totals = totals_of(counts)
    if totals.max(initial=0) > MOST_TOTAL:
        raise ValueError(
            f"Row {totals.argmax()} of {name} has counts that add up to {totals.max():,.0f}, and "
            f"the limit is {MOST_TOTAL:,}. Subsample them, or use visible='gaussian' on their logs."
        )


def _without(matrix: Any, strays: list[Any]) -> Any:
    *_, place, value = strays[0]
    warnings.warn(
        f"{place} is {value:g}, in a column that had only two other values in training. Like an "
        "unseen category, it counts as missing. Name the column's type in visible= to model it.",
        stacklevel=2,
    )
    matrix = (
        sparse.lil_array(matrix, dtype=float) if sparse.issparse(matrix) else matrix.astype(float)
    )
    for rows, columns, *_ in strays:
        matrix[rows, columns] = np.nan
    return matrix.tocsr() if sparse.issparse(matrix) else matrix
