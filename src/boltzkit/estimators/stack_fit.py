"""The job of a stack: each layer's own fit, on the features of those below, and then fine-tuning.

docs/deep.md gives the reason for each number.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from boltzkit.estimators.coding import Coding
from boltzkit.estimators.jobs import Job, Part
from boltzkit.estimators.layered import time_shares
from boltzkit.estimators.sequence_base import SequenceEstimator
from boltzkit.estimators.sequence_fit import Supply
from boltzkit.fitting import thesis
from boltzkit.fitting.stack_task import StackTask
from boltzkit.storage.order import Indices
from boltzkit.storage.rows import Rows, draw_bits
from boltzkit.storage.sequences import Sequences, spans

if TYPE_CHECKING:
    from boltzkit.estimators.stack import StackEstimator

_TUNING_SHARE = 0.5


class _Features:
    """Sequences as the layer below a level has them, to be filled once that layer is trained."""

    def __init__(self, task: StackTask, number: int, data: Sequences) -> None:
        is_top = number == len(task.model.models)
        self._data = data
        self._walk = task.walk(0, -1 if is_top else number - 1)
        lengths: Indices = self._walk.lengths_above(data.lengths)
        matrix = np.zeros((lengths.sum(), task.model.widths[number - 1]), np.float32)
        inputs = data.inputs[spans(data.starts, lengths)]
        self.sequences = Sequences(Rows(matrix), inputs, np.cumsum(lengths) - lengths, lengths)

    def fill(self, as_bits: bool = False) -> Sequences:
        matrix, walk = self.sequences.frames.matrix, self._walk
        walk.gather(self._data, matrix, self.sequences.lengths, walk.features)
        if as_bits:
            matrix[...] = draw_bits(matrix, np.random.default_rng(0))
        return self.sequences


def _upper_part(
    layer: SequenceEstimator, coding: Coding, task: StackTask, number: int, supply: Supply
) -> Part:
    """An upper layer learns from draws of the layer below, as the bound meets it."""
    train = _Features(task, number, supply.train)
    held_out = None if supply.held_out is None else _Features(task, number, supply.held_out)
    fresh = supply.fresh and (_Features(task, number, more).fill() for more in supply.fresh)
    scored = None if held_out is None else held_out.sequences
    job = layer._job(coding, Supply(train.sequences, train.sequences, scored, fresh))

    def prepare() -> None:
        task.assemble()
        train.fill()
        if held_out:
            held_out.fill(as_bits=True)

    split = replace(job.split, train=replace(job.split.train, augment=draw_bits))
    return Part(job.task, split, job.settings, prepare)


def _greedy_parts(
    model: StackEstimator, coding: Coding, task: StackTask, supply: Supply, total: float
) -> list[Part]:
    layers, parts = model._coded_layers(coding), []
    numbers = [k for k in range(1, len(layers) + 1) if k != task.model.shared]
    sizes = [sum(spec.size for spec in task.model.models[k - 1].specs().values()) for k in numbers]
    for number, share in zip(numbers, time_shares(sizes, total), strict=True):
        layer, own = layers[number - 1]
        if model.max_time is not None:
            layer.max_time = min(layer.max_time or math.inf, model.max_time * share)
        if model.optimiser == "thesis":
            layer.set_params(**thesis.layer_arguments(layer.get_params()))
        if number > 1:
            part = _upper_part(layer, own, task, number, supply)
        else:
            # Held-out sequences join in the last stage of all, so that they stay unseen until then.
            job = layer._job(own, replace(supply, whole=supply.train))
            part = Part(job.task, job.split, job.settings)
        if model.optimiser == "thesis":
            part = replace(part, settings=thesis.greedy(part.settings, part.task, task.model))
        if not model.pretrain:
            part = replace(part, settings=replace(part.settings, n_updates=0))
        task.levels[number] = part.task
        parts.append(part)
    return parts


def stack_job(model: StackEstimator, coding: Coding, supply: Supply, job: Job) -> Job:
    """`job` is the fine-tuning alone."""
    task, settings = job.task, job.settings
    assert isinstance(task, StackTask)
    share = 1 if model.fine_tune is None else 1 - _TUNING_SHARE
    parts = [] if task.is_warm else _greedy_parts(model, coding, task, supply, share)
    if model.optimiser == "thesis":
        settings = thesis.fine_tuning(settings, task)
    if model.fine_tune is None:
        settings = replace(settings, n_updates=0)
    return replace(job, settings=settings, preludes=tuple(parts))
