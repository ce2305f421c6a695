"""The held-out likelihood of scikit-learn's LDA, by a left-to-right particle filter.

Its own `perplexity` is a loose bound, which would flatter every other model.
"""

from typing import Any

import numba
import numpy as np
from scipy import sparse

_PARTICLES = 20


@numba.njit(fastmath=True)
def _draw_topic(chances: Any, counts: Any, prior: float) -> tuple[int, float]:
    total = 0.0
    for topic in range(len(counts)):
        total += chances[topic] * (counts[topic] + prior)
    left = np.random.random() * total
    for topic in range(len(counts)):
        left -= chances[topic] * (counts[topic] + prior)
        if left < 0:
            break
    return topic, total


@numba.njit
def _document(words: Any, topics: Any, prior: float, seed: int) -> float:
    """Particles are resampled, and redraw their past, whenever the text has grown by a tenth."""
    np.random.seed(seed)
    n_topics, result, due = topics.shape[1], 0.0, 2
    counts, chosen = np.zeros((_PARTICLES, n_topics)), np.zeros((_PARTICLES, len(words)), np.int64)
    weights = np.full(_PARTICLES, 1 / _PARTICLES)
    for n, word in enumerate(words):
        if n == due:
            marks = (np.arange(_PARTICLES) + np.random.random()) / _PARTICLES
            kept = np.minimum(np.searchsorted(np.cumsum(weights), marks), _PARTICLES - 1)
            counts, chosen, due = counts[kept], chosen[kept], n + 1 + n // 10
            weights[:] = 1 / _PARTICLES
            for p in range(_PARTICLES):
                for m in range(n):
                    counts[p, chosen[p, m]] -= 1
                    chosen[p, m], _ = _draw_topic(topics[words[m]], counts[p], prior)
                    counts[p, chosen[p, m]] += 1
        for p in range(_PARTICLES):
            chosen[p, n], chance = _draw_topic(topics[word], counts[p], prior)
            counts[p, chosen[p, n]] += 1
            weights[p] *= chance / (n + n_topics * prior)
        result += np.log(weights.sum())
        weights /= weights.sum()
    return result


def perplexity(lda: Any, documents: sparse.csr_array) -> float:
    topics = np.ascontiguousarray((lda.components_ / lda.components_.sum(1, keepdims=True)).T)
    generator, total = np.random.default_rng(0), 0.0
    for row in range(documents.shape[0]):
        span = slice(*documents.indptr[row : row + 2])
        words = generator.permutation(documents.indices[span].repeat(documents.data[span]))
        total += _document(words, topics, lda.doc_topic_prior_, row)
    return float(np.exp(-total / documents.sum()))
