"""Chapter 7 of the thesis: six stacks on the bouncing balls, after each stage of training."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import Ridge

from boltzkit import CRBM, TRBM, WRBM, Stack, datasets, plotting
from boltzkit.storage.atomic import replacing

_SIZES = 200, 400, 200
MODELS: dict[str, list[Any]] = {
    "trbm": [TRBM(size) for size in _SIZES],
    "crbm": [CRBM(size) for size in _SIZES],
    "hidden-links": [TRBM(size, connections=("hh",)) for size in _SIZES],
    "wrbm": [WRBM(size) for size in _SIZES],
    "multigrid": [WRBM(size, stride=2) for size in _SIZES],
    "mixed": [WRBM(200, stride=2), WRBM(400, stride=2), TRBM(200)],
}
_HEADER = (
    "| Model | Stage | Seconds | Nats a frame | Denoising error | Next-frame error "
    "| Places, R² | Velocities, R² |\n|---|---|---|---|---|---|---|---|"
)
_PICTURED_FRAMES = slice(20, 60, 3)


def _error(guess: Any, truth: Any) -> str:
    return f"{np.square(guess - truth).sum(-1).mean():.2f}"


@dataclass(frozen=True)
class Sizes:
    """How many videos there are for each purpose."""

    train: int = 1000
    scored: int = 5
    tested: int = 20
    probed: int = 200


class Tests:
    """Videos that no model has seen, and the measures on them."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._probed, motion = datasets.bouncing_balls(
            sizes.probed, random_state=1, return_motion=True
        )
        # The balls look alike, so a probe reads the left one and the right one.
        self._motion = np.take_along_axis(motion, motion[..., 1:2].argsort(2), 2)
        self.videos = datasets.bouncing_balls(sizes.tested, random_state=2)
        self.noisy = datasets.add_ball_noise(self.videos, random_state=2)

    def _probe(self, features: Any) -> list[str]:
        """Ridge regression on three quarters of the videos, scored on the rest."""
        n_frames = self._motion.shape[1]
        stride = round(n_frames / features.shape[1])
        motion, cut = self._motion[:, stride - 1 :: stride], 3 * len(features) // 4
        rows = features[:, : motion.shape[1]].reshape(-1, features.shape[2])
        scores, cut = [], cut * motion.shape[1]
        for part in (motion[..., :2], motion[..., 2:]):
            truth = part.reshape(len(rows), -1)
            scores.append(Ridge().fit(rows[:cut], truth[:cut]).score(rows[cut:], truth[cut:]))
        return [f"{score:.2f}" for score in scores]

    def of_pixels(self) -> Iterator[list[str]]:
        errors = _error(self.noisy, self.videos), _error(self.videos[:, :-1], self.videos[:, 1:])
        yield ["pixels", "one frame", "", "", *errors, *self._probe(self._probed)]
        before = np.concatenate([self._probed[:, :1], self._probed[:, :-1]], 1)
        pairs = np.concatenate([before, self._probed], 2)
        yield ["pixels", "two frames", "", "", "", "", *self._probe(pairs)]

    def of_model(self, model: Any, is_causal: bool) -> list[str]:
        score = model.log_likelihood(self.videos[: self._sizes.scored])
        denoised = model.denoise(self.noisy, layer=-1)
        ahead = (
            _error(model.predict_next(self.videos)[:, 1:], self.videos[:, 1:]) if is_causal else ""
        )
        probes = self._probe(model.transform(self._probed))
        nats = f"{score.value:.1f} ± {score.stderr:.1f}"
        return [nats, _error(denoised, self.videos), ahead, *probes]


def _first_layer(stack: Any) -> Any:
    """Until it is fine-tuned, a stack's first layer is a model of its own."""
    layer = clone(stack.layers[0])
    arrays = {name: stack.parameters_[name] for name in stack._model.models[0].specs()}
    layer._adopt(stack._coding, stack._key, arrays)
    return layer


def _draw_denoising(stack: Any, tests: Tests, path: Path) -> None:
    """The thesis's figure 7.1."""
    rows = {"clean": tests.videos[:1], "noisy": tests.noisy[:1]}
    rows |= {f"layer {k}": stack.denoise(rows["noisy"], layer=k) for k in (1, 2, 3)}
    rows |= {f"layer 1, {n} rounds": stack.denoise(rows["noisy"], n_rounds=n) for n in (2, 3)}
    strips = {name: video[0, _PICTURED_FRAMES] for name, video in rows.items()}
    plotting.save(plotting.strips(stack, strips), path)


def _stages(stack: Any, train: Any) -> Iterator[tuple[str, Any, str]]:
    """Each stage's name and model, and the seconds of training up to its end."""
    seconds = 0.0
    for fine_tune in (None, "contrastive-wake-sleep")[not stack.pretrain :]:
        start = time.perf_counter()
        stack.set_params(fine_tune=fine_tune).fit(train)
        seconds += time.perf_counter() - start
        if fine_tune is None:
            yield "one layer", _first_layer(stack), ""
        yield "fine-tuned" if fine_tune else "three layers", stack, f"{seconds:.0f}"


def rerun(
    folder: Path, names: list[str], max_time: float | None, sizes: Sizes, **options: Any
) -> None:
    """Greedy training and fine-tuning each get half of `max_time`. `options` go to the stacks."""
    tests, lines = Tests(sizes), list[str]()
    train = datasets.bouncing_balls(sizes.train, random_state=0)

    def report(line: str) -> None:
        print(line, flush=True)
        lines.append(line)
        with replacing(folder / "table.md") as file:
            file.write("\n".join([*lines, ""]).encode())

    report(_HEADER)
    for cells in tests.of_pixels():
        report(f"| {' | '.join(cells)} |")
    for name in names:
        stack = Stack(MODELS[name], warm_start=True, random_state=0, **options)
        stack.set_params(max_time=max_time and max_time / (1 + stack.pretrain))
        is_causal, samples = not any(isinstance(layer, WRBM) for layer in MODELS[name]), []
        for stage, model, seconds in _stages(stack, train):
            report(f"| {' | '.join([name, stage, seconds, *tests.of_model(model, is_causal)])} |")
            samples += list(model.sample(3, 100))
        plotting.save_gif(stack, samples, folder / f"{name}.gif", n_columns=3)
        _draw_denoising(stack, tests, folder / f"{name}-denoising.png")
