"""A rating model's defaults, and the job that they make of the user's data.

docs/ratings.md gives the reason for each number.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from boltzkit.estimators import arguments, splitting
from boltzkit.estimators.base import given
from boltzkit.estimators.jobs import Job
from boltzkit.estimators.rating_coding import RatingCoding, distinct_values, frame_names, read_rated
from boltzkit.estimators.rating_ids import Ids
from boltzkit.fitting.rating_task import RatingTask
from boltzkit.fitting.task import JOINED, Encore, Settings, Split
from boltzkit.kernels.compiler import padded
from boltzkit.kernels.grouping import drop_repeats, group_by
from boltzkit.kernels.packing import LINE
from boltzkit.kernels.ratings import N_TERMS
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.order import Indices
from boltzkit.storage.ratings import Codes, Levels, RatingRows

if TYPE_CHECKING:
    from boltzkit.estimators.ratings import RatingRBM

_RATE, _FALL = 3e-3, 1.0
_PRECISION, _HALF_PRIOR_EPOCHS = 135.0, 20
_MOST_WEIGHTS = 2**25
_RATINGS_PER_COLUMN, _MOST_BATCH_RATINGS, _FEWEST_BATCHES = 10, 2**20, 8
_EPOCHS, _FEWEST_EPOCHS, _FEWEST_UPDATES, _MOST_COST = 60, 3, 2500, 120.0
_FEWEST_TO_HOLD_OUT, _FEWEST_TO_CHOOSE, _MOST_HELD_OUT, _SCARCE_RATINGS = 20, 100, 10_000, 200_000


def choose_side(n_users: int, n_items: int, n_hidden: int) -> str:
    """Rows are the items, unless weights for every user would be too many."""
    is_too_large = N_TERMS * n_users * n_hidden > _MOST_WEIGHTS and n_users > n_items
    return "user" if is_too_large else "item"


def _weight_decay(n_ratings: int, n_hidden: int, n_epochs: float) -> float:
    """A Gaussian prior. Ratings that are seen only a few times cannot be learned by heart."""
    precision = _PRECISION * (n_ratings / 1e6) ** 0.2 * (n_hidden / 128) ** 0.1
    return precision * n_epochs / (n_epochs + _HALF_PRIOR_EPOCHS) / n_ratings


def _rate(n_hidden: int, n_updates: float) -> float:
    """Short fits and small machines need larger steps."""
    return _RATE * float(np.clip((n_updates * n_hidden / 128_000) ** -0.5, 0.5, 3))


def gather_rows(
    rows: Codes, columns: Codes, levels: Levels, shape: tuple[int, int]
) -> tuple[RatingRows, Indices]:
    """The ratings by row, with the last of any that were given twice, and where they were."""
    starts, order = group_by(rows, shape[0])
    drop_repeats(starts, order, columns, np.empty(shape[1], np.int64))
    order = order[: starts[-1]]
    return RatingRows(starts, columns[order], levels[order]), order


def _hold_out(model: RatingRBM, ratings: RatingRows, groups: Indices | None, key: int) -> Split:
    n_ratings = ratings.n_ratings
    if model.validation_fraction != "auto":
        n_wanted = splitting.held_out_count(n_ratings, model.validation_fraction)
    else:
        n_wanted = min(n_ratings // 10, _MOST_HELD_OUT) * (n_ratings >= _FEWEST_TO_HOLD_OUT)
    is_held = splitting.choose_held_out(n_ratings, n_wanted, groups, key)
    return Split(*ratings.part(is_held)) if is_held.any() else Split(ratings)


def _batch_size(model: RatingRBM, ratings: RatingRows, n_columns: int) -> int:
    # With several ratings for each column in a batch, Adam's pass over all weights costs little.
    size = min(_RATINGS_PER_COLUMN * n_columns, _MOST_BATCH_RATINGS)
    n_batches = max(ratings.n_ratings // size, _FEWEST_BATCHES)
    return int(min(given(model.batch_size, -(-len(ratings) // n_batches)), len(ratings)))


def _check_memory(coding: RatingCoding, n_hidden: int, ratings: RatingRows, batch: int) -> None:
    (n_rows, n_columns), width = coding.shape, padded(n_hidden, LINE)
    weights = 6 * (n_columns + 1) * (N_TERMS * width + LINE)
    work = ratings.n_ratings * batch / n_rows * (10 + len(coding.values))
    arguments.check_memory(
        weights + 2 * (n_rows + batch) * width + work,
        f"Fitting {n_hidden:,} hidden units by {coding.by} to {coding.n_users:,} users and "
        f"{coding.n_items:,} items",
    )


def _settings(
    model: RatingRBM, task: RatingTask, split: Split, ratings: RatingRows, batch_size: int
) -> Settings:
    n_held = ratings.n_ratings - split.train.n_ratings
    is_scarce = n_held > 0 and ratings.n_ratings < _SCARCE_RATINGS
    epoch = math.ceil(len(ratings) / batch_size)
    cost = task.update_cost(batch_size, 1)
    automatic = min(max(_EPOCHS * epoch, _FEWEST_UPDATES), _MOST_COST / cost)
    automatic = int(max(automatic, _FEWEST_EPOCHS * epoch))
    n_updates, seconds = model._length(len(ratings), batch_size, automatic)
    expected = max(1, min(n_updates, seconds / cost))
    rate = given(model.learning_rate, _rate(model.n_components, expected))
    decay = _weight_decay(ratings.n_ratings, model.n_components, expected / epoch)
    searches = model.weight_decay == "auto" and model.n_iter == "auto"
    return Settings(
        n_updates, seconds, batch_size, rate, _FALL, given(model.weight_decay, decay), (1, 1),
        search_decay=searches and is_scarce and n_held >= _FEWEST_TO_CHOOSE,
        encores=(Encore(JOINED, ratings, 0.25, 0.5, False),) if is_scarce else (),
    )  # fmt: skip


def _rated_by_users(coding: RatingCoding, ratings: RatingRows) -> tuple[Indices, Codes]:
    if coding.by == "user":
        return ratings.starts, ratings.columns
    starts, order = group_by(ratings.columns, coding.n_users)
    return starts, ratings.owners()[order]


def _with_more(
    rated: tuple[Indices, Codes], users: Codes, items: Codes, n_users: int
) -> tuple[Indices, Codes]:
    """Lists of each user's items, with these pairs added. Some of the users may be new."""
    starts = np.pad(rated[0], (0, n_users + 1 - len(rated[0])), "edge")
    more_starts, order = group_by(users, n_users)
    return starts + more_starts, np.insert(rated[1], starts[users[order]], items[order])


