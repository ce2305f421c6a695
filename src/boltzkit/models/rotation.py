"""Real codes as bits: iterative quantisation (Gong and Lazebnik 2011)."""

import torch
from torch import Tensor

from boltzkit.kernels.tensors import product
from boltzkit.models.rbm import Named

ROTATION, ROTATION_BIAS = "rotation", "rotation_bias"
_ROUNDS = 30


def learn(codes: Tensor) -> dict[str, Tensor]:
    """Turn centred codes until they lie near the corners of a cube, where few bits are in doubt."""
    centred = (codes - codes.mean(0)).double()
    rotation = torch.eye(codes.shape[1]).to(centred)
    for _ in range(_ROUNDS):
        left, _, right = torch.linalg.svd(centred.T @ (centred @ rotation).sign())
        rotation = left @ right
    rotation = rotation.to(codes)
    return {ROTATION: rotation, ROTATION_BIAS: -codes.mean(0, keepdim=True) @ rotation}


def bits(parameters: Named, codes: Tensor) -> Tensor:
    return product(codes, parameters[ROTATION], parameters[ROTATION_BIAS]) > 0
