"""Writing results, as the model's own kind of data or as tables."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from boltzkit import io
from boltzkit.cli.printing import print_json
from boltzkit.cli.reading import is_sequential
from boltzkit.io import formats
from boltzkit.io.formats import PICTURES, suffix_of, writable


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


def named_features(model: Any, features: io.Data) -> io.Data:
    import pandas as pd

    table = pd.DataFrame(features.values, copy=False)
    return replace(features, values=table.add_prefix(type(model).__name__.lower()))


def sequences_like(data: io.Data, sequences: Sequence[Any]) -> io.Data:
    """Results of other lengths than `data` had, which keep only the sequences' names."""
    joined = io.Data.joining(sequences, data.recipe)
    lengths, passed = np.array([len(data)]) if data.lengths is None else data.lengths, None
    columns = () if data.passed is None else data.passed.columns
    own = [name for name in dict.fromkeys((io.FILE, data.recipe.sequence)) if name in columns]
    if own and len(lengths) == len(sequences) and lengths.all():
        firsts = data.passed[own].iloc[np.cumsum(lengths) - lengths]
        passed = firsts.iloc[np.arange(len(lengths)).repeat(joined.lengths)]
        passed = passed.reset_index(drop=True)
    is_single = data.lengths is None and len(sequences) == 1
    return replace(joined, passed=passed, lengths=None if is_single else joined.lengths)


def deliver(result: Any, outputs: Sequence[Path] | None, as_json: bool) -> None:
    """Write `io.Data` or a data frame to the outputs. With none it is printed, or as JSON."""
    data = result if isinstance(result, io.Data) else io.Data(result)
    for output in outputs or ():
        io.write(output, data)
    if outputs and not as_json:
        return
    from boltzkit.io.tables import as_frame

    if as_json:
        print_json(as_frame(data))
    else:
        print(as_frame(data).to_string(index=False))
