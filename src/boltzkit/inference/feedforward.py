"""Passes up through layers of sigmoids, on tensors or, at less cost a call, on NumPy arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor

from boltzkit.kernels.tensors import array_product, is_compiled, product

# A tensor, or a float32 array. The arguments of one call are all of one of these kinds.
type Values = Any


def cheapest(tensor: Tensor) -> Values:
    """As an array where the kernels apply. No gradient passes."""
    return tensor.numpy(force=True) if is_compiled(tensor) else tensor


def affine(
    state: Values, weights: Values, bias: Values, squash: bool = False, rough: bool = False
) -> Values:
    multiply = array_product if isinstance(state, np.ndarray) else product
    return multiply(state, weights, bias, squash, rough)


def ascend(
    state: Values, levels: Iterable[tuple[Values, Values]], rough: bool = False
) -> list[Values]:
    """The means of each layer above `state`, given each level's weights and bias."""
    return [state := affine(state, weights, bias, True, rough) for weights, bias in levels]
