"""The models of rows in eager PyTorch. They check input with `check_array`, and are given log Z."""

import itertools
from collections.abc import Callable
from functools import partial, wraps
from typing import Any
from unittest import mock

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import softplus

from benchmarks.board.line import Work
from benchmarks.eager import EagerDBM, draw
from boltzkit.inference.compiled import CompiledChains
from boltzkit.inference.graphs import GraphChains


def by_blocks(method: Callable[..., Tensor], size: int = 2048) -> Callable[..., Any]:
    """From and to NumPy, in blocks that stay in the cache."""

    @wraps(method)
    @torch.no_grad()
    def mapped(self: Any, rows: Any, **options: Any) -> Any:
        rows = check_array(rows, "csr", ensure_all_finite="allow-nan")
        blocks = (rows[first : first + size] for first in range(0, rows.shape[0], size))
        blocks = (block.toarray() if sparse.issparse(block) else block for block in blocks)
        return torch.cat([method(self, torch.from_numpy(b), **options) for b in blocks]).numpy()

    return mapped


def same_sweeps(ours: Work, sweeps: Callable[[int, Any], object]) -> tuple[Work, Work]:
    """`ours`, and the sweeps alone that it makes: as many chains, through the same temperatures."""
    runs = []

    def noting(run: Any) -> Any:
        def noted(chains: Any, key: int, betas: Any, *more: Any, **options: Any) -> Any:
            runs.append((len(chains.states[0]), np.atleast_2d(betas)[0].tolist()))
            return run(chains, key, betas, *more, **options)

        return noted

    with (
        mock.patch.object(CompiledChains, "run", noting(CompiledChains.run)),
        mock.patch.object(GraphChains, "run", noting(GraphChains.run)),
    ):
        ours()
    return ours, lambda: [sweeps(*run) for run in runs]


def _log_chance(bits: Tensor, field: Tensor) -> Tensor:
    return -cross_entropy(field, bits, reduction="none").sum(1)


def _step(optimiser: torch.optim.Optimizer, *slopes: Tensor) -> None:
    for own, slope in zip(optimiser.param_groups[0]["params"], slopes, strict=True):
        own.grad = slope
    optimiser.step()


def _adam(*own: Tensor) -> torch.optim.Adam:
    return torch.optim.Adam(own, 1e-3, fused=True, maximize=True)


_adam(torch.zeros(1)).step()  # The first use imports for about a second.


def _contrast(v: Tensor, chains: Tensor, level: list[Tensor], n_sweeps: int) -> list[Tensor]:
    """The gradient of an RBM's weights and biases. `chains` are advanced in place."""
    w, b, c = level
    h, field = torch.addmm(c, v, w).sigmoid_(), torch.addmm(c, chains, w)
    for _ in range(n_sweeps):
        field = torch.addmm(c, chains.copy_(draw(torch.addmm(b, draw(field), w.T))), w)
    m = field.sigmoid_()
    return [(v.T @ h).addmm_(chains.T, m, alpha=-1), v.sum(0) - chains.sum(0), h.sum(0) - m.sum(0)]


def greedy(rows: Tensor, sizes: tuple[int, ...], n_sweeps: int) -> list[list[Tensor]]:
    """An epoch of PCD for each level, in batches of 100."""
    levels: list[list[Tensor]] = []
    for size in sizes:
        if levels:
            rows = draw(torch.addmm(levels[-1][2], rows, levels[-1][0]))
        width, chains = rows.shape[1], rows[:100].clone()
        levels.append([0.01 * torch.randn(width, size), torch.zeros(width), torch.zeros(size)])
        optimiser = _adam(*levels[-1])
        for batch in torch.randperm(len(rows)).split(100):
            _step(optimiser, *_contrast(rows[batch], chains, levels[-1], n_sweeps))
    return levels


