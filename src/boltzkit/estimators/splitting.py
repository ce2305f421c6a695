"""Holding rows out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from boltzkit.inference.keys import derive
from boltzkit.storage.order import Indices

_FEWEST_ROWS, _MOST_HELD_OUT = 20, 1000


def check_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64]:
    weights = np.asarray(sample_weight, np.float64)
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have the shape ({n_rows},), not {weights.shape}.")
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise ValueError(
            f"Weights must be finite and not negative, but sample_weight[{bad[0]}] is "
            f"{weights[bad[0]]}."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero, which leaves nothing to learn from.")
    return np.asarray(weights / weights.max())


def check_groups(groups: Any, n_items: int) -> Indices:
    import pandas as pd

    if np.shape(groups) != (n_items,):
        raise ValueError(f"groups must have the shape ({n_items},), not {np.shape(groups)}.")
    return np.asarray(pd.factorize(np.asarray(groups), use_na_sentinel=False)[0])


def held_out_count(n_items: int, fraction: Any) -> int:
    if fraction == "auto":
        return (
            0
            if n_items < _FEWEST_ROWS
            else min(max(n_items // 10, min(n_items // 5, 50)), _MOST_HELD_OUT)
        )
    return min(max(round(fraction * n_items), int(fraction > 0)), n_items - 1)


def choose_held_out(
    n_items: int, n_wanted: int, groups: Indices | None, key: int
) -> NDArray[np.bool_]:
    """A mask of about `n_wanted` items, in whole groups, that leaves some for training."""
    generator, mask = np.random.default_rng(derive(key, "split")), np.zeros(n_items, bool)
    if groups is None or n_wanted == 0:
        mask[generator.choice(n_items, n_wanted, replace=False)] = True
        return mask
    sizes = np.bincount(groups)
    order = generator.permutation(np.flatnonzero(sizes))
    # Groups that would overshoot by themselves go last, and the very last is always kept.
    order = order[np.argsort(np.where(sizes[order] > 2 * n_wanted, sizes[order], 0), kind="stable")]
    before = np.cumsum(sizes[order]) - sizes[order]
    fits = (before == 0) | ((before < n_wanted) & (sizes[order] <= 2 * n_wanted))
    return np.isin(groups, order[:-1][fits[:-1]])
