"""One fit on several ranks. They average each gradient, and so take the same steps."""

import threading
from typing import Any, final

from torch import Tensor

from boltzkit.kernels.compiler import clock
from boltzkit.learning.contrast import Rule
from boltzkit.models.parameters import Parameters
from boltzkit.storage.ranks import Team

_PULSE_SECONDS, _LONGEST_PULSE = 0.05, 200


@final
class Averaged:
    def __init__(self, rule: Rule, parameters: Parameters, team: Team) -> None:
        self.n_sweeps, self._rule, self._team = rule.n_sweeps, rule, team
        # The means lie just after the gradient, so one message carries both.
        self._both = parameters.moments.view(-1)[: len(parameters.values) + parameters.n_centred]

    def tensors(self) -> dict[str, Tensor]:
        return self._rule.tensors()

    def __call__(self, batch: Any, key: int) -> None:
        self._rule.n_sweeps = self.n_sweeps
        self._rule(batch, key)
        self._team.average(self._both)


@final
class Pulse:
    """The time, and whether Ctrl-C was pressed, as all ranks agree on them every few updates."""

    def __init__(self, team: Team, interrupt: threading.Event) -> None:
        self._team, self._interrupt, self.now = team, interrupt, 0.0
        self.restart()

    def restart(self) -> None:
        self._period = self._n_left = 1
        self()

    def __call__(self) -> float:
        self._n_left -= 1
        if self._team.size == 1:
            self.now, self.is_interrupted = clock(), self._interrupt.is_set()
        elif self._n_left == 0:
            times, flags = zip(*self._team.gather((clock(), self._interrupt.is_set())), strict=True)
            wanted = self._period * _PULSE_SECONDS / max(times[0] - self.now, 1e-6)
            self._period = self._n_left = max(1, int(min(wanted, 2 * self._period, _LONGEST_PULSE)))
            self.now, self.is_interrupted = times[0], any(flags)
        return self.now


def own_part(data: Any, team: Team) -> Any:
    """Data that cannot be dealt out is taken whole by each rank, in an order of its own."""
    is_dealt = team.size > 1 and team.share is None and hasattr(data, "dealt")
    return data.dealt(team.rank, team.size) if is_dealt else data


def own_key(key: int, team: Team) -> int:
    """The low bits stay, so that all ranks do their occasional work in the same updates."""
    return key + (team.rank << 40)


def own_name(name: str, rank: int) -> str:
    """Of a rank's tensor in a checkpoint."""
    return f"rank{rank}/{name}" if rank else name
