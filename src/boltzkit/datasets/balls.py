"""The bouncing balls of Sutskever's thesis (7.1), and its noise (7.4)."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boltzkit.estimators import arguments
from boltzkit.kernels.balls import BOX, film, spatter
from boltzkit.kernels.parallel import crew, threads

Videos = NDArray[np.float32]
_SPEED, _MOST_TRIES = 0.5, 2000
_NOISE_RATE, _NOISE_FRAMES = 0.004, 6


def _generator(random_state: Any) -> np.random.Generator:
    return np.random.default_rng(arguments.key_from(random_state))


def _place_apart(n_videos: int, n_balls: int, radius: float, generator: Any) -> NDArray[np.float64]:
    places, crowded = np.empty((n_videos, n_balls, 2)), np.arange(n_videos)
    first, second = np.triu_indices(n_balls, 1)
    for attempt in range(_MOST_TRIES):
        new = places[crowded] = generator.uniform(radius, BOX - radius, (len(crowded), n_balls, 2))
        crowded = crowded[
            (np.linalg.norm(new[:, first] - new[:, second], axis=2) < 2 * radius).any(1)
        ]
        if len(crowded) == 0:
            return places
        if (attempt + 1) * len(crowded) > 10 * _MOST_TRIES and len(crowded) == n_videos:
            break
    raise ValueError(f"{n_balls} balls of radius {radius} hardly fit apart in the 10 x 10 box.")


def _motion(places: Any, velocities: Any, radius: float, n_frames: int) -> NDArray[np.float64]:
    states, unseen = [], np.zeros((len(places), 1), np.float32)
    for _ in range(n_frames):
        states.append(np.concatenate([places, velocities], 2))
        film(*crew(0), places, velocities, float(radius), 1, unseen)
    return np.stack(states, 1)


def bouncing_balls(
    n_videos: int = 100,
    n_frames: int = 100,
    n_balls: int = 2,
    size: int = 20,
    radius: float = 2.0,
    random_state: Any = None,
    return_motion: bool = False,
) -> Any:
    """Grey videos of the shape (n_videos, n_frames, size * size), of balls in a 10 x 10 box.

    `return_motion` adds each ball's place and velocity, as (video, frame, ball, [y, x, dy, dx]).
    """
    for name, count in {"n_videos": n_videos, "n_frames": n_frames, "size": size}.items():
        arguments.check_count(name, count)
    arguments.check_count("n_balls", n_balls)
    arguments.check_real("radius", radius, f"(0, {BOX / 2:g})")
    arguments.check_memory(n_videos * (n_frames * size**2 + 10 * n_balls**2), "These videos")
    generator = _generator(random_state)
    places = _place_apart(n_videos, n_balls, radius, generator)
    velocities = generator.normal(size=places.shape)
    velocities *= _SPEED / np.linalg.norm(velocities, axis=(1, 2), keepdims=True)
    frames = np.zeros((n_videos * n_frames, size * size), np.float32)
    motion = _motion(places.copy(), velocities.copy(), radius, n_frames) if return_motion else None
    with threads():
        film(*crew(10 * frames.size), places, velocities, float(radius), size, frames)
    videos = frames.reshape(n_videos, n_frames, -1)
    return (videos, motion) if return_motion else videos


def endless_balls(
    n_videos: int = 100, *, random_state: Any = None, **options: Any
) -> Iterator[Videos]:
    """Fresh `bouncing_balls`, `n_videos` at a time, for `fit` or `partial_fit` to draw on."""
    generator = _generator(random_state)
    while True:
        yield bouncing_balls(n_videos, random_state=generator, **options)


def add_ball_noise(videos: Any, random_state: Any = None) -> Videos:
    """A copy in which each pixel, with a chance of 0.004 a frame, shows a small ball for 6 frames.

    `videos` has the shape (n_videos, n_frames, ...) with square frames, or is one flat video.
    """
    noisy = np.array(videos, np.float32, order="C")
    stacked = noisy[None] if noisy.ndim == 2 else noisy
    n_pixels = math.prod(stacked.shape[2:])
    if noisy.ndim < 2 or (size := math.isqrt(n_pixels)) ** 2 != n_pixels:
        raise ValueError(f"videos must have square frames, but has the shape {noisy.shape}.")
    generator, (n_videos, n_frames) = _generator(random_state), stacked.shape[:2]
    # Spots begin before the first frame too, so that the noise starts in its steady state.
    shape = n_videos, n_frames + _NOISE_FRAMES - 1, size, size
    n_cells = math.prod(shape)
    cells = generator.choice(n_cells, generator.binomial(n_cells, _NOISE_RATE), replace=False)
    video, end, row, column = np.unravel_index(np.sort(cells), shape)
    edges = (video * n_frames + np.clip(end + 1 - back, 0, n_frames) for back in (_NOISE_FRAMES, 0))
    spatter(np.column_stack([*edges, row, column]), size, noisy.reshape(-1, n_pixels))
    return noisy
