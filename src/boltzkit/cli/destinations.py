"""The formats that a result can take, and checking the files for it before the work starts."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from boltzkit import io
from boltzkit.cli.reading import is_sequential
from boltzkit.io import formats
from boltzkit.io.folders import check_folder
from boltzkit.io.formats import N_KEYS, suffix_of, writable
from boltzkit.io.images import image_shape
from boltzkit.storage.atomic import check_writable

MODEL_FILES, PICTURES = (".safetensors",), formats.PICTURES
TABLES = writable(formats.TABLES)
NUMBERS = writable(formats.ARRAYS) + TABLES


def _files_of(sources: Iterable[Any]) -> list[Path]:
    paths = []
    for source in sources:
        if isinstance(source, list | tuple):
            paths += _files_of(source)
        elif source is not None and (path := io.locate(source)[0]).exists():
            paths += formats.find(source).paths if path.is_dir() else [path]
    return paths


def check(outputs: Sequence[Path] | None, suffixes: Collection[str], *inputs: Any) -> None:
    """Refuse an output that cannot be written or is an input. A suffix of "" is a folder."""
    for output in outputs or ():
        suffix = suffix_of(output)
        (check_writable if suffix or "" not in suffixes else check_folder)(output)
        if output.exists() and any(map(output.samefile, _files_of(inputs))):
            raise ValueError(f"The output {output} is also an input. Choose another name.")
        if suffix not in suffixes:
            listed = ", ".join(own or "or none for a folder" for own in suffixes)
            raise ValueError(f"Cannot write {output}: the extension must be one of {listed}.")
        if suffix in formats.FORMATS:
            formats.module_for(output)


def case_formats(model: Any) -> tuple[str, ...]:
    """The extensions that can hold a model's own kind of data."""
    coding, recipe, is_series = model._coding, io.Recipe.of(model), is_sequential(model)
    is_image = image_shape(coding.shape) is not None and not coding.book.labels
    is_music = is_series and coding.shape == (N_KEYS,)
    fits = {
        formats.ALIGNMENTS: len(coding.book.labels) == coding.width,
        formats.TEXTS: recipe.vocabulary is not None,
        formats.MUSIC: is_music,
        formats.VIDEOS: is_series and is_image,
    }
    has_folder = (is_image and recipe.size is not None) or recipe.kind == formats.MUSIC
    own = writable(*(kind for kind, does in fits.items() if does))
    return (*own, *NUMBERS, *PICTURES, *[""] * has_folder)
