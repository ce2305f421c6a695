"""Choosing each column's unit type, and learning its scale or its labels, from training data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from boltzkit.estimators import arguments
from boltzkit.estimators.codebook import (
    BERNOULLI,
    CATEGORICAL,
    COUNTS,
    GAUSSIAN,
    GREY,
    KINDS,
    SPIN,
    Codebook,
)
from boltzkit.estimators.containers import FEWEST_SITES, as_array, as_frame, is_text
from boltzkit.estimators.identifiers import FEWEST_ROWS, identifier_columns, numbers_rows
from boltzkit.estimators.labels import Label, plain
from boltzkit.storage.rows import dense, rows_per_block

AUTO = "auto"
MOST_CATEGORIES = 10_000
_ALPHABET = 32
# In the first rows of a stream, a column of many labels has yet to repeat them.
_FEWEST_IN_A_CHUNK = 200
_QUANTILES = 200


def check_visible(visible: Any) -> None:
    if not isinstance(visible, Mapping):
        return arguments.check_choice("visible", visible, (AUTO, *KINDS, GREY))
    for kind in visible.values():
        arguments.check_choice("visible", kind, (AUTO, *KINDS))


def _asked(visible: Any, names: Sequence[Any]) -> NDArray[Any]:
    """The type that the user named for each column, by its name or else by its number."""
    kinds = np.full(len(names), AUTO if isinstance(visible, Mapping) else visible, object)
    places = {name: place for place, name in [*enumerate(range(len(names))), *enumerate(names)]}
    for column, kind in visible.items() if isinstance(visible, Mapping) else ():
        if column not in places:
            raise ValueError(f"visible names the column {column!r}, which X does not have.")
        kinds[places[column]] = kind
    return kinds


def _blocks(matrix: Any) -> Iterator[NDArray[Any]]:
    size = rows_per_block(matrix.shape[1], 2**18)
    return (dense(matrix[start : start + size]) for start in range(0, matrix.shape[0], size))


@dataclass(frozen=True)
class _Survey:
    """Facts about each column, over its finite values. Only the first two ignore weights."""

    is_bits: NDArray[np.bool_]
    is_spins: NDArray[np.bool_]
    is_constant: NDArray[np.bool_]
    means: NDArray[np.float64]
    spreads: NDArray[np.float64]


def _survey(matrix: Any, weights: NDArray[np.float64]) -> _Survey:
    is_bits, is_spins = np.ones((2, matrix.shape[1]), bool)
    counts, means, squares = np.zeros((3, matrix.shape[1]))
    low, high, start = counts + np.inf, counts - np.inf, 0
    for block in _blocks(matrix):
        block, own = block.astype(np.float64), weights[start : start + len(block), None]
        known = np.isfinite(block)
        if is_bits.any() or is_spins.any():
            is_bits &= ((block == 0) | (block == 1)).all(0, where=known)
            is_spins &= (np.abs(block) == 1).all(0, where=known)
        known, start = known & (own > 0), start + len(block)
        low = np.minimum(low, block.min(0, where=known, initial=np.inf))
        high = np.maximum(high, block.max(0, where=known, initial=-np.inf))
        # Chan's update, which keeps its digits where a column's mean dwarfs its spread.
        n, block = (own * known).sum(0), np.where(known, block, 0)
        with np.errstate(over="ignore", invalid="ignore"):
            mean = np.einsum("i,ij->j", own[:, 0], block) / (n + (n == 0))
            share = n / (counts + n + (n == 0))
            squares += np.einsum("i,ij->j", own[:, 0], np.square((block - mean) * known))
            squares += np.square(mean - means) * counts * share
            counts, means = counts + n, means + (mean - means) * share
    is_constant, means = high <= low, np.where(high == low, high, means)
    # A constant column has no spread of its own, and should come back all but unchanged.
    spreads = np.where(
        is_constant, np.abs(means) + (means == 0), np.sqrt(squares / (counts + (counts == 0)))
    )
    return _Survey(is_bits, is_spins, is_constant, means, spreads)


def _is_grey(block: NDArray[Any]) -> bool:
    return not (np.fmin.reduce(block, None) < 0 or np.fmax.reduce(block, None) > 1)


def _grey_levels(matrix: Any, is_chunk: bool) -> Codebook:
    top = 1.0
    for block in _blocks(matrix):
        # One chunk cannot show the whole range.
        if (top := float(np.fmax(top, np.fmax.reduce(block, None)))) > (1 if is_chunk else 127):
            return Codebook(matrix.shape[1], scale=255.0)
    return Codebook(matrix.shape[1], scale=top)


def _whole_array(matrix: Any, is_chunk: bool) -> Codebook | None:
    """The rules that go by all of an array's values at once."""
    width, is_sparse = matrix.shape[1], sparse.issparse(matrix)
    if matrix.dtype == np.uint8 and not is_sparse:
        return _grey_levels(matrix, is_chunk)
    values = matrix.data[:, None] if is_sparse else matrix
    if matrix.dtype == bool or all(map(_is_grey, _blocks(values))):
        return Codebook(width)
    if is_sparse and all(((b >= 0) & (b == np.floor(b))).all() for b in _blocks(values)):
        return Codebook(width, (COUNTS,))
    return None


