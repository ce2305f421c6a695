"""Rows, filters and frames, drawn as images where they are images."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from boltzkit import io
from boltzkit.estimators.codebook import BERNOULLI, GAUSSIAN
from boltzkit.estimators.interpretation import unit_names
from boltzkit.io.images import image_shape
from boltzkit.plotting.canvas import axes
from boltzkit.storage.atomic import PathLike

_MOST_TILES = 1024


def mosaic(images: NDArray[Any], n_columns: int | None = None, gap: float = 0.5) -> NDArray[Any]:
    """Images of the shape (n, height, width[, 3]) side by side in one."""
    n_columns = n_columns or math.ceil(math.sqrt(len(images)))
    margins = [(0, -len(images) % n_columns), (1, 0), (1, 0), (0, 0)][: images.ndim]
    framed = np.pad(images, margins, constant_values=gap)
    rows = framed.reshape(-1, n_columns, *framed.shape[1:])
    return np.concatenate([np.concatenate(list(row), axis=1) for row in rows])[1:, 1:]


def _draw_rows(
    model: Any, values: NDArray[Any], label: str, ax: Axes | None, cmap: str, names: Any = None
) -> Axes:
    """Rows of values in [0, 1], as tiles if the model's cases are images."""
    ax, coding = axes(ax), model._coding
    style: dict[str, Any] = {"cmap": cmap, "vmin": 0, "vmax": 1, "interpolation": "nearest"}
    if (shape := _case_shape(model)) and values.shape[1] == coding.width:
        ax.imshow(mosaic(values[:_MOST_TILES].reshape(-1, *shape)), **style)
        ax.set_axis_off()
        return ax
    ax.imshow(values, aspect="auto", **style)
    ax.set(xlabel="column", ylabel=label)
    names = coding.columns if names is None else names
    if coding.columns is not None and len(names) == values.shape[1] <= 50:
        ax.set_xticks(range(len(names)), names, rotation=90, parse_math=False)
    return ax


def _case_shape(model: Any) -> tuple[int, ...] | None:
    coding = model._coding
    is_image = not (coding.columns or coding.book.totals or io.Recipe.of(model).alphabet)
    return image_shape(coding.shape) if is_image else None


def _levels(model: Any, values: Any) -> NDArray[Any]:
    """The user's rows on a scale from 0 to 1, which for pixels is the same in every column."""
    coding, book = model._coding, model._coding.book
    if not book.labels:
        numbers = np.asarray(values, float).reshape(len(values), coding.width)
    else:
        numbers = book.decode(coding.rows(values, type(model).__name__).take(slice(None)))
    if book.is_all(BERNOULLI):
        return numbers / book.scale
    if io.Recipe.of(model).kind in ("images", "videos"):
        return np.asarray((numbers / 255).clip(0, 1))
    axis = None if _case_shape(model) else 0
    if book.is_all(GAUSSIAN):
        low, high = (np.array(book.means) + side * np.array(book.spreads) for side in (-2.5, 2.5))
        low, high = np.stack([low, high]).min(axis), np.stack([low, high]).max(axis)
    else:
        low, high = np.nanmin(numbers, axis), np.nanmax(numbers, axis)
    return np.asarray(((numbers - low) / np.where(high > low, high - low, 1)).clip(0, 1))


def _around_half(weights: NDArray[Any]) -> NDArray[Any]:
    """Each row scaled into [0, 1], with zero at one half."""
    return np.asarray(0.5 + weights / (2 * np.abs(weights).max(axis=1, keepdims=True) + 1e-12))


def filters(model: Any, n: int = 200, ax: Axes | None = None) -> Axes:
    """The `patterns_` of the `n` hidden units that have the largest, each on its own scale.

    For a sequence model this is the thesis's figure 7.2.
    """
    weights = np.asarray(model.patterns_)
    strongest = np.argsort(-np.linalg.norm(weights, axis=1), kind="stable")[:n]
    names = unit_names(model._coding, None)
    return _draw_rows(model, _around_half(weights[strongest]), "hidden unit", ax, "RdBu_r", names)


def lag_links(model: Any, ax: Axes | None = None) -> Axes:
    """For each visible unit, its weights to the next frame (the thesis's figure 7.3)."""
    weights = getattr(model, "parameters_", {})
    if "trend" in weights:
        n_stages, _, n_reals = weights["trend"].shape
        links = weights["trend"][-1, (n_stages - 2) * n_reals :][:n_reals]
    elif "past_visible_visible" in weights:
        links = weights["past_visible_visible"][-1]
    elif "lateral" in weights:
        links = weights["lateral"][0]
    else:
        raise ValueError("This model has no links between the visible units of successive frames.")
    names = None if len(model._coding.book.kinds) == 1 else ()
    return _draw_rows(model, _around_half(links), "column of the last frame", ax, "RdBu_r", names)


def sequence(model: Any, frames: Any, ax: Axes | None = None) -> Axes:
    """One sequence: its frames in turn if they are images, a roll for music, or else rows."""
    if io.Recipe.of(model).kind not in ("music", "sound"):
        return _draw_rows(model, _levels(model, frames), "frame", ax, "gray")
    ax = axes(ax, (10, 4))
    ax.imshow(_levels(model, frames).T, "gray_r", aspect="auto", origin="lower")
    ax.set(xlabel="frame", ylabel="pitch")
    return ax


def strips(model: Any, rows: Mapping[str, Any], ax: Axes | None = None) -> Axes:
    """A named row of images for each entry, such as the frames of a video. All are as long."""
    shape, n_columns = video_shape(model), len(next(iter(rows.values())))
    tiles = np.concatenate([_levels(model, images).reshape(-1, *shape) for images in rows.values()])
    ax = axes(ax, (9, 0.3 + 7.5 * len(rows) / n_columns * shape[0] / shape[1]))
    ax.imshow(mosaic(tiles, n_columns), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    ax.set_xticks([])
    ax.set_yticks((np.arange(len(rows)) + 0.5) * (shape[0] + 1) - 1, list(rows), parse_math=False)
    return ax


def save_gif(model: Any, videos: Any, path: PathLike, n_columns: int | None = None) -> None:
    """Write the first 64 `videos` side by side, as a GIF or MP4. One that has ended is dark."""
    shape = video_shape(model)
    scaled = [_levels(model, video).reshape(-1, *shape) for video in videos[:64]]
    zoom, pictures = max(1, 120 // shape[0]), []
    for time in range(max(map(len, scaled))):
        tiles = np.stack(
            [video[time] if time < len(video) else np.zeros(shape) for video in scaled]
        )
        pixels = (255 * mosaic(tiles, n_columns)).round().astype(np.uint8)
        pictures.append(pixels.repeat(zoom, 0).repeat(zoom, 1))
    io.write(path, np.stack(pictures), rate=io.Recipe.of(model).rate, kind="videos")


def video_shape(model: Any) -> tuple[int, ...]:
    if (shape := image_shape(model._coding.shape)) is None:
        raise ValueError(
            f"Frames of the shape {model._coding.shape} are not images, so they make no GIF."
        )
    return shape


def samples(model: Any, values: Any, ax: Axes | None = None) -> Axes:
    """Rows from `model.sample`, or rows of its data. At most 1,024 images are drawn."""
    return _draw_rows(model, _levels(model, values), "sample", ax, "gray")
