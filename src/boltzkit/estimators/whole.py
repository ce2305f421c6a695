"""Answers for rows that need no machine, which on the CPU are worked out on arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boltzkit.estimators.layered import LayeredEstimator
from boltzkit.inference.feedforward import Values
from boltzkit.storage.rows import Rows, rows_per_block


def map_rows(
    model: LayeredEstimator, rows: Rows, function: Callable[[Any, Values], Values],
    needs_tensors: bool = False,
) -> Any:  # fmt: skip
    """As `_map`. `function` takes the parameters and a block of one kind, and must change neither.

    Tensors cost one row more than its answer does, and many rows a copy.
    """
    if needs_tensors or rows.has_gaps or model._device().type != "cpu":
        named = model._tensors()
        return model._map(rows, lambda block: function(named, block))
    own = {name: np.ascontiguousarray(a, np.float32) for name, a in model.parameters_.items()}
    n_rows, size = len(rows), rows_per_block(rows.width + sum(model._sizes))
    first = np.asarray(function(own, rows.view(slice(size))))
    if n_rows <= size:
        return first
    result = np.empty((n_rows, *first.shape[1:]), first.dtype)
    result[:size] = first
    for start in range(size, n_rows, size):
        result[start : start + size] = function(own, rows.view(slice(start, start + size)))
    return result
