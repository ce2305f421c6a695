"""The unit type of each column, and the maps between the user's values and the model's units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from boltzkit.estimators.labels import Label, gist, numbers_by_gist, plain
from boltzkit.storage.order import Indices
from boltzkit.storage.rows import Block
from boltzkit.units import Bernoulli, Categorical, Counts, Gaussian, Mixed, Spin, Units

# The model keeps the units of each type together, in this order.
KINDS = BERNOULLI, SPIN, GAUSSIAN, COUNTS, CATEGORICAL = (
    "bernoulli", "spin", "gaussian", "counts", "categorical",
)  # fmt: skip
# Not a type of unit, but bits whose values are scaled by their range.
GREY = "grey"
# Far beyond any real value, and near enough that float32 can hold its square.
_MOST_DEVIATIONS = 1e12


def _forms(labels: Any) -> set[bool]:
    return {isinstance(label, str) for label in labels}


@dataclass(frozen=True)
class Codebook:
    """`kinds` has an entry for each column, or one for all.

    Bernoulli columns are divided by `scale`, and Gaussian ones standardised by `means` and
    `spreads`. `categories` has the labels of each categorical column, or one alphabet for all.
    `totals` are evenly spaced quantiles of the rows' total counts. `constants` are the Gaussian
    columns that never changed, and `guessed` those taken as two-valued among other types.

    A numeric block is what users' numbers look like, with each label replaced by its number.
    """

    width: int
    kinds: tuple[str, ...] = (BERNOULLI,)
    scale: float = 1.0
    means: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()
    categories: tuple[tuple[Label, ...], ...] = ()
    totals: tuple[int, ...] = ()
    constants: tuple[int, ...] = ()
    guessed: tuple[int, ...] = ()

    @cached_property
    def columns(self) -> dict[str, Indices]:
        """The columns of each type that is in use."""
        kinds = np.broadcast_to(np.array(self.kinds), self.width)
        return {kind: np.flatnonzero(kinds == kind) for kind in KINDS if kind in self.kinds}

    def is_all(self, *kinds: str) -> bool:
        return not self.columns.keys() - kinds

    @cached_property
    def labels(self) -> dict[int, tuple[Label, ...]]:
        columns = self.columns.get(CATEGORICAL, np.zeros(0, int)).tolist()
        each = self.categories * (len(columns) if len(self.categories) == 1 else 1)
        return dict(zip(columns, each, strict=True))

    @cached_property
    def _sizes(self) -> Indices:
        return np.array([len(labels) for labels in self.labels.values()], np.int64)

    @cached_property
    def owners(self) -> Indices:
        """The column of each unit."""
        parts = self.columns.items()
        return np.concatenate([c.repeat(self._sizes if k == CATEGORICAL else 1) for k, c in parts])

    @property
    def n_units(self) -> int:
        return len(self.owners)

    @cached_property
    def places(self) -> dict[str, slice]:
        """The units of each type."""
        places, start = {}, 0
        for kind, columns in self.columns.items():
            stop = start + int(self._sizes.sum() if kind == CATEGORICAL else len(columns))
            places[kind], start = slice(start, stop), stop
        return places

    @cached_property
    def _firsts(self) -> Indices:
        """The first unit of each categorical column."""
        return np.asarray(self.places[CATEGORICAL].start + np.cumsum(self._sizes) - self._sizes)

    @cached_property
    def _standard(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return np.array(self.means), np.array(self.spreads)

    def units(self) -> Units:
        return self._units

    @cached_property
    def _units(self) -> Units:
        usual_total = torch.tensor([[float(round(np.mean(self.totals or 0)))]])
        every: dict[str, Units] = {
            BERNOULLI: Bernoulli(),
            SPIN: Spin(),
            GAUSSIAN: Gaussian(),
            COUNTS: Counts(len(self.columns.get(COUNTS, ())), usual_total),
            CATEGORICAL: Categorical(tuple(self._sizes.tolist())),
        }
        groups = tuple(every[kind] for kind in self.places)
        widths = tuple(place.stop - place.start for place in self.places.values())
        return groups[0] if len(groups) == 1 else Mixed(groups, widths)

    def encode(self, block: NDArray[Any]) -> Block:
        """A numeric block as units."""
        out = np.empty((len(block), self.n_units), np.float32)
        for kind, place in self.places.items():
            values = block if len(self.places) == 1 else block[:, self.columns[kind]]
            if kind == GAUSSIAN:
                standard = np.subtract(values, self._standard[0])
                standard *= 1 / self._standard[1]
                with np.errstate(over="ignore"):
                    out[:, place] = standard
                np.clip(out[:, place], -_MOST_DEVIATIONS, _MOST_DEVIATIONS, out=out[:, place])
            elif kind == CATEGORICAL:
                is_gap, starts = np.isnan(values), np.arange(0, out.size, self.n_units)[:, None]
                out[:, place] = 0
                out.ravel()[
                    np.where(is_gap, 0, values).astype(np.int64) + self._firsts + starts
                ] = 1
                if is_gap.any():
                    out[:, place][is_gap.repeat(self._sizes, axis=1)] = np.nan
            else:
                scale = self.scale if kind == BERNOULLI else 1
                np.divide(values, scale, out=out[:, place], dtype=np.float32)
        return out if self.scale == 1 else np.minimum(out, 1, out=out)

    def _by_column(self, values: Block, out: NDArray[Any], pick: Any) -> NDArray[Any]:
        """`values` in the columns' order, with `pick` of each categorical column's units."""
        for kind, place in self.places.items():
            if kind != CATEGORICAL:
                out[:, self.columns[kind] if len(self.places) > 1 else slice(None)] = values[
                    :, place
                ]
        for column, first, size in zip(
            self.labels, self._firsts if self.labels else (), self._sizes, strict=True
        ):
            out[:, column] = pick(values[:, first : first + size], axis=1)
        return out

    def decode(self, values: Block) -> NDArray[Any]:
        """Units, or their means, as a numeric block. A categorical column takes its likeliest."""
        if self.is_all(BERNOULLI):
            levels = np.maximum(values, 0, dtype=np.float32)
            np.minimum(levels, 1, out=levels)
            return levels if self.scale == 1 else np.multiply(levels, self.scale, out=levels)
        dtype = np.float64 if GAUSSIAN in self.columns else np.float32
        out = self._by_column(values, np.empty((len(values), self.width), dtype), np.argmax)
        for kind, columns in self.columns.items():
            own: Any = columns if len(self.columns) > 1 else slice(None)
            if kind == GAUSSIAN:
                out[:, own] = out[:, own] * self._standard[1] + self._standard[0]
            elif kind == BERNOULLI:
                out[:, own] = out[:, own].clip(0, 1) * np.float32(self.scale)
        return out

    def residuals(self, values: Block) -> Block:
        """Residuals of units as those of columns. A category's is that of the label seen."""
        return self._by_column(values, np.empty((len(values), self.width), np.float32), np.max)

    @cached_property
    def _numberings(self) -> dict[int, tuple[dict[Label, int], dict[int | str, int]]]:
        return {
            column: ({label: number for number, label in enumerate(own)}, numbers_by_gist(own))
            for column, own in self.labels.items()
        }

    def numbers_of(self, column: int, labels: Any, name: Any = None) -> NDArray[np.float32]:
        """The number of each label. One that training did not see counts as missing."""
        import pandas as pd

        places, distinct = pd.factorize(labels)
        given, (known, alike) = list(map(plain, distinct)), self._numberings[column]
        numbers = [known[x] if x in known else alike.get(gist(x), np.nan) for x in given]
        if given and np.isnan(numbers).all() and not _forms(given) & _forms(self.labels[column]):
            raise ValueError(
                f"Column {column if name is None else name!r} has labels such as {given[0]!r}, but "
                f"in training they were such as {self.labels[column][0]!r}. Convert them."
            )
        return np.array([*numbers, np.nan], np.float32)[places]

    @cached_property
    def byte_numbers(self) -> NDArray[np.float32]:
        """`numbers_of` each byte, where all columns share an alphabet."""
        return self.numbers_of(0, np.arange(256))

    def labelled(self, block: NDArray[Any]) -> NDArray[Any]:
        """A numeric block with no gaps, with its labels back, in the narrowest type for them."""
        if not self.labels:
            return block
        every = [label for labels in self.categories for label in labels]
        if self.is_all(CATEGORICAL) and len(set(map(type, every))) == 1:
            dtype = np.array(every).dtype
        else:
            is_exact = all(not isinstance(x, str) and float(x) == x for x in every)
            dtype = np.dtype(np.float64 if is_exact else object)
        out = block.astype(dtype) if not self.is_all(CATEGORICAL) else np.empty(block.shape, dtype)
        for column, labels in self.labels.items():
            out[:, column] = np.array(labels, dtype)[block[:, column].astype(np.int64)]
        return out


@dataclass(frozen=True)
class Unnumbered:
    """The code of a numeric array whose categorical columns still hold the user's own labels."""

    codebook: Codebook

    @property
    def n_units(self) -> int:
        return self.codebook.n_units

    def numbered(self, block: NDArray[Any]) -> NDArray[Any]:
        book = self.codebook
        if book.is_all(CATEGORICAL) and len(book.categories) == 1:
            if block.dtype == np.uint8:
                return book.byte_numbers[block]
            return book.numbers_of(0, block.ravel()).reshape(block.shape)
        numbered = block.astype(np.float64)
        for column in book.labels:
            numbered[:, column] = book.numbers_of(column, block[:, column])
        return numbered

    def encode(self, block: NDArray[Any]) -> Block:
        return self.codebook.encode(self.numbered(block))
