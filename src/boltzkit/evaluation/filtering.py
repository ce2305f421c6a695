"""Denoising with a causal model: each frame is judged against the denoised frames before it."""

from collections.abc import Callable
from functools import partial

import numpy as np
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


def _filter(
    model: Filter, data: Sequences, group: Indices, out: Block, clean: Clean, times: int = 1
) -> Tensor:
    """The sums of each sequence, for the group `times` over."""
    state, totals = model.start(times * len(group)), []
    for _, places, exists, stretch in stretches(model, data, np.tile(group, times)):
        results = []
        for seen, inputs in zip(stretch.frames.unbind(1), stretch.inputs.unbind(1), strict=True):
            machine = model.next_machine(state, inputs)
            results.append(clean(machine, seen))
            state = model.observe(state, machine, results[-1][0], inputs)
        frames, sums = (torch.stack(parts, 1) for parts in zip(*results, strict=True))
        totals.append((sums * torch.from_numpy(exists).to(sums)[:, :, None]).sum(1))
        out[places[exists]] = frames.cpu().numpy()[exists]
    return torch.stack(totals).sum(0)


def _settle(run: Callable[..., Tensor], fallback: Tensor, rates: Tensor, times: int) -> Tensor:
    return run(partial(denoising.settle, rates=rates, fallback=fallback), times)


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
            denoising.with_learned_rates(partial(_settle, run, fallback), like)
        else:
            gains, predict = like.new_tensor(_GAINS)[:, None], Predictor(key)
            errors = run(_blend(gains.repeat_interleave(len(group), 0), predict), len(gains))
            run(_blend(gains[errors.view(len(gains), -1).nan_to_num(torch.inf).argmin(0)], predict))
