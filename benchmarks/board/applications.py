"""The unrolled networks, beside scikit-learn's MLP of the same shape where it can do the work."""

import warnings
from collections.abc import Iterator
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import accuracy_score, r2_score
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier, MLPRegressor

import boltzkit as bk
from benchmarks.board import eager_networks as eager
from benchmarks.board.line import EAGER, SKLEARN, Line
from benchmarks.board.row_cases import labels, line, on_rows, table

SMALL, LARGE = (70, 48, 20), (600, 350, 90)
ONCE = {"n_iter": 1, "validation_fraction": 0, "random_state": 0, "batch_size": 128}
ALIKE = {"activation": "logistic", "max_iter": 1, "batch_size": 128}
_N_FITTED = 700


def _unfitted(kind: str, shape: tuple[int, ...], **options: Any) -> Any:
    if kind == "SemanticHashing":
        return bk.SemanticHashing(shape[-1], n_components=shape[1:-1], **ONCE | options)
    return getattr(bk, kind)(shape[1:], **ONCE | options)


@cache
def _fitted(kind: str, shape: tuple[int, ...]) -> Any:
    return _unfitted(kind, shape).fit(table(_N_FITTED, shape[0], "grey"), labels(_N_FITTED))


def _quietly(model: Any, *data: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return model.fit(*data)


def _regressor(*widths: int) -> Any:
    """Its last layer is linear, which spares it a sigmoid where ours has one."""
    rows, targets = (table(128, width, "grey") for width in (widths[0], widths[-1]))
    return _quietly(MLPRegressor(hidden_layer_sizes=widths[1:-1], **ALIKE), rows, targets).predict


def _peer(model: Any) -> Any:
    if isinstance(model, bk.DBMClassifier | bk.OneShotClassifier):
        peer = eager.Network(model)
        peer.score = lambda rows, y: accuracy_score(y, peer.predict(rows))  # type: ignore[attr-defined]
        return peer
    widths, code = model._model.widths, model._model.code
    peer = SimpleNamespace(transform=(encode := _regressor(*widths[: code + 1])))
    rows, y = table(_N_FITTED, widths[0], "grey"), labels(_N_FITTED)
    if isinstance(model, bk.DBNClassifier):
        mlp = _quietly(MLPClassifier(widths[1:-1], **ALIKE), rows, y)
        peer.predict, peer.predict_proba, peer.score = mlp.predict, mlp.predict_proba, mlp.score
    elif isinstance(model, bk.DeepKernelRegressor):
        process = GaussianProcessRegressor(RBF(), alpha=0.1, optimizer=None).fit(encode(rows), y)
        peer.predict = lambda rows, **options: process.predict(encode(rows), **options)
        peer.score = lambda rows, y: r2_score(y, peer.predict(rows))
    elif isinstance(model, bk.SemanticHashing):
        peer.transform = lambda rows: encode(rows) > 0
    return peer


def _with_labels(model: Any, method: str, data: str, n_rows: int) -> Any:
    return (partial(w, labels(n_rows)) for w in on_rows(model, method, _peer, data, n_rows))


def _fit(kind: str, shape: tuple[int, ...], data: str, n_rows: int) -> Any:
    model, rows = (
        _unfitted(kind, shape, dropout=0.1, input_dropout=0.1),
        table(n_rows, shape[0], data),
    )
    is_code, is_pushed = (
        kind in ("DeepAutoencoder", "SemanticHashing"),
        kind in ("DBNClassifier", "DBMClassifier", "DeepNCA"),
    )
    if kind == "DeepKernelRegressor":
        model.set_params(n_inducing=100)
    both = torch.tensor(rows), torch.tensor(rows if is_code else labels(n_rows))
    peer = partial(
        eager.fit,
        _fitted(kind, shape)._model,
        eager.LOSSES[kind],
        *both,
        is_pushed,
        eager.FINISHES.get(kind),
    )
    return partial(model.fit, rows, labels(n_rows)), peer


def _plain_fit(shape: tuple[int, ...], data: str, n_rows: int) -> Any:
    plain = dict.fromkeys(["pretrain_iter", "dropout", "input_dropout", "adversarial"], 0)
    given = table(n_rows, shape[0], data), labels(n_rows)
    ours, peer = _unfitted("DBNClassifier", shape, **plain), MLPClassifier(shape[1:], **ALIKE)
    return partial(ours.fit, *given), partial(_quietly, peer, *given)


def _decode(shape: tuple[int, ...], n_rows: int) -> Any:
    codes, model = table(n_rows, shape[-1], "grey"), _fitted("DeepAutoencoder", shape)
    return partial(model.inverse_transform, codes), partial(_regressor(*shape[::-1]), codes)


def _search(method: str, n_queries: int, n_indexed: int) -> Any:
    """The peer is given an index of the same bits. To add rows, it must build its index again."""
    model = _unfitted("SemanticHashing", SMALL).fit(table(_N_FITTED, SMALL[0], "grey"))
    rows = np.random.default_rng(0).random((n_indexed + n_queries, SMALL[0]), np.float32)
    bits, queries = model.add(rows[n_queries:]).transform(rows[n_queries:]) > 0, rows[:n_queries]
    encode = _peer(model).transform
    index = NearestNeighbors(metric="hamming", algorithm="brute", radius=2.5 / SMALL[-1]).fit(bits)
    asked = model.transform(queries) > 0

    options = {"sort_results": True} if method == "radius_neighbors" else {}

    def peer() -> Any:
        found = encode(queries)
        return (
            index.fit(np.vstack([bits, found]))
            if method == "add"
            else getattr(index, method)(asked, **options)
        )

    return partial(getattr(model, method), queries), peer


def _case(shape: tuple[int, ...], data: str) -> str:
    return f"{'-'.join(map(str, shape))}, {{}} {data}"


def _answers() -> Iterator[Line]:
    classifying = "predict", "predict_proba", "score", "transform"
    larges = [
        (LARGE, "grey", 5000),
        (SMALL, "bits", 100_000),
        (LARGE, "sparse", 10_000),
        (LARGE, "bits", 10_000),
    ]
    for kind, methods in [
        ("DBNClassifier", classifying),
        ("DBMClassifier", classifying),
        ("OneShotClassifier", classifying),
        ("DeepKernelRegressor", ("predict", "score", "transform")),
        ("DeepAutoencoder", ("transform",)),
        ("DeepNCA", ("transform",)),
        ("SemanticHashing", ("transform",)),
    ]:
        against = EAGER if kind in ("DBMClassifier", "OneShotClassifier") else SKLEARN
        for k, method in enumerate(methods):
            few = (SMALL, LARGE)[k % 2], "grey", 1 + (method == "score")
            for shape, data, n in (few, larges[k]):
                n = min(n, 5000) if kind == "DeepKernelRegressor" else n
                model = partial(_fitted, kind, shape)
                make = partial(on_rows, model, method, _peer, data)
                make = partial(_with_labels, model, method, data) if method == "score" else make
                grows = method == "predict" and n > 2
                yield line(f"{kind}.{method}", _case(shape, data), make, n, against, grows=grows)
    for shape, n in [(SMALL, 1), (LARGE, 3000)]:
        model = partial(_fitted, "DeepKernelRegressor", shape)
        make = partial(on_rows, model, "predict", _peer, "grey", return_std=True)
        yield line(
            "DeepKernelRegressor.predict", _case(shape, "grey, return_std"), make, n, SKLEARN
        )
        make = partial(_decode, shape)
        yield line(
            "DeepAutoencoder.inverse_transform",
            _case(shape, "codes"),
            make,
            n,
            SKLEARN,
            grows=n > 1,
        )
        make = partial(_with_labels, partial(_fitted, "OneShotClassifier", shape), "adapt", "grey")
        yield line("OneShotClassifier.adapt", _case(shape, "grey"), make, max(n, 7), grows=n > 1)


def lines() -> Iterator[Line]:
    for kind in eager.LOSSES:
        for shape, data, n in [(SMALL, "bits", 3000), (LARGE, "grey", 3000)]:
            make = partial(_fit, kind, shape, data)
            yield line(f"{kind}.fit", _case(shape, data), make, n, grows=shape == SMALL)
    for shape, data, n in [(SMALL, "grey", 20_000), (LARGE, "grey", 5000), (LARGE, "sparse", 5000)]:
        make = partial(_plain_fit, shape, data)
        yield line("DBNClassifier.fit", _case(shape, f"{data}, as a plain MLP"), make, n, SKLEARN)
    yield from _answers()
    for method in ("kneighbors", "radius_neighbors", "add"):
        for n_queries, n_indexed in [(1, 1000), (200, 20_000)]:
            case, make = f"{n_queries} rows, {{}} indexed", partial(_search, method, n_queries)
            yield line(
                f"SemanticHashing.{method}", case, make, n_indexed, SKLEARN, grows=n_queries > 1
            )
