"""Models in plain eager PyTorch: the baseline where no maintained library has them."""

from typing import Any

import torch
from torch import Tensor, nn


def draw(field: Tensor) -> Tensor:
    # Faster than torch.bernoulli, on which the comparison would be unfair.
    return torch.rand_like(field).lt_(torch.sigmoid(field))


class Eager(nn.Module):
    """A TRBM of this `order` with all three kinds of link or, with order 0, a GRU RNN-RBM."""

    def __init__(self, n_visible: int, n_hidden: int, order: int) -> None:
        super().__init__()
        self.sizes, self.order = [n_visible, n_hidden], order
        self.weights = nn.Parameter(0.01 * torch.randn(n_visible, n_hidden))
        self.read = nn.Linear(order * n_visible or n_hidden, n_visible + n_hidden)
        self.memory: Any = (
            nn.Linear(order * n_hidden, n_hidden, bias=False)
            if order
            else nn.GRU(n_visible, n_hidden, batch_first=True)
        )

    def gibbs(self, hidden: Tensor, b: Tensor, c: Tensor, n_sweeps: int) -> tuple[Tensor, Tensor]:
        """The last visible state and its mean, starting from a hidden field."""
        for _ in range(n_sweeps):
            field = torch.addmm(b, draw(hidden), self.weights.T)
            visible = draw(field)
            hidden = torch.addmm(c, visible, self.weights)
        return visible, torch.sigmoid(field)

    def biases(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        if not self.order:
            states = nn.functional.pad(self.memory(frames[:, :-1])[0], (0, 0, 1, 0))
            b, c = self.read(states).split(self.sizes, 2)
            return b.flatten(0, 1), c.flatten(0, 1)
        padded = nn.functional.pad(frames[:, :-1], (0, 0, self.order, 0)).flatten(1)
        b, c = self.read(padded.unfold(1, self.order * self.sizes[0], self.sizes[0])).split(
            self.sizes, 2
        )
        past, biases = frames.new_zeros(len(frames), self.order * self.sizes[1]), []
        for given, drive in zip(c.unbind(1), (frames @ self.weights).unbind(1), strict=True):
            biases.append(given + self.memory(past))
            past = torch.cat([past[:, self.sizes[1] :], torch.sigmoid(biases[-1] + drive)], 1)
        return b.flatten(0, 1), torch.stack(biases, 1).flatten(0, 1)

    def fit(self, videos: Tensor, n_lanes: int, window: int, n_sweeps: int) -> None:
        """One epoch of CD-k."""
        optimiser = torch.optim.Adam(self.parameters(), 1e-3, fused=True)
        windows = videos.reshape(-1, window, videos.shape[2])
        for chosen in torch.randperm(len(windows)).split(n_lanes):
            b, c = self.biases(windows[chosen])
            data = windows[chosen].flatten(0, 1)
            field = torch.addmm(c, data, self.weights)
            with torch.no_grad():
                model, _ = self.gibbs(field, b, c, n_sweeps)
            softplus = nn.functional.softplus
            gain = ((data - model) * b).sum() + softplus(field).sum()
            gain = gain - softplus(torch.addmm(c, model, self.weights)).sum()
            optimiser.zero_grad()
            (-gain / len(data)).backward()
            optimiser.step()


class EagerDBM:
    """Two hidden layers: a recognition pass, a round of mean field, and persistent chains.

    It is spared centring.
    """

    def __init__(self, arrays: dict[str, Any], visible: Any) -> None:
        names = [name for name in arrays if "base" not in name]
        self.own = {name: torch.tensor(arrays[name]) for name in names}
        self.optimiser = torch.optim.Adam(self.own.values(), 1e-4, fused=True, maximize=True)
        self.v = torch.tensor(visible)
        self.h2 = torch.zeros(len(visible), arrays["weights2"].shape[1])

    def fit(self, rows: Tensor, n_sweeps: int) -> None:
        own = self.own
        w1, w2, b0, b1, b2 = (
            own[name]
            for name in ("weights", "weights2", "visible_bias", "hidden_bias", "hidden_bias2")
        )
        for v in rows.split(len(self.v)):
            g1 = torch.addmm(own["recognition_bias"], v, own["recognition"]).sigmoid_()
            g2 = torch.addmm(own["recognition_bias2"], g1, own["recognition2"]).sigmoid_()
            h1 = torch.addmm(b1, v, w1).addmm_(g2, w2.T).sigmoid_()
            h2 = torch.addmm(b2, h1, w2).sigmoid_()
            for _ in range(n_sweeps):
                field = torch.addmm(b1, self.v, w1).addmm_(self.h2, w2.T)
                drawn = draw(field)
                self.v, self.h2 = (
                    draw(torch.addmm(b0, drawn, w1.T)),
                    draw(torch.addmm(b2, drawn, w2)),
                )
            m1 = torch.sigmoid(field)
            slopes = {
                "weights": v.T @ h1 - self.v.T @ m1,
                "weights2": h1.T @ h2 - m1.T @ self.h2,
                "recognition": v.T @ (h1 - g1),
                "recognition2": g1.T @ (h2 - g2),
                "visible_bias": (v - self.v).sum(0, keepdim=True),
                "hidden_bias": (h1 - m1).sum(0, keepdim=True),
                "hidden_bias2": (h2 - self.h2).sum(0, keepdim=True),
                "recognition_bias": (h1 - g1).sum(0, keepdim=True),
                "recognition_bias2": (h2 - g2).sum(0, keepdim=True),
            }
            for name, slope in slopes.items():
                own[name].grad = slope
            self.optimiser.step()
