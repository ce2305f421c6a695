"""Fine-tuning an unrolled network, from where pretraining left its levels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from boltzkit.fitting.row_task import RowTask
from boltzkit.fitting.task import Split, Task
from boltzkit.inference.keys import derive, generator_on
from boltzkit.learning.adam import Adam
from boltzkit.learning.backpropagation import N_UNLABELLED, Backpropagation, Noise
from boltzkit.learning.contrast import Rule
from boltzkit.models.deep import RECOGNITION_BIAS
from boltzkit.models.heads import Reconstruction
from boltzkit.models.levels import RECOGNITION
from boltzkit.models.network import FROZEN, INPUT_MEAN, WORD_NORM, WORD_WEIGHTS, Network
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS, Named, bias_name, numbered
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.rows import Batch, Rows

_SOME_ROWS = 1000
# The deviation of a fresh layer's fields: of hidden units and codes, and of logits.
_SPREAD, _LOGIT_SPREAD = 1.0, 0.03


def _shuffled(rows: Rows) -> Rows:
    """So that any leading part stands for all, even if the data is sorted."""
    return rows.subset(np.random.default_rng(0).permutation(len(rows)))


@dataclass(frozen=True)
class _Outputs:
    """Worked out anew for each pass, a block at a time."""

    task: NetworkTask
    rows: Rows
    layer: int | None

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        network, parameters = self.task.network, self.task.parameters
        for _, block in self.rows.blocks(sum(network.widths[1:])):
            data, targets = network.split(torch.from_numpy(block).to(parameters.values))
            yield network.run(parameters.named(), data, self.layer, self.rows.has_gaps), targets


@dataclass(frozen=True)
class _Topped:
    """Batches of `examples`, each followed by some `inputs`, whose targets are mere zeros."""

    examples: Rows
    inputs: Rows

    def batches(self, batch_size: int, key: int, start: int) -> Iterator[Batch]:
        labelled = self.examples.batches(batch_size, key, start)
        others = self.inputs.batches(N_UNLABELLED, derive(key, "unlabelled"), start)
        for (matrix, rows), (more, extra) in zip(labelled, others, strict=True):
            block = np.concatenate([matrix[rows], np.pad(more[extra], ((0, 0), (0, 1)))])
            yield block, np.arange(len(block))


@final
class NetworkTask(Task):
    """`levels` are the RBMs or the one DBM that it starts from, if any, and `inputs` their data.

    `noise.push` is a share of the inputs' root-mean-square distance from their mean.
    """

    def __init__(
        self, network: Network, levels: Sequence[RowTask], inputs: Rows, noise: Noise,
        device: torch.device,
    ) -> None:  # fmt: skip
        self.network, self.parameters = network, Parameters(network.specs(), device)
        self._levels, self._inputs, self.noise = levels, inputs, noise

    def _some(self, rows: Rows) -> Tensor:
        block = _shuffled(rows).take(slice(min(_SOME_ROWS, max(2, 2**22 // rows.width))))
        return torch.from_numpy(block).to(self.parameters.values)

    def _learned(self, number: int) -> dict[str, Tensor]:
        """A level's parameters, for inputs that are standardised and not whitened."""
        level, values = self._levels[number], self.parameters.values
        named = {name: torch.from_numpy(part).to(values) for name, part in level.arrays().items()}
        gains = level.machine.encode(torch.ones_like(named[VISIBLE_BIAS]))
        gains = gains.where(gains != 0, 1)  # A checkpoint can come before the level has started.
        upward = {name: named[name] * gains.T for name in (WEIGHTS, RECOGNITION) if name in named}
        downward = {"down": named[WEIGHTS].T / gains, VISIBLE_BIAS: named[VISIBLE_BIAS] / gains}
        return named | upward | downward

    def fix(self, data: Rows, key: int) -> None:
        network, parameters, rows = self.network, self.parameters, self._inputs
        parameters[INPUT_MEAN].copy_(torch.from_numpy(rows.mean))
        if words := network.words:
            n_using = sum((block[:, words] > 0).sum(0) for _, block in rows.blocks())
            rarities = 1 + np.log((1 + len(rows)) / (1 + np.asarray(n_using)))
            bags = self._some(rows)[:, words].log1p()
            weighed = bags * parameters[WORD_WEIGHTS].copy_(torch.from_numpy(rarities))
            # The levels were pretrained on documents of this size.
            size = weighed.square().mean(1).sqrt().mean() * bags.sum() / (weighed.sum() + 1e-9)
            parameters[WORD_NORM].copy_(size)
        if network.has_marginals and self._levels:
            parameters.assign({FROZEN + name: part for name, part in self._learned(0).items()})

    def _unroll(self) -> set[int]:
        """Copy the pretrained levels in, and say which layers they fill."""
        network, parameters, filled = self.network, self.parameters, set[int]()

        def fill(layer: int, weights: Tensor, bias: Tensor) -> None:
            parameters.assign({numbered(WEIGHTS, layer): weights, bias_name(layer): bias})
            filled.add(layer)

        for k in range(1, network.n_pretrained + 1 if self._levels else 1):
            if network.has_marginals:
                # Recognition needs no marginals, which then count only as far as they help.
                names = RECOGNITION, RECOGNITION_BIAS
                fill(k, *(parameters[FROZEN + numbered(name, k)] for name in names))
                continue
            level = self._learned(k - 1)
            fill(k, level[WEIGHTS], level[HIDDEN_BIAS])
            if network.is_mirrored:
                fill(network.depth + 1 - k, level["down"], level[VISIBLE_BIAS])
        return filled

    def initialise(self, data: Rows, key: int) -> None:
        """Fresh layers start as noise, centred on what they get from below and scaled to it."""
        network, parameters, named = self.network, self.parameters, self.parameters.named()
        parameters.values.zero_()
        self.fix(data, key)
        generator, filled = generator_on(parameters.device, derive(key, "noise")), self._unroll()
        some, targets = network.split(self._some(data))
        state = network.run(named, some, 0)
        marginals = network.marginals(named, state)
        for k in range(1, network.depth + 1):
            if k not in filled:
                size = max(float(state.var(0, correction=0).sum()), 0.1) ** 0.5
                spread = _SPREAD if k <= network.code else _LOGIT_SPREAD
                weights = named[numbered(WEIGHTS, k)].normal_(0, spread / size, generator=generator)
                named[bias_name(k)].copy_(-state.mean(0) @ weights)
            state = network.ascend(named, state, range(k, k + 1), marginals)[-1]
        if isinstance(network.head, Reconstruction) and network.depth not in filled:
            named[bias_name(network.depth)].add_(network.head.resting_field(named, targets))
        for name, spec in network.head.specs().items():
            named[name].normal_(0, spec.spread, generator=generator)
        network.head.start(named, state, targets)

    def batches(self, data: Rows, batch_size: int, key: int, start: int) -> Iterator[Any]:
        source = _Topped(data, self._inputs) if self.noise.consistency else data
        return super().batches(source, batch_size, key, start)

    def learner(self, data: Rows, batch_size: int, key: int) -> tuple[Rule, Adam]:
        inputs = self.network.run(self.parameters.named(), self._some(self._inputs), 0)
        push = self.noise.push * float(inputs.var(0, correction=0).sum()) ** 0.5
        noise = replace(self.noise, push=push)
        has_gaps = data.has_gaps or self._inputs.has_gaps
        rule = Backpropagation(self.network, self.parameters, noise, has_gaps)
        return rule, Adam(self.parameters, keep_first=0.9)

    def update_cost(self, batch_size: int, n_sweeps: float) -> float:
        n_passes = 3 + 2 * bool(self.noise.push) + 3 * self.network.has_marginals
        batch_size += N_UNLABELLED * bool(self.noise.consistency)
        return 1e-3 + len(self.parameters.values) * (1e-9 + 8e-12 * n_passes * batch_size)

    def least_score_cost(self, held_out: Rows) -> float:
        return 5e-3 + 2e-11 * (len(held_out) + _SOME_ROWS) * len(self.parameters.values)

    def outputs(self, rows: Rows, layer: int | None = None, shuffle: bool = False) -> _Outputs:
        return _Outputs(self, _shuffled(rows) if shuffle else rows, layer)

    def score(self, split: Split, key: int, budget: float) -> dict[str, float]:
        train, held_out = (self.outputs(r, shuffle=True) for r in (split.train, split.held_out))
        values = self.network.head.judge(self.parameters.named(), train, held_out)
        stderr = values.std(correction=0) / len(values) ** 0.5
        return {"log_likelihood": float(values.mean()), "stderr": float(stderr)}

    def finished(self, rows: Rows) -> Arrays:
        outputs = self.outputs(rows, shuffle=True)
        return self.arrays_with(self.network.head.conclude(self.parameters.named(), outputs))

    def arrays_with(self, more: Named) -> Arrays:
        return self.arrays() | {name: part.cpu().numpy().copy() for name, part in more.items()}
