"""An RBM's defaults, and the jobs that they make of the user's data.

docs/training.md gives the reason for each number.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from boltzkit.estimators import arguments, methods, splitting
from boltzkit.estimators.base import Estimator, given
from boltzkit.fitting.rbm_task import RBMTask
from boltzkit.fitting.row_task import RowTask
from boltzkit.fitting.task import JOINED, PLAIN, Encore, Settings, Split
from boltzkit.models.rbm import Restricted
from boltzkit.storage import ranks
from boltzkit.storage.rows import Rows
from boltzkit.units import Counts

if TYPE_CHECKING:
    from boltzkit.estimators.rbm import RBM

_BATCH_SIZE, _RATE, _FALL, _TAIL = 100, 8e-3, 2.0, 0.15
_SWEEPS, _ONLINE_SWEEPS, _BAG_SWEEPS = (2, 18), (5, 5), (2, 4)
# Whitened real values start close to their optimum.
_REAL_EPOCHS = 0.3
_EPOCHS, _FEWEST_EPOCHS, _FEWEST_UPDATES, _MOST_UPDATES = 1500, 3, 600, 40_000
_MOST_COST = 60.0
# A small model has little to learn, from however many rows.
_UPDATES_A_WEIGHT, _SMALL_MODEL_UPDATES = 4, 4000
# Large weights give long documents modes far from the data, which cost more than they gain.
_BAG_DECAY = 4.0
_SCARCE_ROWS, _SCARCE_ROWS_PER_UNIT = 10_000, 20


def is_scarce(model: Estimator, n_rows: float) -> bool:
    return ranks.team().total(n_rows) < max(
        _SCARCE_ROWS, _SCARCE_ROWS_PER_UNIT * model.n_components
    )


def _weight_decay(layers: Restricted, n_rows: float) -> float:
    """A Gaussian prior that tightens with the size of the layers."""
    factor = layers.span * (_BAG_DECAY if isinstance(layers.visible, Counts) else 1)
    return factor * math.sqrt(layers.n_visible * layers.n_hidden) / 50 / n_rows


def _rate(layers: Restricted) -> float:
    """Small machines need larger weights, and wide ones sum more steps into each field."""
    size = min(max((layers.n_visible * layers.n_hidden / 4e5) ** -0.25, 0.25), 4)
    return _RATE * size / layers.span


def case_weights(rows: Rows, sample_weight: Any) -> Any:
    """A weight for each row, which is zero for one that is all gaps."""
    if sample_weight is None and not rows.has_gaps:
        return np.ones(len(rows))
    weights = splitting.check_weights(1 if sample_weight is None else sample_weight, len(rows))
    weights = weights * rows.is_observed
    if not weights.any():
        raise ValueError("Every value in the rows that have weight is missing.")
    return weights


def weighted(rows: Rows, sample_weight: Any = None) -> tuple[Rows, Any]:
    """The rows that count, and where they were."""
    if sample_weight is None and not rows.has_gaps:
        return rows, slice(None)
    weights = case_weights(rows, sample_weight)
    kept = np.flatnonzero(weights)
    is_even = (weights[kept] == 1).all()
    return replace(rows, chosen=kept, weights=None if is_even else weights[kept]), kept


def split_rows(model: Estimator, rows: Rows, valid: Rows | None, groups: Any, key: int) -> Split:
    if valid is not None:
        return Split(rows, weighted(valid)[0])
    n_wanted = splitting.held_out_count(len(rows), model.validation_fraction)
    held = splitting.choose_held_out(len(rows), n_wanted, groups, key)
    if not held.any():
        return Split(rows)
    train, held_out = rows.subset(np.flatnonzero(~held)), rows.subset(np.flatnonzero(held))
    return Split(train, held_out)


def make_task(model: RBM, layers: Restricted, batch_size: int, **level: Any) -> RBMTask:
    n_visible, n_hidden = layers.n_visible, layers.n_hidden
    method = methods.choose(model, layers, chains_for(model))
    n_chains = method.n_chains
    needed = 7 * n_visible * n_hidden + 3 * (batch_size + n_chains) * (n_visible + n_hidden + 128)
    arguments.check_memory(
        needed, f"Fitting {n_visible:,} x {n_hidden:,} weights on {n_chains:,} chains"
    )
    return RBMTask(layers, method, model._device(), **level)


def chains_for(model: Estimator) -> int:
    return int(given(model.n_chains, given(model.batch_size, _BATCH_SIZE)))


def batch_size_for(model: Estimator, n_rows: float = math.inf) -> int:
    return int(min(given(model.batch_size, _BATCH_SIZE), n_rows))


def _sweeps(model: RBM, automatic: tuple[int, int]) -> tuple[int, int]:
    return automatic if model.n_gibbs_steps == "auto" else (model.n_gibbs_steps,) * 2


def fit_settings(model: RBM, task: RowTask, split: Split, rows: Rows) -> Settings:
    """`rows` are all of the user's, and `split.train` may have been cut down or augmented."""
    encores = []
    if model.augment is not None:
        encores.append(Encore(PLAIN, replace(split.train, augment=None), 0.1, 0.25, True))
    if len(split.train) < len(rows) and is_scarce(model, rows.n_effective):
        encores.append(Encore(JOINED, rows, 0.25, 0.5, False))
    else:
        rows = split.train
    layers, batch_size = task.model, batch_size_for(model, len(split.train))
    sweeps = _sweeps(model, _BAG_SWEEPS if layers.has_word_bias else _SWEEPS)
    epoch, cost = (
        ranks.team().n_batches(len(rows), batch_size),
        task.update_cost(batch_size, sum(sweeps) / 2),
    )
    cost += task.filling_cost(batch_size) * rows.has_gaps
    # Once a wide model has seen each row a few hundred times, it has nothing left to learn.
    n_epochs = _EPOCHS / max(1, rows.width * model.n_components / 1e4) ** 0.5
    n_epochs *= _REAL_EPOCHS if layers.is_correlated and layers.n_reals == layers.n_visible else 1
    of_size = max(_SMALL_MODEL_UPDATES, _UPDATES_A_WEIGHT * task.machine.n_links)
    automatic = min(n_epochs * epoch, of_size, _MOST_UPDATES, _MOST_COST / cost)
    automatic = int(max(automatic, _FEWEST_UPDATES, _FEWEST_EPOCHS * epoch))
    n_updates, seconds = model._length(len(rows), batch_size, automatic)
    decay = _weight_decay(layers, ranks.team().total(rows.n_effective))
    searches = model.weight_decay == "auto" and model.n_iter == "auto"
    searches = searches and split.held_out is not None and is_scarce(model, rows.n_effective)
    if not searches:
        # Rows that are seen only a few times cannot be learned by heart.
        n_epochs = min(n_updates, seconds / cost) / epoch
        decay *= n_epochs / (n_epochs + 10)
    rate = _rate(layers) * min(1, batch_size / _BATCH_SIZE) ** 0.5
    return Settings(
        n_updates, seconds, batch_size, given(model.learning_rate, rate), _FALL,
        given(model.weight_decay, decay), sweeps, searches, encores=tuple(encores),
        tail=_TAIL * task.method.is_persistent,
    )  # fmt: skip


def online_settings(model: RBM, layers: Restricted, n_rows_seen: int) -> Settings:
    decay = _weight_decay(layers, min(max(n_rows_seen, 1000), 10_000))
    rate = given(model.learning_rate, _rate(layers) / 2)
    return Settings(
        math.inf, math.inf, batch_size_for(model), rate, 0, given(model.weight_decay, decay),
        _sweeps(model, _ONLINE_SWEEPS),
    )  # fmt: skip
