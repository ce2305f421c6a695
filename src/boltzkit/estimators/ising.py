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
        starts, neighbours, edges = graph.edges.both_ways
        weights = graph.weights[0].cpu().numpy().take(edges)
        couplings = sparse.csr_array((weights, neighbours, starts), (size, size))
    elif graph is not None:
        couplings = (graph.weights + graph.weights.T).cpu().numpy()
    else:
        arguments.check_memory(3 * size**2, f"The couplings among {size:,} units")
        starts = np.cumsum([0, *(layer.size for layer in machine.layers)])
        couplings = np.zeros((size, size), np.float32)
        for c in machine.couplings:
            rows, columns = (slice(*starts[k : k + 2]) for k in (c.lower, c.upper))
            couplings[rows, columns] = weights = c.weights.cpu().numpy()
            couplings[columns, rows] = weights.T
    return Ising(couplings[order][:, order] if len(book.kinds) > 1 else couplings, fields)


def from_machine(machine: Machine, book: Codebook) -> Ising:
    parts = [part for layer in machine.layers for part in layer.units.parts(layer.size)]
    for units, _ in parts:
        if not isinstance(units, Bernoulli | Spin):
            raise ValueError(
                f"An Ising model has two-valued units, but this one has {type(units).__name__} "
                "units."
            )
    # A unit is `scale * spin + 1 - scale`.
    scales = np.concatenate([np.full(at.stop - at.start, u.span / 2, "f4") for u, at in parts])
    scales, (couplings, fields) = scales[unit_order(book, len(scales))], pairwise(machine, book)
    if (scales == 1).all():
        return Ising(couplings, fields)
    fields = scales * (fields + couplings @ (1 - scales))
    if sparse.issparse(couplings):
        couplings.data *= scales.repeat(np.diff(couplings.indptr)) * scales[couplings.indices]
    else:
        couplings *= scales
        couplings *= scales[:, None]
    return Ising(couplings, fields)
