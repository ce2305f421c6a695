"""Data, timing and tables for the benchmarks."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.neural_network import BernoulliRBM


def drop_blas_overrides() -> None:
    """They can slow scikit-learn. NumPy has read them already, so start again without them."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    if len(clean) < len(os.environ):
        os.execve(sys.executable, sys.orig_argv, clean)


def run(parts: Mapping[str, Callable[[Path], None]], description: str | None) -> None:
    """Run the parts that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of data sets; see docs/benchmarks.md")
    parser.add_argument("parts", nargs="*", help=f"any of: {' '.join(parts)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {' '.join(unknown)}")
    drop_blas_overrides()
    for name in arguments.parts or parts:
        parts[name](arguments.data)


def flat(folder: Path, name: str, *splits: str) -> NDArray[Any]:
    with np.load(folder / f"{name}.npz") as file:
        rows = np.concatenate([file[f"{split}_x"] for split in splits])
    return rows.reshape(len(rows), -1)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(
    name: str, ours: Callable[[], object], peer: Callable[[], object], repeats: int = 5
) -> None:
    """Print both median times and their ratio, taken in turns after a warm-up."""
    ours(), peer()
    times: list[list[float]] = [[], []]
    for _ in range(repeats):
        for record, work in zip(times, (ours, peer), strict=True):
            time.sleep(0.2)  # Let the other side's threads stop spinning.
            record.append(seconds(work))
    our_time, peer_time = map(statistics.median, times)
    print(
        f"{name:58} ours {our_time * 1e3:9.2f} ms   peer {peer_time * 1e3:9.2f} ms   "
        f"{peer_time / our_time:5.1f}x",
        flush=True,
    )


def reference_epoch(folder: Path) -> float:
    """scikit-learn's seconds for one pass over 60,000 MNIST rows, at 500 hidden units."""
    rows = flat(folder, "mnist_binarized", "train", "valid").astype(np.float32)
    peer = BernoulliRBM(500, batch_size=100, n_iter=1, random_state=0)
    return statistics.median(seconds(lambda: peer.fit(rows)) for _ in range(3))
