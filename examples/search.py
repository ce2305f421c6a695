"""Find documents by their codes.

python examples/search.py DATA newsgroups20|reuters21578 [Autoencoder] [LSA] [LDA] [bits]
"""

import sys
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation, TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.utils import shuffle

import boltzkit as bk

data = np.load(Path(sys.argv[1], f"{sys.argv[2]}.npz"))


def documents(split):
    """Word counts, and a mask of each one's topics. Shuffled, since ties go to the first row."""
    parts, y = (
        tuple(data[f"{split}_{k}"] for k in ("data", "indices", "indptr")),
        data[f"{split}_y"],
    )
    topics = y > 0 if y.ndim == 2 else y[:, None] == np.unique(y)
    return shuffle(sparse.csr_array(parts, (len(y), len(data["vocab"]))), topics, random_state=0)


def report(name, found, start):
    precision = (topics[found] & query_topics[:, None]).any(axis=2).mean()
    print(f"{name}: precision of the top 100 {precision:.3f}, {time.perf_counter() - start:.0f} s")


(counts, topics), (queries, query_topics) = documents("train"), documents("test")
# Reuters has a few broad topics, which more neighbours tell better.
n_neighbors = 60 if sys.argv[2] == "reuters21578" else "auto"
models = {
    "Autoencoder": bk.DeepAutoencoder((500, 500, 32), n_neighbors=n_neighbors, random_state=0),
    "LSA": make_pipeline(TfidfTransformer(sublinear_tf=True), TruncatedSVD(32, random_state=0)),
    "LDA": LatentDirichletAllocation(32, max_iter=20, random_state=0),
}
for name in sys.argv[3:] or [*models, "bits"]:
    start = time.perf_counter()
    if name == "bits":
        index, keys = bk.SemanticHashing(n_bits=32, random_state=0).fit(counts), queries
    else:
        index = NearestNeighbors(metric="cosine").fit(models[name].fit_transform(counts))
        keys = models[name].transform(queries)
    report(name, index.kneighbors(keys, 100, return_distance=False), start)
