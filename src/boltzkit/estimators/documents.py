"""The words of each document's nearest neighbours, which tell its topic better than its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from boltzkit.inference.gibbs import row_blocks
from boltzkit.storage.order import Indices
from boltzkit.storage.rows import Block, Rows

# Neighbours are sought within random pools of this size, so that time is linear in the corpus.
_POOL, _MOST_NEIGHBOURS = 20_000, 20


def usual_neighbours(n_documents: int) -> int:
    return int(np.clip(n_documents**0.5 / 5, 1, _MOST_NEIGHBOURS))


@dataclass(frozen=True)
class Blends:
    """A matrix whose rows are the mean `shares` of words in each row of `neighbours`."""

    neighbours: Indices
    shares: Any

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.neighbours), self.shares.shape[1]

    def __getitem__(self, rows: Indices | slice) -> Block:
        chosen = self.neighbours[rows]
        weights = np.full(chosen.size, 1 / chosen.shape[1], np.float32)
        ends = np.arange(0, chosen.size + 1, chosen.shape[1])
        links = sparse.csr_array((weights, chosen.ravel(), ends), (len(chosen), self.shape[0]))
        return (links @ self.shares).toarray()


def blends(documents: Rows, n_neighbours: int) -> Blends:
    """By the cosine of TF-IDF. A document is one of its own neighbours."""
    from sklearn.feature_extraction.text import TfidfTransformer  # These take a second to import.
    from sklearn.preprocessing import normalize

    damped = sparse.vstack([sparse.csr_array(block).log1p() for _, block in documents.blocks()])
    vectors, n_documents = TfidfTransformer().fit_transform(damped), len(documents)
    n_pools = -(-n_documents // _POOL)
    n_neighbours = min(n_neighbours, n_documents // n_pools)
    neighbours = np.empty((n_documents, n_neighbours), np.int64)
    for pool in np.array_split(np.random.default_rng(0).permutation(n_documents), n_pools):
        others = vectors[pool].T.tocsr()
        for rows in row_blocks(len(pool), len(pool)):
            cosines = (vectors[pool[rows]] @ others).toarray()
            nearest = np.argpartition(-cosines, n_neighbours - 1)[:, :n_neighbours]
            is_related = np.take_along_axis(cosines, nearest, 1) > 0
            neighbours[pool[rows]] = np.where(is_related, pool[nearest], pool[rows, None])
    return Blends(neighbours, sparse.csr_array(normalize(damped, "l1")))
