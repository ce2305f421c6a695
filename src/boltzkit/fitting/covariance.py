"""The Gaussian that a model of real values starts from, and the fixed parameters that it gives."""

from functools import reduce

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference.gibbs import row_blocks
from boltzkit.inference.keys import derive
from boltzkit.models.causal import Causal
from boltzkit.models.rbm import WHITENING, Restricted
from boltzkit.models.trend import TREND
from boltzkit.storage.rows import Rows
from boltzkit.storage.sequences import Sequences, spans

_MOST_CELLS, _MOST_GAPPY_CELLS = 2**23, 2**20
# In standardised units, the variances that may be added to every direction.
_RIDGES = torch.logspace(-5, 1, 25, dtype=torch.float64)
_FOLDS, _WIDE = 5, 600
_ROUNDS, _DRAWS = 6, 5
# The noise keeps this share of the strongest directions. The rest is left to the hidden units,
# which so have features to learn even from Gaussian data, while their chains still mix.
_KEPT_SHARE = 0.25


def _scatter(values: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums of products. A last column of ones adds the plain sums and the total weight."""
    rooted = torch.nn.functional.pad(values, (0, 1), value=1).mul_(weights.sqrt()[:, None])
    return rooted.T @ rooted


def _moments(scatter: Tensor) -> tuple[Tensor, Tensor]:
    mean = scatter[-1, :-1] / scatter[-1, -1]
    return mean, (scatter[:-1, :-1] / scatter[-1, -1]).addr_(mean, mean, alpha=-1)


def _folds(values: Tensor, weights: Tensor) -> list[Tensor]:
    """The scatters of blocks of rows, because neighbours in a series are alike."""
    n_folds = min(_FOLDS, len(values))
    cuts = [-(-fold * len(values) // n_folds) for fold in range(1, n_folds)]
    cuts = cuts if values.shape[1] <= _WIDE else cuts[:1]
    return list(map(_scatter, values.tensor_split(cuts), weights.tensor_split(cuts), strict=True))


def _choose_ridge(folds: list[Tensor]) -> float:
    """By cross-validation. Wide rows are tested on one fold only."""
    if len(folds) < 2:
        return 1.0
    losses = torch.zeros_like(_RIDGES)
    for own in folds if len(folds[0]) - 1 <= _WIDE else folds[:1]:
        mean, covariance = _moments(reduce(torch.add, (f for f in folds if f is not own)))
        variances, directions = torch.linalg.eigh(covariance)
        variances = variances.clamp(min=0) + _RIDGES[:, None]
        centring = torch.cat([directions, -mean[None] @ directions])
        squares = (own @ centring * centring).sum(0)
        losses += (own[-1, -1] * variances.log() + squares / variances).sum(1)
    return float(_RIDGES[losses.argmin()])


def _draw_gaps(
    values: Tensor, mean: Tensor, covariance: Tensor, generator: torch.Generator
) -> Tensor:
    precision, is_gap = torch.linalg.inv(covariance), values.isnan()
    centred, most = (values - mean).nan_to_num(), int(is_gap.sum(1).max())
    for rows in row_blocks(len(values), most**2):
        gaps = is_gap[rows].logical_not().byte().argsort(dim=1, stable=True)[:, :most]
        is_used = is_gap[rows].gather(1, gaps)
        among = precision[gaps[:, :, None], gaps[:, None]] * is_used[:, :, None] * is_used[:, None]
        root = torch.linalg.cholesky(among + torch.diag_embed(~is_used))
        noise = torch.randn(*gaps.shape, 1, generator=generator, dtype=torch.float64)
        pull = root @ noise - (centred[rows] @ precision).gather(1, gaps)[:, :, None]
        centred[rows].scatter_add_(1, gaps, torch.cholesky_solve(pull, root)[:, :, 0] * is_used)
    return centred + mean


def fit_gaussian(values: Tensor, weights: Tensor, key: int) -> tuple[Tensor, Tensor]:
    """The mean and a regularised covariance of standardised rows. Gaps are met by stochastic EM."""
    identity = torch.eye(values.shape[1], dtype=torch.float64)
    if not values.sum().isnan():
        folds = _folds(values, weights)
        mean, covariance = _moments(reduce(torch.add, folds))
        return mean, covariance + _choose_ridge(folds) * identity
    generator = torch.Generator().manual_seed(key)
    mean, covariance = torch.zeros_like(identity[0]), identity
    for _ in range(_ROUNDS):
        draws = [_draw_gaps(values, mean, covariance, generator)]
        ridge = _choose_ridge(_folds(draws[0], weights)) * identity
        for _ in range(_DRAWS):
            mean, covariance = _moments(_scatter(draws[-1], weights))
            draws.append(_draw_gaps(values, mean, covariance + ridge, generator))
        mean, covariance = _moments(_scatter(torch.cat(draws[1:]), weights.repeat(_DRAWS)))
        covariance += ridge
    return mean, covariance


def _whitening(model: Restricted, covariances: list[Tensor]) -> dict[str, Tensor]:
    """The symmetric root, which keeps each unit as close to its own column as any can."""
    if not model.is_correlated:
        spreads = torch.stack([c if c.ndim == 1 else c.diagonal() for c in covariances]).sqrt()
        maps = [1 / spreads, spreads]
    else:
        variances, directions = torch.linalg.eigh(torch.stack(covariances))
        n_left = min(model.n_reals, model.n_hidden // 2)
        usual, strongest = variances[-1].mean(), variances[-1, model.n_reals - n_left :]
        strongest.copy_(torch.maximum(strongest * _KEPT_SHARE, strongest.minimum(usual)))
        spreads = variances.sqrt()
        maps = [directions * spreads[:, None] ** power @ directions.mT for power in (-1, 1)]
    return dict(zip(WHITENING, (*maps, -spreads.log().sum(1)[None]), strict=True))


def _some(n_rows: int, width: int, has_gaps: bool, key: int) -> np.ndarray:
    n_wanted = max(4 * width, (_MOST_GAPPY_CELLS if has_gaps else _MOST_CELLS) // max(width, 64))
    return np.random.default_rng(key).choice(n_rows, min(n_rows, n_wanted), replace=False)


def for_rows(model: Restricted, rows: Rows, key: int) -> dict[str, Tensor]:
    """The fixed parameters of a model with no trend."""
    if not model.n_reals:
        return {}
    if not model.is_correlated:
        return _whitening(model, [torch.ones(model.n_reals)])
    key = derive(key, "covariance")
    rows = rows.subset(_some(len(rows), model.n_reals, rows.has_gaps, key))
    values = torch.cat([torch.from_numpy(b[:, model.reals]).double() for _, b in rows.blocks()])
    weights = torch.from_numpy(np.ones(len(rows)) if rows.weights is None else rows.weights)
    return _whitening(model, [fit_gaussian(values, weights, key)[1]])


def _windows(model: Causal, order: int, data: Sequences, key: int) -> Tensor:
    """Rows of `order` past frames, the known inputs, and the frame. NaN precedes a sequence."""
    places, times = spans(data.starts, data.lengths), spans(0 * data.lengths, data.lengths)
    if (times >= order).mean() >= 0.5:
        places, times = places[times >= order], times[times >= order]
    has_gaps = data.frames.has_gaps or bool((times < order).any())
    chosen = np.sort(_some(len(places), (order + 1) * model.frame.n_reals, has_gaps, key))
    places, times, columns = places[chosen], times[chosen], []
    for lag in range(order, -1, -1):
        blocks = data.frames.subset(places - np.minimum(lag, times)).blocks()
        frames = np.concatenate([block[:, model.frame.reals] for _, block in blocks])
        columns.append(np.where(times[:, None] >= lag, frames, np.nan))
    columns.insert(order, data.inputs[places])
    return torch.from_numpy(np.concatenate(columns, axis=1, dtype=np.float64))


def for_sequences(model: Causal, data: Sequences, key: int) -> dict[str, Tensor]:
    """The fixed parameters of a causal model: for each stage, a regression and what it leaves."""
    if (trend := model.trend) is None:
        return for_rows(model.frame, data.rows, key)
    key = derive(key, "covariance")
    windows = _windows(model, trend.order, data, key)
    mean, joint = fit_gaussian(windows, torch.ones_like(windows[:, 0]), key)
    n_known = len(mean) - trend.n_reals
    weights, noises = mean.new_zeros(trend.order + 1, n_known + 1, trend.n_reals), []
    for stage, own in enumerate(weights):
        known, new = slice((trend.order - stage) * trend.n_reals, n_known), slice(n_known, None)
        own[known] = torch.linalg.solve(joint[known, known], joint[known, new])
        own[-1] = mean[new] - mean[known] @ own[known]
        noises.append(joint[new, new] - joint[new, known] @ own[known])
    return _whitening(model.frame, noises) | {TREND: weights}
