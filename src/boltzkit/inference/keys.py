"""Keys: the 62-bit numbers that name a stream of noise. No global generator is touched."""

import hashlib

import numpy as np
import torch
from numpy.typing import NDArray

from boltzkit.kernels.gpu.replay import step


def derive(key: int, *purpose: object) -> int:
    """An independent key for one purpose."""
    digest = hashlib.blake2b(repr((int(key), *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 2


def streams_for(rows: NDArray[np.float32]) -> NDArray[np.int64]:
    """A number for each row that depends on its contents alone."""
    words = np.nan_to_num(np.add(rows, 0, dtype=np.float32), nan=-3).view(np.uint32)
    factors = np.random.default_rng(0).integers(2**63, size=rows.shape[1], dtype=np.uint64)
    # The low bits of simple fractions are all zero; folding the high ones down keeps the sum wide.
    return ((words ^ (words >> 23)).astype(np.uint64) @ (2 * factors + 1) >> 2).astype(np.int64)


def generator_on(device: torch.device, key: int) -> torch.Generator:
    """PyTorch's noise under a key. A recorded step has one generator, under its own key."""
    return step.generator or torch.Generator(device).manual_seed(key)
