"""General machines, samplers, solvers and model selection."""

import time
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import boltzkit as bk
from benchmarks.common import compare, flat, run, seconds
from boltzkit.fitting.solvers import SOLVERS
from boltzkit.inference.chains import steady
from boltzkit.inference.gibbs import open_chains
from boltzkit.inference.samplers import SAMPLERS, ParallelTempering
from boltzkit.inference.tempering import ROUND_SWEEPS
from boltzkit.kernels.parallel import threads
from tests.graph_oracle import kaufman, torus

CRITICAL = float(np.log(1 + 2**0.5) / 2)


def _clusters(n_rows: int, seed: int, width: int = 100) -> Any:
    """A fifth of the rows are near one random pattern, and the rest near its opposite."""
    pattern = np.random.default_rng(0).random(width) < 0.5
    is_large = np.arange(n_rows) % 5 > 0
    noise = np.random.default_rng(seed + 1).random((n_rows, width)) < 0.05
    return noise ^ pattern ^ is_large[:, None]


def _large_share(samples: Any) -> float:
    return float(((samples != _clusters(1, 0, samples.shape[1])).mean(1) > 0.5).mean())


def clusters(_: Path) -> None:
    for seed in range(3):
        rows = _clusters(2000, seed)
        wide, narrow = (bk.RBM(n, random_state=seed).fit(rows) for n in (100, 16))
        error = narrow.log_partition("ais").value - narrow.log_partition("exact").value
        print(f"100 units: share {_large_share(wide.sample(4000)):.3f}; 16: AIS off by {error:.3f}")


def ising(_: Path) -> None:
    for seed in range(5):
        model = bk.BoltzmannMachine.from_weights(
            torus(16, CRITICAL), np.zeros(256), random_state=seed
        )
        start, z = time.perf_counter(), model.log_partition()
        error, took = z.value - kaufman(16, CRITICAL), time.perf_counter() - start
        print(f"{z.method} is off by {error:.3f} +/- {z.stderr:.3f}, in {took:.2f} s")


@cache
def _glass() -> tuple[Any, Any, Any]:
    half = np.triu(torus(8, 1.0).toarray()) * np.random.default_rng(0).normal(0, 0.5, (64, 64))
    truth = bk.BoltzmannMachine.from_weights(half + half.T, np.zeros(64), random_state=0)
    return half + half.T, truth.sample(20_000), truth.sample(5000)


def _coupling_errors(model: Any) -> str:
    true, found = (matrix[np.triu_indices(64, 1)] for matrix in (_glass()[0], model.couplings_))
    return (
        f"slope {true @ found / (true @ true):.3f}, error {np.mean((true - found) ** 2) ** 0.5:.4f}"
    )


def glass(_: Path) -> None:
    for solver in SOLVERS:
        model = bk.BoltzmannMachine(solver=solver, random_state=0)
        took = seconds(partial(model.fit, _glass()[1]))
        print(f"{solver:22} {_coupling_errors(model)}, in {took:.1f} s", flush=True)


