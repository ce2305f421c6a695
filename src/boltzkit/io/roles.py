"""Which of a table's columns a recipe means, going by their names alone."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from boltzkit.io.recipe import RATINGS, SEQUENCES, Name, Recipe

# Unless another is named, this column says which sequence a row belongs to.
SEQUENCE = "sequence"
SINGLE_ROLES = "target", "weight", "group", "time", "sequence"
_MOST_LISTED = 15
_RATING_WORDS = (
    "user|customer|member|reviewer|person",
    "item|movie|film|product|book|song|track|isbn|title",
    "rating|star|score",
)


def listed(names: Sequence[Any]) -> str:
    return ", ".join(map(repr, names[:_MOST_LISTED])) + ", ..." * (len(names) > _MOST_LISTED)


def named_like(recipe: Recipe, names: Sequence[Name]) -> list[Name]:
    """A later file's columns by the names of the first, if only one of the two has a header."""
    has_header, had_header = (
        any(isinstance(n, str) for n in own) for own in (names, recipe.header)
    )
    is_alike = has_header != had_header and len(names) == len(recipe.header)
    return list(recipe.header if is_alike else names)


class Finder:
    """Finds a column by its name or else, if that is not ambiguous, in another case or spacing."""

    def __init__(self, names: Sequence[Name]) -> None:
        self._names, self._exact = names, {str(name): name for name in names}
        self._loose = dict[str, list[Name]]()
        for name in names:
            self._loose.setdefault(self._gist(name), []).append(name)

    @staticmethod
    def _gist(name: Name) -> str:
        return re.sub(r"[\s_]+", "", str(name)).casefold()

    def get(self, name: Name | None) -> Name | None:
        alike = self._loose.get(self._gist(str(name)), [])
        found = self._exact.get(str(name), alike[0] if len(alike) == 1 else None)
        return None if name is None else found

    def each(self, wanted: Iterable[Name], is_needed: bool = True) -> list[Name]:
        found = [(name, self.get(name)) for name in wanted]
        for name, own in found:
            if own is None and is_needed:
                raise ValueError(
                    f"The table lacks the column {name!r}. It has {listed(self._names)}."
                )
        return [own for _, own in found if own is not None]


def _rating_columns(names: Sequence[Name], recipe: Recipe) -> list[Name]:
    """The user, the item and the rating: by the words in a header, or else in that order."""
    if not any(isinstance(name, str) for name in names) and len(names) >= 2:
        return list(names[:3])
    found = []
    for words in _RATING_WORDS:
        alike = [n for n in names if re.search(words, str(n), re.IGNORECASE) and n not in found]
        ids = [name for name in alike if str(name).lower().endswith("id")]
        if len(alike := ids or alike) == 1:
            found += alike
        elif recipe.width is None or len(found) < 2:
            raise ValueError(
                f"Cannot tell the users, the items and the ratings among {listed(names)}. "
                "Name the first two as the columns, and the third as the target."
            )
    return found


def resolve(recipe: Recipe, names: Sequence[Name]) -> Recipe:
    """The recipe in a table's own names. In a later file, only columns and inputs must be there."""
    find, is_first = Finder(names), recipe.width is None
    columns = recipe.columns
    single: dict[str, Any] = {role: getattr(recipe, role) for role in SINGLE_ROLES}
    has_header = any(isinstance(name, str) for name in names)
    if recipe.purpose == RATINGS and (columns is None or not (is_first or has_header)):
        found = _rating_columns(names, recipe)
        columns, rating = found[:2], [*found[2:], None][0]
        single["target"] = recipe.target if is_first and recipe.target is not None else rating
    elif recipe.purpose == RATINGS and single["target"] is None:
        rest = [name for name in names if name not in find.each(columns or ())]
        rated = [name for name in rest if re.search(_RATING_WORDS[2], str(name), re.IGNORECASE)]
        single["target"] = next(iter(rated or (rest if len(rest) == 1 else ())), None)
    elif not is_first and len(names) == recipe.width:
        # Where either file has no names, the model's columns are matched by place.
        had_header = any(isinstance(name, str) for name in columns or ())
        if not (has_header and (had_header or (columns and len(find.each(columns, False))))):
            labels = recipe.labels
            if not isinstance(labels, bool):
                before = list(columns or range(len(names)))
                labels = [own for own, old in zip(names, before, strict=True) if old in labels]
            single = dict.fromkeys(SINGLE_ROLES)
            return replace(recipe, columns=names, labels=labels, **single)
    if recipe.purpose == SEQUENCES and single["sequence"] is None:
        single["sequence"] = SEQUENCE if SEQUENCE in names else None
    find.each([name for name in single.values() if name is not None], is_first)
    single = {role: find.get(name) for role, name in single.items()}
    return replace(
        recipe,
        columns=None if columns is None else find.each(columns),
        inputs=find.each(recipe.inputs),
        drop=find.each(recipe.drop, is_first),
        labels=recipe.labels
        if isinstance(recipe.labels, bool)
        else find.each(recipe.labels, False),
        **single,
    )


def verbatim_columns(recipe: Recipe, names: Sequence[Name]) -> list[Name]:
    """Labels and ids, and all that is only passed through."""
    known = named_like(recipe, names)
    own = resolve(recipe, known)
    labels = set(known if own.labels is True else own.labels or ())
    labels -= {own.weight, own.time, *own.inputs}
    numbers = {own.target, own.weight, own.time, *own.inputs} - labels
    if own.purpose != RATINGS:
        modelled = set(known if own.columns is None else own.columns)
        numbers |= modelled - labels - {own.group, own.sequence, *own.drop}
    return [name for name, meant in zip(names, known, strict=True) if meant not in numbers]
