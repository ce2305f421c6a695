"""The command line's handling of the paths and tables that it is given."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from boltzkit import io
from boltzkit.storage.atomic import PathLike, check_writable

# In a table, this column says which sequence a row belongs to.
_SEQUENCE = "sequence"


def say(message: str) -> None:
    print(message, file=sys.stderr)


def check_output(output: Path, suffixes: Collection[str], *inputs: PathLike | None) -> None:
    """Refuse, before the work starts, an output that cannot be written or is an input."""
    check_writable(output)
    for source in filter(None, inputs):
        path, _ = io.locate(source)
        if output.exists() and path.exists() and output.samefile(path):
            raise ValueError(f"The output {output} is also an input. Choose another name.")
    if output.suffix.lower() not in suffixes:
        raise ValueError(
            f"Cannot write {output}: the extension must be one of {', '.join(suffixes)}."
        )


@dataclass(frozen=True)
class Data:
    """What to model, how it is cut into sequences, and the columns that only pass through."""

    values: Any
    lengths: Any = None
    passed: Any = None

    def options(self, prefix: str = "") -> dict[str, Any]:
        return {} if self.lengths is None else {f"{prefix}lengths": self.lengths}

    def for_future(self) -> "Data":
        """Of the columns that pass through, only the sequences' names hold for later frames."""
        has_ids = self.passed is not None and _SEQUENCE in self.passed
        return replace(self, passed=self.passed[[_SEQUENCE]] if has_ids else None)


def is_sequential(model: Any) -> bool:
    return hasattr(model, "denoise")


def _categorical_columns(model: Any) -> Collection[Any] | bool:
    visible = getattr(model, "visible_", model.visible)
    if isinstance(visible, dict):
        return [name for name, kind in visible.items() if kind == "categorical"]
    return bool(visible == "categorical")


def read_data(source: PathLike, model: Any, like: Data | None = None) -> Data:
    """Held-out data is `like` the training data in which columns are modelled."""
    import pandas as pd

    from boltzkit.estimators.identifiers import identifier_columns

    data, lengths = io.read_sequences(source, _categorical_columns(model))
    if not isinstance(data, pd.DataFrame):
        return Data(data, lengths if is_sequential(model) else None)
    known = model._coding.columns if hasattr(model, "visible_") else None
    if like is not None:
        passed = [name for name in data.columns if like.passed is not None and name in like.passed]
    elif hasattr(model, "feature_names_in_") and isinstance(data.columns[0], str):
        passed = list(data.columns.difference(model.feature_names_in_, sort=False))
    elif data.shape[1] == getattr(model, "n_features_in_", None):
        passed = []
    elif known and set(known) <= set(data.columns):
        passed = list(data.columns.difference(known, sort=False))
    else:
        named = model.visible if isinstance(model.visible, dict) else ()
        odd = [*identifier_columns(data), *data.columns[data.isna().all()]]
        passed = [name for name in data.columns if name in odd and name not in named]
    if is_sequential(model) and _SEQUENCE in data.columns:
        numbers = pd.factorize(data[_SEQUENCE])[0]
        if (numbers < 0).any():
            raise ValueError(f"Row {numbers.argmin() + 1} of {source} has no {_SEQUENCE}.")
        data, lengths = (
            data.iloc[numbers.argsort(kind="stable")].reset_index(drop=True),
            np.bincount(numbers),
        )
        if like is None and not hasattr(model, "visible_"):  # Times restart in each sequence.
            longest = data[_SEQUENCE] == data[_SEQUENCE][lengths[: lengths.argmax()].sum()]
            passed += identifier_columns(data[longest], fewest=5)
        passed = [name for name in data.columns if name == _SEQUENCE or name in passed]
    values = data.drop(columns=passed)
    if known and isinstance(data.columns[0], str):  # A header spells numbers as text.
        values = values.rename(columns={str(name): name for name in known})
    elif hasattr(model, "visible_") and not isinstance(data.columns[0], str):
        values = values.set_axis(range(values.shape[1]), axis=1)
    if not passed:
        return Data(values)
    names = [repr(name) if isinstance(name, str) else f"column {name + 1}" for name in passed[:10]]
    say(f"Not modelled, and passed through to tables: {', '.join(names)}")
    return Data(values, lengths, data[passed])


def names_of(result: Any) -> list[str] | None:
    is_named = any(isinstance(name, str) for name in getattr(result, "columns", ()))
    return list(result.columns) if is_named else None


def write_rows(output: Path, values: Any, names: Any, passed: Any) -> None:
    """Write a result for each row. In a table, the columns that were `passed` come first."""
    if output.suffix.lower() in io.TABLES and (names is not None or passed is not None):
        import pandas as pd

        table = values
        if not isinstance(values, pd.DataFrame):
            table = pd.DataFrame(np.asarray(values).reshape(len(values), -1), columns=names)
        values = pd.concat([passed, table.add_prefix("x") if names is None else table], axis=1)
    io.write(output, values)


def as_list(data: Data) -> list[Any]:
    """The sequences one by one, so that results of any lengths come back as a list."""
    values = data.values
    if data.lengths is None:
        return list(values) if values.ndim > 2 else [values]
    from boltzkit.estimators.sequence_forms import read_form

    ends = np.cumsum(read_form(values, data.lengths).lengths)
    return [values[end - length : end] for end, length in zip(ends, data.lengths, strict=True)]


def write_sequences(
    output: Path, model: Any, results: Any, source: Data | None = None, names: Any = None
) -> None:
    """Write a list of sequences in the format of the extension, and in the layout of `source`."""
    import pandas as pd

    from boltzkit import plotting

    suffix, lengths = output.suffix.lower(), [len(result) for result in results]
    names = names_of(results[0]) or names
    tables, results = results, [np.asarray(result) for result in results]
    if suffix == ".gif":
        plotting.save_gif(model, results, output)
    elif suffix in plotting.PICTURES:
        plotting.save(plotting.sequence(model, max(results, key=len)), output)
    elif suffix == ".npz":
        io.write_sequences(output, np.concatenate(results), lengths)
    elif suffix == ".npy":
        if len(set(lengths)) > 1:
            raise ValueError(
                f"Sequences of different lengths do not fit {output}. Use .npz or .csv."
            )
        is_single = source is not None and source.lengths is None and source.values.ndim == 2
        io.write(output, results[0] if is_single else np.stack(results))
    else:
        passed = None if source is None else source.passed
        if passed is None or len(passed) != sum(lengths) or list(passed) == [_SEQUENCE]:
            has_ids = passed is not None and _SEQUENCE in passed
            ids = np.arange(len(lengths))
            if passed is not None and has_ids:
                ids = np.asarray(passed[_SEQUENCE].unique())
            passed = (
                pd.DataFrame({_SEQUENCE: ids.repeat(lengths)}) if has_ids or len(ids) > 1 else None
            )
        is_table = isinstance(tables[0], pd.DataFrame)
        rows = pd.concat(tables, ignore_index=True) if is_table else np.concatenate(results)
        write_rows(output, rows, names, passed)


def check_sequence_output(output: Path, model: Any, *inputs: PathLike) -> None:
    from boltzkit import plotting

    if not is_sequential(model):
        raise ValueError(
            f"This needs a sequence model, but the file holds an {type(model).__name__}."
        )
    check_output(output, (*io.WRITABLE, *plotting.PICTURES, ".gif"), *inputs)
    if output.suffix.lower() == ".gif":
        plotting.video_shape(model)
