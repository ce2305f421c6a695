"""The command line's handling of the paths and tables that it is given."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from boltzkit import io
from boltzkit.storage.atomic import PathLike, check_writable


def say(message: str) -> None:
    print(message, file=sys.stderr)


def check_output(output: Path, suffixes: Collection[str], *inputs: PathLike | None) -> None:
    """Refuse, before the work starts, an output that cannot be written or would destroy an input."""
    check_writable(output)
    for source in filter(None, inputs):
        path, _ = io.locate(source)
        if output.exists() and path.exists() and output.samefile(path):
            raise ValueError(f"The output {output} is also an input. Choose another name.")
    if output.suffix.lower() not in suffixes:
        raise ValueError(
            f"Cannot write {output}: the extension must be one of {', '.join(suffixes)}."
        )


def read_data(source: PathLike, model: Any = None) -> tuple[Any, Any]:
    """The data to model, and a frame of the columns that only pass through, or None."""
    import pandas as pd

    from boltzkit.estimators.containers import identifier_columns

    data = io.read(source)
    if not isinstance(data, pd.DataFrame):
        return data, None
    if hasattr(model, "feature_names_in_") and isinstance(data.columns[0], str):
        known = set(model.feature_names_in_)
        passed = [name for name in data.columns if name not in known]
    elif model is not None and data.shape[1] == model.n_features_in_:
        passed = []
    else:
        passed = identifier_columns(data)
    if not passed:
        return data, None
    names = [repr(name) if isinstance(name, str) else f"column {name + 1}" for name in passed[:10]]
    say(f"Not modelled, and passed through to tables: {', '.join(names)}")
    return data.drop(columns=passed), data[passed]


def write_rows(output: Path, values: Any, names: Any, passed: Any) -> None:
    """Write a result for each row. In a table, the columns that were `passed` come first."""
    if output.suffix.lower() in io.TABLES and (names is not None or passed is not None):
        import pandas as pd

        values = pd.concat([passed, pd.DataFrame(values, columns=names)], axis=1)
    io.write(output, values)
