"""Rows that may not fit in memory: files, folders of shards and iterables of batches."""

import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from boltzkit.estimators import chunks
from boltzkit.estimators.containers import as_array, as_frame, as_labels
from boltzkit.storage.rows import dense
from boltzkit.storage.shards import Shards

_HDF5 = ".h5", ".hdf5"


def _opened(path: Path) -> Any:
    if path.suffix.lower() == ".npy":
        return np.load(path, mmap_mode="r")
    import h5py

    file = h5py.File(path, "r")
    names = [name for name, item in file.items() if getattr(item, "ndim", 0) > 1]
    if len(names) != 1:
        raise ValueError(
            f"{path} has {len(names)} tables at its top, so it is not clear which to read. Pass "
            "the dataset itself, or Shards of several."
        )
    return file[names[0]]


def _in_number_order(path: Path) -> list[Any]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", path.name))]


def _from_path(path: Path) -> Shards:
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder at {path}.")
    inside = (p for p in path.iterdir() if p.name[0] != ".") if path.is_dir() else [path]
    if not (files := [p for p in inside if p.suffix.lower() in (".npy", *_HDF5)]):
        raise ValueError(
            f"{path} is neither a .npy or HDF5 file nor a folder of them. Read other formats with "
            "boltzkit.io.read."
        )
    return Shards(map(_opened, sorted(files, key=_in_number_order)))


def _rows_of(batch: Any) -> Any:
    """A loader gives its rows first, and then their labels if it has any."""
    return batch[0] if isinstance(batch, list | tuple) and np.ndim(batch[0]) > 1 else batch


def _spooled(batches: Iterator[Any]) -> Shards:
    """The batches in a nameless temporary file. Bits take a byte each, whatever their type."""
    parts, types, shape, is_binary = [], [], None, True

    def stored() -> Iterator[np.ndarray]:
        nonlocal shape, is_binary
        for batch in map(dense, map(as_array, batches)):
            if batch.ndim < 2 or batch.shape[1:] != (shape := shape or batch.shape[1:]):
                raise ValueError(
                    f"Each batch must be rows of one shape, but one has the shape {batch.shape}."
                )
            types.append(batch.dtype)
            is_binary = is_binary and bool(((batch == 0) | (batch == 1)).all())
            if batch.size:
                yield batch.astype(np.uint8 if is_binary else np.result_type(*set(types)))

    for dtype, alike in itertools.groupby(stored(), lambda batch: batch.dtype):
        with tempfile.TemporaryFile() as file:
            for batch in alike:
                file.write(batch.tobytes())
            file.flush()
            parts.append(np.memmap(file, dtype, "r").reshape(-1, *batch.shape[1:]))
    return Shards(parts, np.result_type(*set(types)))


def opened(data: Any) -> Any:
    """`data` as something with numbered rows. An iterable is read once, to its end."""
    if isinstance(data, str | os.PathLike):
        return _from_path(Path(data))
    is_whole = hasattr(data, "shape") or hasattr(data, "__array__")
    if is_whole or isinstance(data, list | tuple | Mapping) or not isinstance(data, Iterable):
        return data
    batches = map(_rows_of, data)
    if (first := next(batches, None)) is None:
        raise ValueError("X gave no batches. An iterator can be read only once.")
    every = itertools.chain([first], batches)
    if as_frame(first) is None and as_labels(first) is None and not sparse.issparse(first):
        return _spooled(every)
    return chunks.join([chunks.join([chunks.Chunk(batch)]) for batch in every]).data
