"""Wake-sleep (thesis 6.1) and contrastive wake-sleep (6.3 and 6.4), for any stack."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, final

import torch
from torch import Tensor

from boltzkit.inference.keys import derive, generator_on
from boltzkit.learning.contrast import contrast_terms
from boltzkit.learning.negative import Persistent, Restarted
from boltzkit.machine import VISIBLE
from boltzkit.models import dreams
from boltzkit.models.arrays import training
from boltzkit.models.levels import CausalLevel, Level, as_rows
from boltzkit.models.parameters import Parameters, Terms
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, numbered
from boltzkit.models.stack import Path, Stacked

# Gives a batch as whole frames and their known inputs, both (sequence, time, column).
Read = Callable[[Any, int], tuple[Tensor, Tensor]]
_PERTURBING_SWEEPS, _LATERAL_SWEEPS, _DREAMING_STEPS = 3, 3, 200


def sleep_terms(levels: tuple[Level, ...], sleep: Path) -> Terms:
    """The gradient of log q(path | data) a frame, with respect to recognition's fields."""
    share = 1 / sleep[0].shape[:2].numel()
    with torch.enable_grad():
        fields = [level.guess(below) for level, below in zip(levels[:-1], sleep, strict=False)]
    pairs = zip(fields, sleep[1:], strict=True)
    return [(field, (above - torch.sigmoid(field.detach())) * share) for field, above in pairs]


@final
class WakeSleep:
    """The model learns from recognition's paths on data, and recognition from the model's dreams.

    If it `is_contrastive`, dreams descend from a few sweeps away from the data's paths, and else
    from samples of the top. The top learns from its `persistent` chains where they fit the batch.
    """

    def __init__(
        self, model: Stacked, parameters: Parameters, read: Read, persistent: Persistent | None,
        is_contrastive: bool,
    ) -> None:  # fmt: skip
        self.n_sweeps, self._model, self._parameters, self._read = 1, model, parameters, read
        self._leaves, self._is_contrastive = parameters.leaves(), is_contrastive
        self._bound = model.binder(self._leaves | parameters.fixed)
        self._persistent = persistent or Restarted()
        self._restarted = defaultdict[int, Restarted](Restarted)
        self._kept_size = persistent and persistent.chains.states[VISIBLE].shape[1]

    def tensors(self) -> dict[str, Tensor]:
        return self._persistent.tensors()

    def is_routine(self, key: int) -> bool:
        return self._persistent.is_routine(key, self.n_sweeps)

    def _note_means(self, level: Level, visible: Tensor, hidden: Tensor) -> None:
        for name, states in ((VISIBLE_BIAS, visible), (HIDDEN_BIAS, hidden)):
            self._parameters.note_means(numbered(name, level.number), states)

    def _generator_terms(self, levels: tuple[Level, ...], wake: Path, key: int) -> Terms:
        terms, share = Terms(), 1 / wake[0].shape[:2].numel()
        for k, (level, below, above) in enumerate(zip(levels, wake, wake[1:], strict=False)):
            with torch.enable_grad():
                graph = level.generator(above, below)
            rows = as_rows(below, graph)
            law = graph.map_parameters(Tensor.detach).sized_like(rows)
            visible = law.encode(rows)
            model = self._restarted[k](law, [visible], None, derive(key, k), _LATERAL_SWEEPS)
            terms += contrast_terms(graph, rows, [visible], model, share, share)
            self._note_means(level, visible, above)
        return terms

    def _top_terms(self, top: Level, wake: Path, key: int) -> tuple[Terms, Tensor]:
        """Also the states that dreams descend from."""
        below, share = wake[-1], 1 / wake[0].shape[:2].numel()
        with torch.enable_grad():
            graph = top.machine(below)
        machine, rows = graph.map_parameters(Tensor.detach), as_rows(below, graph)
        drive, restart = machine.drive(rows), self._restarted[-1]
        data, is_kept = [rows, torch.sigmoid(drive)], rows.shape[1] == self._kept_size
        model = (self._persistent if is_kept else restart)(machine, data, drive, key, self.n_sweeps)
        terms = contrast_terms(graph, rows, data, model, share, share * len(rows) / len(model[0]))
        self._note_means(top, *data)
        highest, key = model[VISIBLE], derive(key, "dream")
        if is_kept and self._is_contrastive:
            highest = restart(machine, data, drive, key, _PERTURBING_SWEEPS)[VISIBLE]
        elif isinstance(top, CausalLevel) and not self._is_contrastive:
            highest = dreams.sample_top(top, len(below), below.shape[1], key, _DREAMING_STEPS)
        return terms, highest.reshape(-1, *below.shape[1:])

    @torch.no_grad()
    @training()
    def __call__(self, batch: Any, key: int) -> None:
        data, inputs = self._read(batch, derive(key, "gaps"))
        n_frames, parameters = data.shape[1], self._parameters
        stack = self._bound(n_frames).given(inputs)
        generator = generator_on(data.device, derive(key, "wake"))
        wake = stack.ascend(data, dreams.Drawing(generator, 1).bits)
        terms, highest = self._top_terms(stack.top, wake, key)
        terms += self._generator_terms(stack.levels, wake, key)
        totals = self._model.frame.totals_of(data)
        totals = (
            None
            if totals is None
            else totals[torch.arange(len(highest), device=data.device) % len(totals)]
        )
        sleep = dreams.descend(stack, highest, n_frames, key, _LATERAL_SWEEPS, totals)
        parameters.take_gradient(self._leaves, terms + sleep_terms(stack.levels, sleep))