def _labels(values: Any, name: Any) -> tuple[Label, ...]:
    import pandas as pd

    is_declared = isinstance(values.dtype, pd.CategoricalDtype)
    distinct = values.dtype.categories if is_declared else pd.unique(values[~pd.isna(values)])
    if len(distinct) > MOST_CATEGORIES:
        raise ValueError(
            f"Column {name!r} has {len(distinct):,} categories, and the limit is "
            f"{MOST_CATEGORIES:,}. Drop it, or merge its rare values."
        )
    labels = list(dict.fromkeys(map(plain, distinct)))
    if any(isinstance(label, float) and np.isinf(label) for label in labels):
        raise ValueError(
            f"Column {name!r} holds infinity, which is not a value; use NaN for a gap."
        )
    if not labels:  # Only the first rows of a stream may leave a column empty.
        return ("",)
    # Gaps turn whole numbers into floats, which is not how their owner thinks of them.
    labels = [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels]
    return tuple(labels if is_declared else sorted(labels, key=lambda x: (isinstance(x, str), x)))


def _categories(table: Any, columns: Any, names: Sequence[Any], is_array: bool) -> Any:
    """An array of many columns with few symbols in all is an alignment, and has one alphabet."""
    if as_frame(table) is not None:
        each = [_labels(table.iloc[:, column], names[column]) for column in columns]
    else:
        seen: list[Any] = [np.zeros(0, table.dtype)] * len(columns)
        for block in _blocks(table):
            seen = [np.union1d(old, block[:, c]) for old, c in zip(seen, columns, strict=True)]
            if max(map(len, seen)) > MOST_CATEGORIES + 1:
                break
        each = [_labels(own, names[c]) for own, c in zip(seen, columns, strict=True)]
    alphabet = set().union(*each)
    if is_array and len(columns) == len(names) >= FEWEST_SITES and len(alphabet) <= _ALPHABET:
        return (tuple(sorted(alphabet, key=lambda x: (isinstance(x, str), x))),)
    return tuple(each)


def _totals(matrix: Any, columns: Any, weights: NDArray[np.float64]) -> tuple[int, ...]:
    own = matrix if len(columns) == matrix.shape[1] else matrix[:, columns]
    sums = np.nan_to_num(np.asarray(own.sum(axis=1, dtype=np.float64)), posinf=0, neginf=0)
    marks = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    return tuple(
        int(total) for total in np.quantile(sums.ravel()[weights > 0], marks, method="nearest")
    )


def _identifier(name: Any) -> ValueError:
    return ValueError(
        f"Column {name!r} numbers or names the rows, so there is nothing to learn from it. Drop "
        "it, make it the index, or give its type in visible=."
    )


def detect(
    table: Any, visible: Any, weights: NDArray[np.float64], is_array: bool, is_chunk: bool
) -> Codebook:
    """`table` is a numeric matrix or a frame, which `is_array` if it came as an array of text."""
    frame, width = as_frame(table), table.shape[1]
    if visible == GREY:
        return _grey_levels(table if frame is None else as_array(frame), is_chunk)
    if frame is None and visible == AUTO and (whole := _whole_array(table, is_chunk)):
        return (
            whole
            if whole.is_all(BERNOULLI)
            else replace(whole, totals=_totals(table, range(width), weights))
        )
    names = range(width) if frame is None else list(frame.columns)
    kinds, matrix = _asked(visible, names), table
    fewest = _FEWEST_IN_A_CHUNK if is_chunk else FEWEST_ROWS
    if frame is not None:
        meant = set(visible) if isinstance(visible, Mapping) else set()
        for name in identifier_columns(frame, fewest):
            is_real = visible == GAUSSIAN and frame[name].dtype.kind in "iuf"
            if not (is_real or {name, names.index(name)} & meant):
                raise _identifier(name)
        kinds[(kinds == AUTO) & np.array([is_text(c) for _, c in frame.items()])] = CATEGORICAL
        blanks = {
            int(place): np.zeros(len(frame)) for place in np.flatnonzero(kinds == CATEGORICAL)
        }
        matrix = as_array(frame, "X", np.float64, blanks)
    book = Codebook(width)
    if {AUTO, GAUSSIAN} & set(kinds):
        survey, is_open = _survey(matrix, weights), kinds == AUTO
        if survey.is_bits[is_open].all() or survey.is_spins[is_open].all():
            kinds[is_open] = BERNOULLI if survey.is_bits[is_open].all() else SPIN
        else:
            # Among other numbers, a column that never changes could be anything.
            kinds[is_open] = GAUSSIAN
            kinds[is_open & survey.is_spins & ~survey.is_constant] = SPIN
            kinds[is_open & survey.is_bits & ~survey.is_constant] = BERNOULLI
        reals = kinds == GAUSSIAN
        for column in np.flatnonzero(reals & ~(np.isfinite(survey.spreads) & (survey.spreads > 0))):
            raise ValueError(
                f"Column {names[column]!r} is too large or too small to square. Rescale it."
            )
        if isinstance(table, np.ndarray) and width > 1:
            for column in np.flatnonzero(reals & is_open):
                if numbers_rows(table[:, column], fewest):
                    raise _identifier(int(column))
        means, spreads = (tuple(part[reals].tolist()) for part in (survey.means, survey.spreads))
        constants, guessed = (
            tuple(np.flatnonzero(mask).tolist())
            for mask in (reals & survey.is_constant, is_open & ~reals & (len(set(kinds)) > 1))
        )
        book = replace(book, means=means, spreads=spreads, constants=constants, guessed=guessed)
    if len(columns := np.flatnonzero(kinds == CATEGORICAL)):
        book = replace(book, categories=_categories(table, columns, names, is_array))
    if len(columns := np.flatnonzero(kinds == COUNTS)):
        book = replace(book, totals=_totals(matrix, columns, weights))
    return replace(book, kinds=tuple(kinds[:1] if len(set(kinds)) == 1 else kinds))
