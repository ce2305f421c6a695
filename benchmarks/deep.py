"""The deep models' quality: bounds on MNIST, completing images, and long-range structure."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import boltzkit as bk
from benchmarks import common
from benchmarks.board.rows import DEEP, ONCE
from benchmarks.kinds import fitted


def mnist(model: Any, folder: Path) -> None:
    rows = common.flat(folder, "mnist_binarized", "train", "valid")
    test = np.random.default_rng(0).permutation(common.flat(folder, "mnist_binarized", "test"))
    print(f"MNIST: {fitted(model, rows).log_likelihood(test)}", flush=True)
    loose, tight = (model.log_likelihood(test[:500], tight=flag).value for flag in (False, True))
    print(f"  the tight bound, on 500 rows, is higher by {tight - loose:.2f}", flush=True)
    back = model.log_partition("reverse-ais", X=test, n_steps=10_000)
    print(
        f"  reverse AIS minus forward {back.value - model._log_z().value:.2f} +/- {back.stderr:.2f}"
    )


def dbn(folder: Path) -> None:
    mnist(bk.DBN((500, 2000), max_time=420), folder)


def dbm(folder: Path) -> None:
    mnist(bk.DBM((500, 1000), max_time=1200), folder)


def speed(folder: Path) -> None:
    rows = common.flat(folder, "mnist_binarized", "train")[:20_000].astype(np.float32)
    for n_sweeps in (5, 10):
        ours = bk.DBM((500, 1000), n_gibbs_steps=n_sweeps, **ONCE)
        peer = partial(DEEP["DBM"].fit, torch.tensor(rows), (500, 1000), n_sweeps)
        common.compare(f"DBM 784-500-1000, {n_sweeps} sweeps", partial(ours.fit, rows), peer, 3)


def hide_halves(images: NDArray[Any], seed: int = 0) -> NDArray[np.bool_]:
    """For each image a mask of its top, bottom, left or right half, at random."""
    top = np.zeros(images.shape[1:], bool)
    top[: len(top) // 2] = True
    return np.stack([top, ~top, top.T, ~top.T])[
        np.random.default_rng(seed).integers(4, size=len(images))
    ]


def completion_errors(
    test: NDArray[Any], hidden: NDArray[np.bool_], guesses: dict[str, NDArray[Any]]
) -> None:
    """Differences are from the first guess, with their standard errors over the images."""
    errors = {
        name: np.square((guess - test) * hidden).sum((1, 2)) for name, guess in guesses.items()
    }
    for name, own in errors.items():
        gaps = own - next(iter(errors.values()))
        print(
            f"  {name:18} squared error {own.mean():.2f}, "
            f"{gaps.mean():+.2f} +/- {gaps.std() / len(gaps) ** 0.5:.2f}",
            flush=True,
        )


def picture(model: Any, name: str, rows: dict[str, NDArray[Any]]) -> None:
    path = Path(tempfile.gettempdir()) / f"{name}.png"
    bk.plotting.save(bk.plotting.strips(model, {k: v[:14] for k, v in rows.items()}), path)
    print(f"  picture: {path}")


def complete_faces(model: Any, train: NDArray[Any], test: NDArray[Any]) -> None:
    hidden = hide_halves(test)
    ours = fitted(model, train).impute(np.where(hidden, np.nan, test))
    pairs = zip(test, hidden, strict=True)
    nearest = [np.square((train - face) * ~mask).sum((1, 2)).argmin() for face, mask in pairs]
    guesses = {"DBM": ours, "mean face": np.where(hidden, train.mean(0), test)}
    guesses["nearest neighbour"] = np.where(hidden, train[nearest], test)
    completion_errors(test, hidden, guesses)
    picture(model, "faces", {k: v[::7] for k, v in ({"whole": test} | guesses).items()})


def faces(folder: Path) -> None:
    """The first 30 people are for training, and the other 10 are new."""
    images = np.load(folder / "olivetti_faces.npz")["x"] / 242
    complete_faces(
        bk.DBM((200, 100), visible="gaussian", batch_size=20, max_time=90),
        images[:300],
        images[300:],
    )


def complete_characters(models: dict[str, Any], train: NDArray[Any], test: NDArray[Any]) -> None:
    """Pixels are drawn as bits: once for each test image, and four times for a training one."""
    images = np.tile(train, (4, 1, 1)), test
    train, test = (
        np.random.default_rng(0).integers(255, size=x.shape, dtype=np.uint8) < x for x in images
    )
    hidden = hide_halves(test)
    gappy = np.where(hidden, np.nan, test)
    guesses = {name: fitted(model, train).impute(gappy) for name, model in models.items()}
    completion_errors(test, hidden, guesses | {"mean": np.where(hidden, train.mean(0), test)})
    first = next(iter(models.values()))
    shown = {"whole": test, "given": np.where(hidden, 0.5, test), **guesses}
    picture(first, "characters", shown | {"a draw": first.impute(gappy[:14], draw=True)})


def characters(folder: Path) -> None:
    models = {"DBM": bk.DBM((500, 1000), max_time=240), "RBM": bk.RBM(1138, max_time=240)}
    with np.load(folder / "omniglot28.npz") as file:
        complete_characters(models, file["train_x"], file["test_x"][:1000])


def repeating(n_sequences: int, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Runs of 8 frames of one of 8 patterns of 32 bits, 5% flipped. The second half repeats."""
    patterns = np.random.default_rng(0).random((8, 32)) < 0.5
    generator = np.random.default_rng(seed)
    chosen = np.tile(generator.integers(8, size=(n_sequences, 4)).repeat(8, 1), 2)
    return patterns[chosen] ^ (generator.random((n_sequences, 64, 32)) < 0.05), patterns


def repeats(model: Any, patterns: NDArray[Any]) -> str:
    samples = model.sample(200, 64)
    distances = (samples[:, :, None] != patterns).sum(3)
    nearest = distances.argmin(2)
    return (
        f"{np.mean(nearest[:, 32:] == nearest[:, :32]):.1%} of frames repeat after 32, "
        f"{np.mean(nearest[:, 16:] == nearest[:, :-16]):.1%} after 16; "
        f"{len(np.unique(nearest[:, 4:32:8], axis=0))} of 200 samples distinct; "
        f"{distances.min(2).mean() / 32:.1%} of bits flipped"
    )


def long_range(_: Path) -> None:
    train, patterns = repeating(2000, seed=1)
    # The top has 4,096 modes to weigh, so it needs many sweeps and weights small enough to mix.
    top = {"order": 7, "lateral_order": 0, "weight_decay": 0.002, "n_gibbs_steps": 30}
    low = {"lateral_order": 0, "solver": "cd", "n_iter": 3, "n_gibbs_steps": 3}
    models = [
        bk.Stack([bk.WRBM(32, stride=s, **low)] * 3 + [bk.WRBM(64, stride=s, **top)])
        for s in (2, 1)
    ]
    first = bk.WRBM(64, order=1, stride=2, **low)
    shared = bk.WRBM(64, stride=2, **top).set_params(weight_decay=0.0006)
    models.append(bk.RecursiveStack([first], shared))
    for model in models:
        model.set_params(max_time=120, validation_fraction=0)
        print(f"  {repeats(fitted(model, train), patterns)}", flush=True)


if __name__ == "__main__":
    parts = speed, dbn, dbm, characters, faces, long_range
    common.run({part.__name__: part for part in parts}, __doc__)
