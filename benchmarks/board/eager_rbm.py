"""A fitted RBM's methods in plain eager PyTorch, from arrays to arrays.

Like ours, they refuse input that is not finite. They are spared the search for clusters.
"""

from collections.abc import Callable
from typing import Any

import torch
from sklearn.utils import check_array
from torch import Tensor
from torch.nn.functional import softplus

from benchmarks.eager import draw


def _tensor(rows: Any) -> Tensor:
    return torch.from_numpy(check_array(rows, dtype="float32"))


class Eager:
    def __init__(self, model: Any) -> None:
        arrays = model.components_.T, model.intercept_visible_, model.intercept_hidden_
        self.w, self.b, self.c = (torch.tensor(array) for array in arrays)

    def inverse_transform(self, hidden: Any) -> Any:
        return torch.addmm(self.b, _tensor(hidden), self.w.T).sigmoid_().numpy()

    def energy(self, visible: Any, hidden: Any) -> Any:
        v, h = _tensor(visible), _tensor(hidden)
        return -((torch.addmm(self.c, v, self.w) * h).sum(1) + v @ self.b).numpy()

    def _anneal(self, n_chains: int, n_steps: int) -> tuple[Tensor, Tensor]:
        """From the model of the visible biases alone."""
        v, log_weights = draw(self.b.expand(n_chains, -1)), torch.zeros(n_chains)
        for step in range(n_steps):
            old, new, field = step / n_steps, (step + 1) / n_steps, torch.addmm(self.c, v, self.w)
            log_weights += (softplus(field * new) - softplus(field * old)).sum(1)
            v = draw(torch.addmm(self.b, draw(field * new), self.w.T, alpha=new))
        return v, log_weights

    def _sweep(self, v: Tensor) -> Tensor:
        """The visible fields after a draw of the hidden units."""
        return torch.addmm(self.b, draw(torch.addmm(self.c, v, self.w)), self.w.T)

    def log_partition(self, _: str, n_steps: int, n_chains: int) -> float:
        return float(self._anneal(n_chains, n_steps)[1].logsumexp(0))

    def exact_log_partition(self) -> float:
        parts, places = [], torch.arange(len(self.c))
        for numbers in torch.arange(2 ** len(self.c)).split(4096):
            h = ((numbers[:, None] >> places) & 1).float()
            parts.append(softplus(torch.addmm(self.b, h, self.w.T)).sum(1) + h @ self.c)
        return float(torch.cat(parts).logsumexp(0))

    def sample(self, n_samples: int, n_steps: int) -> Any:
        """Anneal at least 64 chains, resample them, and mix."""
        v, log_weights = self._anneal(max(n_samples, 64), n_steps)
        v = v[torch.multinomial(log_weights.softmax(0), n_samples, replacement=True)]
        for _ in range(n_steps // 4):
            v = draw(self._sweep(v))
        return v.numpy()

    def impute(self, rows: Any) -> Any:
        """Eight chains a row settle for 200 sweeps, and are averaged over 100."""
        data = torch.from_numpy(rows).repeat(8, 1)
        known, v, total = ~data.isnan(), data.nan_to_num(), torch.zeros_like(data)
        for step in range(300):
            field = self._sweep(v)
            v = data.where(known, draw(field))
            total += field.sigmoid() if step >= 200 else 0
        return data.where(known, total / 100).unflatten(0, (8, -1)).mean(0).numpy()

    def mixing(self, _: str, n_chains: int, n_steps: int) -> float:
        """The autocorrelation time of the number of units that are on."""
        v, trace = self._anneal(n_chains, n_steps // 2)[0], []
        for _ in range(n_steps):
            trace.append((v := draw(self._sweep(v))).sum(1))
        series = torch.stack(trace) - torch.stack(trace).mean()
        power = torch.fft.rfft(series, 2 * n_steps, 0).abs().square().mean(1)
        covariances = torch.fft.irfft(power)[: n_steps // 10]
        return float(2 * covariances.sum() / covariances[0] - 1)

    def top_features(self) -> Any:
        return self.w.T.topk(10).indices.numpy()

    def to_ising(self) -> Any:
        couplings = torch.zeros(2 * [sum(self.w.shape)], dtype=torch.float64)
        n = len(self.b)
        couplings[:n, n:], couplings[n:, :n] = self.w / 4, self.w.T / 4
        return couplings.numpy(), (torch.cat([self.b, self.c]) / 2 + couplings.sum(1)).numpy()

    def mutation_effects(self, row: Any) -> Any:
        v = _tensor(row[None])[0]
        field, signs = self.c + v @ self.w, 1 - 2 * v
        mutants = softplus(torch.addcmul(field, signs[:, None], self.w)).sum(1)
        return (signs * self.b + mutants - softplus(field).sum()).numpy()

    def perplexity(self, counts: Any) -> float:
        counts = check_array(counts, accept_sparse=True)
        totals = torch.from_numpy(counts.sum(1))
        fields = torch.from_numpy(counts @ self.w.numpy()) + self.c
        total = softplus(fields).sum() + (counts @ self.b.numpy()).sum()
        return float((-total / totals.sum()).exp())


def checked(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A private method of scikit-learn's, behind the check that its public ones make."""
    return lambda rows: method(check_array(rows, accept_sparse="csr"))
