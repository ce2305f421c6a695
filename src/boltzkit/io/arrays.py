"""NumPy, Matrix Market and HDF5 files."""

import numbers
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from boltzkit.io.data import Data, join
from boltzkit.io.errors import parsing
from boltzkit.io.formats import Files, suffix_of
from boltzkit.io.recipe import SEQUENCES, Recipe
from boltzkit.storage.atomic import replacing
from boltzkit.storage.shards import Shards

_NUMPY = "a NumPy file of plain numbers (Python objects are not read, as they can run code)"
# A larger HDF5 dataset stays in its file.
_MOST_LOADED_BYTES = 2**28


def _choose(path: Path, key: str | None, names: list[str]) -> tuple[str, str | None]:
    """The name of the array that `key` stands for, and that of its lengths if it has them."""
    stems = [name.removesuffix("frames") for name in names if name.endswith("frames")]
    stems = [stem for stem in stems if f"{stem}lengths" in names]
    for stem in stems:
        is_named = key == f"{stem}frames" or (key not in names and key == stem.rstrip("_/"))
        if is_named or (key is None and len(stems) == 1):
            return f"{stem}frames", f"{stem}lengths"
    if key is None and len(names) == 1:
        return names[0], None
    if key is None or key not in names:
        problem = f"holds {len(names)} arrays" if key is None else f"has no array {key!r}"
        raise ValueError(
            f"{path} {problem}. Name one as {path.name}:KEY, from {', '.join(names[:30])}."
        )
    return key, None


def _read_numpy(path: Path, key: str | None) -> tuple[Any, Any]:
    with parsing(path, _NUMPY):
        if suffix_of(path) == ".npy":
            return np.lib.format.open_memmap(path, "r"), None
    with path.open("rb") as file:
        with parsing(path, _NUMPY):
            archive: Mapping[str, Any] = np.lib.npyio.NpzFile(file, allow_pickle=False)
            if key is None and {"format", "shape", "data"} <= set(archive):
                matrix = sparse.load_npz(path)
                # SciPy's conversions trust the indices.
                getattr(matrix, "check_format", lambda: None)()
                return matrix.tocsr(), None
        name, lengths = _choose(path, key, list(archive))
        with parsing(path, _NUMPY):
            return archive[name], lengths and archive[lengths]


def _read_hdf5(path: Path, key: str | None, is_shard: bool) -> tuple[Any, Any]:
    import h5py

    with parsing(path, "an HDF5 file"):
        file, names = h5py.File(path, "r"), list[str]()
        file.visit(names.append)
        names = [name for name in names if isinstance(file[name], h5py.Dataset)]
    name, lengths = _choose(path, key and key.strip("/"), names)
    with parsing(path, "an HDF5 file"):
        values, counts = file[name], lengths and file[lengths][()]
        if h5py.check_string_dtype(values.dtype):
            values = values.asstr()
        elif values.nbytes > _MOST_LOADED_BYTES or (is_shard and values.shape):
            return Shards([values]), counts
        with file:
            return np.asarray(values[()]), counts


def _read_one(path: Path, key: str | None, is_shard: bool) -> tuple[Any, Any]:
    if suffix_of(path) == ".mtx":
        from scipy.io import mmread

        with parsing(path, "a Matrix Market file"):
            matrix = mmread(path, spmatrix=False)
        return sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix, None
    is_numpy = suffix_of(path) in (".npy", ".npz")
    values, lengths = _read_numpy(path, key) if is_numpy else _read_hdf5(path, key, is_shard)
    if not values.shape:
        raise ValueError(f"{path} holds a single value, not rows.")
    if lengths is not None and not (
        lengths.ndim == 1
        and lengths.dtype.kind in "iu"
        and (lengths >= 0).all()
        and lengths.sum() == values.shape[0]
    ):
        raise ValueError(f"The lengths in {path} must add up to its {values.shape[0]:,} frames.")
    return values, None if lengths is None else lengths.astype(np.int64)


def read(files: Files, recipe: Recipe) -> Data:
    """Several files are the shards of one array. For sequences, none runs on into the next."""
    sources = zip(files.paths, files.keys, strict=True)
    shards = [_read_one(path, key, len(files.paths) > 1) for path, key in sources]
    first = shards[0][0]
    if len(shards) == 1:
        return Data(*shards[0], recipe=recipe)
    for path, (values, _) in zip(files.paths, shards, strict=True):
        if values.shape[1:] != first.shape[1:]:
            raise ValueError(
                f"{path} has rows of the shape {values.shape[1:]}, but {files.paths[0]} has "
                f"{first.shape[1:]}."
            )
    lengths = None
    is_cut = any(own is not None for _, own in shards)
    if is_cut or (recipe.purpose == SEQUENCES and len(first.shape) == 2):
        lengths = np.concatenate([v.shape[:1] if own is None else own for v, own in shards])
    parts = [values for values, _ in shards]
    is_dense = not any(sparse.issparse(part) or part.dtype.kind not in "biuf" for part in parts)
    return Data(Shards(parts) if is_dense else join(parts), lengths, recipe=recipe)


def _plain_array(path: Path, values: Any) -> NDArray[Any]:
    array = values.toarray() if sparse.issparse(values) else np.asarray(values)
    if np.ma.is_masked(values):
        array = np.where(values.mask, np.array(np.nan, object), array)
    if array.dtype == object and not (
        all(isinstance(x, numbers.Real | np.bool_) for x in array.flat)
        or all(isinstance(x, str) for x in array.flat)
    ):
        raise ValueError(
            f"Cannot write text with numbers or gaps to {path}. Use .csv, .xlsx or .parquet."
        )
    return np.array(array.tolist()) if array.dtype == object else array


def write(path: Path, data: Data) -> None:
    suffix, values, lengths = suffix_of(path), data.values, data.lengths
    stays_sparse = sparse.issparse(values) and suffix in (".npz", ".mtx") and lengths is None
    values = values if stays_sparse else _plain_array(path, values)
    arrays = {"x": values} if lengths is None else {"frames": values, "lengths": lengths}
    if lengths is not None and suffix in (".npy", ".mtx"):
        if len(set(lengths)) > 1:
            raise ValueError(f"Sequences of different lengths do not fit {path}. Use .npz or .csv.")
        values = values.reshape(len(lengths), lengths[0], *values.shape[1:])
    if suffix == ".mtx" and (values.ndim != 2 or values.dtype.kind not in "biuf"):
        raise ValueError(f"Only a matrix of numbers fits {path}. Use .npz.")
    with replacing(path) as file:
        if suffix == ".npy":
            np.save(file, values, allow_pickle=False)
        elif suffix == ".npz" and stays_sparse:
            sparse.save_npz(file, values)
        elif suffix == ".npz":
            np.savez_compressed(file, allow_pickle=False, **arrays)
        elif suffix == ".mtx":
            from scipy.io import mmwrite

            mmwrite(file, sparse.coo_array(values * 1), symmetry="general")
        else:
            import h5py

            with h5py.File(file, "w") as store:
                for name, array in arrays.items():
                    store[name] = (
                        array.astype(h5py.string_dtype()) if array.dtype.kind == "U" else array
                    )


def write_named(path: Path, arrays: Mapping[Any, Any]) -> None:
    """An .npz file with an array for each name."""
    plain = {str(name): _plain_array(path, values) for name, values in arrays.items()}
    with replacing(path) as file:
        np.savez_compressed(file, allow_pickle=False, **plain)
