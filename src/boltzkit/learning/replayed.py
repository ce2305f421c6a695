"""Any rule as a CUDA graph."""

from collections import deque
from typing import Any, final

import torch
from torch import Tensor

from boltzkit.kernels.gpu.replay import Replay, step
from boltzkit.learning.contrast import Rule, is_routine

# The host may run this many updates ahead of the device, or twice that, so that its clock holds.
_LEAD = 32


@final
class Replayed:
    """A batch that holds tensors has no gaps, and is replayed. Any other is passed on as it is."""

    def __init__(self, rule: Rule, device: torch.device) -> None:
        self.n_sweeps, self._rule, self._device = rule.n_sweeps, rule, device
        self._generator, self.replay = torch.Generator(device), Replay(device)
        self._form: object = None
        self._batch: Any = ()
        self._n_calls, self._marks = 0, deque[torch.cuda.Event]()

    def tensors(self) -> dict[str, Tensor]:
        return self._rule.tensors()

    def _keep_pace(self) -> None:
        self._n_calls += 1
        if self._n_calls % _LEAD == 0 and self._device.type == "cuda":
            self._marks.append(torch.cuda.current_stream().record_event())
            if len(self._marks) > 1:
                self._marks.popleft().synchronize()

    def __call__(self, batch: Any, key: int) -> None:
        rule = self._rule
        rule.n_sweeps = self.n_sweeps
        self._keep_pace()
        if not (isinstance(batch, tuple) and isinstance(batch[0], Tensor)):
            # It may have another shape, and so replace buffers that the recording uses.
            self._form = None
            return rule(batch, key)
        form = self.n_sweeps, [getattr(part, "shape", part) for part in batch]
        if form != self._form:
            self._form, self.replay = form, Replay(self._device)
            self._batch = [part.clone() if isinstance(part, Tensor) else part for part in batch]
        if not is_routine(rule, key):
            return rule(batch, key)
        for kept, part in zip(self._batch, batch, strict=True):
            if isinstance(part, Tensor):
                kept.copy_(part)
        step.generator, step.is_whole = self._generator.manual_seed(key), True
        try:
            self.replay(lambda: rule(tuple(self._batch), key))
        finally:
            step.generator, step.is_whole = None, False
