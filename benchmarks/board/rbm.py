"""The RBM beside scikit-learn's or, where that has no such method, eager PyTorch."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

import boltzkit as bk
from benchmarks.board import eager_rbm
from benchmarks.board.line import EAGER, FIT, SAMPLES, SKLEARN, Line
from benchmarks.speed import as_peer, peer_gibbs, same_work

KINDS = "bits", "grey", "sparse"
# Rows, columns, hidden units, batch and epochs.
_FITS = [
    (1400, 64, 16, 10, 10), (1400, 64, 16, 100, 100), (5000, 300, 100, 20, 2),
    (6000, 1500, 700, 50, 1), (3000, 4000, 2000, 100, 1),
]  # fmt: skip


def rows_of(kind: str, n_rows: int, width: int) -> Any:
    uniform = np.random.default_rng(0).random((n_rows, width), np.float32)
    if kind == "sparse":
        return sparse.csr_array(uniform < 0.02, dtype=np.float32)
    return uniform if kind == "grey" else (uniform < 0.5).astype(np.float32)


def _learned(width: int, n_hidden: int) -> Any:
    """On noisy unions of a few patterns, so that the chains flip as they do in a real model."""
    generator = np.random.default_rng(0)
    causes = (generator.random((3000, 30)) < 0.1) @ (generator.random((30, width)) < 0.08)
    rows = causes ^ (generator.random(causes.shape) < 0.01)
    return bk.RBM(n_hidden, n_iter=20, n_gibbs_steps=2, random_state=0).fit(rows)


def _fits() -> Iterator[Line]:
    for n_rows, width, n_hidden, batch, n_iter in _FITS:
        for kind in KINDS:
            rows, (ours, peer) = rows_of(kind, n_rows, width), same_work(n_hidden, batch, n_iter)
            more = partial(ours.fit, rows_of(kind, 10 * n_rows, width)) if width == 300 else None
            case = f"{width} x {n_hidden}, batch {batch}, {kind}"
            calls = partial(ours.fit, rows), partial(peer.fit, rows)
            yield Line("RBM.fit", case, *calls, SKLEARN, FIT, more)
    for width, n_hidden, batch, kind in (64, 16, 10, "bits"), (900, 400, 200, "grey"):
        rows, models = rows_of(kind, batch, width), same_work(n_hidden, batch, 1)
        while getattr(models[0], "n_updates_", 0) * batch < 2000:  # Past its first rows.
            models[0].partial_fit(rows)
        calls = (partial(model.partial_fit, rows) for model in models)
        yield Line(
            "RBM.partial_fit", f"{batch} rows, {width} x {n_hidden}, {kind}", *calls, SKLEARN
        )


def _scoring(model: Any, cases: list[tuple[str, int]]) -> Iterator[Line]:
    peer, eager, width = as_peer(model), eager_rbm.Eager(model), model.n_features_in_
    for kind, n_rows in cases:
        rows = rows_of(kind, n_rows, width)
        more = rows_of(kind, 10 * n_rows, width) if n_rows == 5000 else None
        case = f"{n_rows:,} x {width} x {model.n_components}, {kind}"
        # scikit-learn's score is a pseudo-likelihood, and ours has its log Z by now.
        for name, theirs in [
            ("transform", peer.transform), ("score_samples", peer.score_samples),
            ("score", peer.score_samples), ("log_likelihood", peer.score_samples),
            ("free_energy", eager_rbm.checked(peer._free_energy)),
        ]:  # fmt: skip
            ours = getattr(model, name)
            tenfold = None if more is None else partial(ours, more)
            calls = partial(ours, rows), partial(theirs, rows)
            yield Line(f"RBM.{name}", case, *calls, SKLEARN, tenfold=tenfold)
        if kind == "bits":
            hidden = rows_of(kind, n_rows, model.n_components)
            for name, given in ("inverse_transform", [hidden]), ("energy", [rows, hidden]):
                calls = (partial(getattr(each, name), *given) for each in (model, eager))
                yield Line(f"RBM.{name}", case, *calls)


def _sampling(model: Any) -> Iterator[Line]:
    peer, eager = as_peer(model), eager_rbm.Eager(model)
    size = f"{model.n_features_in_} x {model.n_components}"
    starts = model.sample(2000, n_steps=50)
    for n_rows, n_sweeps in (1, 1), (1, 200), (37, 1), (37, 50), (2000, 1):
        rows = starts[:n_rows]
        more = partial(model.gibbs, np.tile(rows, (10, 1)), n_sweeps) if n_rows == 37 else None
        calls = partial(model.gibbs, rows, n_sweeps), partial(peer_gibbs, peer, rows, n_sweeps)
        case = f"{n_rows} chain(s), {n_sweeps} sweep(s), {size}"
        yield Line("RBM.gibbs", case, *calls, SKLEARN, SAMPLES, more)
    gappy = np.where(rows_of("grey", *starts.shape) < 0.3, np.nan, starts)
    for name, case, given, options, more in [
        ("sample", "1 row, 300 steps", [1], {"n_steps": 300}, None),
        ("sample", "500 rows, 300 steps", [500], {"n_steps": 300}, [5000]),
        ("log_partition", "1,000 steps", ["ais"], {"n_steps": 1000, "n_chains": 100}, None),
        ("impute", "1 row", [gappy[:1]], {}, None),
        ("impute", "40 rows", [gappy[:40]], {}, [gappy[:400]]),
        ("mixing", "32 chains, 500 steps", ["gibbs"], {"n_chains": 32, "n_steps": 500}, None),
    ]:
        ours, theirs = (partial(getattr(each, name), **options) for each in (model, eager))
        calls = partial(ours, *given), partial(theirs, *given)
        tenfold = more and partial(ours, *more)
        yield Line(f"RBM.{name}", f"{case}, {size}", *calls, EAGER, SAMPLES, tenfold or None)


def _reading(model: Any) -> Iterator[Line]:
    eager, size = eager_rbm.Eager(model), f"{model.n_features_in_} x {model.n_components}"
    row = rows_of("bits", 1, model.n_features_in_)[0]
    for name, given in ("top_features", []), ("to_ising", []), ("mutation_effects", [row]):
        calls = (partial(getattr(each, name), *given) for each in (model, eager))
        yield Line(f"RBM.{name}", size, *calls)


def _words() -> Iterator[Line]:
    generator = np.random.default_rng(0)
    topics = generator.dirichlet(np.full(700, 0.05), 12)
    shares = generator.dirichlet(np.full(12, 0.2), 20_000) @ topics
    counts = sparse.csr_array(generator.multinomial(60, shares), dtype=np.float32)
    model = bk.RBM(40, n_iter=5, random_state=0).fit(counts[:2000])
    for rows in counts[:1], counts:
        calls = partial(model.perplexity, rows), partial(eager_rbm.Eager(model).perplexity, rows)
        yield Line("RBM.perplexity", f"{rows.shape[0]:,} x 700 x 40, log Z known", *calls)


def lines() -> Iterator[Line]:
    yield from _fits()
    small, large = _learned(50, 30), _learned(1100, 350)
    yield from _scoring(small, [("bits", 1), ("grey", 1_000_000)])
    yield from _scoring(large, [("bits", 1), ("bits", 5000), ("grey", 5000), ("sparse", 5000)])
    for model in small, large:
        yield from _sampling(model)
        yield from _reading(model)
    tiny = _learned(200, 18)
    calls = partial(tiny.log_partition, "exact"), eager_rbm.Eager(tiny).exact_log_partition
    yield Line("RBM.log_partition", "exact, 200 x 18", *calls)
    yield from _words()
