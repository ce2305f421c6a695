"""The sequence models and their stacks, beside the same algorithms in eager PyTorch."""

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from sklearn.base import clone

import boltzkit as bk
from benchmarks.board.eager_layers import WRBM, Causal
from benchmarks.board.eager_stacks import CausalStack, Stack
from benchmarks.board.line import SAMPLES, Line, Work
from benchmarks.eager import draw
from boltzkit.evaluation import lengths

_SWEEPS, _WINDOW, _LANES = 10, 12, 16
# The frames of a large case. A small one has `_SMALL`, and ten times that for training.
_FRAMES = {
    "fit": 4800, "fit_transform": 2400, "partial_fit": 2400, "transform": 19_200, "score": 24,
    "score_samples": 24, "log_likelihood": 24, "sample": 96, "denoise": 192, "impute": 96,
    "predict_next": 768, "residuals": 384, "score_frames": 24, "forecast": 48, "stream": 96,
}  # fmt: skip
_SMALL, _AHEAD = 12, 10
_FITS = "fit", "fit_transform", "partial_fit"
_SCORES = "score", "score_samples", "log_likelihood", "score_frames"
_CAUSAL_ONLY = "predict_next", "residuals", "score_frames", "forecast", "stream"
# These add nothing that grows to a method that has a line for ten times the input.
_WRAPPERS = "fit_transform", "partial_fit", "score_samples", "log_likelihood", "score_frames"


def _frames(kind: str, n_sequences: int, n_frames: int, width: int) -> Any:
    """Waves that travel across the columns, with noise."""
    generator = np.random.default_rng(0)
    phases = generator.uniform(0, 7, (n_sequences, 1, 1)) + np.arange(n_frames)[:, None] / 3
    waves = np.sin(phases + np.arange(width) / 2) + np.sin(0.37 * phases - np.arange(width) / 5)
    waves += 0.3 * generator.standard_normal(waves.shape)
    return {"binary": waves > 1, "grey": (waves - 0.5).clip(0, 1), "real": waves}[kind].astype("f4")


def _with_gaps(frames: Any, kind: str) -> Any:
    """Every sixth frame loses half of its values or, if they are real, all."""
    frames = frames.copy()
    frames[:, 5::6, :: 1 if kind == "real" else 2] = np.nan
    return frames


def _eager(model: Any, kind: str) -> Any:
    def layer(estimator: Any, arrays: dict[str, Any], is_grey: bool = False) -> Any:
        is_windowed = isinstance(estimator, bk.WRBM)
        return WRBM(arrays, estimator.stride) if is_windowed else Causal(arrays, is_grey)

    if not isinstance(model, bk.Stack | bk.RecursiveStack):
        return layer(model, model.parameters_, kind == "grey")
    is_recursive, arrays = isinstance(model, bk.RecursiveStack), dict[int, dict[str, Any]]()
    for name, array in model.parameters_.items():
        own, number = re.findall(r"(\D+)(\d*)", name)[0]
        arrays.setdefault(int(number or 1), {})[own] = array
    estimators = [*model.first, model.shared, model.shared] if is_recursive else model.layers
    layers = [layer(estimator, arrays[k]) for k, estimator in enumerate(estimators, 1)]
    return CausalStack(layers) if isinstance(layers[0], Causal) else Stack(layers, is_recursive)


