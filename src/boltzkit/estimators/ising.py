"""A machine as one symmetric matrix of couplings and a vector of fields, in the user's order."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from boltzkit.couplings import Sparse
from boltzkit.estimators import arguments
from boltzkit.estimators.codebook import Codebook
from boltzkit.machine import Machine
from boltzkit.storage.order import Indices
from boltzkit.units import Bernoulli, Spin


class Ising(NamedTuple):
    couplings: Any
    fields: NDArray[Any]


def unit_order(book: Codebook, n_units: int) -> Indices:
    """The model's units as the user counts them: column by column, and then the hidden ones."""
    return np.append(np.argsort(book.owners, kind="stable"), np.arange(book.n_units, n_units))


def pairwise(machine: Machine, book: Codebook) -> Ising:
    """In the units' own coding."""
    order, size = unit_order(book, machine.n_units), machine.n_units
    fields = np.concatenate([layer.bias[0].cpu().numpy() for layer in machine.layers])[order]
    if isinstance(graph := machine.graph, Sparse):
        return Ising(graph.edges.matrix(graph.weights[0].cpu().numpy())[order][:, order], fields)
    arguments.check_memory(6 * size**2, f"The couplings among {size:,} units")
    starts, half = np.cumsum([0, *(k.size for k in machine.layers)]), np.zeros((size, size), "f4")
    for c in machine.couplings:
        rows, columns = (slice(*starts[k : k + 2]) for k in (c.lower, c.upper))
        half[rows, columns] = c.weights.cpu().numpy()
    return Ising((half + half.T)[np.ix_(order, order)], fields)


def from_machine(machine: Machine, book: Codebook) -> Ising:
    parts = [part for layer in machine.layers for part in layer.units.parts(layer.size)]
    for units, _ in parts:
        if not isinstance(units, Bernoulli | Spin):
            raise ValueError(
                f"An Ising model has two-valued units, but this one has {type(units).__name__} "
                "units."
            )
    # A unit is `scale * spin + 1 - scale`.
    scales = np.concatenate([np.full(at.stop - at.start, units.span / 2) for units, at in parts])
    scales, (couplings, fields) = scales[unit_order(book, len(scales))], pairwise(machine, book)
    scaled = couplings * scales * scales[:, None]
    return Ising(
        scaled.tocsr() if sparse.issparse(scaled) else scaled,
        scales * (fields + couplings @ (1 - scales)),
    )
