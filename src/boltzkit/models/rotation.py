"""Real codes as bits: iterative quantisation (Gong and Lazebnik 2011)."""

import torch
from torch import Tensor

from boltzkit.inference.feedforward import Values, affine
from boltzkit.models.rbm import Named

ROTATION, ROTATION_BIAS = "rotation", "rotation_bias"
_ROUNDS, _STARTS, _MOST_RESTARTED = 30, 8, 32


def _refined(centred: Tensor, rotation: Tensor) -> Tensor:
    for _ in range(_ROUNDS):
        left, _, right = torch.linalg.svd(centred.T @ (centred @ rotation).sign())
        rotation = left @ right
    return rotation


def learn(codes: Tensor) -> dict[str, Tensor]:
    """Turn centred codes until they lie near the corners of a cube, where few bits are in doubt."""
    centred, width = (codes - codes.mean(0)).double(), codes.shape[1]
    # Short codes have poor local optima, and long ones are costly to turn.
    shape = _STARTS if width <= _MOST_RESTARTED else 1, width, width
    starts = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(centred)
    found = (_refined(centred, torch.linalg.qr(start)[0]) for start in starts)
    rotation = max(found, key=lambda turn: float((centred @ turn).abs().sum())).to(codes)
    return {ROTATION: rotation, ROTATION_BIAS: -codes.mean(0, keepdim=True) @ rotation}


def bits(parameters: Named, codes: Values) -> Values:
    return affine(codes, parameters[ROTATION], parameters[ROTATION_BIAS]) > 0
