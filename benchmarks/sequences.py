"""The sequence models' quality and speed. The peer is the same algorithm in eager PyTorch."""

import tracemalloc
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import boltzkit as bk
from benchmarks.common import compare, run, seconds
from benchmarks.eager import Eager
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
    model = bk.RNNRBM(300, max_time=180, random_state=0)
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


def speed(_: Path) -> None:
    videos = bouncing_balls(640, 80, random_state=0)
    print(f"4,000 standard videos: {seconds(lambda: bouncing_balls(4000, 100, 3, 30, 1.2)):.1f} s")
    for kind, order, window in [(bk.TRBM, 4, 8), (bk.RNNRBM, 0, 16)]:
        options = {
            "batch_size": 32,
            "window": window,
            "n_gibbs_steps": 10,
            "validation_fraction": 0,
        }
        peer, name = Eager(400, 200, order), kind.__name__
        their_fit = partial(peer.fit, torch.from_numpy(videos), 32, window, 10)
        compare(
            f"{name} training, 51,200 frames, CD-10",
            partial(kind(200, n_iter=1, **options).fit, videos),
            their_fit,
            3,
        )
        ours = kind(200, n_iter=5, random_state=0, **options).fit(videos)
        for n in (1, 16, 128):
            compare(
                f"{name} sampling, {n} x 100 frames, 50 sweeps",
                partial(ours.sample, n, 100),
                partial(peer.sample, n, 100, 50),
                3,
            )
        live, frames = ours.stream(), videos[:5].reshape(-1, 400)
        steps = [seconds(partial(live.step, frame)) for frame in frames]
        print(f"{name} stream().step, features and prediction: {np.median(steps) * 1e3:.2f} ms")


def growth(_: Path) -> None:
    """Time, and the peak of NumPy's memory beyond the data, at 100 and 10,000 frames."""
    train, video = bouncing_balls(20, size=10, random_state=0), bouncing_balls(1, 10_000, size=10)
    for model in (bk.TRBM(50), bk.RNNRBM(50), bk.WRBM(50, stride=Fraction(3, 2))):
        model.set_params(n_iter=2, random_state=0).fit(train)
        for name in ("fit", "transform", "score", "denoise", "sample"):
            line = f"{type(model).__name__:7}{name:10}"
            for n_frames in (100, 10_000):
                own = type(model)(**model.get_params()) if name == "fit" else model
                call = partial(
                    getattr(own, name),
                    *((1, n_frames) if name == "sample" else [video[:, :n_frames]]),
                )
                took = seconds(call)
                if name in ("fit", "transform"):
                    tracemalloc.start()
                    call()
                    line += f" {tracemalloc.get_traced_memory()[1] / 1e6:6.1f} MB"
                    tracemalloc.stop()
                line += f" {took:8.3f} s   "
            print(line, flush=True)


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (speed, growth, thesis_balls, hidden_links, standard_balls)
    }
    corpora = {"jsb_chorales": 150, "piano_midi": 300}
    run(parts | {name: partial(music, name, time) for name, time in corpora.items()}, __doc__)
