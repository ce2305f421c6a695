"""GIF and video files, as frames of 8-bit pixels at an even rate."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from boltzkit.io import images
from boltzkit.io.data import Data, check_cells, read_recordings
from boltzkit.io.errors import parsing
from boltzkit.io.formats import Files, suffix_of
from boltzkit.io.images import Pixels
from boltzkit.io.recipe import Recipe
from boltzkit.storage.atomic import replacing

_RATE = 50 / 3
# Browsers show a GIF's frame for 100 ms if it asks for less than this.
_BRIEFEST_MS, _DEFAULT_MS = 20, 100


def _gif_frames(path: Path) -> Iterator[tuple[float, Image.Image]]:
    """The second at which each frame ends, and the frame."""
    with parsing(path, "a GIF"), Image.open(path) as video:
        end = 0
        for frame in ImageSequence.Iterator(video):
            duration = frame.info.get("duration", 0)
            end += duration if duration >= _BRIEFEST_MS else _DEFAULT_MS
            yield end / 1000, frame.copy()


def _video_frames(path: Path) -> Iterator[tuple[float, Image.Image]]:
    import av

    # From a file object with no other protocol allowed, a playlist cannot make FFmpeg fetch more.
    only_this = {"protocol_whitelist": "none"}
    with (
        parsing(path, "a video"),
        path.open("rb") as file,
        av.open(file, "r", options=only_this) as container,
    ):
        stream, start = container.streams.video[0], None
        period = 1 / float(stream.guessed_rate or _RATE)
        for number, frame in enumerate(container.decode(stream)):
            time = number * period if frame.time is None else frame.time
            start = time if start is None else start
            yield time - start + period, frame.to_image().rotate(frame.rotation, expand=True)


def _read_video(path: Path, recipe: Recipe) -> tuple[Pixels, float, Recipe]:
    ends, frames = [], []
    for end, picture in (_gif_frames if suffix_of(path) == ".gif" else _video_frames)(path):
        recipe = images.sized(recipe, *picture.size)
        ends.append(end)
        frames.append(images.to_pixels(picture, recipe))
        check_cells(len(frames) * frames[0].size, path)
    if not frames:
        raise ValueError(f"{path} has no frames.")
    rate = recipe.rate or round(1 / float(np.median(np.diff(ends, prepend=0))), 3)
    check_cells(ends[-1] * rate * frames[0].size, path)
    middles = (np.arange(max(1, round(ends[-1] * rate))) + 0.5) / rate
    shown = np.searchsorted(ends, middles).clip(max=len(frames) - 1)
    return np.stack([frames[number] for number in shown]), 0.0, replace(recipe, rate=rate)


def read(files: Files, recipe: Recipe) -> Data:
    return read_recordings(files.paths, recipe, _read_video)


def _write_mp4(path: Path, frames: Pixels, rate: float) -> None:
    import av

    # Players need colour at half the resolution, and so even sides.
    margins = [(0, 0), (0, frames.shape[1] % 2), (0, frames.shape[2] % 2), (0, 0)]
    frames = np.pad(frames, margins[: frames.ndim], "edge")
    with replacing(path) as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream(
            "h264", Fraction(rate).limit_denominator(1001), {"crf": "12"},
            height=frames.shape[1], width=frames.shape[2], pix_fmt="yuv420p",
        )  # fmt: skip
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels, "gray" if pixels.ndim == 2 else "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write(path: Path, data: Data) -> None:
    """Several sequences are played in turn."""
    frames, rate = images.as_pixels(data, path), data.recipe.rate or _RATE
    if suffix_of(path) == ".mp4":
        return _write_mp4(path, frames, rate)
    # A GIF counts time in hundredths of a second.
    duration = max(_BRIEFEST_MS, 10 * math.floor(100 / rate + 0.5))
    first, *rest = map(Image.fromarray, frames)
    with replacing(path) as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
