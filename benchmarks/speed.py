"""Our time, the peer's and the ratio, from one run. The peer is scikit-learn, or is named."""

import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numba import int16
from sklearn.neural_network import BernoulliRBM

import boltzkit as bk
from benchmarks.common import compare, flat, run, seconds
from boltzkit.inference.chains import steady
from boltzkit.inference.gibbs import open_chains
from boltzkit.kernels.compiler import Shorts, aligned_zeros, kernel
from boltzkit.kernels.simd import load, store, zeros


def as_peer(ours: Any) -> Any:
    peer = BernoulliRBM(ours.n_components, n_iter=0, random_state=0)
    peer.fit(np.zeros((1, ours.n_features_in_), np.float32))
    peer.components_ = np.ascontiguousarray(ours.components_)
    peer.intercept_visible_, peer.intercept_hidden_ = (
        ours.intercept_visible_,
        ours.intercept_hidden_,
    )
    return peer


@functools.cache
def trained(folder: Path) -> tuple[Any, Any, Any]:
    """MNIST rows, and one trained 784 x 500 model as ours and as scikit-learn's."""
    rows = flat(folder, "mnist_binarized", "train").astype(np.float32)
    ours = bk.RBM(500, n_iter=20, random_state=0).fit(rows)
    return rows, ours, as_peer(ours)


def peer_gibbs(peer: Any, states: Any, n_sweeps: int) -> None:
    for _ in range(n_sweeps):
        states = peer.gibbs(states)


def same_work(n_hidden: int, batch_size: int, n_iter: int) -> tuple[Any, Any]:
    shared = {"batch_size": batch_size, "n_iter": n_iter, "random_state": 0}
    return bk.RBM(n_hidden, n_chains=batch_size, n_gibbs_steps=1, **shared), BernoulliRBM(
        n_hidden, **shared
    )


def sweeps(folder: Path) -> None:
    rows, ours, peer = trained(folder)
    theirs = partial(peer_gibbs, peer, rows[:128])
    compare(
        "gibbs, 128 chains, 100 sweeps", lambda: ours.gibbs(rows[:128], 100), lambda: theirs(100)
    )
    ais = partial(ours.log_partition, "ais", n_steps=1000, n_chains=128)
    compare("1,000 AIS steps against 1,000 sweeps, 128 chains", ais, lambda: theirs(1000), 3)


def training(folder: Path) -> None:
    rows = flat(folder, "mnist_binarized", "train").astype(np.float32)
    ours, peer = same_work(500, 100, 3)
    valid = flat(folder, "mnist_binarized", "valid")
    fits = partial(ours.fit, rows, X_valid=valid[:1000]), partial(peer.fit, rows)
    compare("fit, 1,500 updates, with our held-out curve", *fits, 3)
    theirs = bk.RBM.from_weights(peer.components_, peer.intercept_visible_, peer.intercept_hidden_)
    print(
        f"  validation log-likelihood: ours {ours.score(valid):.1f}, peer {theirs.score(valid):.1f}"
    )


@kernel
def _read(numbers: Shorts, n_passes: int) -> int:
    total = zeros(128, int16)
    for _ in range(n_passes):
        for at in range(0, len(numbers), 128):
            total += load(numbers, at, 128)
    store(numbers, 0, total)
    return n_passes * 2 * len(numbers)


def cache(folder: Path) -> None:
    """On one thread: the bytes of weights that sweeps add up, against a loop that only reads."""
    rows, ours, _ = trained(folder)
    chains = open_chains(ours._machine(), 64)
    chains.states[0].copy_(torch.from_numpy(rows[:64]))
    chains.run(0, steady(100))
    before = [state.clone() for state in chains.states]
    chains.run(1, steady(1))
    flips = [float((new != old).sum()) for new, old in zip(chains.states, before, strict=True)]
    n_bytes = 2 * (flips[0] * 512 + flips[1] * 800)
    took = min(seconds(lambda: chains.run(2, steady(100))) for _ in range(20)) / 100
    print(f"a sweep flips {flips[0] / 64:.0f} visible and {flips[1] / 64:.0f} hidden units")
    print(f"adding their rows, draws included: {n_bytes / took / 1e9:.0f} GB/s")
    for size in 16, 200, 1600:
        read = partial(_read, aligned_zeros((512 * size,), np.int16), 400_000 // size)
        rate = read() / min(seconds(read) for _ in range(20))
        print(f"reading {size} KB over and over: {rate / 1e9:.0f} GB/s")


def other_peers(folder: Path) -> None:
    if not all(importlib.util.find_spec(name) for name in ("learnergy", "rbms")):
        print("rbms and learnergy are not installed: pip install '.[peers]'")
        return
    from benchmarks import peers

    rows, ours, _ = trained(folder)
    fit = partial(same_work(500, 100, 1)[0].fit, rows[:20_000], X_valid=rows[-1000:])
    for name, (their_fit, their_gibbs) in peers.calls(rows[:20_000], ours).items():
        compare(f"fit, 200 updates, against {name}", fit, their_fit, 3)
        compare(
            f"gibbs, 128 chains, 100 sweeps, against {name}",
            lambda: ours.gibbs(rows[:128], 100),
            their_gibbs,
            3,
        )


def start_up(_: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", np.random.default_rng(0).random((200, 30)) < 0.3)
        fit = ["fit", f"{folder}/x.npy", "--hidden", "8", "-o", f"{folder}/m.safetensors"]
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        for name, words in [
            ("--help", ["--help"]),
            ("first small fit", fit),
            ("next small fit", fit),
        ]:
            command = [sys.executable, "-m", "boltzkit", *words]
            call = partial(
                subprocess.run, command, env=environment, check=True, capture_output=True
            )
            print(f"from the shell, {name}: {seconds(call):.2f} s")


if __name__ == "__main__":
    parts = sweeps, training, cache, other_peers, start_up
    run({part.__name__: part for part in parts}, __doc__)
