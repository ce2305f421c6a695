"""`Contrast` for a plain RBM on the CPU: a few kernel calls, on buffers that are bound once."""

from typing import final

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference.chains import steady
from boltzkit.inference.compiled import CompiledChains
from boltzkit.inference.rounding import TRAINING_FIELD_ERROR
from boltzkit.kernels.compiler import aligned_zeros
from boltzkit.kernels.gather import gather
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.product import multiply
from boltzkit.kernels.statistics import GROUP, contrast_bits, count_groups
from boltzkit.learning.contrast import fill_gaps
from boltzkit.machine import HIDDEN, VISIBLE
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS, machine_of
from boltzkit.storage.rows import Batch


@final
class FusedContrast:
    """Without `n_chains`, the chains restart at the data."""

    def __init__(
        self,
        parameters: Parameters,
        batch_size: int,
        n_chains: int | None,
        is_binary: bool,
        has_gaps: bool,
    ) -> None:
        self.n_sweeps, self._betas = 1, steady(1)
        self._is_binary, self._has_gaps, self._restarts = is_binary, has_gaps, n_chains is None
        n_chains = n_chains or batch_size
        self._chains = chains = CompiledChains(
            machine_of(parameters), n_chains, True, None, batch_size, TRAINING_FIELD_ERROR
        )
        self._weights, self._bias = parameters[WEIGHTS].numpy(), parameters[HIDDEN_BIAS].numpy()
        n_visible, n_hidden = self._weights.shape
        self._visible = chains.state_rows(VISIBLE, n_visible)[:batch_size]
        self._hidden = chains.mean_rows(HIDDEN, n_hidden)[:batch_size]
        self._hidden_states = chains.states[HIDDEN].numpy()

        visible = chains.state_rows(VISIBLE, parameters.specs[VISIBLE_BIAS].width)
        hidden = chains.mean_rows(HIDDEN, parameters.specs[HIDDEN_BIAS].width)
        shares = np.repeat([1 / batch_size, -1 / n_chains], [batch_size, n_chains])
        slope = parameters.padded_view(parameters.gradient, WEIGHTS).numpy()
        moments = parameters.moments.numpy()
        self._rows = visible, hidden, batch_size, shares.astype(np.float32), slope, moments
        n_groups = count_groups(batch_size, n_chains)
        self._memory = (
            chains.packed_weights,
            aligned_zeros((n_groups * GROUP * hidden.shape[1],), np.int16),
            aligned_zeros((n_groups, visible.shape[1]), np.int32),
            aligned_zeros((2 * n_groups, parameters.n_centred), np.float32),
        )
        self._both_shares = np.stack([shares, shares.clip(min=0)]).astype(np.float32)

    def tensors(self) -> dict[str, Tensor]:
        return {f"chains{k}": state for k, state in enumerate(self._chains.states)}

    def __call__(self, batch: Batch, key: int) -> None:
        chains, visible = self._chains, self._visible
        gather(*crew(16 * visible.size), *batch, visible)
        if self._has_gaps:
            visible[...] = fill_gaps(chains.machine, torch.from_numpy(visible), key).numpy()
        chains.refresh()
        if self._is_binary:
            chains.infer_data()
        else:
            multiply(visible, self._weights, self._hidden, self._bias, True)
        if self._restarts:
            self._hidden_states[...] = self._hidden
        if len(self._betas) != self.n_sweeps + 1:
            self._betas = steady(self.n_sweeps)
        chains.run(key, self._betas, HIDDEN)
        if self._is_binary:
            contrast_bits(*crew(len(visible) * self._weights.size), *self._rows, *self._memory)
        else:
            self._contrast_greys()

    def _contrast_greys(self) -> None:
        visible, hidden, _, shares, slope, moments = self._rows
        multiply(visible.T[: len(slope)], hidden, slope, scale=shares)
        multiply(self._both_shares, visible, moments[:, : visible.shape[1]])
        multiply(self._both_shares, hidden, moments[:, visible.shape[1] :][:, : hidden.shape[1]])
