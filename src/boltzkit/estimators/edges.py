"""The user's graph, and the user's couplings, as pairs of the model's sites."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from boltzkit.estimators.codebook import Codebook
from boltzkit.estimators.coding import Coding
from boltzkit.estimators.containers import as_array
from boltzkit.models.general import General
from boltzkit.storage.order import Indices


def distinct(pairs: Indices, n_sites: int) -> Indices:
    """Each pair once, with its smaller number first, as (2, pair)."""
    keys = np.sort(np.minimum(*pairs).astype(np.int64) * n_sites + np.maximum(*pairs))
    return np.stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], n_sites))


def check_pairs(pairs: NDArray[Any], n_sites: int) -> None:
    if pairs.dtype != np.int64 or pairs.ndim != 2 or len(pairs) != 2 or not pairs.size:
        raise ValueError("edges must hold one pair of columns or more. None joins them all.")
    if pairs.min() < 0 or pairs.max() >= n_sites:
        outside = pairs[(pairs < 0) | (pairs >= n_sites)]
        raise ValueError(
            f"edges has the number {outside[0]}, but the columns and then the hidden units are "
            f"numbered from 0 to {n_sites - 1}."
        )
    if len(loops := pairs[0, pairs[0] == pairs[1]]):
        raise ValueError(f"edges joins column {loops[0]} to itself. Leave that pair out.")


def _numbered(edges: Any, coding: Coding) -> Indices:
    given = edges if hasattr(edges, "shape") else np.array([*map(tuple, edges)], object)
    if (given := np.asarray(given)).ndim != 2 or given.shape[1] != 2:
        raise ValueError(
            f"edges must be pairs of columns or a sparse matrix, but has the shape {given.shape}."
        )
    if coding.columns is None and given.dtype.kind in "iu":
        return given.T.astype(np.int64)
    places, ends = {name: k for k, name in enumerate(coding.columns or ())}, given.ravel().tolist()
    for end in ends:
        if end not in places and not isinstance(end, int | np.integer):
            raise ValueError(f"edges names {end!r}, which is no column of X.")
    return np.array([places.get(end, end) for end in ends], np.int64).reshape(-1, 2).T


def from_user(edges: Any, coding: Coding, n_hidden: int) -> Indices | None:
    """Pairs of columns' numbers. Hidden units are numbered after the columns."""
    n_sites = coding.width + n_hidden
    if edges is None:
        return None
    if sparse.issparse(edges):
        if edges.shape != (n_sites, n_sites):
            raise ValueError(f"edges must have the shape {(n_sites,) * 2}, not {edges.shape}.")
        pairs = np.array(edges.nonzero(), np.int64)
    else:
        pairs = _numbered(edges, coding)
    check_pairs(pairs, n_sites)
    return distinct(pairs, n_sites)


def site_numbers(book: Codebook, n_hidden: int) -> Indices:
    """The model's site for each column and each hidden unit."""
    columns = np.concatenate(list(book.columns.values()))
    return np.append(columns.argsort(), np.arange(book.width, book.width + n_hidden))


def check_couplings(couplings: Any, sites: Indices) -> Any:
    """A dense array, or a sparse one without stored zeros."""
    size, matrix = len(sites), as_array(couplings, "couplings")
    matrix = matrix.reshape(size, -1) if matrix.ndim == 4 and matrix.size == size**2 else matrix
    if matrix.shape != (size, size):
        raise ValueError(
            f"With {size} fields, couplings must have the shape {size, size}, not {matrix.shape}."
        )
    if is_sparse := sparse.issparse(matrix):
        stored = sparse.csr_array(matrix, dtype=np.float32, copy=True)
        stored.sum_duplicates()
        stored.eliminate_zeros()
    else:
        stored = np.asarray(matrix, np.float32)
    if not np.isfinite(largest := np.abs(stored.data if is_sparse else stored).max(initial=0)):
        raise ValueError("The couplings must be finite.")
    if (gaps := abs(stored - stored.T)).max() > 1e-6 * largest:
        i, j = divmod(int(gaps.argmax()), size)
        raise ValueError(
            f"couplings must be symmetric, but [{i}, {j}] differs from [{j}, {i}]. If each pair is "
            "given once, pass J + J.T."
        )
    for step in range(np.bincount(sites).max()):
        is_within = (stored.diagonal(step) != 0) & (sites[: size - step] == sites[step:])
        if len(within := np.flatnonzero(is_within)):
            raise ValueError(
                f"couplings[{within[0]}, {within[0] + step}] joins a column to itself, and must "
                "be zero."
            )
    return stored


def stored_edges(matrix: Any, general: General) -> tuple[Indices, NDArray[np.float32]]:
    """The pairs of sites that a checked sparse matrix joins, and the weights of their units."""
    rows, n_sites = np.arange(general.size).repeat(np.diff(matrix.indptr)), general.sites[-1] + 1
    upper = np.flatnonzero(rows < matrix.indices)
    units = np.stack([rows[upper], matrix.indices[upper]])
    if len(upper) and n_sites == general.size:
        return units, matrix.data[upper]
    pairs = distinct(general.sites[units if len(upper) else [[0], [-1]]], n_sites)
    return pairs, matrix[tuple(general.unit_pairs(pairs)[0])]
