"""The thesis's own optimiser and schedule (7.3), for comparison with the defaults."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from boltzkit.fitting.stack_task import StackTask
from boltzkit.fitting.task import Settings
from boltzkit.learning.momentum import Momentum
from boltzkit.models.rbm import numbered
from boltzkit.models.stack import Stacked

WINDOW = 100
_DOUBLINGS = 100, 200, 500, 1000
_BETWEEN_VISIBLE = "past_visible_visible", "lateral"


def layer_arguments(present: Mapping[str, Any]) -> dict[str, Any]:
    """An update is CD on one video."""
    wanted = {"window": WINDOW, "batch_size": 1, "solver": "cd"}
    return {name: value for name, value in wanted.items() if name in present}


def _with_momentum(
    settings: Settings, task: Any, rate_of: Callable[[str], float], n_updates: int,
    doublings: tuple[int, ...],
) -> Settings:  # fmt: skip
    rates = {
        name: rate_of(name) / (10 if name.rstrip("0123456789") in _BETWEEN_VISIBLE else 1)
        for name in task.parameters.specs
    }
    optimiser = partial(Momentum, task.parameters, rates, doublings, task.model.constrain)
    return replace(
        settings, n_updates=n_updates, batch_size=1, n_sweeps=(1, 1), keep_best=False, encores=(),
        optimiser=optimiser,
    )  # fmt: skip


def greedy(settings: Settings, task: Any, stack: Stacked) -> Settings:
    rate = 0.005 if stack.is_causal else 0.001
    return _with_momentum(settings, task, lambda _: rate, 5000, _DOUBLINGS)


def fine_tuning(settings: Settings, task: StackTask) -> Settings:
    depth, top = len(task.model.models), task.model.models[-1]
    of_top = {numbered(name, depth) for name in top.specs()}
    recognition = task.model.recognition_names()

    def rate_of(name: str) -> float:
        return 0.0025 if name in of_top else 0.001 if name in recognition else 0.0005

    return _with_momentum(settings, task, rate_of, 10_000, ())
