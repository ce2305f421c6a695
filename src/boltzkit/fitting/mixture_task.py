"""Fitting a mixture of independent bits."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import final

import numpy as np
import torch
from torch import Tensor

from boltzkit.fitting.task import Split, Task
from boltzkit.kernels.tensors import softplus_sums
from boltzkit.learning.mixture import ExpectationMaximisation
from boltzkit.models.mixture import log_joints
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import HIDDEN_BIAS, WEIGHTS, Restricted
from boltzkit.storage import ranks
from boltzkit.storage.rows import Rows

_OWN_SHARE, _SCORED_ROWS = 0.25, 500


@dataclass(frozen=True)
class Passes:
    """Training data whose every batch is all of it, with the number of rows that it stands for."""

    rows: Rows
    n_all: float

    @classmethod
    def over(cls, rows: Rows) -> Passes:
        return cls(rows, ranks.team().total(rows.n_effective))

    def dealt(self, rank: int, size: int) -> Passes:
        return Passes(self.rows.dealt(rank, size), self.n_all)

    def __len__(self) -> int:
        return len(self.rows)

    def fingerprint(self) -> str:
        return self.rows.fingerprint()

    def batches(self, batch_size: int, key: int, start: int) -> Iterator[tuple[Rows, float]]:
        return itertools.repeat((self.rows, self.n_all))


@final
class MixtureTask(Task):
    def __init__(self, model: Restricted, device: torch.device) -> None:
        self._model, self.parameters = model, Parameters(model.specs(), device)

    def _average(self, rows: Rows) -> Tensor:
        mean = torch.from_numpy(rows.mean).to(self.parameters.values)
        mean = self._model.visible.smooth(mean, rows.n_effective)
        ranks.team().average(mean)
        return mean

    def initialise(self, data: Passes, key: int) -> None:
        """Each component leans from the average toward a row of its own."""
        rows, size, generator = data.rows, self._model.n_hidden, np.random.default_rng(key)
        own = rows.take(np.resize(generator.permutation(len(rows))[:size], size))
        own = np.where(np.isnan(own), rows.mean, own)
        # Equal rows would make components that never part.
        own += 0.1 * (generator.random(own.shape) - own)
        average = self._average(rows).expand(size, -1)
        weights = torch.logit(average.lerp(torch.from_numpy(own).to(average), _OWN_SHARE))
        self.parameters[WEIGHTS].copy_(weights.T)
        self.parameters[HIDDEN_BIAS].copy_(-softplus_sums(weights) - np.log(size))

    def learner(
        self, data: Passes, batch_size: int, key: int
    ) -> tuple[ExpectationMaximisation, ExpectationMaximisation]:
        both = ExpectationMaximisation(self.parameters, self._average(data.rows))
        return both, both

    def update_cost(self, batch_size: int, n_sweeps: float) -> float:
        return 3e-4 + batch_size * (3e-11 * len(self.parameters.values) + 1e-7)

    def least_score_cost(self, held_out: Rows) -> float:
        return self.update_cost(len(held_out) + _SCORED_ROWS, 0) / 2

    def _mean(self, rows: Rows) -> float:
        blocks = (torch.from_numpy(b).to(self.parameters.values) for _, b in rows.blocks())
        logs = [log_joints(self.parameters.named(), b, rows.has_gaps).logsumexp(1) for b in blocks]
        return float(np.average(torch.cat(logs).cpu().numpy(), weights=rows.weights))

    def score(self, split: Split, key: int, budget: float) -> dict[str, float]:
        on_training = self._mean(split.train.rows.spread(_SCORED_ROWS))
        value = self._mean(split.held_out)
        return {"log_likelihood": value, "stderr": 0.0, "train_log_likelihood": on_training}
