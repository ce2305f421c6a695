"""A fitted `RatingRBM` by item, in eager PyTorch. Ids are looked up with pandas."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor


class Ratings:
    def __init__(self, model: Any) -> None:
        own = {name: torch.tensor(array) for name, array in model._learned.items()}
        self.features, self.basis = own["features"], own["basis"][1:]
        self.weights = own["weights"][:, 1:] + own["weights"][-1, 1:]
        self.bias = own["visible_bias"] + own["visible_bias"][-1]
        self.users, self.items = pd.Index(model.users_), pd.Index(model.items_)
        self.levels = torch.tensor(model.levels_).float()
        self.rated = (
            torch.tensor(model._rated_items).long().split(np.diff(model._rated_starts).tolist())
        )

    def _logits(self, pairs: Any) -> Tensor:
        users, items = (
            torch.from_numpy(ids.get_indexer(column)).split(4096)
            for ids, column in zip((self.users, self.items), pairs.T, strict=True)
        )
        terms = (
            self.bias[u].addmm_((self.weights[u] * self.features[i, None]).sum(2), self.basis)
            for u, i in zip(users, items, strict=True)
        )
        return torch.cat(list(terms))

    def predict_proba(self, pairs: Any) -> Tensor:
        return self._logits(pairs).softmax(1)

    def predict(self, pairs: Any) -> Tensor:
        return self.predict_proba(pairs) @ self.levels

    def score(self, pairs: Any, stars: Any) -> Tensor:
        levels = torch.searchsorted(self.levels, torch.tensor(stars).float())
        return -torch.nn.functional.cross_entropy(self._logits(pairs), levels)

    log_likelihood = score

    def _best(self, weights: Tensor, bias: Tensor, rated: Tensor) -> Any:
        expected = (self.features[:-1] @ weights.T @ self.basis + bias).softmax(1) @ self.levels
        return self.items[expected.index_fill_(0, rated, -torch.inf).topk(10).indices.numpy()]

    def recommend(self, user: Any) -> Any:
        code = self.users.get_loc(user)
        return self._best(self.weights[code], self.bias[code], self.rated[code])

    def recommend_from(self, ratings: dict[Any, float]) -> Any:
        """The user's likeliest weights and biases under the prior, by L-BFGS."""
        rated = torch.from_numpy(self.items.get_indexer(list(ratings)))
        levels = torch.searchsorted(self.levels, torch.tensor(list(ratings.values())).float())
        own = [torch.zeros_like(part[0], requires_grad=True) for part in (self.weights, self.bias)]
        optimiser = torch.optim.LBFGS(own, line_search_fn="strong_wolfe")

        def moved() -> tuple[Tensor, Tensor]:
            return self.weights[-1] + own[0] / 10, self.bias[-1] + own[1] / 3

        def loss() -> Tensor:
            optimiser.zero_grad()
            weights, bias = moved()
            logits = self.features[rated] @ weights.T @ self.basis + bias
            value = torch.nn.functional.cross_entropy(logits, levels, reduction="sum")
            (value := value + sum(part.square().sum() for part in own) / 2).backward()
            return value

        optimiser.step(loss)
        with torch.no_grad():
            return self._best(*moved(), rated)

    def top_features(self) -> Any:
        return self.items.to_numpy()[self.features[:-1].T.topk(10).indices.numpy()]
