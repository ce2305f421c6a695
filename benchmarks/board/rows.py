"""The deep models, general machines, mixtures, ratings, and the functions beside them.

Where a method picks its own number of sweeps, the peer makes just those sweeps and nothing else.
"""

import warnings
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import boltzkit as bk
from benchmarks import ratings
from benchmarks.board import eager_rows as eager
from benchmarks.board.eager_ratings import Ratings
from benchmarks.board.line import SAMPLES, Line
from benchmarks.board.row_cases import line, on_rows, table

warnings.filterwarnings("ignore", "Sparse CSR tensor support")

ONCE = {"n_iter": 1, "validation_fraction": 0, "random_state": 0}
SMALL, LARGE = (70, 40, 24), (600, 350, 700)
DEEP = {"DBM": eager.DBM, "DBN": eager.DBN}
SEED = {"random_state": 0}


def _name(shape: tuple[int, ...]) -> str:
    return "-".join(map(str, shape))


@cache
def _fitted(kind: str, shape: tuple[int, ...]) -> Any:
    sizes = shape[1:] if kind in DEEP else shape[1]
    return getattr(bk, kind)(sizes, **ONCE | {"n_iter": 3}).fit(table(2000, shape[0]))


def _deep_fit(kind: str, shape: Any, data: str, n_sweeps: int, n_rows: int) -> Any:
    model, rows = (
        getattr(bk, kind)(shape[1:], n_gibbs_steps=n_sweeps, **ONCE),
        table(n_rows, shape[0], data),
    )
    return partial(model.fit, rows), partial(
        DEEP[kind].fit, torch.tensor(rows), shape[1:], n_sweeps
    )


def _sampling(model: Any, peer: Any, method: str, options: dict[str, Any], size: int) -> Any:
    """`size` counts rows, samples or chains."""
    ours = partial(getattr(model(), method), **options)
    if method in ("log_partition", "mixing"):
        ours = partial(ours, n_chains=size, **SEED)
    elif method == "sample":
        ours = partial(ours, size, **SEED)
    else:
        rows = table(size, model().n_features_in_, "spins" if model().visible == "spin" else "bits")
        if method == "impute":
            rows[:, ::2] = np.nan
        ours = partial(ours, rows)
    return eager.same_sweeps(ours, peer(model()).sweeps)


def _plain(model: Any, peer: Any, method: str, _: int) -> Any:
    return getattr(model(), method), getattr(peer(model()), method)


def _deep(kind: str) -> Iterator[Line]:
    peer, is_belief = DEEP[kind], kind == "DBN"
    for shape, data, n_sweeps, n in [
        (SMALL, "grey", 10, 2000),
        ((784, 500, 1000), "bits", 5, 4000),
        ((784, 500, 1000), "bits", 10, 4000),
    ]:
        case = f"{_name(shape)}, {{}} {data}, {n_sweeps} sweeps"
        make = partial(_deep_fit, kind, shape, data, n_sweeps)
        yield line(f"{kind}.fit", case, make, n, needs=SAMPLES, grows=shape == SMALL)
    for method, shape, data, n, options in [
        ("transform", SMALL, "grey", 1, {}),
        ("transform", SMALL, "sparse", 20_000, {}),
        ("transform", LARGE, "grey", 1000, {}),
        ("score_samples", SMALL, "bits", 1, {}),
        ("score_samples", LARGE, "sparse", 400, {}),
        ("score", LARGE, "bits", 1, {}),
        ("score", SMALL, "grey", 5000, {}),
        ("log_likelihood", SMALL, "bits", 30, {}),
        ("log_likelihood", LARGE, "bits", 400, {}),
        *is_belief * [("log_likelihood", LARGE, "bits", 30, {"tight": True})],
        *is_belief * [("impute", SMALL, "half missing", 1, {})],
        *is_belief * [("impute", LARGE, "half missing", 30, {})],
    ]:
        make = partial(on_rows, partial(_fitted, kind, shape), method, peer, data, **options)
        case, grows = f"{_name(shape)}, {{}} {data}{_options(options)}", n > 1000 or n == 30
        needs = SAMPLES if is_belief and method != "transform" else 1
        yield line(f"{kind}.{method}", case, make, n, needs=needs, grows=grows)
    for method, shape, options, n in [
        ("sample", SMALL, {"n_steps": 1000}, 1),
        ("sample", LARGE, {"n_steps": 40}, 300),
        ("log_partition", SMALL, {"method": "ais", "n_steps": 500}, 16),
        ("log_partition", LARGE, {"method": "ais", "n_steps": 50}, 200),
        ("mixing", SMALL, {"n_steps": 200}, 8),
        ("mixing", SMALL, {"n_steps": 200}, 100),
        *(not is_belief) * [("impute", SMALL, {}, 1), ("impute", LARGE, {}, 3)],
        *(not is_belief) * [("log_likelihood", SMALL, {"tight": True}, 50)],
    ]:
        make = partial(_sampling, partial(_fitted, kind, shape), peer, method, options)
        case = f"{_name(shape)}, {{}}{_options(options)}"
        yield line(f"{kind}.{method}", case, make, n, needs=SAMPLES, grows=n in (3, 16, 50))
    for shape in () if is_belief else (SMALL, LARGE):
        make = partial(_plain, partial(_fitted, kind, shape), peer, "to_ising")
        yield line("DBM.to_ising", _name(shape), make)


