"""Weights and groups for aligned sequences, whose close relatives are not independent cases."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boltzkit.estimators import arguments
from boltzkit.estimators.coding import as_matrix
from boltzkit.estimators.containers import as_frame
from boltzkit.kernels.compiler import padded
from boltzkit.kernels.parallel import crew, threads
from boltzkit.kernels.similarity import SITES, count_relatives, link_relatives
from boltzkit.storage.order import Indices
from boltzkit.storage.rows import dense

_MOST_SYMBOLS, _MOST_SEQUENCES = 127, 2_000_000


def _distinct_rows(alignment: Any, identity: float) -> tuple[Any, Indices, Indices, int]:
    """The distinct rows, which one each row is, their copies, and a relative's most changes."""
    import pandas as pd

    arguments.check_real("identity", identity, "(0, 1]")
    frame = as_frame(alignment)
    cells = alignment if frame is None else frame.to_numpy()
    if np.shape(cells)[1:] == (1,) or hasattr(cells, "to_frame"):  # A column of sequences.
        texts = dense(cells).ravel().tolist()
        cells = texts if all(isinstance(text, str) for text in texts) else cells
    if frame is None or isinstance(cells, list):
        cells = dense(as_matrix(cells, "alignment")[0])
    numbers, symbols = pd.factorize(cells.ravel())
    if len(symbols) > _MOST_SYMBOLS or len(cells) > _MOST_SEQUENCES:
        raise ValueError(
            f"The alignment has {len(cells):,} sequences over {len(symbols):,} symbols. The limits "
            f"are {_MOST_SEQUENCES:,} and {_MOST_SYMBOLS}."
        )
    n_sites = cells.shape[1]
    rows = np.zeros((len(cells), padded(n_sites, SITES)), np.int8)
    rows[:, :n_sites] = numbers.reshape(cells.shape) + 1
    whole = rows.view(f"V{rows.shape[1]}")[:, 0]
    _, firsts, places, copies = np.unique(whole, True, True, True)
    return rows[firsts], places, copies, n_sites - math.ceil(identity * n_sites - 1e-9)


def similarity_weights(alignment: Any, identity: float = 0.8) -> NDArray[np.float64]:
    """For `sample_weight`: one over the number of rows that share `identity` of a row's sites.

    `alignment` is a list of texts of one length, or a matrix of symbols. A gap is a symbol.
    """
    rows, places, copies, most_changes = _distinct_rows(alignment, identity)
    counts = np.zeros(len(rows), np.int64)
    with threads():
        count_relatives(*crew(len(rows) * rows.size), rows, copies, most_changes, counts)
    return 1 / counts[places]


def similarity_groups(alignment: Any, identity: float = 0.8) -> Indices:
    """For `groups`: a number for each row, the same for any two that share `identity` of sites."""
    rows, places, _, most_changes = _distinct_rows(alignment, identity)
    families = np.arange(len(rows))
    link_relatives(rows, most_changes, families)
    return np.unique(families, return_inverse=True)[1][places]