class Density:
    log_z = 0.0

    def score_samples(self, rows: Any) -> Any:
        return self.log_weights(rows) - self.log_z  # type: ignore[attr-defined]

    def score(self, rows: Any) -> float:
        return float(self.score_samples(rows).mean())

    def log_likelihood(self, rows: Any, **options: Any) -> tuple[float, float]:
        values = self.log_weights(rows, **options) - self.log_z  # type: ignore[attr-defined]
        return values.mean(), values.std() / len(values) ** 0.5


class _Learned:
    def __init__(self, model: Any) -> None:
        self.own = {name: torch.tensor(array) for name, array in model.parameters_.items()}

    def get(self, names: str) -> list[Tensor]:
        return [self.own[name] for name in names.split()]


class DBM(_Learned, Density):
    def _posterior(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """The first layer's field and the second's means, once each row's stand still."""
        w1, w2, b1, b2 = self.get("weights weights2 hidden_bias hidden_bias2")
        r1, r2, c1, c2 = self.get("recognition recognition2 recognition_bias recognition_bias2")
        drive = torch.addmm(b1, v, w1)
        h2 = torch.addmm(c2, torch.addmm(c1, v, r1).sigmoid_(), r2).sigmoid_()
        rows, own, own_drive = torch.arange(len(v)), h2, drive
        for number in range(1, 31):
            h1, before = torch.addmm(own_drive, own, w2.T).sigmoid_(), own
            own = torch.addmm(b2, h1, w2).sigmoid_()
            if number % 3 == 0:
                h2[rows], is_moving = own, (own - before).abs().amax(1) > 1e-4
                if not is_moving.any():
                    break
                rows, own, own_drive = rows[is_moving], own[is_moving], own_drive[is_moving]
        return drive, h2

    @by_blocks
    def transform(self, v: Tensor) -> Tensor:
        return self._posterior(v)[1]

    @by_blocks
    def log_weights(self, v: Tensor) -> Tensor:
        (drive, h2), (w2, b0, b2) = (
            self._posterior(v),
            self.get("weights2 visible_bias hidden_bias2"),
        )
        entropy = (torch.special.entr(h2) + torch.special.entr(1 - h2)).sum(1)
        return softplus(drive.addmm_(h2, w2.T)).sum(1) + v @ b0[0] + h2 @ b2[0] + entropy

    def sweeps(self, n_chains: int, betas: list[float]) -> Tensor:
        w1, w2, b0, b1, b2 = self.get("weights weights2 visible_bias hidden_bias hidden_bias2")
        return _anneal(torch.cat([w1, w2.T]), torch.cat([b0, b2], 1), b1, n_chains, betas)

    def to_ising(self) -> tuple[Tensor, Tensor]:
        w1, w2, *biases = self.get("weights weights2 visible_bias hidden_bias hidden_bias2")
        bias, (a, b) = torch.cat(biases, 1)[0], itertools.accumulate(w1.shape)
        half = torch.zeros(len(bias), len(bias))
        half[:a, a:b], half[a:b, b:] = w1 / 4, w2 / 4
        couplings = half + half.T
        return couplings, bias / 2 + couplings.sum(1)

    @staticmethod
    def fit(rows: Tensor, sizes: tuple[int, int], n_sweeps: int, first: Any = None) -> None:
        """An RBM, unless that `first` level is given, and then an epoch of joint training."""
        (w1, b0, b1), w2 = first or greedy(rows, sizes[:1], n_sweeps)[0], 0.01 * torch.randn(sizes)
        own = {"visible_bias": b0[None]}
        for k, weights, bias in [("", w1, b1[None]), ("2", w2, torch.zeros(1, sizes[1]))]:
            own |= dict.fromkeys([f"weights{k}", f"recognition{k}"], weights)
            own |= dict.fromkeys([f"hidden_bias{k}", f"recognition_bias{k}"], bias)
        arrays = {name: part.numpy() for name, part in own.items()}
        EagerDBM(arrays, rows[:100].numpy()).fit(rows, n_sweeps)


def _anneal(w: Tensor, b: Tensor, c: Tensor, n_chains: int, betas: list[float]) -> Tensor:
    """Sweeps of two colours, with importance weights wherever the temperature moves."""
    v, log_weights = draw(b.expand(n_chains, -1)), torch.zeros(n_chains)
    for old, beta in itertools.pairwise(betas):
        field = torch.addmm(c, v, w)
        if beta != old:
            log_weights += (softplus(beta * field) - softplus(old * field)).sum(1)
            log_weights.addmv_(v, b[0], alpha=beta - old)
        h = draw(field if beta == 1 else field.mul_(beta))
        v = draw(torch.addmm(b, h, w.T, beta=beta, alpha=beta))
    return log_weights


class DBN(_Learned, Density):
    def _up(self, v: Tensor) -> Tensor:
        return torch.addmm(self.own["hidden_bias"], v, self.own["recognition"])

    def _down(self, h: Tensor) -> Tensor:
        return torch.addmm(self.own["visible_bias"], h, self.own["weights"].T)

    def _gain(self, v: Tensor, h: Tensor, up: Tensor, down: Tensor) -> Tensor:
        """log p(v, h) - log q(h | v) + log Z."""
        w, b, c = self.get("weights2 visible_bias2 hidden_bias2")
        top = softplus(torch.addmm(c, h, w)).sum(1) + h @ b[0]
        return top + _log_chance(v, down) - _log_chance(h, up)

    @by_blocks
    def transform(self, v: Tensor) -> Tensor:
        w, c = self.get("weights2 hidden_bias2")
        return torch.addmm(c, self._up(v).sigmoid_(), w).sigmoid_()

    @partial(by_blocks, size=64)
    def log_weights(self, v: Tensor, tight: bool = False) -> Tensor:
        n_paths = 256 if tight else 16
        up, v = (part.repeat_interleave(n_paths, 0) for part in (self._up(v), v))
        gains = self._gain(v, h := draw(up), up, self._down(h)).view(-1, n_paths)
        return gains.logsumexp(1) - np.log(n_paths) if tight else gains.mean(1)

    @by_blocks
    def impute(self, data: Tensor) -> Tensor:
        """200 rounds that draw the gaps, and then propose a hidden layer by recognition."""
        known, total, h = ~data.isnan(), torch.zeros_like(data), draw(self._up(data.nan_to_num()))
        down = self._down(h)
        for number in range(200):
            v = data.where(known, draw(down))
            new = draw(up := self._up(v))
            new_down = self._down(new)
            if number >= 50:
                total += down.sigmoid()
                gain = self._gain(v, new, up, new_down) - self._gain(v, h, up, down)
                is_taken = (torch.rand_like(gain).log_() < gain)[:, None]
                new, new_down = new.where(is_taken, h), new_down.where(is_taken, down)
            h, down = new, new_down
        return data.where(known, total / 150)

    def sweeps(self, n_chains: int, betas: list[float]) -> Tensor:
        return _anneal(*self.get("weights2 visible_bias2 hidden_bias2"), n_chains, betas)

    @staticmethod
    def fit(rows: Tensor, sizes: tuple[int, int], n_sweeps: int) -> None:
        """Greedy training, then an epoch of contrastive wake-sleep."""
        (w, b, c), top = greedy(rows, sizes, n_sweeps)
        optimiser, chains = _adam(w, b, r := w.clone(), c, *top), torch.zeros(100, sizes[0])
        for batch in torch.randperm(len(rows)).split(100):
            h = dream = draw(torch.addmm(c, v := rows[batch], r))
            for _ in range(3):
                above = draw(torch.addmm(top[2], dream, top[0]))
                dream = draw(torch.addmm(top[1], above, top[0].T))
            seen = draw(torch.addmm(b, dream, w.T))
            wake = v - torch.addmm(b, h, w.T).sigmoid_()
            sleep = dream - torch.addmm(c, seen, r).sigmoid_()
            directed = wake.T @ h, wake.sum(0), seen.T @ sleep, sleep.sum(0)
            _step(optimiser, *directed, *_contrast(h, chains, top, n_sweeps))


class Mixture(_Learned, Density):
    def _joints(self, v: Tensor) -> Tensor:
        return torch.addmm(self.own["hidden_bias"], v, self.own["weights"])

    log_weights = by_blocks(lambda self, v: self._joints(v).logsumexp(1))
    predict = by_blocks(lambda self, v: self._joints(v).argmax(1))
    predict_proba = transform = by_blocks(lambda self, v: self._joints(v).softmax(1))

    @by_blocks
    def impute(self, data: Tensor) -> Tensor:
        w, gaps = self.own["weights"], data.isnan()
        shares = self._joints(data.nan_to_num()).addmm_(gaps.float(), softplus(w)).softmax(1)
        return torch.where(gaps, shares @ w.sigmoid().T, data)

    def _log_shares(self) -> Tensor:
        return self.own["hidden_bias"][0] + softplus(self.own["weights"]).sum(0)

    def log_partition(self) -> Tensor:
        return self._log_shares().logsumexp(0)

    def sample(self, n_samples: int) -> Tensor:
        chosen = torch.multinomial(self._log_shares().softmax(0), n_samples, True)
        means = self.own["weights"].T.sigmoid().index_select(0, chosen)
        return torch.rand_like(means).lt_(means)

    @staticmethod
    def fit(rows: Tensor, size: int, n_passes: int) -> None:
        means, shares = (rows[:size].T + 1) / 3, torch.ones(size)
        for _ in range(n_passes):
            weights = means.logit()
            logs = torch.addmm(shares.log() - softplus(weights).sum(0), rows, weights)
            taken = logs.log_softmax(1).clamp_(min=-30).exp_()
            means = (rows.T @ taken + 0.5) / ((shares := taken.sum(0) + 1) + 0.5)


class Graph(Density):
    """Spins. `colours` are the sets that are drawn at once; by default, one site each."""

    def __init__(self, couplings: Any, fields: Any, colours: Any = None) -> None:
        self.couplings, self.fields = _matrix(couplings), torch.tensor(fields)[:, None].float()
        self.half = (
            sparse.triu(couplings, format="csr")
            if sparse.issparse(couplings)
            else self.couplings.triu()
        )
        colours = np.arange(len(fields))[:, None] if colours is None else colours
        self.parts = [(torch.tensor(c), _matrix(couplings[c]), self.fields[c]) for c in colours]

    def _field(self, spins: Tensor) -> Tensor:
        """Spins are (site, chain), which suits sparse products."""
        return torch.addmm(self.fields, self.couplings, spins)

    def _log_weights(self, spins: Tensor) -> Tensor:
        return ((self._field(spins) + self.fields) * spins).sum(0) / 2

    log_weights = by_blocks(lambda self, v: self._log_weights(v.T.contiguous()))
    free_energy = by_blocks(lambda self, v: -self._log_weights(v.T.contiguous()))

    @by_blocks
    def mutation_effects(self, v: Tensor) -> Tensor:
        field = self._field(v.T.contiguous()).T
        return torch.stack([field * (-1 - v), field * (1 - v)], 2)

    def advance(self, spins: Tensor, betas: list[float]) -> Tensor:
        log_weights = torch.zeros(spins.shape[1])
        for old, beta in itertools.pairwise(betas):
            if beta != old:
                log_weights += (beta - old) * self._log_weights(spins)
            for sites, weights, bias in self.parts:
                field = torch.addmm(bias, weights, spins, beta=2 * beta, alpha=2 * beta)
                spins.index_copy_(0, sites, draw(field).mul_(2).sub_(1))
        return log_weights

    def sweeps(self, n_chains: int, betas: list[float]) -> Tensor:
        return self.advance(torch.ones(len(self.fields), n_chains), betas)

    @by_blocks
    def mean_field(self, data: Tensor) -> Tensor:
        """Steps that are halved where they would lower the bound, until no field moves by 1e-4."""
        data = data.T.contiguous()
        is_free, field = data.isnan(), self.fields.expand(-1, data.shape[1])

        def judge(field: Tensor) -> tuple[Tensor, Tensor]:
            wanted = self._field(means := field.tanh().where(is_free, data))
            entropy = (softplus(2 * field) - field * (1 + means)) * is_free
            return wanted, (means * (wanted + self.fields) / 2 + entropy).sum(
                0, dtype=torch.float64
            )

        (wanted, best), steps = judge(field), torch.ones(data.shape[1])
        for _ in range(500):
            steps *= ((wanted - field) * is_free).abs().amax(0) > 1e-4
            if not steps.any():
                break
            called_for, found = judge(trial := field.lerp(wanted, steps))
            is_up = found >= best - 1e-7 * (1 + best.abs())
            field, wanted = trial.where(is_up, field), called_for.where(is_up, wanted)
            best, steps = found.where(is_up, best), steps.where(is_up, steps / 2)
        return field.tanh().where(is_free, data).T

    def to_ising(self) -> tuple[Any, Tensor]:
        """From each coupling held once, as a trained model has them."""
        return self.half + self.half.T, self.fields.clone()

    def coupling_strengths(self) -> Any:
        return abs(self.to_ising()[0])

    @staticmethod
    def from_weights(couplings: Any, fields: Any) -> Tensor:
        """The same checks: finite, symmetric, and no site joined to itself."""
        rows, columns = couplings.nonzero()
        values = couplings.data if sparse.issparse(couplings) else couplings
        assert np.isfinite(values).all()
        assert (rows != columns).all()
        assert abs(couplings - couplings.T).max() <= 1e-6 * abs(couplings).max()
        return _matrix(
            sparse.triu(couplings, format="csr") if sparse.issparse(couplings) else values
        )

    @staticmethod
    def fit(rows: Tensor, joined: Any, colours: Any, n_sweeps: int | None) -> None:
        """An epoch in batches of 400: PCD, or without sweeps the pseudo-likelihood."""
        graph = Graph(0.0 * joined, np.zeros(rows.shape[1]), colours)
        is_sparse, chains = sparse.issparse(joined), rows[:400].T.contiguous()
        if is_sparse:
            numbers = sparse.csr_array((np.arange(joined.nnz), joined.indices, joined.indptr))
            places = [torch.tensor(numbers[c].data) for c in colours]
        else:
            places, mask = [sites for sites, _, _ in graph.parts], _matrix(joined)
        weights = graph.couplings.values() if is_sparse else graph.couplings
        optimiser = _adam(weights, graph.fields)
        for batch in torch.randperm(len(rows)).split(400):
            spins = rows[batch].T.contiguous()
            if n_sweeps is None:
                left, right = spins - graph._field(spins).tanh_(), spins
            else:
                for (_, part, bias), at, sites in zip(graph.parts, places, colours, strict=True):
                    (part.values() if is_sparse else part).copy_(weights[at])
                    bias.copy_(graph.fields[sites])
                graph.advance(chains, [1.0] * (n_sweeps + 1))
                left, right = torch.cat([spins, -chains], 1), torch.cat([spins, chains], 1)
            if is_sparse:
                slope = torch.sparse.sampled_addmm(graph.couplings, left, right.T, beta=0).values()
            else:
                slope = (half := left @ right.T).add(half.T).mul_(mask)
            _step(optimiser, slope, left.sum(1, keepdim=True))


def _matrix(matrix: Any) -> Tensor:
    if not sparse.issparse(matrix):
        return torch.tensor(matrix, dtype=torch.float32)
    parts = matrix.indptr, matrix.indices, matrix.data.astype(np.float32)
    return torch.sparse_csr_tensor(*map(torch.tensor, parts), matrix.shape, check_invariants=False)


def relatives(symbols: Tensor) -> Tensor:
    """Which sequences share 80% of their sites, by a product of one-hot codes."""
    codes = torch.nn.functional.one_hot(symbols).flatten(1).float()
    return torch.cat([block @ codes.T >= 0.8 * symbols.shape[1] for block in codes.split(1024)])
