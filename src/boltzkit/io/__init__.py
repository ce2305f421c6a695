"""Users' files, read and written by their extension."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from boltzkit.io import formats
from boltzkit.io.data import FILE, Data, join
from boltzkit.io.formats import WRITABLE, locate
from boltzkit.io.recipe import RATINGS, SEQUENCES, Recipe
from boltzkit.storage.atomic import PathLike

__all__ = [
    "FILE",
    "WRITABLE",
    "Data",
    "Recipe",
    "join",
    "locate",
    "read",
    "read_data",
    "read_sequences",
    "write",
    "write_sequences",
]

Sources = PathLike | Iterable[PathLike]


def _recipe(like: Any, options: dict[str, Any]) -> Recipe:
    if not isinstance(like, Recipe):
        like = Recipe() if like is None else getattr(like, "recipe", None) or Recipe.of(like)
    if not 0 < (rate := options.get("rate", like.rate) or 1) < math.inf:
        raise ValueError(f"The rate must be a number of frames a second above 0, not {rate}.")
    return replace(like, **options)


def _read_files(source: Sources, recipe: Recipe) -> Data:
    files = formats.find(source)
    for path in {path.suffix: path for path in files.paths}.values():
        module = formats.module_for(path)
    data: Data = module.read(files, recipe)
    notes = data.notes
    if files.left_out:
        notes += (f"Left out {len(files.left_out):,} other file(s), such as {files.left_out[0]}",)
    return replace(data, recipe=replace(data.recipe, kind=recipe.kind or files.kind), notes=notes)


def read_data(source: Sources, like: Any = None, rows: slice | None = None, **options: Any) -> Data:
    """A file, a folder or a list of files, as the command line reads them.

    `like` is a fitted model, other `Data` or a `Recipe`, whose way of reading is followed.
    `options` are those of `Recipe`. `rows` picks some rows or frames.
    """
    data = _read_files(source, _recipe(like, options))
    if data.recipe.purpose == RATINGS and data.table is None:
        from boltzkit.io.tables import of_ratings

        data = of_ratings(data)
    is_stacked = data.lengths is None and len(data.values.shape) > 2
    if rows is not None and not len(data := data.take(rows)):
        raise ValueError("The data has none of the rows that were asked for.")
    if data.table is not None:
        from boltzkit.io.columns import assign_roles

        data = assign_roles(data)
    elif is_stacked and data.recipe.purpose == SEQUENCES:
        if data.passed is not None:  # Images in turn are the frames of one video.
            return replace(data, lengths=np.array([len(data)]))
        n_sequences, n_frames, *shape = data.values.shape
        frames = data.values.reshape(n_sequences * n_frames, *shape)
        data = replace(data, values=frames, lengths=np.full(n_sequences, n_frames))
    return replace(data, recipe=replace(data.recipe, width=math.prod(data.values.shape[1:])))


def read(
    source: Sources, labels: Collection[Any] | bool = False, like: Any = None, **options: Any
) -> Any:
    """The values in a file, a folder or a list of files, in a form that models take.

    A table is a data frame of all its columns; those that `labels` names, or with True all, keep
    their cells as they are spelled. MIDI, video and sound give a list of sequences. With `like`,
    or `options` that choose columns, the values are those of `read_data`.
    """
    if labels:
        options["labels"] = labels if isinstance(labels, bool) else list(labels)
    is_chosen = like is not None or options.keys() - {"labels", "has_header"}
    data = (
        read_data(source, like, **options) if is_chosen else _read_files(source, Recipe(**options))
    )
    is_recording = data.recipe.kind in (formats.MUSIC, formats.VIDEOS, formats.SOUND)
    is_cut = data.recipe.purpose == SEQUENCES and data.lengths is not None
    return data.sequences() if is_cut or (is_recording and like is None) else data.values


def read_sequences(source: Sources, labels: Collection[Any] | bool = False) -> tuple[Any, Any]:
    """Frames, and the lengths of their sequences or None where the file has no such cut.

    `file.npz:KEY` and `file.h5:KEY` take the arrays `KEY_frames` and `KEY_lengths`.
    """
    data = _read_files(source, Recipe(labels=labels if isinstance(labels, bool) else list(labels)))
    return data.values, data.lengths


def write(path: PathLike, data: Any, like: Any = None, **options: Any) -> None:
    """Write an array, a data frame, a list of sequences or `Data` in the format of the extension.

    A path with no extension becomes a folder of images or, for piano rolls, of MIDI files. `like`
    and `options` give the vocabulary or the rate, as in `read_data`. An existing file is replaced
    only once the new one is whole.
    """
    if not isinstance(data, Data):
        data = _as_data(data, _recipe(like, options))
    if not formats.suffix_of(path):
        from boltzkit.io.folders import write_folder

        return write_folder(Path(path), data)
    if formats.suffix_of(path) not in WRITABLE:
        raise ValueError(
            f"Cannot write {path}: the extension must be one of {', '.join(WRITABLE)}."
        )
    formats.module_for(path).write(Path(path), data)


def _as_data(values: Any, recipe: Recipe) -> Data:
    if isinstance(values, list) and values and all(np.ndim(part) > 1 for part in values):
        return Data.joining([v if hasattr(v, "shape") else np.array(v) for v in values], recipe)
    if not hasattr(values, "shape"):
        values = np.asarray(values)
    if recipe.purpose == SEQUENCES and len(values.shape) > 2:
        return Data.joining(list(values), recipe)
    return Data(values, recipe=recipe)


def write_sequences(path: PathLike, frames: Any, lengths: Any) -> None:
    """A file that `read_sequences` reads."""
    write(path, Data(frames, np.asarray(lengths)))
