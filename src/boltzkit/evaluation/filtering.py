"""Denoising with a causal model: each frame is judged against the denoised frames before it."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from boltzkit.evaluation.frames import block_frames, stretches
from boltzkit.inference import denoising
from boltzkit.machine import Machine
from boltzkit.models.causal import Filter
from boltzkit.models.histories import MEAN
from boltzkit.models.prediction import Predictor
from boltzkit.storage.order import Indices
from boltzkit.storage.rows import Block
from boltzkit.storage.sequences import Sequences
from boltzkit.units import Bernoulli

# Takes the machines and the values of some frames. Gives the clean values, and sums for each row.
Clean = Callable[[Machine, Tensor], tuple[Tensor, Tensor]]
_GAINS = 1.0, 0.8, 0.6, 0.45, 0.3, 0.2


def _filter(model: Filter, data: Sequences, group: Indices, out: Block, clean: Clean) -> Tensor:
    state, totals = model.start(len(group)), torch.tensor(0.0)
    for _, places, exists, stretch in stretches(model, data, group):
        counted = torch.from_numpy(exists).to(stretch.frames)
        for time, inputs in enumerate(stretch.inputs.unbind(1)):
            machine = model.next_machine(state, inputs)
            frame, sums = clean(machine, stretch.frames[:, time])
            state = model.advance(state, frame, inputs, machine.infer(frame))
            stretch.frames[:, time] = frame
            totals = totals + sums * counted[:, time, None]
        out[places[exists]] = stretch.frames.cpu().numpy()[exists]
    return totals


def _blend(gains: Tensor, predict: Predictor) -> Clean:
    """Move the prediction toward what was seen. The sum is the squared error of predicting."""

    def clean(machine: Machine, observed: Tensor) -> tuple[Tensor, Tensor]:
        expected = predict(machine.sized_like(observed))
        errors = (observed - expected).nan_to_num()
        return expected + gains * errors, errors.square().sum(1, keepdim=True)

    return clean


def denoise(model: Filter, data: Sequences, out: Block, key: int) -> None:
    """Bits get a channel with learned rates. Other units get the gain that predicts best."""
    fallback = Bernoulli().field_for(model.parameters[MEAN])
    for group in data.groups(block_frames(model)):
        run, like = partial(_filter, model, data, group, out), model.start(len(group))[0]
        if isinstance(model.model.frame.visible, Bernoulli):
            denoising.with_learned_rates(
                lambda rates, run=run: run(
                    partial(denoising.settle, rates=rates, fallback=fallback)
                ),  # type: ignore[misc]
                like,
            )
        else:
            gains, predict = like.new_tensor(_GAINS), Predictor(key)
            errors = torch.cat([run(_blend(gain, predict)) for gain in gains], 1)
            run(_blend(gains[errors.nan_to_num(torch.inf).argmin(1), None], predict))