def prepare(
    model: RatingRBM, pairs: Any, stars: Any, valid: tuple[Any, Any] | None, groups: Any, key: int
) -> Job:
    ids, names = (Ids(), Ids()), frame_names(pairs)
    users, items, stars, is_rated = read_rated(pairs, stars, ids, learn=True)
    n_users, n_items = map(len, ids)
    by = given(model.by, choose_side(n_users, n_items, model.n_components))
    coding = RatingCoding(by, distinct_values(stars), n_users, n_items, names)
    ratings, order = gather_rows(*coding.oriented(users, items), coding.levels(stars), coding.shape)
    if groups is not None:
        groups = splitting.check_groups(groups, len(is_rated))[is_rated][order]
    del users, items, stars, order  # They take more memory than all that follows.
    rated = _rated_by_users(coding, ratings)
    if valid is None:
        split = _hold_out(model, ratings, groups, key)
    else:
        users, items, stars, _ = read_rated(*valid, ids, names, True, ("X_valid", "y_valid"))
        split = Split(ratings, coding.triples(users, items, stars))
        rated = _with_more(rated, users, items, len(ids[0]))
    if model.checkpoint is not None:
        for side in ids:
            side.to_bytes()  # An id that no file can hold is refused before the work starts.
    batch_size = _batch_size(model, ratings, coding.shape[1])
    _check_memory(coding, model.n_components, ratings, batch_size)
    task = RatingTask(
        split.train, coding.shape[1], np.array(coding.values), model.n_components,
        model._device(),
    )  # fmt: skip
    settings = _settings(model, task, split, ratings, batch_size)
    inputs = ratings if settings.encores else split.train

    def learned() -> Arrays:
        arrays = {name: t.cpu().numpy().copy() for name, t in vars(task.machine).items()}
        arrays["features"] = task.machine.features(inputs).contiguous().cpu().numpy()
        lists: Arrays = {"rated_starts": rated[0], "rated_items": rated[1]}
        return arrays | lists | {"users": ids[0].array(), "items": ids[1].array()}

    return Job(coding, task, split, settings, learned)
