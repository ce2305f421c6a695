"""Models in plain eager PyTorch: the baseline where no maintained library has them."""

from typing import Any

import torch
from torch import Tensor


def draw(field: Tensor) -> Tensor:
    # Faster than torch.bernoulli, on which the comparison would be unfair.
    return torch.rand_like(field).lt_(torch.sigmoid(field))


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
