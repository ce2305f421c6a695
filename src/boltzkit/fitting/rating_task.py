"""Fitting an RBM to ratings."""

from typing import Any, final

import numpy as np
import torch
from numpy.typing import NDArray

from boltzkit.fitting.task import Split, Task
from boltzkit.learning.adam import Adam
from boltzkit.learning.contrast import Rule
from boltzkit.learning.ratings import HiddenRatings
from boltzkit.models import ratings
from boltzkit.models.parameters import Parameters
from boltzkit.models.ratings import RatingMachine
from boltzkit.storage.ratings import RatingRows


def _level_shares(data: RatingRows, n_levels: int) -> NDArray[np.float64]:
    counts = np.array([np.count_nonzero(data.levels == level) + 1 for level in range(n_levels)])
    return counts / counts.sum()


@final
class RatingTask(Task):
    def __init__(
        self, data: RatingRows, n_columns: int, values: NDArray[np.float64], n_hidden: int,
        device: torch.device, dtype: torch.dtype = torch.float32,
    ) -> None:  # fmt: skip
        specs = ratings.rating_specs(n_columns, len(values), n_hidden)
        self.parameters = Parameters(specs, device, dtype)
        self._shares = _level_shares(data, len(values))
        basis = torch.from_numpy(ratings.level_basis(values, self._shares)).to(device, dtype)
        self.machine = RatingMachine.of(self.parameters, basis)
        self._rating_cost = 1.5e-8 + 2e-10 * n_hidden
        self._n_rows, self._n_ratings = len(data), data.n_ratings

    def initialise(self, data: RatingRows, key: int) -> None:
        ratings.initialise(self.parameters, self._shares, key)

    def learner(self, data: RatingRows, batch_size: int, key: int) -> tuple[Rule, Adam]:
        return HiddenRatings(self.parameters, self.machine.basis), Adam(self.parameters)

    def update_cost(self, batch_size: int, n_sweeps: float) -> float:
        n_ratings = self._n_ratings * batch_size / self._n_rows
        return 1e-4 + self._rating_cost * n_ratings + 4e-10 * len(self.parameters.values)

    def least_score_cost(self, held_out: Any) -> float:
        return 3e-4 + self._rating_cost * (self._n_ratings / 2 + 10 * len(held_out))

    def score(self, split: Split, key: int, budget: float) -> dict[str, float]:
        values = self.machine.log_likelihoods(self.machine.features(split.train), split.held_out)
        return {"log_likelihood": float(values.mean()), "stderr": 0.0}
