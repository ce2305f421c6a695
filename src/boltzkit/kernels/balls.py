"""Bouncing balls: their motion, and their pictures."""

import math
from typing import Annotated, Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from boltzkit.kernels.compiler import Rows, Table, kernel, subroutine
from boltzkit.kernels.parallel import spread

Points = Annotated[NDArray[np.float64], types.float64[:, :, ::1]]
BOX = 10.0
# Beyond this many radii a ball is dimmer than 1e-7, and is drawn as zero.
_REACH = 1.42


@subroutine
def _half_step(at: Any, velocity: Any, radius: float) -> None:
    for ball in range(at.shape[0]):
        for axis in range(2):
            at[ball, axis] += velocity[ball, axis] / 2
            if at[ball, axis] < radius:
                velocity[ball, axis] = abs(velocity[ball, axis])
            if at[ball, axis] > BOX - radius:
                velocity[ball, axis] = -abs(velocity[ball, axis])
    for a in range(at.shape[0]):
        for b in range(a):
            dx, dy = at[a, 0] - at[b, 0], at[a, 1] - at[b, 1]
            distance = dx * dx + dy * dy
            if 0 < distance < 4 * radius * radius:
                closing = (velocity[a, 0] - velocity[b, 0]) * dx + (
                    velocity[a, 1] - velocity[b, 1]
                ) * dy
                for axis, gap in ((0, dx), (1, dy)):
                    velocity[a, axis] -= closing * gap / distance
                    velocity[b, axis] += closing * gap / distance


@subroutine
def _paint(frame: Any, size: int, y: float, x: float, radius: float, reach: float) -> None:
    """Add a ball, in pixel units, within a square of half-side `reach`. The sum is capped at 1."""
    for row in range(max(0, math.ceil(y - reach)), min(size, math.floor(y + reach) + 1)):
        for column in range(max(0, math.ceil(x - reach)), min(size, math.floor(x + reach) + 1)):
            square = ((row - y) ** 2 + (column - x) ** 2) / radius**2
            if square < _REACH**2:
                pixel = row * size + column
                frame[pixel] = min(1, frame[pixel] + math.exp(-(square**4)))


@subroutine
def _film_videos(
    first: int, last: int, thread: int, at: Any, velocity: Any, radius: float, size: int,
    frames: Any,
) -> None:  # fmt: skip
    n_frames, zoom = frames.shape[0] // at.shape[0], size / BOX
    for video in range(first, last):
        for frame in range(video * n_frames, (video + 1) * n_frames):
            for ball in range(at.shape[1]):
                y, x = at[video, ball, 0] * zoom - 0.5, at[video, ball, 1] * zoom - 0.5
                _paint(frames[frame], size, y, x, radius * zoom, _REACH * radius * zoom)
            for _ in range(2):
                _half_step(at[video], velocity[video], radius)


@kernel
def film(
    n_threads: int, loop: int, at: Points, velocity: Points, radius: float, size: int, frames: Rows
) -> None:
    """Draw each video's frames on zeros, from its balls' first places and velocities."""
    spread(n_threads, loop, at.shape[0], _film_videos, (at, velocity, radius, size, frames))


@kernel
def spatter(spots: Table, size: int, frames: Rows) -> None:
    """Add a ball that fills a 5 x 5 box for each (first frame, last frame, row, column)."""
    for spot in range(spots.shape[0]):
        for frame in range(spots[spot, 0], spots[spot, 1]):
            _paint(frames[frame], size, float(spots[spot, 2]), float(spots[spot, 3]), 2.0, 2.0)