@dataclass
class Case:
    """`length` is the longest that its sequences get. Without one, it is the small case."""

    model: Any
    kind: str
    width: int
    length: int = 0
    has_tenfold: bool = False

    @property
    def layers(self) -> list[Any]:
        """Those that are trained by themselves."""
        if isinstance(self.model, bk.RecursiveStack):
            return [*self.model.first, self.model.shared]
        return getattr(self.model, "layers", [self.model])

    @property
    def is_causal(self) -> bool:
        return not isinstance(self.layers[0], bk.WRBM)

    @cached_property
    def fitted(self) -> Any:
        options = {"n_gibbs_steps": _SWEEPS, "batch_size": _LANES, "window": _WINDOW}
        for layer in self.layers:
            layer.set_params(**options)
        self.model.set_params(n_iter=1, validation_fraction=0, random_state=0, **options)
        data = _frames(self.kind, 100, 48, self.width)
        return clone(self.model).set_params(n_iter=4).fit(data)

    @cached_property
    def peer(self) -> Any:
        return _eager(self.fitted, self.kind)

    def shape(self, method: str) -> tuple[int, int]:
        method = "transform" if method in _SCORES and isinstance(self.model, bk.WRBM) else method
        n_frames = _FRAMES[method] if self.length else _SMALL * (10 if method in _FITS else 1)
        length = min(self.length or n_frames, n_frames)
        return (1, n_frames) if method == "stream" else (n_frames // length, length)

    def data(self, method: str, times: int = 1) -> Any:
        n_sequences, length = self.shape(method)
        frames = _frames(self.kind, n_sequences, times * length, self.width)
        return _with_gaps(frames, self.kind) if method == "impute" else frames

    def ours(self, method: str, X: Any) -> Work:
        model = self.fitted
        if method in _FITS:
            own = copy.deepcopy(model) if method == "partial_fit" else clone(self.model)
            return partial(getattr(own, method), X)
        if method == "stream":
            return lambda: list(map(model.stream().step, X[0]))
        arguments = {"sample": X.shape[:2], "forecast": (X, _AHEAD)}.get(method, (X,))
        return partial(getattr(model, method), *arguments)

    def _training(self, method: str, X: Any) -> Work:
        """As many updates as ours makes, on as many frames."""
        before = self.fitted.n_updates_ if method == "partial_fit" else 0
        n_updates = self.ours("fit" if before == 0 else method, X)().n_updates_ - before  # type: ignore[attr-defined]
        peer, frames = _eager(self.fitted, self.kind), torch.from_numpy(X)
        greedy = [] if before or not isinstance(peer, Stack) else [*peer.layers[:1], peer.top]
        n_updates = max(1, n_updates // (1 + len(greedy)))
        n_lanes = min(_LANES, max(1, round(X.shape[0] * X.shape[1] / _WINDOW / n_updates)))

        torch.optim.Adam(peer.parameters())  # The first one takes seconds to import its parts.

        def train() -> Any:
            below = frames
            if self.kind == "real" and not before:
                peer.regress(frames)
            for layer in greedy:
                layer.fit(below, n_updates, n_lanes, _WINDOW, _SWEEPS)
                below = below if layer is peer.top else draw(layer.guess(below))
            peer.fit(frames, n_updates, n_lanes, _WINDOW, _SWEEPS)
            return peer.transform(frames) if method == "fit_transform" else None

        return train

    def theirs(self, method: str, X: Any) -> Work:
        if method in _FITS:
            return torch.no_grad()(self._training(method, X))
        frames, name = torch.from_numpy(X), re.sub("score_.*", "score", method)
        arguments = {"sample": X.shape[:2], "forecast": (frames, _AHEAD)}.get(method, (frames,))
        if not self.is_causal:  # Both sides keep a windowed log Z, whose value takes no time.
            top = getattr(self.peer, "top", self.peer)
            top.known_log_z = dict.fromkeys(range(100), torch.zeros(1))
        return torch.no_grad()(partial(getattr(self.peer, name), *arguments))

    def samples(self, method: str) -> bool:
        is_stack = len(self.layers) > 1
        if method == "denoise":
            return self.kind == "real"
        if method in _SCORES:  # A WRBM's log Z is known after the first call.
            return self.is_causal or is_stack
        return method != "transform" and (method != "impute" or self.is_causal or not is_stack)

    def line(self, method: str) -> Line:
        @cache
        def works() -> list[Work]:
            """Made in our warm-up, so that a line that is left out costs nothing."""
            X = self.data(method)
            longer = [self.ours(method, self.data(method, 10))] if has_tenfold else []
            for work in longer if method == "score" and not self.is_causal else ():
                work()  # Longer sequences need the log Z of other lengths, once.
            return [self.ours(method, X), self.theirs(method, X), *longer]

        has_tenfold = self.has_tenfold and method not in _WRAPPERS
        sizes = "-".join(str(layer.n_components) for layer in self.layers)
        layers = f"{type(self.layers[0]).__name__}s " * isinstance(self.model, bk.Stack)
        return Line(
            f"{type(self.model).__name__}.{method.replace('stream', 'stream().step')}",
            "{} x {:,} frames, ".format(*self.shape(method))
            + f"{self.width} {self.kind}, {layers}{sizes}",
            lambda: works()[0](),
            lambda: works()[1](),
            needs=SAMPLES if self.samples(method) else 1,
            tenfold=(lambda: works()[2]()) if has_tenfold else None,
        )


def _cases() -> list[Case]:
    def recursive(size: int) -> Any:
        return bk.RecursiveStack([bk.WRBM(size, stride=2)], bk.WRBM(size, stride=2))

    return [
        Case(bk.TRBM(24, order=2), "binary", 36),
        Case(bk.TRBM(120, order=3), "grey", 250, 24, has_tenfold=True),
        Case(bk.CRBM(20, order=2), "grey", 30),
        Case(bk.CRBM(90, order=3), "real", 40, 10**6, has_tenfold=True),
        Case(bk.RTRBM(30), "real", 18),
        Case(bk.RTRBM(150), "binary", 130, 600),
        Case(bk.RNNRBM(30), "binary", 25),
        Case(bk.RNNRBM(140, cell="lstm"), "binary", 90, 48, has_tenfold=True),
        Case(bk.WRBM(20), "binary", 28),
        Case(bk.WRBM(60, stride=2), "grey", 70, 96, has_tenfold=True),
        Case(bk.Stack([bk.TRBM(24, order=2), bk.TRBM(20, order=2)]), "binary", 30),
        Case(bk.Stack([bk.TRBM(80), bk.TRBM(60)]), "grey", 110, 24, has_tenfold=True),
        Case(bk.Stack([bk.WRBM(40, stride=2), bk.WRBM(30)]), "binary", 50, 48, has_tenfold=True),
        Case(recursive(18), "grey", 26),
        Case(recursive(36), "binary", 44, 96, has_tenfold=True),
    ]


def _first_score(case: Case) -> Line:
    """With log Z from one run of 1,000 steps on each side. By default, noise decides on more."""
    X = case.data("score")

    def ours() -> object:
        lengths._estimates.cache_clear()
        with mock.patch.object(lengths, "_TOLERANCE", np.inf):
            return case.fitted.score(X)

    def theirs() -> object:
        work = case.theirs("score", X)
        case.peer.known_log_z.clear()
        return work()

    label = f"{case.line('score').case}, first call"
    return Line("WRBM.score", label, ours, theirs, needs=SAMPLES)


def lines() -> Iterator[Line]:
    for case in _cases():
        for method in _FRAMES:
            if case.is_causal or method not in _CAUSAL_ONLY:
                yield case.line(method)
        if isinstance(case.model, bk.WRBM) and not case.length:
            yield _first_score(case)
