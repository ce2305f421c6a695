"""Test log-likelihoods of RBMs, with no setting but the size and, for MNIST, the time."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import boltzkit as bk
from benchmarks.common import flat, reference_epoch, run, seconds


def report(name: str, model: Any, train: Any, test: Any) -> None:
    bk.RBM(64, n_iter=1).fit(train[:2000])  # Compile outside the timing.
    took = seconds(lambda: model.fit(train))
    result = model.log_likelihood(test)
    print(
        f"{name:34} {result.value:8.2f} +/- {result.stderr:.2f} ({result.method}) "
        f"in {took:.1f} s, {model.n_updates_:,} updates",
        flush=True,
    )
    if result.method == "ais":
        back = model.log_partition("reverse-ais", X=test)
        value = -model.free_energy(test).mean() - back.value
        print(f"  by reverse AIS {value:.2f} +/- {back.stderr:.2f}")


def digits(_: Path) -> None:
    rows = np.random.default_rng(0).permutation(load_digits().data >= 8)
    report("digits, 16", bk.RBM(16, random_state=0), rows[:1400], rows[1400:])


def standard(name: str, n_hidden: int, folder: Path) -> None:
    train, test = (flat(folder, name, split) for split in ("train", "test"))
    report(f"{name}, {n_hidden}", bk.RBM(n_hidden, random_state=0), train, test)


def mnist(folder: Path) -> None:
    epoch = reference_epoch(folder)
    train, test = (
        flat(folder, "mnist_binarized", "train", "valid"),
        flat(folder, "mnist_binarized", "test"),
    )
    for n_epochs in (5, 50):
        model = bk.RBM(500, max_time=n_epochs * epoch, random_state=0)
        report(f"MNIST, 500, {n_epochs} reference epochs", model, train, test)


if __name__ == "__main__":
    sizes = {"nltcs": 32, "nips": 500, "ocr_letters": 500}
    parts = {name: partial(standard, name, size) for name, size in sizes.items()}
    run({"digits": digits, **parts, "mnist": mnist}, __doc__)