def _options(options: dict[str, Any]) -> str:
    return "".join(f", {name}={value}" for name, value in options.items() if name != "method")


@cache
def _graph(kind: str, n_sites: int) -> tuple[Any, Any, Any]:
    """Couplings, fields and colours. A sparse graph joins even sites to odd ones, at random."""
    generator = np.random.default_rng(0)
    if kind == "dense":
        half = np.triu(generator.normal(0, 0.5 * n_sites**-0.5, (n_sites, n_sites)), 1)
        colours = np.arange(n_sites)[:, None]
    else:
        degree = int(kind.removeprefix("degree "))
        ends = 2 * generator.integers(n_sites // 2, size=(2, degree * n_sites // 2)) + [[0], [1]]
        weights = generator.normal(0, 0.5 * degree**-0.5, ends.shape[1])
        half, colours = (
            sparse.csr_array((weights, ends), (n_sites,) * 2),
            np.arange(n_sites).reshape(-1, 2).T,
        )
    return (half + half.T).astype(np.float32), generator.normal(0, 0.1, n_sites), colours


@cache
def _machine(kind: str, n_sites: int, n_hidden: int = 0) -> Any:
    return bk.BoltzmannMachine.from_weights(*_graph(kind, n_sites)[:2], n_hidden=n_hidden, **SEED)


def _from_weights(kind: str, n_sites: int) -> Any:
    both = bk.BoltzmannMachine, eager.Graph
    return (partial(side.from_weights, *_graph(kind, n_sites)[:2]) for side in both)


def _graph_fit(kind: str, n_sites: int, n_sweeps: int | None, n_rows: int) -> Any:
    (couplings, _, colours), rows = _graph(kind, n_sites), table(n_rows, n_sites, "spins")
    how = {"n_gibbs_steps": n_sweeps} if n_sweeps else {"solver": "pseudo-likelihood"}
    edges = None if kind == "dense" else couplings
    model = bk.BoltzmannMachine(edges=edges, batch_size=400, **how, **ONCE)
    peer = partial(eager.Graph.fit, torch.tensor(rows), couplings != 0, colours, n_sweeps)
    return partial(model.fit, rows), peer


def _general() -> Iterator[Line]:
    few, dense, ring, wide = ("dense", 30), ("dense", 700), ("degree 4", 300), ("degree 6", 5000)

    def sides(graph: tuple[str, int], n_hidden: int = 0) -> Any:
        return partial(_machine, *graph, n_hidden), lambda _: eager.Graph(*_graph(*graph))

    def named(method: str, graph: tuple[str, int], more: str = "") -> tuple[str, str]:
        return f"BoltzmannMachine.{method}", f"{graph[1]:,} spins, {graph[0]}{more}"

    for graph, n_sweeps, n in [
        (few, 3, 20_000),
        (dense, 3, 2000),
        (wide, 3, 2000),
        (dense, None, 8000),
    ]:
        more = ", {} rows" + ("" if n_sweeps else ", pseudo")
        make = partial(_graph_fit, *graph, n_sweeps)
        yield line(
            *named("fit", graph, more),
            make,
            n,
            needs=SAMPLES if n_sweeps else 1,
            grows=graph == few,
        )
    for kind, n in [dense, ("degree 6", 50_000)]:
        yield line(
            "BoltzmannMachine.from_weights",
            f"{{}} spins, {kind}",
            partial(_from_weights, kind),
            n,
            "SciPy",
            grows=n > 1000,
        )
    for method, graph, data, n in [
        ("free_energy", few, "spins", 1),
        ("free_energy", wide, "spins", 500),
        ("score_samples", ring, "spins", 1),
        ("score_samples", few, "spins", 300_000),
        ("score", few, "spins", 1),
        ("score", dense, "spins", 3000),
        ("log_likelihood", few, "spins", 1),
        ("log_likelihood", ring, "spins", 20_000),
        ("mutation_effects", few, "spins", 1),
        ("mutation_effects", dense, "spins", 1000),
        ("mean_field", few, "half-missing spins", 1),
        ("mean_field", ring, "half-missing spins", 500),
    ]:
        model, peer = sides(graph)
        make = partial(on_rows, model, method, peer, data)
        yield line(*named(method, graph, ", {} rows"), make, n, grows=n in (500, 1000, 300_000))
    for method, graph, options, n in [
        ("gibbs", few, {}, 1),
        ("gibbs", dense, {"n_steps": 5}, 200),
        ("gibbs", wide, {"n_steps": 10}, 100),
        ("gibbs", ("degree 16", 300_000), {"n_steps": 10}, 2),
        ("sample", few, {"n_steps": 100}, 1),
        ("sample", wide, {"n_steps": 50}, 100),
        ("log_partition", few, {"method": "ais", "n_steps": 100}, 16),
        ("log_partition", wide, {"method": "ais", "n_steps": 50}, 64),
        ("impute", ring, {}, 1),
        ("impute", ring, {}, 30),
        ("mixing", ring, {"n_steps": 200}, 8),
        ("transform", ring, {}, 1),
        ("transform", ring, {}, 30),
    ]:
        model, peer = sides(graph, 100 * (method == "transform"))
        if method == "transform":
            peer = lambda _: eager.Graph(*_among_last(*_graph(*ring), 100))  # noqa: E731
        make = partial(_sampling, model, peer, method, options)
        yield line(
            *named(method, graph, ", {}" + _options(options)),
            make,
            n,
            needs=SAMPLES,
            grows=n in (30, 200),
        )
    for method in ("to_ising", "coupling_strengths"):
        for graph in (dense, wide):
            yield line(*named(method, graph), partial(_plain, *sides(graph), method))


def _among_last(couplings: Any, fields: Any, colours: Any, n_sites: int) -> Any:
    return couplings[-n_sites:, -n_sites:], fields[-n_sites:], colours[:, : n_sites // 2]


def _mixture_fit(shape: tuple[int, int], data: str, n_rows: int) -> Any:
    model, rows = (
        bk.BernoulliMixture(shape[1], **ONCE | {"n_iter": 10}),
        table(n_rows, shape[0], data),
    )
    return partial(model.fit, rows), partial(eager.Mixture.fit, torch.tensor(rows), shape[1], 10)


def _mixture_sample(shape: tuple[int, int], n_samples: int) -> Any:
    model = _fitted("BernoulliMixture", shape)
    return partial(model.sample, n_samples), partial(eager.Mixture(model).sample, n_samples)


def _compare(n_rows: int) -> Any:
    models = [_fitted("DBM", SMALL), _fitted("BernoulliMixture", (70, 6))]
    peers, rows = (eager.DBM(models[0]), eager.Mixture(models[1])), table(n_rows, 70)

    def ranked() -> Any:
        import pandas as pd

        scores = np.array([peer.score_samples(rows) for peer in peers])
        gaps = scores - scores[scores.mean(1).argmax()]
        both = {"score": scores, "gap": gaps}.items()
        lines = {f"{name} {f.__name__}": f(x, 1) for name, x in both for f in (np.mean, np.std)}
        return pd.DataFrame(lines).sort_values("score mean")

    return partial(bk.compare, models, rows), ranked


def _mixture() -> Iterator[Line]:
    small, large = (70, 6), (600, 150)
    for shape, data, n in [(small, "grey", 20_000), (large, "bits", 10_000)]:
        make = partial(_mixture_fit, shape, data)
        yield line(
            "BernoulliMixture.fit", f"{_name(shape)}, {{}} {data}", make, n, grows=shape == small
        )
    for method, data, n in [
        ("predict", "bits", 300_000),
        ("predict_proba", "grey", 10_000),
        ("transform", "sparse", 20_000),
        ("score_samples", "bits", 10_000),
        ("score", "grey", 100_000),
        ("log_likelihood", "sparse", 20_000),
        ("impute", "half missing", 5000),
    ]:
        for shape, size in [
            (large if n > 20_000 else small, 1),
            (small if n > 20_000 else large, n),
        ]:
            make = partial(
                on_rows, partial(_fitted, "BernoulliMixture", shape), method, eager.Mixture, data
            )
            yield line(
                f"BernoulliMixture.{method}",
                f"{_name(shape)}, {{}} {data}",
                make,
                size,
                grows=1 < size <= 10_000,
            )
    for shape, n in [(small, 1), (large, 10_000)]:
        make = partial(_mixture_sample, shape)
        yield line(
            "BernoulliMixture.sample", f"{_name(shape)}, {{}}", make, n, needs=SAMPLES, grows=n > 1
        )
    make = partial(
        _plain, partial(_fitted, "BernoulliMixture", large), eager.Mixture, "log_partition"
    )
    yield line("BernoulliMixture.log_partition", _name(large), make)
    for n in (10, 5000):
        yield line("compare", "a DBM and a mixture, {} bits", _compare, n, grows=n > 10)


def _rated(n_ratings: int) -> Any:
    return ratings.generated(n_ratings, int(8 * n_ratings**0.5), int(4 * n_ratings**0.5))


@cache
def _recommender(n_ratings: int) -> tuple[Any, Ratings]:
    model = bk.RatingRBM(96, by="item", **ONCE).fit(*_rated(n_ratings))
    return model, Ratings(model)


def _rating_fit(n_ratings: int) -> Any:
    model = bk.RatingRBM(96, by="item", batch_size=100, **ONCE | {"n_iter": 3})
    return partial(model.fit, *(data := _rated(n_ratings))), partial(
        ratings.eager_fit, *data, 3, 100, 96
    )


def _on_ratings(method: str, n_ratings: int, n_asked: int) -> Any:
    pairs, stars = (part[np.arange(n_asked) % n_ratings] for part in _rated(n_ratings))
    given = {
        "recommend": [pairs[0, 0]],
        "top_features": [],
        "predict": [pairs],
        "predict_proba": [pairs],
        "recommend_from": [dict(zip(pairs[:50, 1].tolist(), stars, strict=False))],
    }.get(method, [pairs, stars])
    return (partial(getattr(side, method), *given) for side in _recommender(n_ratings))


def _ratings() -> Iterator[Line]:
    small, large = 5000, 500_000
    for n in (small, 100_000):
        yield line("RatingRBM.fit", "{} ratings, 3 epochs", _rating_fit, n, grows=n > small)
    for method in ("predict", "predict_proba", "score", "log_likelihood"):
        for n_ratings, n in [(small, 1), (large, 200_000)]:
            make = partial(_on_ratings, method, n_ratings)
            yield line(
                f"RatingRBM.{method}",
                "{} pairs",
                make,
                n,
                grows=n > 1 and method in ("predict", "score"),
            )
    for method in ("recommend", "recommend_from", "top_features"):
        for n in (small, large):
            make = partial(_on_ratings, method, n_asked=20)
            yield line(f"RatingRBM.{method}", "fitted on {} ratings", make, n)


def _similarity(function: Any, n_sequences: int) -> Any:
    generator = np.random.default_rng(0)
    founders = generator.integers(21, size=(n_sequences // 10, 90)).repeat(10, 0)
    changes = generator.integers(21, size=founders.shape)
    symbols = np.where(generator.random(founders.shape) < 0.1, changes, founders)

    def peer() -> Any:
        close = eager.relatives(torch.from_numpy(symbols))
        if function is bk.similarity_weights:
            return 1 / close.sum(1)
        return connected_components(sparse.csr_array(close.numpy()))

    return partial(function, symbols), peer


def _alignments() -> Iterator[Line]:
    """Every pair is compared, so ten times the pairs is their tenfold."""
    for function in (bk.similarity_weights, bk.similarity_groups):
        for n in (10_000, 9_000_000):
            make = partial(lambda f, n_pairs: _similarity(f, int(n_pairs**0.5)), function)
            yield line(function.__name__, "{} pairs of 90 sites", make, n, grows=n > 10_000)


def lines() -> Iterator[Line]:
    for part in (*map(_deep, DEEP), _general(), _mixture(), _ratings(), _alignments()):
        yield from part
