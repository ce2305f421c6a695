"""A Gaussian process with a spherical kernel on a network's features, by way of GPyTorch.

Its posterior is held at inducing points, in whitened form (Titsias 2009). With every training row
among those points it is the exact one.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, final

import torch
from torch import Tensor

from boltzkit.models.heads import gathered
from boltzkit.models.network import Head, Outputs
from boltzkit.models.parameters import Spec
from boltzkit.models.rbm import Named

LOG_LENGTH, LOG_SIGNAL, LOG_NOISE = "log_length", "log_signal", "log_noise"
LOG_WIDENING = "log_widening"
POINTS, POINT_MEAN, POINT_ROOT = "inducing_points", "inducing_mean", "inducing_root"
# Variances, for targets whose own is 1.
_LEAST_NOISE, _FIRST_NOISE, _JITTER = 1e-4, 0.1, 1e-7
_OWN_RATE = 10.0
_BAND, _BLOCK_ROWS = 192, 256
Predict = Callable[[Tensor, bool], Tensor]


@cache
def library() -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # It uses parts of PyTorch that will go.
            import gpytorch
    except ImportError as error:
        raise ImportError("Gaussian processes need GPyTorch: pip install 'boltzkit[gp]'") from error
    return gpytorch


@cache
def _kernel(device: torch.device, dtype: torch.dtype) -> Any:
    """Of unit length and height. The head's own parameters scale its inputs and its values."""
    kernel = library().kernels.RBFKernel().to(device, dtype).requires_grad_(False)
    kernel.lengthscale = 1.0
    return kernel


def _scaled(parameters: Named, features: Tensor) -> Tensor:
    return features * (-parameters[LOG_LENGTH].to(features)).exp()


def _covariance(parameters: Named, left: Tensor, right: Tensor) -> Tensor:
    """Between features that are already scaled."""
    correlation = _kernel(left.device, left.dtype).forward(left, right)
    return parameters[LOG_SIGNAL].double().exp() * correlation.double()


def _noise(parameters: Named) -> Tensor:
    return parameters[LOG_NOISE].double().exp()[0, 0] + _LEAST_NOISE


def _root(parameters: Named, points: Tensor) -> Tensor:
    """Of the prior covariance of points that are already scaled."""
    covariance = _covariance(parameters, points, points)
    covariance.diagonal().add_(_JITTER)
    return torch.linalg.cholesky(covariance)


def predictor(parameters: Named) -> Predict:
    """For new targets, a column of means and, if asked, one of variances with the noise in them.

    All that does not depend on the new rows is worked out here, which GPyTorch does on each call.
    """
    points = _scaled(parameters, parameters[POINTS].double())
    root, signal = _root(parameters, points), parameters[LOG_SIGNAL].double().exp()
    solve = partial(torch.linalg.solve_triangular, root.T, upper=True)
    weights, offsets = solve(parameters[POINT_MEAN].double().T), signal.log() - _halves(points).T
    factor, prior = _scaled(parameters, torch.ones_like(signal)), signal + _noise(parameters)

    @cache
    def shrinking() -> list[Tensor]:
        """The quadratic form that lowers the variance, as the bands of its lower triangle."""
        spread = parameters[POINT_ROOT].double()
        form = solve(solve(torch.eye(len(points)).to(spread) - spread @ spread.T).T)
        form = form.tril() + form.tril(-1)
        return [form[j:, j : j + _BAND].contiguous() for j in range(0, len(points), _BAND)]

    def predict_block(features: Tensor, has_variance: bool) -> Tensor:
        scaled = features * factor
        cross = torch.addmm(offsets, scaled, points.T).sub_(_halves(scaled)).exp_()
        if not has_variance:
            return cross @ weights
        variance = prior
        for j, band in zip(range(0, len(points), _BAND), shrinking(), strict=True):
            variance = variance - (cross[:, j:] @ band).mul_(cross[:, j : j + _BAND]).sum(1, True)
        variance = variance.clamp(min=_noise(parameters)) * parameters[LOG_WIDENING].exp()
        return torch.cat([cross @ weights, variance], 1)

    return lambda rows, has_variance: torch.cat(
        [predict_block(block, has_variance) for block in rows.split(_BLOCK_ROWS)]
    )


def _halves(rows: Tensor) -> Tensor:
    return rows.square().sum(1, keepdim=True) / 2


@final
@dataclass(frozen=True)
class GaussianProcess(Head):
    """The first `n_points` rows that it is concluded on become its inducing points."""

    n_points: int

    def specs(self) -> dict[str, Spec]:
        learned = dict.fromkeys((LOG_LENGTH, LOG_SIGNAL, LOG_NOISE), Spec((1, 1), rate=_OWN_RATE))
        return learned | {LOG_WIDENING: Spec((1, 1), rate=0.0)}

    def start(self, parameters: Named, outputs: Tensor, targets: Tensor) -> None:
        typical = 2 * outputs.var(0, correction=0).sum()
        parameters[LOG_LENGTH].copy_(typical.clamp(min=1e-6).log() / 2)
        parameters[LOG_NOISE].fill_(math.log(_FIRST_NOISE))

    def log_likelihoods(self, parameters: Named, outputs: Tensor, targets: Tensor) -> Tensor:
        """The marginal likelihood of the batch, for each of its rows."""
        features, values = _scaled(parameters, outputs), targets[:, 0].double()
        noise = torch.diag_embed(_noise(parameters).expand(len(values)))
        covariance = _covariance(parameters, features, features) + noise
        prior = library().distributions.MultivariateNormal(0 * values, covariance)
        with library().settings.fast_computations(log_prob=False):
            return prior.log_prob(values)[None] / len(values)

    def conclude(self, parameters: Named, train: Outputs) -> dict[str, Tensor]:
        """One pass gathers the best Gaussian over the values at the inducing points."""
        points = gathered(train, self.n_points)[0]
        scaled = _scaled(parameters, points.double())
        identity = torch.eye(len(points)).to(scaled)
        root = _root(parameters, scaled)
        precision, drive = identity.clone(), 0 * identity[:, :1]
        for features, targets in train:
            cross = _covariance(parameters, scaled, _scaled(parameters, features.double()))
            whitened = torch.linalg.solve_triangular(root, cross, upper=False)
            precision += whitened @ whitened.T / _noise(parameters)
            drive += whitened @ targets.double() / _noise(parameters)
        covariance = torch.cholesky_inverse(torch.linalg.cholesky(precision))
        posterior = (covariance @ drive).T, torch.linalg.cholesky(covariance)
        return {POINTS: points, POINT_MEAN: posterior[0].float(), POINT_ROOT: posterior[1].float()}

    def judge(self, parameters: Named, train: Outputs, held_out: Outputs) -> Tensor:
        """Features that were tuned on the training rows make the process too sure of new ones."""
        parameters[LOG_WIDENING].zero_()
        predict = predictor({**parameters, **self.conclude(parameters, train)})
        parts = [(*predict(features, True).T, targets[:, 0]) for features, targets in held_out]
        mean, variance, values = (torch.cat(part) for part in zip(*parts, strict=True))
        squares = (values - mean).square() / variance
        # As if one more row had been just as far off as expected.
        widening = (squares.sum() + 1) / (len(squares) + 1)
        parameters[LOG_WIDENING].copy_(widening.log())
        return -(squares / widening + (2 * math.pi * widening * variance).log()) / 2
