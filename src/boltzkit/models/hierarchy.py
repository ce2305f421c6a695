"""Classes in super-categories (Salakhutdinov, Tenenbaum and Torralba 2012).

A class is a Gaussian with a diagonal covariance. Its mean and its precisions come from the
normal-gamma prior of its group, and the groups' priors are estimated from their classes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference.gibbs import row_blocks
from boltzkit.models.network import Outputs

# A group's prior is pulled toward that of all classes, as by this many of them.
_PULL = 5.0
# Features fit the known classes too well, so the groups differ more than they do for new ones. A
# class hedges between groups, and takes this share of its variances from the classes beside it.
_CAUTION, _POOLING = 2.0, 0.5
_CACHED_CELLS = 2**16
_ROUNDS, _FOLDS, _FEWEST_MEMBERS, _MOST_LINKED = 5, 4, 4, 4000
_LEAST_VARIANCE, _SHAPES = 1e-6, (2.0, 1000.0)


class Tally(NamedTuple):
    """Of each class: its rows, their mean, and their summed squared deviations from it."""

    counts: Tensor
    means: Tensor
    scatters: Tensor

    @classmethod
    def of(cls, blocks: Outputs, n_classes: int, width: int) -> Self:
        sums = torch.zeros(n_classes, 1 + 2 * width, dtype=torch.float64)
        for features, classes in blocks:
            own = features.cpu().double()
            powers = torch.cat([torch.ones_like(own[:, :1]), own, own.square()], 1)
            sums.index_add_(0, classes[:, 0].cpu().long(), powers)
        counts, firsts, seconds = sums.split([1, width, width], 1)
        means = firsts / counts.clamp(min=1)
        return cls(counts, means, (seconds - firsts * means).clamp(min=0))

    def take(self, classes: Tensor | slice) -> Tally:
        return Tally(*(part[classes] for part in self))


class NormalGamma(NamedTuple):
    """Precisions are Gamma(`shapes`, `rates`). Means are as sure as those of `counts` rows."""

    means: Tensor
    counts: Tensor
    shapes: Tensor
    rates: Tensor

    def given(self, seen: Tally) -> NormalGamma:
        counts, gap = self.counts + seen.counts, seen.means - self.means
        surprise = seen.scatters + self.counts * seen.counts / counts * gap.square()
        means = self.means + seen.counts / counts * gap
        return NormalGamma(means, counts, self.shapes + seen.counts / 2, self.rates + surprise / 2)

    def _log_normalizers(self) -> Tensor:
        return self.shapes.lgamma() - self.shapes * self.rates.log() - self.counts.log() / 2

    def log_evidence(self, seen: Tally) -> Tensor:
        """The log density of all the rows that were seen, with the parameters summed out."""
        ratios = self.given(seen)._log_normalizers() - self._log_normalizers()
        return (ratios - seen.counts * math.log(2 * math.pi) / 2).sum(-1)

    def predictor(self) -> Callable[[Tensor], Tensor]:
        """Student's t of new rows: their log densities, as (row, class)."""
        tightness, powers = self.counts / (2 * self.rates * (self.counts + 1)), self.shapes + 0.5
        heights = (powers.lgamma() - self.shapes.lgamma() + (tightness / math.pi).log() / 2).sum(1)
        scales = tightness.sqrt()
        offsets = -self.means * scales

        def log_densities(features: Tensor) -> Tensor:
            parts = []
            for block in features.split(_CACHED_CELLS // scales.numel() + 1):
                logs = torch.addcmul(offsets, block[:, None], scales).square_().add_(1).log_()
                parts.append(logs.mul_(powers).sum(2))
            return heights - torch.cat(parts)

        return log_densities


@dataclass(frozen=True)
class Hierarchy:
    """The `priors` of groups of these `sizes`.

    The last group is a new one, which any class may start. It has the prior of all classes.
    Correlated features repeat one another's evidence, which is divided by their `redundancy`.
    """

    priors: NormalGamma
    sizes: Tensor
    redundancy: Tensor

    @classmethod
    def of_groups(cls, seen: Tally, groups: Tensor) -> Self:
        members = torch.nn.functional.one_hot(groups.unique(return_inverse=True)[1]).T.double()
        sizes = members.sum(1, keepdim=True)
        members = torch.cat([members, 0 * members[:1]])

        def pulled(values: Tensor, weights: Tensor, overall: Tensor) -> Tensor:
            pull = _PULL * weights.mean().clamp(min=1)
            return (members @ values + pull * overall) / (members @ weights + pull)

        ones, freedoms = torch.ones_like(seen.counts), (seen.counts - 1).clamp(min=0)
        between = seen.means.var(0, correction=0) + _LEAST_VARIANCE
        # With one row a class, nothing tells the spread within classes from that between them.
        within = (seen.scatters.sum(0) + between) / (freedoms.sum() + 1)
        means = pulled(seen.means, ones, seen.means.mean(0))
        spreads = pulled((seen.means - members.T @ means).square(), ones, between)
        variances = pulled(seen.scatters, freedoms, within)
        shapes = torch.full_like(means, _shape(seen, members.T @ variances))
        priors = NormalGamma(means, variances / spreads, shapes, shapes * variances)
        standard = (seen.means - seen.means.mean(0)) / between.sqrt()
        redundancy = (standard.T @ standard / len(standard)).square().sum(1).mean().clamp(min=1)
        return cls(priors, torch.cat([sizes, torch.ones_like(sizes[:1])]), redundancy.view(1, 1))

    def log_joints(self, seen: Tally, temperature: Tensor | float = 1.0) -> Tensor:
        """As (class, group). A class picks a group as in the Chinese restaurant process."""
        blocks = row_blocks(len(seen.counts), self.priors.means.numel())
        each = (Tally(*(part[rows, None] for part in seen)) for rows in blocks)
        evidence = torch.cat([self.priors.log_evidence(some) for some in each])
        return evidence / temperature + (self.sizes / self.sizes.sum()).log().T

    def place(self, seen: Tally) -> tuple[Tensor, NormalGamma]:
        """Each class's memberships, and its posterior from the groups' priors in those shares."""
        memberships = self.log_joints(seen, _CAUTION * self.redundancy).softmax(1)
        pooled, (means, *spreads) = memberships.lerp(memberships.mean(0), _POOLING), self.priors
        priors = NormalGamma(memberships @ means, *(pooled @ part for part in spreads))
        return memberships, priors.given(seen)


def _shape(seen: Tally, expected: Tensor) -> float:
    """By moments: how far classes' variances stray from their group's, beyond sampling error."""
    is_telling = seen.counts[:, 0] > 2
    if not is_telling.any():
        return _SHAPES[0]
    freedoms = seen.counts[is_telling] - 1
    logs = (seen.scatters[is_telling] / freedoms / expected[is_telling]).clamp(min=1e-6).log()
    excess = logs.var(correction=0) - torch.polygamma(1, freedoms / 2).mean()
    return float((1 / excess.clamp(min=1 / _SHAPES[1])).clamp(min=_SHAPES[0]))


def _grouped(seen: Tally, n_groups: int) -> Hierarchy:
    """Ward's clusters of the classes' means, refined by hard EM."""
    some = seen.take(slice(None, None, -(-len(seen.counts) // _MOST_LINKED)))
    clusters = np.zeros(len(some.counts))
    if min(n_groups, len(clusters)) > 1:
        from scipy.cluster.hierarchy import fcluster, ward  # Slow to import.

        clusters = fcluster(ward(some.means.numpy()), n_groups, "maxclust")
    hierarchy = Hierarchy.of_groups(some, torch.from_numpy(clusters))
    for _ in range(_ROUNDS):
        hierarchy = Hierarchy.of_groups(seen, hierarchy.log_joints(seen)[:, :-1].argmax(1))
    return hierarchy


def learn(seen: Tally, n_groups: int | None) -> Hierarchy:
    """Without `n_groups`, their number doubles for as long as held-out classes get likelier."""
    if n_groups is None:
        is_held = torch.arange(len(seen.counts)) % _FOLDS == _FOLDS - 1
        known, held = seen.take(~is_held), seen.take(is_held)
        n_groups, tried, best = 1, 1, -math.inf
        while tried * _FEWEST_MEMBERS <= len(known.counts):
            score = float(_grouped(known, tried).log_joints(held).logsumexp(1).sum())
            if score <= best:
                break
            n_groups, tried, best = tried, 2 * tried, score
    return _grouped(seen, n_groups)
