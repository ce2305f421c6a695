"""Reading a fitted RBM: what its hidden units stand for, and what a change of one site costs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.estimators.codebook import BERNOULLI, CATEGORICAL, SPIN, Codebook
from boltzkit.estimators.coding import Coding
from boltzkit.machine import HIDDEN, VISIBLE, Machine


def unit_names(coding: Coding, names: Any) -> NDArray[Any]:
    """A name for each column of `components_`: its column's, with the label if it has one."""
    names = (coding.columns or range(coding.width)) if names is None else names
    if np.shape(names) != (coding.width,):
        raise ValueError(f"names must have the shape ({coding.width},), not {np.shape(names)}.")
    if not (labels := coding.book.labels):
        return np.asarray(names)
    each = (
        [f"{name}={x}" for x in labels[k]] if k in labels else [str(name)]
        for k, name in enumerate(names)
    )
    return np.array([name for names in each for name in names])


def topics(weights: NDArray[Any]) -> NDArray[Any]:
    """A unit's words, raised both by itself and by the units that those words turn on.

    Units mix several themes in their weights. Words of one theme back each other up.
    """
    centred = weights - weights.mean(axis=1, keepdims=True)
    return np.linalg.multi_dot([centred, centred.T, centred])


def mutation_effects(machine: Machine, book: Codebook, states: Tensor) -> NDArray[np.float64]:
    """log p(mutant) - log p(row), as (row, column, label). A column with fewer labels has NaN."""
    if len(book.kinds) > 1 or not book.is_all(CATEGORICAL, BERNOULLI, SPIN):
        raise ValueError(
            "mutation_effects needs a model whose columns are all categorical, bits or spins."
        )
    weights, bias = machine.couplings[0].weights, machine.layers[VISIBLE].bias[0]
    if not book.labels:
        # Two-valued columns are categorical ones whose labels have these weights.
        values = states.new_tensor([-1.0 if book.is_all(SPIN) else 0.0, 1.0])
        weights, bias = (
            (weights[:, None] * values[:, None]).flatten(0, 1),
            (bias[:, None] * values).flatten(),
        )
    owners = book.owners.repeat(1 if book.labels else 2)
    is_on = states > 0 if book.labels else (states[:, :, None] == values).flatten(1)
    if (is_on.sum(1) != book.width).any():
        raise ValueError("mutation_effects needs one of the training labels at every site.")
    ranks, hidden = (
        np.arange(len(owners)) - owners.searchsorted(owners),
        machine.layers[HIDDEN].units,
    )
    effects = np.full((len(states), book.width, ranks.max() + 1), np.nan)
    for out, on, field in zip(effects, is_on, machine.drive(states), strict=True):
        replaced = on.nonzero()[:, 0][owners]
        gains = hidden.log_normalizer(weights - weights[replaced] + field) + (bias - bias[replaced])
        out[owners, ranks] = (gains - hidden.log_normalizer(field[None])).cpu().numpy()
    return effects
