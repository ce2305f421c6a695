"""Changes to training data that leave its meaning, for an estimator's `augment=`.

An augmentation is called as `augment(frames, generator)` on a stretch of one training sequence,
or on a batch of rows, and returns an array of the same shape.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import affine_grid, grid_sample


@dataclass(frozen=True)
class Transpose:
    """Shift a piano roll along its last axis by up to `semitones`, keeping every note on it."""

    semitones: int = 6

    def __call__(self, frames: NDArray[Any], generator: np.random.Generator) -> NDArray[Any]:
        n_pitches = frames.shape[-1]
        used = np.flatnonzero((frames.reshape(-1, n_pitches) > 0).any(axis=0))
        if len(used) == 0:
            return frames
        down, up = min(self.semitones, used[0]), min(self.semitones, n_pitches - 1 - used[-1])
        return np.roll(frames, generator.integers(-down, up + 1), axis=-1)


@dataclass(frozen=True)
class Warp:
    """Move, turn, stretch and shear each image of a batch, which has (row, column) axes.

    `shift` is the deviation of the move, as a share of the side, and `strain` that of each entry
    of the linear map. Pixels from outside repeat the edge. Channels, if any, come last.
    """

    shift: float = 0.05
    strain: float = 0.1

    def __call__(self, images: NDArray[Any], generator: np.random.Generator) -> NDArray[Any]:
        if images.ndim not in (3, 4):
            raise ValueError(
                f"Warp needs images, but X has rows of the shape {images.shape[1:]}. Give X the "
                "shape (n_images, height, width)."
            )
        # The grid runs from -1 to 1.
        spreads = self.strain, self.strain, 2 * self.shift
        maps = np.eye(2, 3) + generator.normal(0, spreads, (len(images), 2, 3))
        planes = torch.tensor(images.reshape(*images.shape[:3], -1)).float().movedim(3, 1)
        grid = affine_grid(torch.tensor(maps).float(), list(planes.shape), align_corners=False)
        moved = grid_sample(planes, grid, "nearest", "border", align_corners=False)
        return moved.movedim(1, 3).reshape(images.shape).numpy()
