"""CUDA against the same algorithms in eager PyTorch on the same device."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import boltzkit as bk
from benchmarks.board.eager_layers import Causal
from benchmarks.common import compare, flat, run, seconds
from benchmarks.eager import draw


def _waited(work: Callable[[], object]) -> Callable[[], None]:
    def call() -> None:
        work()
        torch.cuda.synchronize()

    return call


def _eager_sweeps(visible: Tensor, weights: Tensor, b: Tensor, c: Tensor, n_sweeps: int) -> Tensor:
    for _ in range(n_sweeps):
        visible = draw(torch.addmm(b, draw(torch.addmm(c, visible, weights)), weights.T))
    return visible


def _eager_fit(rows: Any, batch_size: int, n_sweeps: int, n_epochs: int) -> None:
    """Persistent CD with fused Adam. It leaves out centring, which would slow it."""
    data = torch.from_numpy(rows).cuda()
    shapes = (data.shape[1], 500), (data.shape[1],), (500,)
    weights, b, c = parameters = [0.01 * torch.randn(shape, device="cuda") for shape in shapes]
    optimiser, chains = torch.optim.Adam(parameters, 1e-3, fused=True), data[:batch_size].float()
    for _ in range(n_epochs):
        for chosen in torch.randperm(len(data), device="cuda").split(batch_size):
            chains = _eager_sweeps(chains, weights, b, c, n_sweeps)
            visible = torch.cat([chains, data[chosen].float()])
            hidden = torch.sigmoid(torch.addmm(c, visible, weights))
            hidden[batch_size:] *= -1
            weights.grad, c.grad = visible.T @ hidden, hidden.sum(0)
            b.grad = visible[:batch_size].sum(0) - visible[batch_size:].sum(0)
            optimiser.step()


def sweeps(folder: Path) -> None:
    rows = flat(folder, "mnist_binarized", "train")
    model = bk.RBM(500, n_iter=10, random_state=0, device="cuda").fit(rows)
    arrays = model.components_.T, model.intercept_visible_, model.intercept_hidden_
    tensors = [torch.tensor(array).cuda() for array in arrays]

    def eager(n_chains: int, n_sweeps: int) -> None:
        _eager_sweeps(torch.from_numpy(rows[:n_chains]).cuda().float(), *tensors, n_sweeps).cpu()

    for n_chains, n_sweeps in (128, 100), (128, 1000), (1024, 1000), (8192, 1000):
        ours = partial(model.gibbs, rows[:n_chains], n_sweeps)
        name = f"gibbs, {n_chains} chains, {n_sweeps} sweeps"
        compare(name, ours, partial(eager, n_chains, n_sweeps), 3)
    ais = partial(model.log_partition, "ais", n_steps=5000)
    compare("AIS, 128 chains, 5000 steps, against sweeps", ais, partial(eager, 128, 5000), 1)


def updates(folder: Path) -> None:
    rows = flat(folder, "mnist_binarized", "train")
    for batch_size, n_sweeps, n_epochs in (100, 1, 10), (100, 10, 4), (1000, 10, 40):
        options = {"batch_size": batch_size, "n_gibbs_steps": n_sweeps, "n_iter": n_epochs}
        ours = partial(bk.RBM(500, validation_fraction=0, device="cuda", **options).fit, rows)
        peer = _waited(partial(_eager_fit, rows, batch_size, n_sweeps, n_epochs))
        compare(f"fit, batch {batch_size}, {n_sweeps} sweep(s), {n_epochs} epochs", ours, peer, 1)


def sequences(_: Path) -> None:
    videos = bk.datasets.bouncing_balls(1000, n_frames=100, random_state=0)
    for name, model in ("TRBM", bk.TRBM(200, order=4)), ("RNN-RBM", bk.RNNRBM(200)):
        options = {"batch_size": 32, "window": 20, "n_gibbs_steps": 10, "n_iter": 2}
        model.set_params(validation_fraction=0, device="cuda", **options)
        arrays, data = model.fit(videos).parameters_, torch.from_numpy(videos).float().cuda()
        with torch.device("cuda"):
            eager = Causal(arrays)
        peer = _waited(partial(eager.fit, data, model.n_updates_, 32, 20, 10))
        compare(f"{name}, 2 epochs", partial(model.fit, videos), peer, 1)


def mnist(folder: Path) -> None:
    train, test = (flat(folder, "mnist_binarized", *s) for s in (("train", "valid"), ("test",)))
    bk.RBM(500, n_iter=1, device="cuda").fit(train)  # Compile, and start CUDA's libraries.
    for max_time in 3, 10:
        model = bk.RBM(500, max_time=max_time, random_state=0, device="cuda")
        took, found = seconds(partial(model.fit, train)), model.log_likelihood(test)
        back = -model.free_energy(test).mean() - model.log_partition("reverse-ais", X=test).value
        print(
            f"{took:.1f} s, {model.n_updates_:,} updates: {found.value:.2f} +/- "
            f"{found.stderr:.2f}, by reverse AIS {back:.2f}"
        )


if __name__ == "__main__":
    run({part.__name__: part for part in (sweeps, updates, sequences, mnist)}, __doc__)
