"""Users' files, read and written by their extension."""

import numbers
import re
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boltzkit.storage.atomic import PathLike, replacing

TABLES = (".csv", ".tsv")
WRITABLE = (".npy", ".npz", *TABLES)


def locate(source: PathLike) -> tuple[Path, str | None]:
    """Split `file.npz:key` into its file and its key."""
    match = re.fullmatch(r"(.*\.npz):(.*)", str(source), re.IGNORECASE)
    return (Path(match[1]), match[2]) if match else (Path(source), None)


def _choose(path: Path, key: str | None, arrays: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    names = list(arrays)
    if key is None and len(names) == 1:
        key = names[0]
    if key is None or key not in names:
        problem = f"holds {len(names)} arrays" if key is None else f"has no array {key!r}"
        raise LookupError(
            f"{path} {problem}. Name one as {path.name}:KEY, from {', '.join(names)}."
        )
    return arrays[key]


def _read_numpy(path: Path, key: str | None) -> Any:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            if key is None and {"format", "shape", "data"} <= set(loaded):
                from scipy import sparse

                return sparse.load_npz(path)
            return _choose(path, key, loaded)
    except LookupError as error:
        raise ValueError(error.args[0]) from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is damaged, or is not a NumPy file of plain numbers. Arrays of Python "
            "objects are not read, because they can run code."
        ) from error


def read(source: PathLike, labels: Collection[Any] | bool = False) -> Any:
    """An array from .npy or .npz (`file.npz:key` picks one), or a data frame from .csv or .tsv.

    A table's columns that `labels` names, or with True all, keep their cells as they are spelled.
    """
    path, key = locate(source)
    if not path.is_file():
        raise FileNotFoundError(f"There is no data file at {path}.")
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        return _read_numpy(path, key)
    if suffix in TABLES:
        from boltzkit.io.tables import read_table

        return read_table(path, labels)
    raise ValueError(f"Cannot read {path}: the extension must be one of {', '.join(WRITABLE)}.")


def read_sequences(source: PathLike, labels: Collection[Any] | bool = False) -> tuple[Any, Any]:
    """Frames and their lengths, from the arrays `KEY_frames` and `KEY_lengths` of `file.npz:KEY`.

    Other data comes back as `read` gives it, with None for the lengths.
    """
    path, key = locate(source)
    if path.suffix.lower() == ".npz" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = {name.removesuffix(".npy") for name in archive.namelist()}
        pairs = [name.removesuffix("frames") for name in names if name.endswith("frames")]
        pairs = [stem for stem in pairs if f"{stem}lengths" in names]
        for stem in pairs:
            if key in (f"{stem}frames", stem.removesuffix("_")) or (
                key is None and len(pairs) == 1
            ):
                return read(f"{path}:{stem}frames"), read(f"{path}:{stem}lengths")
    return read(source, labels), None


def _plain_array(path: PathLike, data: Any) -> NDArray[Any]:
    array = np.asarray(data)
    if array.dtype == object and not all(
        isinstance(x, numbers.Real | np.bool_) for x in array.flat
    ):
        raise ValueError(f"Cannot write text and numbers together to {path}. Use .csv or .tsv.")
    return np.array(array.tolist()) if array.dtype == object else array


def write_sequences(path: PathLike, frames: NDArray[Any], lengths: Any) -> None:
    """An .npz file that `read_sequences` reads."""
    frames = _plain_array(path, frames)
    with replacing(path) as file:
        np.savez_compressed(file, frames=frames, lengths=lengths, allow_pickle=False)


def write(path: PathLike, data: Any) -> None:
    """Write an array or a data frame. An existing file is replaced only once the new is whole."""
    suffix = Path(path).suffix.lower()
    if suffix not in WRITABLE:
        raise ValueError(
            f"Cannot write {path}: the extension must be one of {', '.join(WRITABLE)}."
        )
    data = data if suffix in TABLES else _plain_array(path, data)
    with replacing(path) as file:
        if suffix == ".npy":
            np.save(file, data, allow_pickle=False)
        elif suffix == ".npz":
            np.savez_compressed(file, x=data, allow_pickle=False)
        else:
            from boltzkit.io.tables import write_table

            write_table(file, data, "\t" if suffix == ".tsv" else ",")
