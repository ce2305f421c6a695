"""The same work in rbms and learnergy, which the `peers` extra installs."""

from collections.abc import Callable
from typing import Any

import torch
from learnergy.models.bernoulli import RBM as LearnergyRBM
from rbms.bernoulli_bernoulli.classes import BBRBM
from rbms.training.pcd import fit_batch_pcd

Work = Callable[[], object]


def _rbms(rows: torch.Tensor, weights: torch.Tensor, *biases: torch.Tensor) -> tuple[Work, Work]:
    trained = BBRBM(weights, *biases)

    @torch.no_grad()
    def fit() -> None:
        model = BBRBM(0.01 * torch.randn_like(weights), *map(torch.zeros_like, biases))
        optimiser = torch.optim.SGD(model.parameters(), 0.01, maximize=True)
        chains = model.init_chains(100)
        model.init_grad()
        for batch in rows.split(100):
            optimiser.zero_grad(set_to_none=False)
            chains, _ = fit_batch_pcd((batch, torch.ones(100)), chains, model, 1, 1.0)
            optimiser.step()

    return fit, lambda: trained.sample_state(trained.init_chains(128, start_v=rows[:128]), 100)


def _learnergy(
    rows: torch.Tensor, weights: torch.Tensor, *biases: torch.Tensor
) -> tuple[Work, Work]:
    trained = LearnergyRBM(*weights.shape, steps=100)
    trained.W.data, trained.a.data, trained.b.data = weights, *biases
    data = torch.utils.data.TensorDataset(rows, torch.zeros(len(rows)))
    gibbs = torch.no_grad()(lambda: trained.gibbs_sampling(rows[:128]))
    return lambda: LearnergyRBM(*weights.shape).fit(data, batch_size=100, epochs=1), gibbs


def calls(rows: Any, model: Any) -> dict[str, tuple[Work, Work]]:
    """For each peer: one epoch in batches of 100, and 100 sweeps of 128 chains on `model`."""
    arrays = rows, model.components_.T, model.intercept_visible_, model.intercept_hidden_
    tensors = [torch.tensor(array) for array in arrays]
    return {"rbms": _rbms(*tensors), "learnergy": _learnergy(*tensors)}
