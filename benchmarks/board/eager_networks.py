"""The applications' training, and the heads that scikit-learn lacks, in eager PyTorch."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize

from benchmarks.board.eager_rows import DBM, by_blocks, greedy
from benchmarks.board.row_cases import labels
from boltzkit.models import hierarchy, rotation
from boltzkit.models.hierarchy import Tally

type Loss = Callable[[Tensor, Tensor], Tensor]


def neighbours_loss(codes: Tensor, classes: Tensor) -> Tensor:
    nearness = (2 * codes @ codes.T - codes.square().sum(1)).fill_diagonal_(-1e9)
    right = nearness.masked_fill(classes != classes[:, None], -1e9)
    return (nearness.logsumexp(1) - right.logsumexp(1)).mean()


def process_loss(features: Tensor, targets: Tensor) -> Tensor:
    squares = features.square().sum(1)
    covariance = (features @ features.T - (squares + squares[:, None]) / 2).exp().double()
    root = torch.linalg.cholesky(covariance + 0.1 * torch.eye(len(targets)))
    whitened = torch.linalg.solve_triangular(root, targets.double()[:, None], upper=False)
    return whitened.square().mean() / 2 + root.diagonal().log().mean()


LOSSES: dict[str, Loss] = {
    "DBNClassifier": cross_entropy,
    "DBMClassifier": cross_entropy,
    "OneShotClassifier": lambda codes, classes: cross_entropy(12 * normalize(codes), classes),
    "DeepNCA": neighbours_loss,
    "DeepKernelRegressor": process_loss,
    "DeepAutoencoder": binary_cross_entropy_with_logits,
    "SemanticHashing": binary_cross_entropy_with_logits,
}


def posterior(features: Tensor) -> Tensor:
    """The covariance at 100 inducing points."""
    cross = (-torch.cdist(features[:100].double(), features.double()).square() / 2).exp()
    root = torch.linalg.cholesky(cross[:, :100] + 1e-6 * torch.eye(100))
    whitened = torch.linalg.solve_triangular(root, cross, upper=False)
    return torch.cholesky_inverse(torch.linalg.cholesky(torch.eye(100) + whitened @ whitened.T))


def grouped(features: Tensor) -> Any:
    classes = torch.from_numpy(labels(len(features)))[:, None]
    return hierarchy.learn(Tally.of([(features, classes)], 7, features.shape[1]), None)


# The rotation and the hierarchy are plain PyTorch in boltzkit too.
FINISHES = {
    "DeepKernelRegressor": posterior,
    "OneShotClassifier": grouped,
    "SemanticHashing": rotation.learn,
}


def fit(
    network: Any, loss: Loss, rows: Tensor, targets: Tensor, is_pushed: bool, finish: Any
) -> None:
    """An epoch of pretraining, and one of fine-tuning in batches of 128 with dropout.

    Where a model ends with an index, a hierarchy or a posterior, `finish` gets the rows' codes.
    """
    sizes = network.widths[1 : network.n_pretrained + 1]
    levels, layers = (
        greedy(rows, sizes, 2),
        [nn.Linear(*s) for s in itertools.pairwise(network.widths)],
    )
    feedback = nn.Linear(sizes[-1], sizes[0], bias=False)
    if network.has_marginals:
        DBM.fit(rows, sizes, 2, levels[0])
    own = nn.ModuleList(layers + [feedback] * network.has_marginals)
    optimiser = torch.optim.Adam(own.parameters(), fused=True)

    def drop(state: Tensor) -> Tensor:
        return state * torch.rand_like(state).gt_(0.1).div_(0.9)

    def marginals(v: Tensor) -> Tensor:
        (w1, _, b1), (w2, _, b2) = levels
        guess = torch.addmm(b2, torch.addmm(b1, v, w1).sigmoid_(), w2).sigmoid_()
        return torch.addmm(b2, torch.addmm(b1, v, w1).addmm_(guess, w2.T).sigmoid_(), w2).sigmoid_()

    def forward(state: Tensor, *heard: Tensor, is_noisy: bool) -> Tensor:
        for k, layer in enumerate(layers, 1):
            state = layer(state) + feedback(*heard) if heard and k == 1 else layer(state)
            if k in network.sigmoids:
                state = drop(state.sigmoid()) if is_noisy else state.sigmoid()
        return state

    for batch in torch.randperm(len(rows)).split(128):
        parts, wanted = [drop(rows[batch])], targets[batch]
        parts += [drop(marginals(parts[0]))] if network.has_marginals else []
        if is_pushed:
            value = loss(forward(*(p.requires_grad_() for p in parts), is_noisy=False), wanted)
            moves = normalize(torch.cat(torch.autograd.grad(value, parts), 1))
            moves = moves.split([part.shape[1] for part in parts], 1)
            parts = [part.detach() + move for part, move in zip(parts, moves, strict=True)]
        optimiser.zero_grad()
        loss(forward(*parts, is_noisy=True), wanted).backward()
        optimiser.step()
    if finish:
        with torch.no_grad():
            del layers[network.code :]
            finish(forward(rows, is_noisy=False))


class Network:
    """A fitted `DBMClassifier` or `OneShotClassifier`."""

    def __init__(self, model: Any) -> None:
        self.own = {name: torch.tensor(array) for name, array in model.parameters_.items()}
        self.model, self.classes = model._model, model.classes_

    def _field(self, state: Tensor, k: int, weights: str, bias: str) -> Tensor:
        number = str(k) * (k > 1)
        return torch.addmm(self.own[bias + number], state, self.own[weights + number])

    def _marginals(self, v: Tensor) -> Tensor:
        guess, own = v, ("dbm_weights", "dbm_hidden_bias")
        for k in (1, 2):
            guess = self._field(guess, k, "dbm_recognition", "dbm_recognition_bias").sigmoid_()
        first = self._field(v, 1, *own).addmm_(guess, self.own["dbm_weights2"].T).sigmoid_()
        return self._field(first, 2, *own).sigmoid_()

    def _states(self, state: Tensor, depth: int) -> Tensor:
        for k in range(1, depth + 1):
            field = self._field(state, k, "weights", "hidden_bias")
            if k in self.model.hearing:
                field.addmm_(self._marginals(state), self.own["feedback"])
            state = field.sigmoid_() if k in self.model.sigmoids else field
        return normalize(state) * state.shape[1] ** 0.5 if self.model.is_spherical else state

    def _logits(self, v: Tensor) -> Tensor:
        outputs = self._states(v, self.model.depth)
        if self.model.has_marginals:
            return outputs
        means, counts, shapes, rates = (
            self.own[f"class_{n}"] for n in ("means", "counts", "shapes", "rates")
        )
        deviations = (rates * (counts + 1) / (shapes * counts)).sqrt()
        law = torch.distributions.StudentT(2 * shapes, means, deviations, validate_args=False)
        return law.log_prob(outputs[:, None]).sum(2)

    transform = by_blocks(lambda self, v: self._states(v, self.model.code))
    predict_proba = by_blocks(lambda self, v: self._logits(v).softmax(1))
    _numbers = by_blocks(lambda self, v: self._logits(v).argmax(1))

    def predict(self, rows: Any) -> Any:
        return self.classes[self._numbers(rows)]

    def adapt(self, rows: Any, y: Any) -> list[Tensor]:
        """Each new class's posterior, under the groups' priors in the shares of their evidence."""
        features, (_, classes) = (
            torch.from_numpy(self.transform(rows)).double(),
            np.unique(y, return_inverse=True),
        )
        members = nn.functional.one_hot(torch.from_numpy(classes)).T.double()
        n = members.sum(1, keepdim=True)[:, None]
        mean = (members @ features)[:, None] / n
        scatter = (members @ features.square())[:, None] - n * mean.square()

        def given(m: Tensor, k: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
            surprise = scatter + k * n / (k + n) * (mean - m).square()
            return [m + n / (k + n) * (mean - m), k + n, a + n / 2, b + surprise / 2]

        def log_z(_: Tensor, k: Tensor, a: Tensor, b: Tensor) -> Tensor:
            return (a.lgamma() - a * b.log() - k.log() / 2).sum(-1)

        priors = [self.own[f"group_{n}"].double() for n in ("means", "counts", "shapes", "rates")]
        shares = (
            log_z(*given(*priors)) - log_z(*priors) + self.own["group_sizes"].log().T
        ).softmax(1)
        return given(*((shares @ part)[:, None] for part in priors))
