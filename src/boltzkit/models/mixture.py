"""A mixture of independent bits. It is an RBM whose hidden layer is one categorical site."""

import torch
from torch import Tensor

from boltzkit.inference.feedforward import Values, affine
from boltzkit.kernels.tensors import product, softplus_sums
from boltzkit.models.rbm import HIDDEN_BIAS, WEIGHTS, Named


def log_shares(parameters: Named) -> Tensor:
    """Of the components. Z is 1."""
    return parameters[HIDDEN_BIAS] + softplus_sums(parameters[WEIGHTS].T)


def log_joints(parameters: Named, data: Values, has_gaps: bool) -> Values:
    """log p(row, component), with gaps summed out. Only tensors may have them."""
    weights, bias = parameters[WEIGHTS], parameters[HIDDEN_BIAS]
    if not has_gaps:
        return affine(data, weights, bias)
    gaps = product(data.isnan().to(data), torch.nn.functional.softplus(weights), bias)
    return product(data.nan_to_num(), weights, gaps)
