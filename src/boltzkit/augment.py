"""Changes to training data that leave its meaning, for an estimator's `augment=`.

An augmentation is called as `augment(frames, generator)` on a stretch of one training sequence,
or on a batch of rows, and returns an array of the same shape.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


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
