"""Pictures of what a model's units have learned."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import PathPatch
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from boltzkit.estimators.codebook import CATEGORICAL
from boltzkit.io import Recipe
from boltzkit.plotting.canvas import axes, literal

_MOST_ROWS, _MOST_SITES, _SMALLEST_LETTER = 500, 1000, 0.01
_COLOURS = {
    letter: colour
    for letters, colour in {
        "DE": "tab:red", "KRH": "tab:blue", "NQ": "tab:purple", "GSTYC": "tab:green", "-": "0.7",
    }.items()
    for letter in letters
}  # fmt: skip
_BASE_COLOURS = {
    "A": "tab:green",
    "C": "tab:blue",
    "G": "tab:orange",
    "T": "tab:red",
    "U": "tab:red",
}


def hidden_activity(features: Any, ax: Axes | None = None) -> Axes:
    """`model.transform(X)` for up to 500 rows, with the units from the most active down.

    Dead and saturated units show as plain columns.
    """
    features = np.asarray(features, float)
    rows = features[:: -(-len(features) // _MOST_ROWS)]
    ax, order = axes(ax, (8, 6)), np.argsort(-features.mean(0), kind="stable")
    extent = (-0.5, features.shape[1] - 0.5, len(features) - 0.5, -0.5)
    image = ax.imshow(rows[:, order], aspect="auto", interpolation="nearest", extent=extent)
    ax.figure.colorbar(image, ax=ax)
    ax.set(xlabel="hidden unit, by activity", ylabel="row", title=f"mean {features.mean():.2f}")
    return ax


def strongest_units(model: Any, n: int) -> list[int]:
    """Weight decay leaves spare units with tiny weights."""
    if not hasattr(model, "components_"):
        return list(range(min(n, len(model.top_features(1)))))
    return np.argsort(-model.components_.std(axis=1), kind="stable")[:n].tolist()


def top_features(model: Any, n: int, names: Any = None) -> Any:
    """`model.top_features`, in the words of the vocabulary that the model keeps."""
    names = Recipe.of(model).vocabulary if names is None else names
    return model.top_features(n) if names is None else model.top_features(n, names)


def topics(
    model: Any, n: int = 12, n_words: int = 8, names: Any = None, ax: Axes | None = None
) -> Axes:
    """The words, columns or items that go most with each of the `n` strongest hidden units."""
    words, units = top_features(model, n_words, names), strongest_units(model, n)
    lines = [",  ".join(map(literal, words[unit])) for unit in units]
    ax = axes(ax, (max(6, 1.2 + 0.085 * max(map(len, lines))), 0.6 + 0.35 * len(units)))
    for place, line in enumerate(lines):
        ax.axhspan(place - 0.5, place + 0.5, color="0.93" if place % 2 else "white")
        ax.text(0.01, place, line, va="center")
    ax.set_yticks(range(len(units)), list(map(str, units)))
    ax.set(ylim=(len(units) - 0.5, -0.5), xticks=[], ylabel="hidden unit")
    return ax


def _heights(model: Any, sequences: Any, unit: int | None) -> list[Any]:
    """For each site, the height of each of its letters."""
    coding = model._coding
    cuts = np.cumsum([len(labels) for labels in coding.book.labels.values()])[:-1]
    if unit is not None:
        if not 0 <= unit < len(model.components_):
            raise ValueError(f"The hidden units are 0 to {len(model.components_) - 1}, not {unit}.")
        return [site - site.mean() for site in np.split(model.components_[unit], cuts)]
    shares = coding.rows(model.sample(1000) if sequences is None else sequences, "logo").mean
    return [
        site * (np.log2(len(site)) + site @ np.log2(site + 1e-12))
        for site in np.split(shares, cuts)
    ]


def logo(
    model: Any, sequences: Any = None, unit: int | None = None, ax: Axes | None = None
) -> Axes:
    """The sequence logo of `sequences`, of the model's samples, or of a hidden `unit`'s weights."""
    book = model._coding.book
    if not book.is_all(CATEGORICAL) or book.width > _MOST_SITES:
        raise ValueError(f"A logo needs a model of an alignment of up to {_MOST_SITES:,} sites.")
    ax, heights = (
        axes(ax, (min(60, max(6, 1 + 0.3 * book.width)), 3)),
        _heights(model, sequences, unit),
    )
    is_bases = set(book.labels[0]) <= {*_BASE_COLOURS, "-"}
    colours: dict[Any, str] = _BASE_COLOURS | {"-": "0.7"} if is_bases else _COLOURS
    top, bottom = (max(np.maximum(side * site, 0).sum() for site in heights) for side in (1, -1))
    font = FontProperties(family="DejaVu Sans", weight="bold")
    for site, own in enumerate(heights):
        ends = {True: 0.0, False: 0.0}
        for number in np.argsort(np.abs(own)):
            height, letter = own[number], book.labels[site][number]
            if abs(height) <= _SMALLEST_LETTER * (top + bottom) or not str(letter).strip():
                continue
            glyph = TextPath((0, 0), literal(letter), prop=font)
            box, ends[height > 0] = glyph.get_extents(), ends[height > 0] + height
            fit = (
                Affine2D()
                .translate(-box.x0, -box.y0)
                .scale(0.9 / box.width, abs(height) / box.height)
            )
            fit.translate(site + 0.55, ends[height > 0] - max(height, 0))
            ax.add_artist(PathPatch(fit.transform_path(glyph), fc=colours.get(letter, "k"), lw=0))
    ax.set(xlim=(0.5, book.width + 0.5), ylim=(-1.05 * bottom, 1.05 * top + 1e-9), xlabel="site")
    ax.set_ylabel("bits" if unit is None else f"weights of unit {unit}")
    return ax


def couplings(model: Any, ax: Axes | None = None) -> Axes:
    """`model.coupling_strengths()` for each pair of columns, such as a protein's contact map."""
    strengths, ax = model.coupling_strengths(), axes(ax, (7.5, 6.5))
    if strengths.shape[0] > 5 * _MOST_SITES:
        raise ValueError(f"A map of couplings takes up to {5 * _MOST_SITES:,} columns.")
    strengths = strengths.toarray() if hasattr(strengths, "toarray") else np.asarray(strengths)
    image = ax.imshow(strengths, cmap="Greys", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="strength")
    ax.set(xlabel="column", ylabel="column")
    return ax
