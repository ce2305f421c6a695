"""The order in which training visits its items."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


class Locality(NamedTuple):
    """For items on disk: a `window` of them is read at once, as random runs of neighbours."""

    run: int
    window: int


def _nearby(items: Indices, locality: Locality, generator: np.random.Generator) -> Indices:
    runs = generator.permutation(-(-len(items) // locality.run))
    places = (runs[:, None] * locality.run + np.arange(locality.run)).ravel()
    order = items[places[places < len(items)]]
    for first in range(0, len(order), locality.window):
        generator.shuffle(order[first : first + locality.window])
    return order


def shuffled_epochs(
    n_items: int, batch_size: int, key: int, start: int, weights: NDArray[np.float64] | None = None,
    locality: Locality | None = None,
) -> Iterator[Indices]:  # fmt: skip
    """Endless epochs, each of the shape (n_batches, batch_size), from batch number `start` on.

    An epoch's last batch is filled up with its first items, so that every batch has one size.
    With `weights`, an item appears in proportion to its weight, to within one appearance.
    """
    n_batches = -(-n_items // batch_size)
    if n_items == batch_size and weights is None:  # The order within a batch changes nothing.
        yield from itertools.repeat(np.arange(n_items)[None])
    first_epoch, skipped = divmod(start, n_batches)
    # Seeding a generator costs as much as an update of a small model, so short epochs share one.
    together = max(1, 4096 // n_items)
    skipped += first_epoch % together * n_batches
    for number in itertools.count(first_epoch // together):
        generator = np.random.default_rng([key, number])
        items = np.broadcast_to(np.arange(n_items), (together, n_items))
        if weights is not None:
            edges = np.cumsum(weights)
            marks = (items + generator.random((together, 1))) * (edges[-1] / n_items)
            items = edges.searchsorted(marks, side="right").clip(max=n_items - 1)
        if locality is None:
            order = generator.permuted(items, axis=1)
        else:
            order = np.stack([_nearby(own, locality, generator) for own in items])
        order = order.take(np.arange(n_batches * batch_size), axis=1, mode="wrap")
        yield order.reshape(-1, batch_size)[skipped:]
        skipped = 0
