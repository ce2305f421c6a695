"""A Gaussian process with a spherical kernel on a network's features, by way of GPyTorch.

Its posterior is held at inducing points, in whitened form (Titsias 2009). With every training row
among those points it is the exact one.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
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
Predict = Callable[[Tensor], tuple[Tensor, Tensor]]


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


def predictor(parameters: Named) -> Predict:
    """The mean and the variance of new targets, noise included, under a concluded process."""
    gp, points = library(), _scaled(parameters, parameters[POINTS].double())

    class Process(gp.models.ApproximateGP):  # type: ignore[name-defined]
        def __init__(self) -> None:
            posterior = gp.variational.CholeskyVariationalDistribution(len(points)).to(points)
            posterior.variational_mean.data = parameters[POINT_MEAN][0].double()
            posterior.chol_variational_covar.data = parameters[POINT_ROOT].double()
            strategy = gp.variational.VariationalStrategy(self, points, posterior, False, _JITTER)
            strategy.variational_params_initialized.fill_(1)
            super().__init__(strategy)

        def forward(self, inputs: Tensor) -> Any:
            signal = parameters[LOG_SIGNAL].double().exp()[0, 0]
            kernel = gp.kernels.ScaleKernel(_kernel(inputs.device, inputs.dtype)).to(inputs)
            kernel.outputscale = signal
            return gp.distributions.MultivariateNormal(0 * inputs[:, 0], kernel(inputs))

    process = Process().eval()

    def predict(features: Tensor) -> tuple[Tensor, Tensor]:
        latent = process(_scaled(parameters, features.double()))
        variance = latent.lazy_covariance_matrix.diagonal().clamp(min=0) + _noise(parameters)
        return latent.mean, variance * parameters[LOG_WIDENING].double().exp()[0]

    return predict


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
        root = torch.linalg.cholesky(_covariance(parameters, scaled, scaled) + _JITTER * identity)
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
        parts = [(*predict(features), targets[:, 0]) for features, targets in held_out]
        mean, variance, values = (torch.cat(part) for part in zip(*parts, strict=True))
        squares = (values - mean).square() / variance
        # As if one more row had been just as far off as expected.
        widening = (squares.sum() + 1) / (len(squares) + 1)
        parameters[LOG_WIDENING].copy_(widening.log())
        return -(squares / widening + (2 * math.pi * widening * variance).log()) / 2
