"""Making and saving figures, with no use of pyplot's global state."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boltzkit.storage.atomic import PathLike, replacing

_LONGEST_LABEL = 40


def axes(ax: Axes | None, size: tuple[float, float] = (7, 7)) -> Axes:
    return ax or Figure(figsize=size, layout="constrained").add_subplot()


def panels(n_rows: int, n_columns: int, size: tuple[float, float]) -> list[Axes]:
    """Axes of this size each, in one figure."""
    figure = Figure(figsize=(n_columns * size[0], n_rows * size[1]), layout="constrained")
    return list(figure.subplots(n_rows, n_columns, squeeze=False).flat)


def literal(label: Any) -> str:
    """A user's text, which Matplotlib would otherwise set as a formula between dollar signs."""
    text = str(label)
    text = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
    return text.replace("$", r"\$")


def save(ax: Axes, path: PathLike) -> None:
    """Write the figure that `ax` belongs to, in the format of the extension."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    with replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=120)
