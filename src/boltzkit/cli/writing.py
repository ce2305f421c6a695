"""Checking outputs before the work starts, and writing results into them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boltzkit import io
from boltzkit.cli.printing import print_json
from boltzkit.cli.reading import is_sequential
from boltzkit.io import formats
from boltzkit.io.folders import check_folder
from boltzkit.io.formats import suffix_of, writable
from boltzkit.io.images import image_shape
from boltzkit.io.tables import as_frame
from boltzkit.storage.atomic import check_writable

MODEL_FILES, PICTURES = (".safetensors",), formats.PICTURES
TABLES = writable(formats.TABLES)
NUMBERS = writable(formats.ARRAYS) + TABLES
_N_KEYS = 88


def _files_of(sources: Iterable[Any]) -> list[Path]:
    paths = []
    for source in sources:
        if isinstance(source, list | tuple):
            paths += _files_of(source)
        elif source is not None and (path := io.locate(source)[0]).exists():
            paths += formats.find(source).paths if path.is_dir() else [path]
    return paths


def check_outputs(outputs: Sequence[Path] | None, suffixes: Collection[str], *inputs: Any) -> None:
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
    is_music = is_series and coding.shape == (_N_KEYS,)
    fits = {
        formats.ALIGNMENTS: len(coding.book.labels) == coding.width,
        formats.TEXTS: recipe.vocabulary is not None,
        formats.MUSIC: is_music,
        formats.VIDEOS: is_series and is_image,
    }
    has_folder = (is_image and recipe.size is not None) or recipe.kind == formats.MUSIC
    own = writable(*(kind for kind, does in fits.items() if does))
    return (*own, *NUMBERS, *PICTURES, *[""] * has_folder)


def write_cases(outputs: Sequence[Path], model: Any, data: io.Data) -> None:
    """Rows or sequences of the kind that the model was fitted on."""
    for output in outputs:
        suffix = suffix_of(output)
        if suffix not in PICTURES + writable(formats.VIDEOS):
            io.write(output, data)
            continue
        from boltzkit import plotting

        if suffix not in PICTURES:
            plotting.save_gif(model, data.sequences(), output)
        elif is_sequential(model):
            plotting.save(plotting.sequence(model, max(data.sequences(), key=len)), output)
        elif data.recipe.alphabet:
            plotting.save(plotting.logo(model, data.values), output)
        else:
            plotting.save(plotting.samples(model, data.values), output)


def results_for(data: io.Data, values: Any) -> io.Data:
    """Numbers or a table for each row of `data`, which keep its ids and times."""
    return replace(data, values=values, recipe=replace(data.recipe, vocabulary=None))


def sequences_like(data: io.Data, sequences: Sequence[Any]) -> io.Data:
    """Results of other lengths than `data` had, which keep only the sequences' names."""
    joined = io.Data.joining(sequences, data.recipe)
    lengths, passed = np.array([len(data)]) if data.lengths is None else data.lengths, None
    own = [n for n in dict.fromkeys((io.FILE, data.recipe.sequence)) if n in _columns(data.passed)]
    if own and len(lengths) == len(sequences) and lengths.all():
        firsts = data.passed[own].iloc[np.cumsum(lengths) - lengths]
        passed = firsts.iloc[np.arange(len(lengths)).repeat(joined.lengths)]
        passed = passed.reset_index(drop=True)
    is_single = data.lengths is None and len(sequences) == 1
    return replace(joined, passed=passed, lengths=None if is_single else joined.lengths)


def _columns(frame: pd.DataFrame | None) -> Collection[Any]:
    return () if frame is None else frame.columns


def deliver(result: io.Data | pd.DataFrame, outputs: Sequence[Path] | None, as_json: bool) -> None:
    """Write a table into the outputs. It is printed if there are none, or as JSON."""
    data = result if isinstance(result, io.Data) else io.Data(result)
    for output in outputs or ():
        io.write(output, data)
    if as_json:
        print_json(as_frame(data))
    elif not outputs:
        print(as_frame(data).to_string(index=False))
