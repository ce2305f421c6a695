"""The hash index alone, from 10,000 codes to 10 million. The board times the models."""

import statistics
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import run, seconds
from boltzkit.storage.hamming import HammingIndex, pack

_CALLS = 200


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
    run({"lookup": lookup}, __doc__)
