"""Users' pairs and ratings, checked and turned into codes."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from boltzkit.estimators.containers import as_array, as_frame
from boltzkit.estimators.rating_ids import MISSING, Ids, as_column
from boltzkit.kernels.ratings import MOST_LEVELS
from boltzkit.storage.ratings import Codes, Levels, Triples

Column = NDArray[Any]
_BLOCK = 2**22


@dataclass(frozen=True)
class RatingCoding:
    """The counts are of ids with training ratings. Any other id has the count as its code."""

    by: str
    values: list[float]
    n_users: int
    n_items: int
    names: list[str] | None

    def oriented(self, of_users: Any, of_items: Any) -> tuple[Any, Any]:
        """That of the rows, then that of the columns. Doing it twice undoes it."""
        return (of_users, of_items) if self.by == "user" else (of_items, of_users)

    @property
    def shape(self) -> tuple[int, int]:
        return self.oriented(self.n_users, self.n_items)

    def places(self, users: Codes, items: Codes) -> tuple[Codes, Codes]:
        """The rows and columns of these pairs."""
        return self.oriented(or_spare(users, self.n_users), or_spare(items, self.n_items))

    def levels(self, stars: Column) -> Levels:
        """The nearest level of each rating."""
        values, levels = np.array(self.values), np.empty(len(stars), np.uint8)
        edges = values[:-1] / 2 + values[1:] / 2
        for first in range(0, len(stars), _BLOCK):
            levels[first : first + _BLOCK] = edges.searchsorted(stars[first : first + _BLOCK])
        return levels

    def triples(self, users: Codes, items: Codes, stars: Column) -> Triples:
        """Ratings to be scored."""
        levels = self.levels(stars)
        is_other = np.abs(np.array(self.values)[levels] - stars) > 1e-6 * np.abs(stars)
        if is_other.any():
            warnings.warn(
                f"{is_other.sum():,} ratings, such as {stars[is_other][0]}, have values that "
                "training did not. Each is scored as the nearest value that it had.",
                stacklevel=2,
            )
        return Triples(*self.places(users, items), levels)


def or_spare(codes: Codes, count: int) -> Codes:
    return np.where((codes < 0) | (codes > count), np.int32(count), codes)


def frame_names(pairs: Any) -> list[str] | None:
    names = list(getattr(pairs, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def _frame_column(column: Any) -> Column:
    # A gap would turn other types of integers into floats, and so merge large ids.
    return column.to_numpy(None if isinstance(column.dtype, np.dtype) else object)


def read_pairs(pairs: Any, names: list[str] | None = None, name: str = "pairs") -> list[Column]:
    """The user ids and the item ids. A frame's columns are matched to `names`."""
    if names and (given := frame_names(pairs)):
        if absent := [column for column in names if column not in given]:
            raise ValueError(f"{name} lacks the column {absent[0]!r}, which fit was given.")
        pairs = pairs[names]
    if (frame := as_frame(pairs)) is not None:
        shape, columns = frame.shape, [_frame_column(column) for _, column in frame.items()]
    elif hasattr(pairs, "shape"):
        array = pairs.detach().cpu().numpy() if isinstance(pairs, torch.Tensor) else pairs
        if np.ma.is_masked(array):
            array = np.where(np.ma.getmask(array), np.array(None), np.ma.getdata(array))
        shape = array.shape
        columns = list(np.asarray(array).T) if np.asarray(array).ndim == 2 else []
    else:
        rows = list(pairs)
        for number, row in enumerate(rows):
            if isinstance(row, str | bytes) or not hasattr(row, "__len__") or len(row) != 2:
                raise ValueError(f"{name}[{number}] must be a user and an item, not {row!r}.")
        shape, columns = (len(rows), 2), [as_column(row[side] for row in rows) for side in (0, 1)]
    if len(columns) != 2:
        raise ValueError(
            f"{name} must be a table of two columns, the users and then the items, but it is a "
            f"{type(pairs).__name__} of the shape {tuple(shape)}."
        )
    return columns


def read_stars(stars: Any, n_pairs: int, name: str = "stars") -> Column:
    """The ratings, with NaN for the missing ones."""
    array = as_array(stars, name, np.float64)
    if array.shape not in ((n_pairs,), (n_pairs, 1)):
        raise ValueError(
            f"{name} must have one rating for each of the {n_pairs:,} pairs, not the shape "
            f"{array.shape}."
        )
    if np.ma.isMaskedArray(array):
        array = np.ma.filled(array.astype(np.float64), np.nan)
    array = array.reshape(n_pairs)
    if len(infinite := np.flatnonzero(np.isinf(array))):
        raise ValueError(
            f"Ratings must be finite, but {name}[{infinite[0]}] is {array[infinite[0]]}. "
            "Use NaN for a missing one."
        )
    return array


def read_rated(
    pairs: Any, stars: Any, ids: tuple[Ids, Ids], names: list[str] | None = None,
    learn: bool = False, called: tuple[str, str] = ("pairs", "stars"),
) -> tuple[Codes, Codes, Column, NDArray[np.bool_]]:  # fmt: skip
    """The users, items and ratings of the pairs that have a rating, and which pairs those are."""
    columns = read_pairs(pairs, names, called[0])
    stars = read_stars(stars, len(columns[0]), called[1])
    if not (is_rated := ~np.isnan(stars)).any():
        raise ValueError(f"{called[1]} holds no ratings: it is empty, or all NaN.")
    kept = slice(None) if is_rated.all() else is_rated
    users, items = (side.codes(c[kept], learn) for side, c in zip(ids, columns, strict=True))
    for side, codes in enumerate((users, items)):
        if learn and codes.min() == MISSING:
            place = np.flatnonzero(is_rated)[codes.argmin()]
            raise ValueError(
                f"Every rating needs a user and an item, but {called[0]}[{place}, {side}] is "
                "missing. Drop that row."
            )
    return users, items, stars[kept], is_rated


def distinct_values(stars: Column) -> list[float]:
    values = np.zeros(0)
    for first in range(0, len(stars), _BLOCK):
        values = np.union1d(values, pd.unique(stars[first : first + _BLOCK].astype(np.float64)))
        if len(values) > MOST_LEVELS:
            raise ValueError(
                f"Each distinct rating is a level of a softmax, and the limit is {MOST_LEVELS}, "
                f"but stars has at least {len(values):,}, from {stars.min()} to {stars.max()}. "
                "Round them, for example to ten or twenty steps."
            )
    return values.tolist()