def genomes(folder: Path) -> None:
    rows = np.load(folder / "genomes_805snp.npz")["x"]
    is_held = np.random.default_rng(0).permutation(len(rows) // 2).repeat(2) < 250
    train, people = rows[~is_held], np.arange((~is_held).sum()) // 2
    start = time.perf_counter()
    model = bk.RBM(max_time=300, random_state=0).fit(train, groups=people)
    print(f"{model.n_updates_:,} updates in {time.perf_counter() - start:.0f} s")
    samples = model.sample(2000)
    for n in (4, 5):
        groups = make_pipeline(PCA(2, random_state=0), KMeans(n, n_init=10, random_state=0))
        shares = (
            np.bincount(groups.fit(rows).predict(x), minlength=n) / len(x) for x in (rows, samples)
        )
        print("shares of the data {}, of the samples {}".format(*(s.round(3) for s in shares)))
    print(model.log_partition("ais"), model.log_partition("reverse-ais", X=rows[is_held]), sep="\n")
    print(model.log_likelihood(rows[is_held]))


def mixture(folder: Path) -> None:
    train, test = (flat(folder, "mnist_binarized", *s) for s in (("train", "valid"), ("test",)))
    models = {f"mixture of {n}": bk.BernoulliMixture(n, random_state=0) for n in (10, 100, 500)}
    models["RBM"] = bk.RBM(500, max_time=60, random_state=0)
    models["DBM"] = bk.DBM((500, 1000), max_time=120, random_state=0)
    for name, model in models.items():
        print(f"{name}: {seconds(partial(model.fit, train)):.0f} s", flush=True)
    print(bk.compare(models, test).to_string())


def replicas(folder: Path) -> None:
    rows = flat(folder, "mnist_binarized", "train")
    models = {
        "RBM on MNIST": bk.RBM(500, n_iter=4, random_state=0).fit(rows),
        "critical torus": bk.BoltzmannMachine.from_weights(torus(32, CRITICAL), np.zeros(1024)),
    }
    for name, model in models.items():
        with threads():
            _replicas_against_chains(name, model._machine(), model._base(model._machine()))


def _replicas_against_chains(name: str, machine: Any, base: Any) -> None:
    ladders, plain = ParallelTempering(machine, base, 16, 32), open_chains(machine, 16 * 32)
    tops = open_chains(machine, 16).states

    def temper() -> None:
        for key in range(25):
            ladders.advance(tops, key, ROUND_SWEEPS, False)
        ladders.tune()

    ladders.start(0)
    compare(f"{name}: plain sweeps, then replicas'", lambda: plain.run(0, steady(100)), temper)


def lattice(_: Path) -> None:
    generator = np.random.default_rng(0)
    graphs = {f"torus {n} x {n}": torus(n, CRITICAL) for n in (316, 1000, 2000)}
    for degree in (4, 16):
        first, second = generator.integers(10**6, size=(2, degree * 10**6 // 2))
        weights = generator.normal(0, degree**-0.5, len(first)) * (first != second)
        half = sparse.csr_array((weights, (first, second)), (10**6, 10**6))
        graphs[f"random, degree {degree}"] = half + half.T
    for name, couplings in graphs.items():
        n = couplings.shape[0]
        model = bk.BoltzmannMachine.from_weights(couplings, np.zeros(n), random_state=0)
        states = model.gibbs(generator.choice([-1, 1], (2, n)), 20)
        took = seconds(partial(model.gibbs, states, n_sweeps := 2 * 10**8 // n))
        print(
            f"{name:20} {2 * n_sweeps * n / took / 1e6:6.0f} million updates a second", flush=True
        )


def choices(folder: Path) -> None:
    """Every solver and sampler for the same time."""
    genes = np.load(folder / "genomes_805snp.npz")["x"]
    is_held = np.random.default_rng(0).permutation(len(genes) // 2).repeat(2) < 250
    letters = flat(folder, "ocr_letters", "train"), flat(folder, "ocr_letters", "valid")
    cases = {
        "letters": (bk.RBM(100, max_time=6), *letters),
        "genomes": (bk.RBM(16, max_time=12), genes[~is_held], genes[is_held]),
        "clusters": (bk.RBM(16, max_time=3), _clusters(2000, 0), _clusters(2000, 1)),
        "glass": (bk.BoltzmannMachine(max_time=3), *_glass()[1:]),
    }
    ways = [(s, "auto") for s in SOLVERS] + [("pcd", s) for s in ("gibbs", *SAMPLERS)]
    print(" " * 44, *(f"{name:>9}" for name in cases))
    for solver, sampler in ways:
        options = {"solver": solver, "sampler": sampler, "random_state": 0}
        scores = (m.set_params(**options).fit(a).score(b) for m, a, b in cases.values())
        print(f"{solver:22}{sampler:22}", *(f"{score:9.2f}" for score in scores), flush=True)


if __name__ == "__main__":
    parts = clusters, ising, glass, genomes, mixture, replicas, lattice, choices
    run({part.__name__: part for part in parts}, __doc__)
