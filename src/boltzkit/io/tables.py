"""Tables in any format, and several files as one table."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from boltzkit.io import delimited, roles
from boltzkit.io.cells import plainest
from boltzkit.io.data import FILE, Data
from boltzkit.io.delimited import Table
from boltzkit.io.errors import parsing
from boltzkit.io.formats import Files, suffix_of
from boltzkit.io.recipe import Recipe
from boltzkit.storage.atomic import replacing


def _read_parquet(path: Path) -> Table:
    with parsing(path, "a Parquet file"):
        frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    frame = frame.reset_index(drop=not any(frame.index.names))
    if (frame := frame.dropna(how="all")).empty:
        raise ValueError(f"{path} has no rows of data.")
    is_numbered = [str(name) for name in frame] == [str(n) for n in range(frame.shape[1])]
    arrays = {
        number if is_numbered else str(name): plainest(column)
        for number, (name, column) in enumerate(frame.items())
    }
    return Table(pd.DataFrame(arrays, copy=False))


def _read_one(path: Path, key: str | None, recipe: Recipe) -> Table:
    verbatim = partial(roles.verbatim_columns, recipe)
    if suffix_of(path) == ".parquet":
        table = _read_parquet(path)
    elif suffix_of(path) == ".xlsx":
        from boltzkit.io import workbooks

        table = workbooks.read(path, key, verbatim, recipe.has_header)
    else:
        with path.open("rb") as file:
            table = delimited.read(file, str(path), verbatim, recipe.has_header)
    return replace(table, path=path)


def read(files: Files, recipe: Recipe) -> Data:
    """Every column, as yet with no role. No sequence runs on from one file into the next."""
    tables = [_read_one(p, key, recipe) for p, key in zip(files.paths, files.keys, strict=True)]
    table, lengths, passed = tables[0], None, None
    if len(tables) > 1:
        for other in tables:
            if odd := set(other.frame.columns) ^ set(table.frame.columns):
                raise ValueError(
                    f"{table.path} and {other.path} differ in the column {min(odd, key=str)!r}."
                )
        lengths = np.array([len(own.frame) for own in tables])
        passed = pd.DataFrame({FILE: np.repeat([str(path) for path in files.paths], lengths)})
        table = Table(pd.concat([own.frame for own in tables], ignore_index=True), files=passed)
    places = pd.RangeIndex(len(table.frame))
    return Data(table.frame, lengths, passed, recipe, table=table, places=places)


def as_frame(data: Data) -> pd.DataFrame:
    """The columns that were passed through, then the values, in the order of the file's rows."""
    frame, passed = data.values, data.passed
    if not isinstance(frame, pd.DataFrame):
        values = frame.toarray() if sparse.issparse(frame) else frame
        if np.ma.is_masked(values):
            values = np.where(values.mask, np.array(None), values)
        words = list(data.recipe.vocabulary or ())
        frame = pd.DataFrame(np.asarray(values).reshape(len(data), -1))
        frame = frame.set_axis(words, axis=1) if words and len(words) == frame.shape[1] else frame
    if passed is None and data.lengths is not None and len(data.lengths) > 1:
        numbers = np.arange(len(data.lengths)).repeat(data.lengths)
        passed = pd.DataFrame({data.recipe.sequence or roles.SEQUENCE: numbers})
    if passed is not None:
        if not any(isinstance(name, str) for name in frame.columns):
            frame = frame.add_prefix("x")
        passed = passed.rename(columns=lambda n: f"{n} (given)" if n in frame.columns else n)
        frame = pd.concat([part.reset_index(drop=True) for part in (passed, frame)], axis=1)
    return frame if data.places is None else frame.iloc[np.argsort(data.places, kind="stable")]


def write(path: Path, data: Data) -> None:
    frame, suffix = as_frame(data), suffix_of(path)
    with replacing(path) as file:
        if suffix == ".parquet":
            frame.rename(columns=str).to_parquet(file, index=False)
        elif suffix == ".xlsx":
            from boltzkit.io import workbooks

            workbooks.write(file, frame)
        else:
            delimited.write(file, frame, "\t" if suffix == ".tsv" else ",")


def of_ratings(data: Data) -> Data:
    """A sparse matrix of users by items, or an array of their ids and a rating, as a table."""
    if sparse.issparse(data.values):
        entries = data.values.tocoo()
        frame = pd.DataFrame(dict(enumerate((*entries.coords, entries.data))))
    elif len(data.values.shape) == 2 and 2 <= data.values.shape[1] <= 4:
        frame = pd.DataFrame(np.asarray(data.values))
        for side in (0, 1):
            if frame[side].dtype.kind == "f" and (frame[side] % 1 == 0).all():
                frame[side] = frame[side].astype(np.int64)
    else:
        raise ValueError(
            "Ratings must be a table of users, items and ratings, or a sparse matrix of users by "
            f"items, not an array of the shape {data.values.shape}."
        )
    return Data(frame, recipe=data.recipe, table=Table(frame), places=pd.RangeIndex(len(frame)))
