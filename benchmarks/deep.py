"""The deep models' quality: bounds on MNIST, completing images, and long-range structure."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import boltzkit as bk
from benchmarks.kinds import fitted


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
    complete_faces(bk.DBM((500, 200), visible="gaussian"), images[:300], images[300:])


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
    picture(first, "characters", shown | {"DBM, a draw": first.impute(gappy[:14], draw=True)})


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
