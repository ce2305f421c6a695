"""A whole fit as its parts, and running them in turn."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from boltzkit.estimators import saving
from boltzkit.fitting.progress import Show
from boltzkit.fitting.run import Fit
from boltzkit.fitting.task import Settings, Split, Task
from boltzkit.inference.keys import derive
from boltzkit.kernels.compiler import clock
from boltzkit.storage import ranks
from boltzkit.storage.model_file import Arrays

if TYPE_CHECKING:
    from boltzkit.estimators.base import Estimator


@dataclass(frozen=True)
class Part:
    """One run of the training loop, with all its stages. `prepare` is called just before it."""

    task: Task
    split: Split
    settings: Settings
    prepare: Callable[[], None] | None = None


class Outcome(NamedTuple):
    """Of a finished part."""

    n_updates: int
    weight_decay: float
    seconds: float


@dataclass(frozen=True)
class Job:
    """A fit, ready to run. `arrays` gives the model so far.

    `coding` is a dataclass of plain values that says how the user's data was read. The `preludes`
    run first. The task starts from what they learned, with the time that they leave.
    """

    coding: Any
    task: Task
    split: Split
    settings: Settings
    arrays: Callable[[], Arrays]
    preludes: tuple[Part, ...] = ()

    @cached_property
    def fingerprint(self) -> str:
        """Tells this data from any other, so that a checkpoint is not resumed on the wrong one."""
        parts = self.split.train, self.split.held_out
        own = " ".join(part.fingerprint() for part in parts if part is not None)
        return ", ".join(dict.fromkeys(ranks.team().gather(own)))


def run(
    model: Estimator,
    job: Job,
    key: int,
    started: float,
    saved: saving.Checkpoint | None,
    show: Show | None,
) -> None:
    """Train, and leave the result in `model`: at the end, on Ctrl-C, and for each checkpoint."""
    team, parts = ranks.team(), [*job.preludes, Part(job.task, job.split, job.settings)]
    done = [Outcome(*outcome) for outcome in saved.record.pop("done")] if saved else []

    def publish(fit: Fit) -> None:
        is_last = fit.task is job.task
        if not is_last:
            if model.checkpoint is None and fit.record.position.progress == 1:
                return
            job.task.initialise(job.split.train, key)
        model._adopt(
            job.coding, key, job.arrays() if team.share is None else team.first(job.arrays())
        )
        model.history_ = list(fit.record.history) if is_last else []
        model.n_updates_ = sum(outcome.n_updates for outcome in done) + fit.record.n_updates
        model.weight_decay_ = fit.weight_decay
        if model.checkpoint is not None:
            record, arrays = fit.snapshot()
            for number, part in enumerate(parts[: len(done)]):
                arrays[f"part{number}"] = part.task.parameters.values.cpu().numpy()
            record["done"] = done
            saving.write_checkpoint(model, model.checkpoint, job.fingerprint, record, arrays)

    for number, part in enumerate(parts):
        is_last, settings = part.task is job.task, part.settings
        own_key = key if is_last else derive(key, "part", number)
        if saved and number < len(done):
            part.task.fix(part.split.train, own_key)
            team.copy_first(part.task.parameters.fixed.values())
            part.task.parameters.values.copy_(torch.from_numpy(saved.arrays[f"part{number}"]))
            continue
        if part.prepare:
            part.prepare()
        if settings.inherits_decay:
            settings = replace(settings, weight_decay=done[0].weight_decay)
        settings = replace(settings, polishes=is_last)
        if is_last and model.max_time:
            spent = sum(outcome.seconds for outcome in done)
            settings = replace(settings, seconds=model.max_time - spent)
        reports = publish, show, model.checkpoint is not None
        fit = Fit(part.task, part.split, settings, own_key, started, *reports)
        if saved:
            fit.restore(saved.record, saved.arrays)
        fit.run()
        done.append(Outcome(fit.record.n_updates, fit.weight_decay, fit.seconds))
        saved, started = None, clock()
