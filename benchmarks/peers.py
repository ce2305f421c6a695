"""The same work in rbms and learnergy, which the `peers` extra installs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

# rbms 0.5 asks for TorchScript, which PyTorch no longer has, so its functions run as they are.
torch.jit.script = lambda function: function
from rbms.bernoulli_bernoulli.classes import BBRBM  # noqa: E402
from rbms.potts_bernoulli.classes import PBRBM  # noqa: E402
from rbms.training.pcd import fit_batch_pcd  # noqa: E402

Work = Callable[[], object]


class Rbms:
    """Persistent CD, with as many chains as a batch has rows."""

    def __init__(
        self, kind: Any, shape: tuple[int, ...], n_sweeps: int, rate: float = 0.01
    ) -> None:
        self.model = kind(
            0.01 * torch.randn(shape), torch.zeros(shape[:-1]), torch.zeros(shape[-1])
        )
        self._optimiser = torch.optim.SGD(self.model.parameters(), rate, maximize=True)
        self._chains, self._n_sweeps = self.model.init_chains(100), n_sweeps
        self.model.init_grad()

    @torch.no_grad()
    def learn(self, rows: torch.Tensor) -> None:
        for batch in rows.split(100):
            self._optimiser.zero_grad(set_to_none=False)
            given = (batch, torch.ones(100)), self._chains, self.model, self._n_sweeps, 1.0
            self._chains, _ = fit_batch_pcd(*given)
            self._optimiser.step()


def _rbms_epoch(kind: Any, shape: tuple[int, ...], rows: torch.Tensor, n_sweeps: int) -> None:
    Rbms(kind, shape, n_sweeps).learn(rows)


def potts_epoch(alignment: Any, n_hidden: int, n_sweeps: int) -> Work:
    shape = alignment.shape[1], int(alignment.max()) + 1, n_hidden
    return partial(_rbms_epoch, PBRBM, shape, torch.tensor(alignment).float(), n_sweeps)


def _rbms(rows: torch.Tensor, weights: torch.Tensor, *biases: torch.Tensor) -> tuple[Work, Work]:
    trained, fit = BBRBM(weights, *biases), partial(_rbms_epoch, BBRBM, weights.shape, rows, 1)
    return fit, lambda: trained.sample_state(trained.init_chains(128, start_v=rows[:128]), 100)


def _learnergy(
    rows: torch.Tensor, weights: torch.Tensor, *biases: torch.Tensor
) -> tuple[Work, Work]:
    from learnergy.models.bernoulli import RBM as LearnergyRBM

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
