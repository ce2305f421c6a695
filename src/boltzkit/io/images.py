"""Image files, as 8-bit pixels of one size."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from boltzkit.io.data import FILE, Data
from boltzkit.io.errors import parsing
from boltzkit.io.formats import Files
from boltzkit.io.recipe import Recipe
from boltzkit.storage.atomic import replacing

Pixels = NDArray[np.uint8]
FOLDER = "folder"
_LONGER_SIDE, _MOST_SIDE = 64, 4096


def image_shape(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """How to show a case of this shape as an image, if it is one. A flat square counts."""
    shape = tuple(size for size in shape if size > 1)
    if len(shape) == 2 or (len(shape) == 3 and shape[2] == 3):
        return shape
    side = math.isqrt(math.prod(shape))
    return (side, side) if len(shape) == 1 and side**2 == shape[0] and side >= 8 else None


def sized(recipe: Recipe, width: int, height: int) -> Recipe:
    """With the size of a frame fixed. Unless one was asked for, a large picture is reduced."""
    size = min(_LONGER_SIDE, max(width, height)) if recipe.size is None else recipe.size
    if not all(1 <= side <= _MOST_SIDE for side in np.atleast_1d(size)):
        raise ValueError(f"The sides of a frame must be from 1 to {_MOST_SIDE:,}, not {size}.")
    if isinstance(size, int):
        size = [max(1, round(side * size / max(width, height))) for side in (height, width)]
    return replace(recipe, size=list(size))


def to_pixels(picture: Image.Image, recipe: Recipe) -> Pixels:
    """On white where it is transparent, and cropped about its centre to the frame's shape."""
    if picture.mode.startswith("I"):  # Pillow would clip 16 bits, and not scale them.
        picture = Image.fromarray((np.asarray(picture) / 257).round().clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    height, width = np.asarray(recipe.size).tolist()
    picture = picture.convert("RGB" if recipe.colour else "L")
    return np.asarray(ImageOps.fit(picture, (width, height), Image.Resampling.HAMMING))


def read(files: Files, recipe: Recipe) -> Data:
    """Each image keeps its file, and the name of its folder, which may be its class."""
    import pandas as pd

    images = []
    for path in files.paths:
        with parsing(path, "an image"), Image.open(path) as opened:
            picture, n_pages = ImageOps.exif_transpose(opened), getattr(opened, "n_frames", 1)
            is_stack = n_pages > 1 and opened.format != "MPO"  # A camera adds previews to those.
        if is_stack or picture.mode == "F":
            raise ValueError(f"{path} holds several pages or real values. Save it as .npy.")
        recipe = sized(recipe, *picture.size)
        images.append(to_pixels(picture, recipe))
    folders = [path.absolute().parent.name for path in files.paths]
    passed = pd.DataFrame({FILE: [str(path) for path in files.paths], FOLDER: folders})
    return Data(np.stack(images), None, passed, recipe)


def as_pixels(data: Data, path: Path) -> Pixels:
    """Images of values from 0 to 255 or, if they are real and none is above 1, from 0 to 1."""
    values, recipe = np.asarray(data.values), data.recipe
    if values.ndim == 2 and isinstance(recipe.size, Sequence):
        shape: Any = [*np.asarray(recipe.size), 3][: 2 + recipe.colour]
        values = values.reshape(-1, *shape) if np.prod(shape) == values.shape[1] else values
    if values.dtype.kind not in "biuf" or not (values.ndim == 3 or values.shape[3:] == (3,)):
        raise ValueError(f"Rows of the shape {values.shape[1:]} are not images, as {path} needs.")
    if not np.isfinite(values).all():
        raise ValueError(f"Images with gaps do not fit {path}. Use .npy.")
    is_unit = values.max() <= 1 and (values.dtype != np.uint8 or recipe.kind is None)
    return (values * (255.0 if is_unit else 1.0)).round().clip(0, 255).astype(np.uint8)


def write_png(path: Path, pixels: Pixels) -> None:
    with replacing(path) as file:
        Image.fromarray(pixels).save(file, "PNG")
