"""Reading a fitted machine: what its units and couplings stand for, and what a mutation costs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from boltzkit.estimators.codebook import BERNOULLI, CATEGORICAL, SPIN, Codebook
from boltzkit.estimators.coding import Coding
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.units import Bernoulli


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
    if machine.graph is None:
        weights, hidden = machine.couplings[0].weights, machine.layers[HIDDEN].units
        biases, drives = machine.layers[VISIBLE].bias.expand_as(states), machine.drive(states)
    elif machine.n_units > states.shape[1]:
        raise ValueError("mutation_effects cannot sum over hidden units that are joined.")
    else:
        # Like an RBM with no hidden units, whose biases are the fields from the other sites.
        weights, hidden = states.new_zeros(states.shape[1], 0), Bernoulli()
        biases, drives = machine.field(VISIBLE, [states]), states[:, :0]
    if not book.labels:
        # Two-valued columns are categorical ones whose labels have these weights.
        values = states.new_tensor([-1.0 if book.is_all(SPIN) else 0.0, 1.0])
        weights = (weights[:, None] * values[:, None]).flatten(0, 1)
        biases = (biases[:, :, None] * values).flatten(1)
    owners = book.owners.repeat(1 if book.labels else 2)
    is_on = states > 0 if book.labels else (states[:, :, None] == values).flatten(1)
    if (is_on.sum(1) != book.width).any():
        raise ValueError("mutation_effects needs one of the training labels at every site.")
    ranks = np.arange(len(owners)) - owners.searchsorted(owners)
    effects = np.full((len(states), book.width, ranks.max() + 1), np.nan)
    for out, on, bias, field in zip(effects, is_on, biases, drives, strict=True):
        replaced = on.nonzero()[:, 0][owners]
        gains = hidden.log_normalizer(weights - weights[replaced] + field) + (bias - bias[replaced])
        out[owners, ranks] = (gains - hidden.log_normalizer(field[None])).cpu().numpy()
    return effects


def strengths(couplings: Any, book: Codebook, is_corrected: bool) -> Any:
    """The norm of each pair of columns' `couplings` in the zero-sum gauge, which is the least."""
    owners = np.sort(book.owners)
    members = sparse.csr_array((np.ones(len(owners)), (np.arange(len(owners)), owners)))
    sizes = np.bincount(owners)
    shares = sparse.diags_array(np.isin(np.arange(book.width), list(book.labels)) / sizes)
    centring = sparse.eye_array(len(owners)) - members @ shares @ members.T
    centring = centring.astype(np.float32)
    norms = (members.T @ (centring @ couplings @ centring) ** 2 @ members) ** 0.5
    if not is_corrected or book.width < 3:
        return norms
    norms = norms.toarray() if sparse.issparse(norms) else norms
    means = norms.sum(1) / (book.width - 1)
    return (norms - np.outer(means, means) / max(means.mean(), 1e-30)) * (1 - np.eye(book.width))
