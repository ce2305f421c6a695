"""What ranks must agree on before they fit one model. Ranks that differed would hang."""

from dataclasses import replace
from typing import Any

import joblib
import numpy as np

from boltzkit.estimators import saving
from boltzkit.estimators.codebook import Codebook
from boltzkit.estimators.containers import as_frame
from boltzkit.storage.ranks import Team
from boltzkit.storage.rows import dense

_COMPARED_ROWS = 200
_ADVICE = "Give every rank all the data, and boltzkit deals it out."


def _differ(team: Team, item: Any) -> bool:
    return any(other != item for other in team.gather(item))


def check_arguments(model: Any, team: Team) -> None:
    if team.size == 1:
        return
    own = saving.saved_arguments(model) | {"checkpoint": model.checkpoint is None}
    # Scripts often give each rank a seed of its own. The first rank's counts.
    every = team.gather({"model": type(model).__name__} | own | {"random_state": None})
    for name in every[0]:
        if any(other.get(name) != every[0][name] for other in every):
            raise ValueError(
                f"All ranks fit one model, but they differ in {name}. For a model on each rank, "
                "fit inside `with boltzkit.storage.ranks.alone():`."
            )


def _united(labels: tuple[tuple[Any, ...], ...]) -> tuple[Any, ...]:
    if len(set(labels)) == 1:
        return labels[0]
    return tuple(sorted(set().union(*labels), key=lambda x: (isinstance(x, str), x)))


def pooled_book(book: Codebook, table: Any, team: Team) -> Codebook:
    """One codebook for all ranks. It also notes in `team` whether they have different rows."""
    if team.size == 1:
        return book
    n_rows = table.shape[0]
    some = np.arange(_COMPARED_ROWS) * n_rows // _COMPARED_ROWS
    rows = dense(table[some]) if as_frame(table) is None else table.iloc[some].to_csv()
    books, sizes, digests = zip(*team.gather((book, n_rows, joblib.hash(rows))), strict=True)
    if len(set(zip(sizes, digests, strict=True))) > 1:
        team.share = n_rows / sum(sizes)
    if len({(each.width, each.kinds, len(each.categories)) for each in books}) > 1:
        raise ValueError(
            f"The ranks' columns differ in number or seem to differ in type. {_ADVICE} Or name the "
            "types with visible=."
        )
    categories = zip(*(each.categories for each in books), strict=True)
    return replace(
        books[0],
        scale=max(each.scale for each in books),
        categories=tuple(map(_united, categories)),
    )


def check_job(job: Any, team: Team) -> None:
    if team.size == 1:
        return
    is_one_set = ", " not in job.fingerprint
    if _differ(team, job.coding) or not (is_one_set or team.share):
        raise ValueError(f"The ranks' data cannot be read in one way. {_ADVICE}")
    plan = [
        (part.task.parameters.specs, part.split.held_out is None, len(part.settings.encores))
        for part in (*job.preludes, job)
    ]
    if _differ(team, plan):
        raise ValueError(f"One rank has too little data to be fitted like the others. {_ADVICE}")
