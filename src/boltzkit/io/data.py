"""What files hold, in the form that models take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from boltzkit.io.recipe import Recipe

FILE, SECONDS = "file", "seconds"
# A small file can describe frames without end.
MOST_CELLS = 2**32
_FOR_EACH_ROW = "values", "passed", "target", "weights", "groups", "inputs", "times", "places"


def _rows_of(part: Any, rows: Any) -> Any:
    if hasattr(part, "iloc"):
        return part.iloc[rows].reset_index(drop=True)
    return None if part is None else part[rows]


def join(parts: Sequence[Any]) -> Any:
    """Arrays, sparse matrices or data frames, one below another."""
    if hasattr(parts[0], "iloc"):
        import pandas as pd

        return pd.concat(parts, ignore_index=True)
    if any(map(sparse.issparse, parts)):
        return sparse.vstack([sparse.csr_array(part) for part in parts], "csr")
    return (np.ma.concatenate if any(map(np.ma.isMA, parts)) else np.concatenate)(parts)


@dataclass(frozen=True)
class Data:
    """The `values` to model, with a row for each case or frame, and what goes with them.

    `lengths` cut the rows into sequences. `passed` is a data frame of what is not modelled, such
    as ids and times. `recipe` reads another file in the same way. `notes` say what was left out
    or changed. Of a table, `table` is the whole, and `places` are the rows' numbers in it.
    """

    values: Any
    lengths: Any = None
    passed: Any = None
    recipe: Recipe = field(default_factory=Recipe)
    target: Any = None
    weights: Any = None
    groups: Any = None
    inputs: Any = None
    times: Any = None
    table: Any = None
    places: Any = None
    notes: tuple[str, ...] = ()

    @classmethod
    def joining(cls, sequences: Sequence[Any], recipe: Recipe) -> Self:
        return cls(join(sequences), np.array([part.shape[0] for part in sequences]), recipe=recipe)

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def take(self, rows: slice | NDArray[Any]) -> Self:
        """Some of the rows. A sequence keeps those of its frames that are among them."""
        lengths = self.lengths
        if lengths is not None:
            owners = np.arange(len(lengths)).repeat(lengths)[rows]
            lengths = np.unique(owners, return_counts=True)[1]
        parts = {name: _rows_of(getattr(self, name), rows) for name in _FOR_EACH_ROW}
        return replace(self, lengths=lengths, **parts)

    def sequences(self) -> list[Any]:
        if self.lengths is None:
            return [self.values]
        ends = np.cumsum(self.lengths)
        return [self.values[end - n : end] for end, n in zip(ends, self.lengths, strict=True)]


def check_cells(n_cells: float, path: Path) -> None:
    if n_cells > MOST_CELLS:
        raise ValueError(
            f"{path} gives more than {MOST_CELLS:,} values, which is the limit for one file. "
            "Lower the rate or the size of its frames, or cut it."
        )


def read_recordings(
    paths: Sequence[Path],
    recipe: Recipe,
    read: Callable[[Path, Recipe], tuple[NDArray[Any], float, Recipe]],
) -> Data:
    """A sequence for each file. `read` gives frames, the second of the first, and the recipe."""
    import pandas as pd

    parts, seconds = [], []
    for path in paths:
        frames, start, recipe = read(path, recipe)
        assert recipe.rate
        parts.append(frames)
        seconds.append(start + np.arange(len(frames)) / recipe.rate)
    lengths, times = np.array([len(part) for part in parts]), np.concatenate(seconds).round(6)
    files = np.array([str(path) for path in paths], object).repeat(lengths)
    passed = pd.DataFrame({FILE: files, SECONDS: times})
    recipe = replace(recipe, sequence=FILE, time=SECONDS)
    return Data(np.concatenate(parts), lengths, passed, recipe, times=passed[SECONDS])
