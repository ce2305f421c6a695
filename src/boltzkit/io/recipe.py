"""How a model's files are read, which it keeps so that the next file is read the same way."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np

Name = str | int
ROWS, SEQUENCES, RATINGS = "rows", "sequences", "ratings"
_SHAPING = "vocabulary", "alphabet", "size", "rate", "width", "sequence"


@dataclass(frozen=True)
class Recipe:
    """Options for reading. Those left as None are worked out from the first file.

    Parameters
    ----------
    purpose : {"rows", "sequences", "ratings"}
    columns, drop : lists of a table's columns
        Those to model, and those to leave out. Without a header they are numbered from 0.
    labels : list of columns, or True for all
        Columns whose cells are kept as they are spelled.
    typed : list of columns
        Those to model even if they look like ids.
    target, weight, group, time, sequence : a column each
        What to predict; each row's weight; what keeps related rows on one side of the held-out
        split; what orders frames; and what names the sequence of a row.
    inputs : list of columns
        Values that a causal model is given, and does not predict.
    has_header : bool or None
    n_words, stop_words : int, and "english" or None
        The size of a new vocabulary, and the words that it leaves out.
    size, colour : (height, width) or the longer side, and bool
        Of images and video frames.
    rate : float
        Frames a second of MIDI, video and sound.
    """

    purpose: str = ROWS
    columns: Sequence[Name] | None = None
    drop: Sequence[Name] = ()
    labels: Sequence[Name] | bool = False
    typed: Sequence[Name] = ()
    target: Name | None = None
    weight: Name | None = None
    group: Name | None = None
    time: Name | None = None
    sequence: Name | None = None
    inputs: Sequence[Name] = ()
    has_header: bool | None = None
    n_words: int = 2000
    stop_words: str | None = "english"
    size: int | Sequence[int] | None = None
    colour: bool = False
    rate: float | None = None

    # What the first file showed. `width` is the number of values in a row, once that is fixed.
    kind: str | None = None
    width: int | None = None
    header: Sequence[Name] = ()
    vocabulary: Sequence[str] | None = None
    alphabet: str | None = None
    alarm: dict[str, float] | None = None

    @classmethod
    def of(cls, model: Any) -> Self:
        """The recipe that a fitted model keeps, completed by what it knows of its data."""
        kept = getattr(model, "_recipe", {})
        own = {field.name: kept[field.name] for field in fields(cls) if field.name in kept}
        purpose = purpose_of(model)
        recipe, coding = replace(cls(**own), purpose=purpose), getattr(model, "_coding", None)
        if purpose == RATINGS:
            return replace(recipe, columns=recipe.columns or model._coding.names, width=2)
        if coding is None:
            return replace(recipe, width=model.n_features_in_)
        labels: Any = [*map(coding.names.__getitem__, coding.book.labels)]
        if kept:
            labels = recipe.labels is True or [*(recipe.labels or ()), *labels]
            return replace(recipe, width=coding.width, labels=labels)
        return replace(
            recipe, columns=coding.columns, width=coding.width, inputs=coding.input_names or (),
            labels=labels, size=coding.shape[:2] if len(coding.shape) > 1 else None,
            colour=coding.shape[2:] == (3,),
        )  # fmt: skip

    def difference_from(self, other: Self) -> str | None:
        """What would make two models see the same file as different data."""
        if self.purpose != other.purpose:
            return "layout"
        if self.columns and other.columns and set(self.columns) != set(other.columns):
            return "set of columns"
        pairs = {name: (getattr(self, name), getattr(other, name)) for name in _SHAPING}
        odd = (name for name, (a, b) in pairs.items() if a and b and not np.array_equal(a, b))
        return next(odd, None)

    def give_to(self, model: Any) -> None:
        """Have `model` keep this recipe, in its file too, until it is fitted anew."""
        model._recipe = asdict(self)


def purpose_of(model: Any) -> str:
    if hasattr(model, "recommend"):
        return RATINGS
    return SEQUENCES if hasattr(model, "denoise") else ROWS
