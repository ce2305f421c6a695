"""Data on disk, a hundred million ratings, and two ranks. It needs Linux, and 4 GB of disk."""

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import distributed

import boltzkit as bk
from benchmarks.common import flat, run, seconds
from benchmarks.ratings import generated
from boltzkit.storage import ranks

_N_ROWS, _N_SHARDS = 4_000_000, 20


def _measured(work: Callable[[], object]) -> str:
    """The time of `work`, and the whole process's peak of anonymous memory during it."""
    peak, is_done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not is_done.wait(0.05):
            status = Path("/proc/self/status").read_text()
            peak = max(peak, int(re.findall(r"RssAnon:\s*(\d+)", status)[0]))

    threading.Thread(target=watch, daemon=True).start()
    started, took = time.process_time(), seconds(work)
    is_done.set()
    return f"{took:.0f} s, {time.process_time() - started:.0f} s of CPU, {peak / 2**20:.2f} GB"


def disk(folder: Path) -> None:
    """MNIST's training images over and over: sorted on disk, and then shuffled in memory."""
    images, labels = flat(folder, "mnist", "train"), np.load(folder / "mnist.npz")["train_y"]
    order = np.arange(_N_ROWS) % len(labels)
    order = order[labels[order].argsort(kind="stable")]
    model = bk.RBM(100, n_iter=1, n_gibbs_steps=1, random_state=0)
    test = flat(folder, "mnist", "test")
    model.fit(images[:2000])

    def report(name: str, data: object) -> None:
        cost = _measured(partial(model.fit, data))
        print(f"{name}: {cost}, {model.score(test):.2f} nats", flush=True)

    with tempfile.TemporaryDirectory() as shards:
        for number, rows in enumerate(np.array_split(order, _N_SHARDS)):
            with Path(shards, f"{number}.npy").open("wb") as file:
                np.save(file, images[rows])
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        report("sorted, on disk", shards)
    report("shuffled, in memory", images[np.random.default_rng(0).permutation(order)])


def ratings(_: Path) -> None:
    pairs, stars = generated(10**8, 480_000, 17_770)
    model = bk.RatingRBM(n_iter=1, random_state=0)
    model.fit(pairs[:1000], stars[:1000])
    print(f"one epoch, with the data's own memory: {_measured(partial(model.fit, pairs, stars))}")


def _on_each_rank(folder: Path) -> None:
    rows = flat(folder, "mnist_binarized", "train")
    with ranks.together() as team:
        for total, n_epochs in (200, 2), (4000, 8):
            options = {"batch_size": total // team.size, "n_gibbs_steps": 10, "random_state": 0}
            model = bk.RBM(500, n_iter=1, validation_fraction=0, device="cpu", **options)
            model.fit(rows[:total])
            took = seconds(partial(model.set_params(n_iter=n_epochs).fit, rows))
            message = torch.zeros(785 * 512 + 2 * (800 + 512))
            of_message = min(
                seconds(lambda m=message: [distributed.all_reduce(m) for _ in range(20)]) / 20
                for _ in range(3)
            )
            score = model.score(flat(folder, "mnist_binarized", "valid"))
            if team.rank == 0:
                print(
                    f"{team.size} rank(s), total batch {total}: {1e3 * took / model.n_updates_:.2f}"
                    f" ms an update, {1e3 * of_message:.2f} ms a message, {score:.2f} nats"
                )


def two_ranks(folder: Path) -> None:
    if "RANK" in os.environ:
        return _on_each_rank(folder)
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    for size in 1, 2:
        options = "--local-addr=127.0.0.1", f"--nproc-per-node={size}", "-m", "benchmarks.scaling"
        subprocess.run([*launcher, *options, str(folder), "two_ranks"], env=env, check=True)


if __name__ == "__main__":
    run({part.__name__: part for part in (disk, ratings, two_ranks)}, __doc__)
