"""RatingRBM: test error on MovieLens, and memory and speed on generated ratings."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import boltzkit as bk
from benchmarks.common import compare, run, seconds

Array = NDArray[Any]


def movielens(folder: Path, size: str) -> tuple[Array, Array, Array, Array]:
    with np.load(folder / f"movielens{size}.npz") as file:
        pairs, stars = np.column_stack([file["user"], file["item"]]), file["rating"]
        is_test = file["is_test"] if size == "1m" else file["fold"] == 1
    return pairs[~is_test], stars[~is_test], pairs[is_test], stars[is_test]


def bias_model(pairs: Array, stars: Array, asked: Array) -> Array:
    """The mean, plus a shrunken offset for the user and one for the item."""
    size = max(pairs.max(), asked.max()) + 1
    offsets = np.zeros((2, size))
    for side in (1, 0) * 10:
        left = stars - stars.mean() - offsets[1 - side, pairs[:, 1 - side]]
        counts = np.bincount(pairs[:, side], minlength=size)
        offsets[side] = np.bincount(pairs[:, side], left, size) / (counts + 5)
    return (stars.mean() + offsets[0, asked[:, 0]] + offsets[1, asked[:, 1]]).clip(1, 5)


def rmse(predicted: Array, stars: Array) -> str:
    squares = (predicted - stars) ** 2
    value = squares.mean() ** 0.5
    return f"RMSE {value:.4f} +/- {squares.std() / len(squares) ** 0.5 / (2 * value):.4f}"


def compile_kernels() -> None:
    bk.RatingRBM(n_iter=1).fit(*generated(100_000, 1000, 1000))


def quality(size: str, folder: Path) -> None:
    pairs, stars, asked, answers = movielens(folder, size)
    print(f"MovieLens {size}, biases only  {rmse(bias_model(pairs, stars, asked), answers)}")
    compile_kernels()
    for by in ("auto", "user"):
        model = bk.RatingRBM(by=by, random_state=0)
        took = seconds(partial(model.fit, pairs, stars))
        print(
            f"MovieLens {size}, by {model.by_}      {rmse(model.predict(asked), answers)}, "
            f"{model.score(asked, answers):.4f} nats in {took:.1f} s, {model.n_updates_:,} updates",
            flush=True,
        )


def generated(n_ratings: int, n_users: int, n_items: int) -> tuple[Array, Array]:
    """Ratings of rank 4 plus noise, with some users and items far busier than others."""
    generator = np.random.default_rng(0)
    tastes, traits = (generator.normal(size=(n, 4)) for n in (n_users, n_items))
    pairs, stars = np.empty((n_ratings, 2), np.int64), np.empty(n_ratings)
    for first in range(0, n_ratings, 100_000):
        block = pairs[first : first + 100_000]
        block[:] = generator.random(block.shape) ** 1.5 * (n_users, n_items)
        liking = (tastes[block[:, 0]] * traits[block[:, 1]]).sum(1)
        noisy = 3.5 + 0.4 * liking + 0.7 * generator.normal(size=len(block))
        stars[first : first + 100_000] = noisy.round().clip(1, 5)
    return pairs, stars


def _fit_ten_million(n_users: int, n_items: int) -> str:
    compile_kernels()
    pairs, stars = generated(10_100_000, n_users, n_items)
    # Long enough to pass the point, every 30 seconds, at which a fit copies out its model.
    model = bk.RatingRBM(max_time=40, random_state=0)
    took = seconds(lambda: model.fit(pairs[:10_000_000], stars[:10_000_000]))
    error = rmse(model.predict(pairs[10_000_000:]), stars[10_000_000:])
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return (
        f"Ten million ratings, {n_users:,} x {n_items:,}, by {model.by_}: peak {peak / 1e9:.2f} GB,"
        f" {model.n_updates_:,} updates in {took:.1f} s, {error} (the mean: {stars.std():.4f})"
    )


def memory(_: Path) -> None:
    """Each fit has a process of its own, whose peak includes the libraries and the input."""
    for shape in [(70_000, 10_000), (480_000, 17_770)]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(_fit_ten_million, *shape).result(), flush=True)


def eager_fit(pairs: Array, stars: Array, n_epochs: int, batch_size: int, n_hidden: int) -> None:
    """The same model, rule and optimiser by item, with a dense block for each batch.

    At MovieLens's density, matrix products are faster in PyTorch than gathering weights.
    """
    order = np.argsort(pairs[:, 1], kind="stable")
    users, levels = torch.from_numpy(pairs[order, 0]).long(), torch.tensor(stars[order] - 1).long()
    counts, n_users = torch.from_numpy(np.bincount(pairs[:, 1])), int(users.max()) + 1
    starts, centred = counts.cumsum(0) - counts, torch.linspace(-2, 1.5, 5)
    basis = torch.stack([torch.full((5,), 2.0), centred, (centred**2 - 1) / 2], 1)
    weights, shared = 0.01 * torch.randn(3, n_users, n_hidden), torch.zeros(n_hidden, 2)
    visible_bias, hidden_bias = torch.zeros(n_users, 5), torch.zeros(n_hidden)
    leaves = [leaf.requires_grad_() for leaf in (weights, shared, visible_bias, hidden_bias)]
    optimiser = torch.optim.Adam(leaves, 3e-3, (0.5, 0.999), weight_decay=1e-4, fused=True)
    for _ in range(n_epochs):
        for batch in torch.randperm(len(counts)).split(batch_size):
            sizes = counts[batch]
            rows = torch.repeat_interleave(sizes)
            at = torch.arange(len(rows)) + (starts[batch] - sizes.cumsum(0) + sizes)[rows]
            is_shown = torch.rand(len(at)) < 0.6
            block, shown, hidden = torch.zeros(len(batch), 3, n_users), at[is_shown], at[~is_shown]
            block[rows[is_shown], :, users[shown]] = basis[levels[shown]]
            n_copies = (1 + torch.bincount(rows[is_shown], minlength=len(batch)) / 9).sqrt()
            means = (
                block.flatten(1) @ weights.flatten(0, 1) / n_copies[:, None] + hidden_bias
            ).tanh()
            down = (means @ weights[1:].flatten(0, 1).T).unflatten(1, (2, n_users))
            terms = down[rows[~is_shown], :, users[hidden]] + (means @ shared)[rows[~is_shown]]
            logits = visible_bias.index_select(0, users[hidden]) + terms @ basis[:, 1:].T
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits, levels[hidden]).backward()
            optimiser.step()


def speed(folder: Path) -> None:
    pairs, stars, _, _ = movielens(folder, "1m")
    model = bk.RatingRBM(128, by="item", n_iter=3, batch_size=250, validation_fraction=0)
    peer = partial(eager_fit, pairs, stars, 3, 250, 128)
    compare(
        "MovieLens 1M, 3 epochs, against eager PyTorch", lambda: model.fit(pairs, stars), peer, 3
    )


if __name__ == "__main__":
    parts = {f"movielens{size}": partial(quality, size) for size in ("100k", "1m")}
    run({**parts, "memory": memory, "speed": speed}, __doc__)
