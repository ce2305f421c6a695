"""The sequence models' quality and speed. The peer is the same algorithm in eager PyTorch."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.base import clone

import boltzkit as bk
from benchmarks.board.eager_layers import Causal
from benchmarks.common import compare, run, seconds
from boltzkit.datasets import add_ball_noise, bouncing_balls


def error(guess: Any, truth: Any) -> float:
    return float(np.square(guess - truth).sum(-1).mean())


def balls(name: str, model: Any, **kind: Any) -> None:
    train, test = (
        bouncing_balls(n, random_state=seed, **kind) for n, seed in [(4000, 0), (200, 2)]
    )
    took, noisy = seconds(lambda: model.fit(train)), add_ball_noise(test, random_state=2)
    ink = model.sample(50, 100).sum(-1) / test.sum(-1).mean()
    print(f"{name}, trained for {took:.0f} s")
    if hasattr(model, "predict_next"):
        ours, copy = (
            error(model.predict_next(test)[:, 1:], test[:, 1:]),
            error(test[:, :-1], test[:, 1:]),
        )
        print(f"  next-frame error {ours:.2f} (copying the last frame: {copy:.2f})")
    print(f"  noise left by denoise {error(model.denoise(noisy), test) / error(noisy, test):.1%}")
    print(
        f"  sampled frames within 10% of the data's mean ink {(abs(ink - 1) < 0.1).mean():.1%}",
        flush=True,
    )


def thesis_balls(_: Path) -> None:
    balls("thesis balls, TRBM(200, order=4)", bk.TRBM(200, order=4, max_time=120, random_state=0))


def hidden_links(_: Path) -> None:
    model = bk.TRBM(200, order=4, connections=("hh",), max_time=120, random_state=0)
    balls("thesis balls, hidden-to-hidden links alone", model)


def standard_balls(_: Path) -> None:
    model = bk.RNNRBM(300, max_time=480, random_state=0)
    balls("standard balls, RNNRBM(300)", model, n_balls=3, size=30, radius=1.2)


def music(name: str, max_time: float, folder: Path) -> None:
    (train, lengths), (valid, valid_lengths), (test, test_lengths) = (
        bk.io.read_sequences(f"{folder / name}.npz:{split}") for split in ("train", "valid", "test")
    )
    model = bk.RNNRBM(250, augment=bk.augment.Transpose(), max_time=max_time, random_state=0)
    took = seconds(
        lambda: model.fit(train, lengths=lengths, X_valid=valid, valid_lengths=valid_lengths)
    )
    results: list[Any] = []
    scoring = seconds(lambda: results.append(model.log_likelihood(test, lengths=test_lengths)))
    print(
        f"{name}, RNNRBM(250), trained for {took:.0f} s: {results[0].value:.3f} +/- "
        f"{results[0].stderr:.3f} a frame; {results[0].n:,} frames scored in {scoring:.0f} s",
        flush=True,
    )


@torch.no_grad()
def speed(_: Path) -> None:
    """At the thesis's size. `benchmarks.board` has the other methods and shapes."""
    videos = bouncing_balls(320, 80, random_state=0)
    print(f"4,000 standard videos: {seconds(lambda: bouncing_balls(4000, 100, 3, 30, 1.2)):.1f} s")
    for model, window in (bk.TRBM(200, order=4), 8), (bk.RNNRBM(200, dropout=0), 16):
        model.set_params(batch_size=32, window=window, n_gibbs_steps=10, validation_fraction=0)
        ours, name = (
            clone(model).set_params(n_iter=4, random_state=0).fit(videos),
            type(model).__name__,
        )
        learner, peer = Causal(ours.parameters_), Causal(ours.parameters_, is_grey=True)
        compare(
            f"{name} training, 25,600 frames, CD-10",
            partial(model.set_params(n_iter=1).fit, videos),
            partial(learner.fit, torch.from_numpy(videos), ours.n_updates_ // 4, 32, window, 10),
            3,
        )
        for n, n_frames in (1, 100), (16, 100), (128, 20):
            both = partial(ours.sample, n, n_frames), partial(peer.sample, n, n_frames)
            compare(f"{name} sampling, {n} x {n_frames} frames, 50 sweeps", *both, 3)
        live, frames = ours.stream(), videos[:5].reshape(-1, 400)
        steps = [seconds(partial(live.step, frame)) for frame in frames]
        print(f"{name} stream().step, features and prediction: {np.median(steps) * 1e3:.2f} ms")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, thesis_balls, hidden_links, standard_balls)}
    corpora = {"jsb_chorales": 150, "piano_midi": 300}
    run(parts | {name: partial(music, name, time) for name, time in corpora.items()}, __doc__)
