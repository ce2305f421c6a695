"""Training speed of categorical, Gaussian and count units."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import boltzkit as bk
from benchmarks import common, kinds
from benchmarks.eager import draw

BATCH = 100


def ours(X: Any, n_hidden: int, n_sweeps: int, **options: Any) -> Callable[[], object]:
    model = bk.RBM(
        n_hidden, n_iter=1, n_gibbs_steps=n_sweeps, validation_fraction=0, random_state=0, **options
    )
    return partial(model.fit, X)


@torch.no_grad()
def eager(
    batches: Any, width: int, n_hidden: int, n_sweeps: int, sample: Callable[..., Tensor]
) -> None:
    """Persistent CD with Adam. It is spared centring, noise scales and the offers to chains."""
    weights, b, c = parameters = [
        0.01 * torch.randn(width, n_hidden),
        *map(torch.zeros, (width, n_hidden)),
    ]
    optimiser, field = (
        torch.optim.Adam(parameters, 1e-3, fused=True, maximize=True),
        torch.zeros(BATCH, n_hidden),
    )
    shares = torch.tensor([1 / BATCH, -1 / BATCH]).repeat_interleave(BATCH)
    for data in batches():
        for _ in range(n_sweeps):
            visible = sample(torch.addmm(b, draw(field), weights.T), data)
            field = torch.addmm(c, visible, weights)
        both = torch.cat([data, visible])
        hidden = torch.cat([torch.addmm(c, data, weights), field]).sigmoid_() * shares[:, None]
        weights.grad, b.grad, c.grad = both.T @ hidden, shares @ both, hidden.sum(0)
        optimiser.step()


def gaussian(folder: Path) -> None:
    rows = kinds.cut_patches(np.load(folder / "cifar10_5k.npz")["train_x"], 100_000).reshape(
        -1, 192
    )

    def batches() -> Any:
        data = torch.from_numpy(rows)
        mean, spread = data.mean(0), data.std(0)
        whitening = torch.linalg.cholesky(((data - mean) / spread).T.cov()).inverse().T
        return (
            (data[k] - mean) / spread @ whitening for k in torch.randperm(len(data)).split(BATCH)
        )

    for n_sweeps in (1, 10):
        peer = partial(
            eager, batches, 192, 500, n_sweeps, lambda field, _: field + torch.randn_like(field)
        )
        common.compare(
            f"Gaussian 192 x 500, {n_sweeps} sweep(s)", ours(rows, 500, n_sweeps), peer, 3
        )


def _draw_words(field: Tensor, data: Tensor) -> Tensor:
    totals, edges = data.sum(1, keepdim=True), field.softmax(1).cumsum(1)
    words = torch.searchsorted(edges, torch.rand(len(data), int(totals.max())) * edges[:, -1:])
    is_drawn = (torch.arange(words.shape[1]) < totals).float()
    return torch.zeros_like(field).scatter_add_(1, words, is_drawn)


def counts(folder: Path) -> None:
    rows = kinds.documents(folder, "train")[:11_300].astype(np.float32)

    def batches() -> Any:
        order = np.random.default_rng(0).permutation(rows.shape[0]).reshape(-1, BATCH)
        return (torch.from_numpy(rows[chosen].toarray()) for chosen in order)

    for n_sweeps in (1, 3):
        peer = partial(eager, batches, 2000, 500, n_sweeps, _draw_words)
        common.compare(f"Counts 2,000 x 500, {n_sweeps} sweep(s)", ours(rows, 500, n_sweeps), peer)


def categorical(folder: Path) -> None:
    """Needs the `peers` extra."""
    from benchmarks.peers import potts_epoch

    rows = np.load(folder / "protein_ww.npz")["x"][:17_200]
    for n_sweeps in (1, 10):
        fit, peer = (
            ours(rows, 100, n_sweeps, visible="categorical"),
            potts_epoch(rows, 100, n_sweeps),
        )
        common.compare(f"WW domain, 100 hidden, {n_sweeps} sweep(s), against rbms", fit, peer)


if __name__ == "__main__":
    common.run({part.__name__: part for part in (gaussian, counts, categorical)}, __doc__)
