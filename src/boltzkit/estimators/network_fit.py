"""The defaults of the unrolled networks, and the jobs that they make of the user's data.

docs/applications.md gives the reason for each number.
"""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from boltzkit.estimators import arguments
from boltzkit.estimators.base import given
from boltzkit.estimators.codebook import Codebook
from boltzkit.estimators.coding import Coding
from boltzkit.estimators.deep import DBM
from boltzkit.estimators.jobs import Part
from boltzkit.estimators.layered import time_shares
from boltzkit.estimators.rbm import RBM
from boltzkit.fitting import levels
from boltzkit.fitting.network_task import NetworkTask
from boltzkit.fitting.row_task import RowTask
from boltzkit.fitting.task import JOINED, Encore, Settings, Split
from boltzkit.learning.backpropagation import Noise
from boltzkit.models.network import Network
from boltzkit.storage import ranks
from boltzkit.storage.joined import sparing_targets
from boltzkit.storage.rows import Block, Code, Rows

if TYPE_CHECKING:
    from boltzkit.estimators.network import NetworkEstimator

_PRETRAINING_SHARE, _PRETRAINING_SWEEPS = 0.3, 2
_PRETRAINING_EPOCHS, _PRETRAINING_UPDATES, _PRETRAINING_BATCH = 15, (1000, 4000), 100
_FEWEST_EPOCHS, _EPOCHS_TO_DROP, _PLENTY = 3, 30, 10_000
# With fewer inputs than these, each one counts, and dropout and the push are scaled down.
_INPUTS_TO_DROP, _INPUTS_TO_PUSH = 256, 768


@dataclass(frozen=True)
class Plan:
    """What "auto" means for one kind of network. Large fits end at a rough `most_seconds`."""

    noise: Noise
    n_epochs: float
    fewest_updates: int = 1000
    batch_size: int = 256
    rate: float = 1e-2
    most_seconds: float = 120.0


@dataclass(frozen=True)
class _Damped:
    """Counts as their rounded logarithms (Salakhutdinov and Hinton 2009)."""

    below: Code | None
    words: slice
    n_units: int

    def encode(self, block: NDArray[Any]) -> Block:
        coded = np.array(block, np.float32) if self.below is None else self.below.encode(block)
        coded[:, self.words] = np.log1p(coded[:, self.words]).round()
        return coded


def _pretraining_arguments(model: NetworkEstimator, n_rows: int, share: float) -> dict[str, Any]:
    n_iter = given(model.pretrain_iter, model.n_iter)
    if n_iter == "auto" and model.max_time is None:
        epoch = math.ceil(n_rows / _PRETRAINING_BATCH)
        n_iter = math.ceil(np.clip(_PRETRAINING_EPOCHS * epoch, *_PRETRAINING_UPDATES) / epoch)
    return {
        "n_iter": n_iter,
        "max_time": model.max_time and model.max_time * _PRETRAINING_SHARE * share,
        "n_chains": model.n_chains,
        "n_gibbs_steps": given(model.n_gibbs_steps, _PRETRAINING_SWEEPS),
        "covariance": "diagonal",
        "device": model.device,
    }


def _pretraining(
    model: NetworkEstimator, network: Network, coding: Coding, rows: Rows
) -> tuple[list[Part], list[Any]]:
    """The runs that come before fine-tuning, and the tasks that hold what they learn."""
    if model.pretrain_iter == 0:
        return [], []
    if network.words:
        rows = replace(rows, code=_Damped(rows.code, network.words, rows.width))
        usual = (round(rows.mean[network.words].sum()),)
        coding = replace(coding, book=replace(coding.book, totals=usual))
    widths = network.widths[: network.n_pretrained + 1]
    if network.has_marginals:
        options = _pretraining_arguments(model, len(rows), 1)
        job = DBM(widths[1:], pretrain="doubled", **options)._job(coding, Split(rows), rows)
        return [*job.preludes, Part(job.task, job.split, job.settings)], [job.task]
    parts = []
    for k, share in enumerate(time_shares(np.multiply(widths[:-1], widths[1:]), 1), 1):
        options = _pretraining_arguments(model, len(rows), share)
        hidden = "bernoulli" if k in network.sigmoids else "gaussian"
        job = RBM(widths[k], hidden=hidden, **options)._job(coding, Split(rows), rows)
        parts.append(Part(job.task, job.split, job.settings))
        rows = replace(levels.lifted(rows, job.task), is_binary=False, augment=None)  # type: ignore[arg-type]
        coding = Coding((widths[k],), Codebook(widths[k]))
    return parts, [part.task for part in parts]


def make_task(
    model: NetworkEstimator, plan: Plan, coding: Coding, inputs: Rows
) -> tuple[NetworkTask, list[Part]]:
    """The task of fine-tuning, and the runs before it. `inputs` are all rows, labelled or not."""
    network = model._structure(coding)
    n_floats = 14 * sum(spec.size for spec in network.specs().values())
    n_floats += 8 * min(given(model.batch_size, 0), len(inputs)) * sum(network.widths)
    arguments.check_memory(n_floats, f"Fitting layers of {network.widths} units")
    tasks: list[RowTask]
    parts, tasks = _pretraining(model, network, coding, inputs)
    return NetworkTask(network, tasks, inputs, plan.noise, model._device()), parts


def noise_for(
    model: NetworkEstimator, task: NetworkTask, settings: Settings, width: int, n_rows: int
) -> Noise:
    """The plan's noise, suited to the user's arguments and to the fit's size."""
    noise, batch_size = task.noise, settings.batch_size
    dropping, pushing = (min(1, width / n) for n in (_INPUTS_TO_DROP, _INPUTS_TO_PUSH))
    push = given(model.adversarial, noise.push * pushing**0.5)
    n_updates = min(settings.n_updates, settings.seconds / task.update_cost(batch_size, 0))
    is_long = n_updates >= _EPOCHS_TO_DROP * ranks.team().n_batches(n_rows, batch_size)
    # The push is enough to keep a short fit from overfitting, and dropout would only slow it.
    drops = is_long or not (push and noise.push)
    return replace(
        noise,
        input_dropout=given(model.input_dropout, drops * noise.input_dropout * dropping),
        dropout=given(model.dropout, drops * noise.dropout),
        push=push,
    )


def augmented(model: NetworkEstimator, coding: Coding, rows: Rows) -> Rows:
    if model.augment is None:
        return rows
    augment = sparing_targets(coding.around(model.augment), coding.book.n_units)
    return replace(rows, augment=augment, has_gaps=True)


def fit_settings(
    model: NetworkEstimator, plan: Plan, task: NetworkTask, split: Split, rows: Rows
) -> Settings:
    """`rows` are those of `split.train`, and any that were held out of the user's."""
    usual = plan.batch_size if len(rows) > _PLENTY else plan.batch_size // 2
    batch_size = min(given(model.batch_size, usual), len(split.train))
    epoch = ranks.team().n_batches(len(rows), batch_size)
    automatic = min(plan.n_epochs * epoch, plan.most_seconds / task.update_cost(batch_size, 0))
    fewest = plan.fewest_updates * (2 if plan.noise.consistency else 1)
    automatic = int(max(automatic, fewest, _FEWEST_EPOCHS * epoch))
    n_updates, seconds = model._length(len(rows), batch_size, automatic)
    encores = (Encore(JOINED, rows, 0.1, 0.15, False),) * (len(split.train) < len(rows))
    return Settings(
        n_updates, seconds, batch_size, given(model.learning_rate, plan.rate), 1.0,
        given(model.weight_decay, 0.0), (0, 0), keep_best=True, encores=encores,
    )  # fmt: skip
