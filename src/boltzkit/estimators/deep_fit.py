"""The deep models' defaults. Each run of the loop takes an RBM's, with its share of the time.

docs/deep.md gives the reason for each number.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from boltzkit.estimators import arguments, methods, rbm_fit
from boltzkit.estimators.base import given
from boltzkit.estimators.coding import Coding
from boltzkit.estimators.jobs import Job, Part
from boltzkit.estimators.layered import time_shares
from boltzkit.estimators.rbm import RBM
from boltzkit.fitting import levels
from boltzkit.fitting.deep_tasks import DBMTask, DBNTask, DeepTask, gains_of
from boltzkit.fitting.rbm_task import RBMTask
from boltzkit.fitting.solvers import PCD, Method
from boltzkit.fitting.task import Settings, Split
from boltzkit.models.deep import Deep
from boltzkit.models.stack import Stacked
from boltzkit.storage.rows import Rows
from boltzkit.units import Bernoulli

if TYPE_CHECKING:
    from boltzkit.estimators.deep import DBM, DBN, DeepEstimator

FINE_TUNING = "contrastive-wake-sleep", "wake-sleep"
# Of the time, and of an RBM's learning rate.
_DOUBLED_SHARE, _DOUBLED_RATE = 0.1, 0.4
_RBM_SHARE, _RBM_RATE = 0.3, 0.1
_TUNING_SHARE, _TUNING_RATE = 0.25, 0.04
_SHORT = 0.2


def check_fine_tune(fine_tune: Any) -> None:
    if fine_tune is not None:
        arguments.check_choice("fine_tune", fine_tune, FINE_TUNING)


def _as_rbm(model: DeepEstimator, level: int, share: float, **changes: Any) -> RBM:
    own: dict[str, Any] = {
        "n_components": model._sizes[level - 1],
        "max_time": model.max_time and model.max_time * share,
    }
    return RBM._like(model, **own | changes)


def _shares(deep: Deep | Stacked, total: float) -> Any:
    return time_shares(np.multiply(deep.widths[:-1], deep.widths[1:]), total)


def _shortened(model: DeepEstimator, settings: Settings) -> Settings:
    is_automatic = model.n_iter == "auto" and model.max_time is None
    return (
        replace(settings, n_updates=int(settings.n_updates * _SHORT)) if is_automatic else settings
    )


def _check_memory(deep: Deep | Stacked) -> None:
    n_floats = 12 * sum(spec.size for spec in deep.specs().values())
    arguments.check_memory(n_floats, f"Fitting layers of {deep.widths} units")


def _job(
    coding: Coding, task: DeepTask, split: Split, settings: Settings, parts: list[Part]
) -> Job:
    return Job(coding, task, split, settings, lambda: task.finished(split.train), tuple(parts))


def _joint_method(model: DeepEstimator, deep: Deep | Stacked) -> Method:
    return methods.choose(_as_rbm(model, 1, 1, solver=PCD), deep.frame, rbm_fit.chains_for(model))


def _joint_settings(
    model: DeepEstimator, task: DeepTask, split: Split, rows: Rows, share: float, rate: float
) -> Settings:
    settings = rbm_fit.fit_settings(_as_rbm(model, 1, share), task, split, rows)
    rate = given(model.learning_rate, rate * settings.rate)
    return replace(settings, rate=rate, search_decay=False, inherits_decay=settings.search_decay)


def _doubled_parts(model: DBM, coding: Coding, train: Rows) -> list[Part]:
    layers, batch_size = model._levels(coding), rbm_fit.batch_size_for(model, len(train))
    parts = []
    for level, share in enumerate(_shares(model._structure(coding), _DOUBLED_SHARE), 1):
        rbm = _as_rbm(model, level, share, solver="cd", sampler="auto", augment=None)
        gains = gains_of(level, len(layers))
        task = rbm_fit.make_task(rbm, layers[level - 1], batch_size, gains=gains)
        settings = _shortened(model, rbm_fit.fit_settings(rbm, task, Split(train), train))
        rate = given(model.learning_rate, settings.rate / 2)
        parts.append(Part(task, Split(train), replace(settings, rate=rate)))
        train = levels.lifted(train, task, gains[1])
    return parts


def boltzmann_job(model: DBM, coding: Coding, split: Split, rows: Rows) -> Job:
    deep = model._structure(coding)
    _check_memory(deep)
    if model.pretrain == "doubled":
        parts, share, rate = (
            _doubled_parts(model, coding, split.train),
            _DOUBLED_SHARE,
            _DOUBLED_RATE,
        )
    else:
        first = _as_rbm(model, 1, _RBM_SHARE)._job(coding, split, split.train)
        parts, share, rate = [Part(first.task, split, first.settings)], _RBM_SHARE, _RBM_RATE
    tasks = [part.task for part in parts if isinstance(part.task, RBMTask)]
    task = DBMTask(deep, tasks, _joint_method(model, deep))
    settings = _joint_settings(model, task, split, rows, 1 - share, rate)
    return _job(coding, task, split, settings, parts)


def belief_job(model: DBN, coding: Coding, split: Split, rows: Rows) -> Job:
    deep, layers = model._structure(coding), model._levels(coding)
    _check_memory(deep)
    tuning_share = _TUNING_SHARE * (model.fine_tune is not None)
    batch_size, tasks, parts = rbm_fit.batch_size_for(model, len(split.train)), list[RBMTask](), []
    # Held-out rows join in the last stage of all, so that they stay unseen until then.
    own, every = split, split.train if model.fine_tune else rows
    for level, share in enumerate(_shares(deep, 1 - tuning_share), 1):
        rbm, start = _as_rbm(model, level, share, **({} if level == 1 else {"augment": None})), None
        if (
            tasks
            and isinstance(tasks[-1].model.visible, Bernoulli)
            and deep.widths[level] >= deep.widths[level - 2]
        ):
            start = partial(levels.turn_over, tasks[-1])
        tasks.append(rbm_fit.make_task(rbm, layers[level - 1], batch_size, start=start))
        parts.append(Part(tasks[-1], own, rbm_fit.fit_settings(rbm, tasks[-1], own, every)))
        held_out = own.held_out and levels.lifted(own.held_out, tasks[-1])
        own, every = (
            Split(levels.lifted(own.train, tasks[-1]), held_out),
            levels.lifted(every, tasks[-1]),
        )
    task = DBNTask(deep, tasks, _joint_method(model, deep), model.fine_tune == FINE_TUNING[0])
    settings = _shortened(
        model, _joint_settings(model, task, split, rows, tuning_share or 1, _TUNING_RATE)
    )
    settings = replace(settings, n_sweeps=(max(settings.n_sweeps),) * 2)
    if model.fine_tune is None:
        has_joined = any(not e.keeps_held_out for part in parts for e in part.settings.encores)
        split, settings = (
            Split(split.train) if has_joined else split,
            replace(settings, n_updates=0),
        )
    return _job(coding, task, split, settings, parts)
