"""Reading a fitted machine: what its units and couplings stand for, and what a mutation costs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from boltzkit.couplings import Dense
from boltzkit.estimators.codebook import BERNOULLI, CATEGORICAL, SPIN, Codebook
from boltzkit.estimators.coding import Coding
from boltzkit.inference.gibbs import row_blocks
from boltzkit.kernels.tensors import product
from boltzkit.machine import HIDDEN, VISIBLE, Machine


def unit_names(coding: Coding, names: Any) -> NDArray[Any]:
    """A name for each column of `components_`: its column's, with the label if it has one."""
    names = (coding.columns or np.arange(coding.width)) if names is None else names
    if np.shape(names) != (coding.width,):
        raise ValueError(f"names must have the shape ({coding.width},), not {np.shape(names)}.")
    if not (labels := coding.book.labels):
        return np.asarray(names)
    each = (
        [f"{name}={x}" for x in labels[k]] if k in labels else [str(name)]
        for k, name in enumerate(names)
    )
    return np.array([name for names in each for name in names])


def highest_columns(values: NDArray[Any], n: int) -> NDArray[np.int64]:
    """For each row, those of its `n` highest values, from the highest down."""
    own = torch.from_numpy(values if values.flags.writeable else values.copy())
    return own.topk(min(n, values.shape[1])).indices.numpy()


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
    if machine.graph is not None and machine.n_units > states.shape[1]:
        raise ValueError("mutation_effects cannot sum over hidden units that are joined.")
    low = -1 if book.is_all(SPIN) else 0
    is_on = states == 1
    is_whole = is_on.sum(1) == book.width if book.labels else (is_on | (states == low)).all(1)
    if not is_whole.all():
        raise ValueError("mutation_effects needs one of the training labels at every site.")
    # On a graph, a site's fields come from the others, and so hold for all of its labels.
    if isinstance(graph := machine.graph, Dense):
        field = product(states, graph.weights + graph.weights.T, machine.layers[VISIBLE].bias)
    else:
        field = machine.field(VISIBLE, [states, None])
    if not book.labels:
        changes = 1 + low - 2 * states
        gains = _hidden_gains(machine, states, lambda w, at: changes[at, :, None] * w)
        gains = gains + changes * field
        return torch.stack([gains * is_on, gains * ~is_on], 2).cpu().double().numpy()
    replaced = is_on.nonzero()[:, 1].view(len(states), -1)[:, book.owners]
    gains = field - field.expand_as(states).gather(1, replaced)
    gains = gains + _hidden_gains(machine, states, lambda w, at: w - w[replaced[at]])
    ranks = np.arange(book.n_units) - book.owners.searchsorted(book.owners)
    effects = np.full((len(states), book.width, ranks.max() + 1), np.nan)
    effects[:, book.owners, ranks] = gains.cpu().numpy()
    return effects


def _hidden_gains(
    machine: Machine, states: Tensor, shifts: Callable[[Tensor, slice], Tensor]
) -> Tensor | float:
    """What an RBM's hidden layer adds. `shifts` of its fields are as (row, mutant, unit)."""
    if machine.graph is not None:
        return 0.0
    weights, normalizer = machine.couplings[0].weights, machine.layers[HIDDEN].units.log_normalizer
    drives, parts = machine.drive(states), []
    for rows in row_blocks(len(states), 16 * weights.numel()):
        parts.append(normalizer(shifts(weights, rows).add_(drives[rows, None]).flatten(0, 1)))
    return torch.cat(parts).view(states.shape) - normalizer(drives)[:, None]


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
