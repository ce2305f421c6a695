"""`Contrast` for an RBM of bits on the Triton kernels, in a few launches."""

import functools
from typing import Any, cast, final

import torch
from torch import Tensor

from boltzkit.inference.samplers import GIBBS
from boltzkit.inference.tiled import has_tiles
from boltzkit.kernels.gpu import trial
from boltzkit.kernels.gpu.launch import launch
from boltzkit.kernels.gpu.replay import has_gaps
from boltzkit.learning.contrast import Contrast
from boltzkit.learning.gaps import GapFiller
from boltzkit.learning.negative import Negative, Persistent, Restarted
from boltzkit.machine import VISIBLE, Machine
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS, Restricted

_INFERRING = {"ROWS": 32, "COLUMNS": 32, "DEPTH": 128}
_CONTRASTING = {"ROWS": 64, "COLUMNS": 64, "DEPTH": 64, "num_warps": 8}
_TOLERANCE = 5e-4


def _grid(tile: dict[str, int], n_rows: int, n_columns: int) -> tuple[int, int]:
    return -(-n_rows // tile["ROWS"]), -(-n_columns // tile["COLUMNS"])


@final
class TiledContrast:
    """Without `n_chains`, the chains restart at the data.

    `machine` is a view of the `parameters`. Products take float16 and sum in float32.
    """

    def __init__(
        self, machine: Machine, parameters: Parameters, n_chains: int | None, sampler: str
    ) -> None:
        self.n_sweeps, self._machine, self._parameters = 1, machine, parameters
        self._negative: Negative = (
            Persistent(machine, n_chains, sampler) if n_chains else Restarted()
        )
        self._fill_gaps, biases = GapFiller(), (VISIBLE_BIAS, HIDDEN_BIAS)
        self._moments = [parameters.slope(name) for name in (WEIGHTS, *biases)]
        self._moments += [parameters.view(parameters.means, name) for name in biases]

    def tensors(self) -> dict[str, Tensor]:
        return self._negative.tensors()

    def is_routine(self, key: int) -> bool:
        return self._negative.is_routine(key, self.n_sweeps)

    @torch.no_grad()
    def __call__(self, batch: Any, key: int) -> None:
        visible = torch.as_tensor(batch[0][batch[1]]).to(self._parameters.values)
        visible = self._fill_gaps(self._machine, visible, key) if has_gaps(visible) else visible
        self.contrast(visible.contiguous(), key)

    def contrast(self, visible: Tensor, key: int) -> list[Tensor]:
        """Fill the gradient, and return the states that stood for the model."""
        from boltzkit.kernels.gpu.update import contrast, infer

        machine, weights, n_rows = self._machine, self._parameters[WEIGHTS], len(visible)
        (n_visible, n_hidden), width = weights.shape, weights.stride(0)
        fields, hidden = weights.new_empty(2, n_rows, width)[:, :, :n_hidden]
        launch(
            infer, _grid(_INFERRING, n_rows, width), visible, weights,
            self._parameters[HIDDEN_BIAS], fields, hidden, n_rows, n_visible, width, **_INFERRING,
        )  # fmt: skip
        model = self._negative(machine, [visible, hidden], fields, key, self.n_sweeps)
        launch(
            contrast, _grid(_CONTRASTING, n_visible + 1, n_hidden + 1), visible, hidden, *model,
            *self._moments, n_rows, len(model[0]), model[0].stride(0), n_visible, n_hidden, width,
            **_CONTRASTING,
        )  # fmt: skip
        return model


def _difference(device: torch.device, sizes: tuple[int, int], n_chains: int | None) -> float:
    """The largest error in the gradient and the means, given the same negative phase."""
    model, generator = Restricted(*sizes), torch.Generator().manual_seed(0)
    parameters = Parameters(model.specs(), device)
    for part in parameters.named().values():
        part.copy_(torch.randn(part.shape, generator=generator) / 4)
    rows = torch.rand(90, sizes[0], generator=generator).to(device)
    rule = TiledContrast(model.machine(parameters.named()), parameters, n_chains, GIBBS)
    states = rule.contrast(rows, 0)
    found = parameters.moments.clone()
    parameters.moments.zero_()
    negative = cast(Negative, lambda *_: states)
    Contrast(parameters, lambda leaves, *_: (model.machine(leaves), rows), negative)(None, 0)
    return float((found - parameters.moments).abs().max())


@functools.cache
def matches_reference(device: torch.device) -> bool:
    def differences() -> list[float]:
        return [_difference(device, (64, 128), 70), _difference(device, (150, 37), None)]

    return trial.passes(f"Gradients on {device}", differences, _TOLERANCE)


def has_tiled_contrast(machine: Machine) -> bool:
    return has_tiles(machine, True) and matches_reference(machine.layers[VISIBLE].bias.device)
