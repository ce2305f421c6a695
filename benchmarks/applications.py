"""The speed of the unrolled networks and of the hash index. Their quality is in examples/."""

import statistics
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor

import boltzkit as bk
from benchmarks.common import compare, flat, run, seconds
from boltzkit.storage.hamming import HammingIndex, pack

_CALLS = 200


def _each(method, rows) -> None:
    for row in rows:
        method(row[None])


def forward(folder: Path) -> None:
    """Against scikit-learn's MLP of the same shape, in float32. Speed needs no long fit."""
    rows = np.resize(flat(folder, "mnist", "train"), (100_000, 784)) / np.float32(255)
    some, classes, codes = rows[:100], np.arange(100) % 10, rows[:100, 400:430]
    short, alike = {"n_iter": 1, "pretrain_iter": 0}, {"activation": "logistic", "max_iter": 1}
    with warnings.catch_warnings(action="ignore"):
        pairs = {
            "DBNClassifier.predict": (
                bk.DBNClassifier((500, 500), **short).fit(some, classes).predict,
                MLPClassifier((500, 500), **alike).fit(some, classes).predict,
            ),
            "DeepAutoencoder.transform": (
                bk.DeepAutoencoder((500, 250, 30), **short).fit(some).transform,
                MLPRegressor(hidden_layer_sizes=(500, 250), **alike).fit(some, codes).predict,
            ),
        }
    for name, methods in pairs.items():
        compare(
            f"{name}, {_CALLS} single rows", *(partial(_each, m, rows[:_CALLS]) for m in methods)
        )
        compare(f"{name}, {len(rows):,} rows", *(partial(m, rows) for m in methods), repeats=3)


def lookup(_: Path) -> None:
    """Radius 2 among random 20-bit codes, against a scan. The last index is large but far."""
    generator = np.random.default_rng(0)

    def codes(n: int, is_far: bool = False) -> np.ndarray:
        """Far codes start with three ones, and the queries with three zeros."""
        bits = generator.integers(2, size=(n, 20), dtype=np.uint8)
        if is_far:
            bits[:, :3] = 1
        return pack(bits)

    queries = codes(_CALLS) & np.array([0b11111000, 255, 255], np.uint8)
    sizes = [(n, 0) for n in (10**4, 10**5, 10**6, 10**7)] + [(10**4, 10**7 - 10**4)]
    for n_near, n_far in sizes:
        index = HammingIndex(20)
        index.add(np.concatenate([codes(n_near), codes(n_far, is_far=True)]))
        hits = np.mean([len(numbers) for _, numbers in index.within(queries, 2)])
        by_address = statistics.median(seconds(partial(index.within, queries, 2)) for _ in range(5))
        by_scan = seconds(partial(index.nearest, queries[:5], 10))
        print(
            f"{len(index):>10,} codes, {hits:6.1f} hits: {1e6 * by_address / _CALLS:6.0f} µs a "
            f"query, and {1e6 * by_scan / 5:6.0f} µs by a scan"
        )


if __name__ == "__main__":
    run({"forward": forward, "lookup": lookup}, __doc__)
