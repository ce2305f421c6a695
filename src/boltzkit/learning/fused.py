"""`Contrast` for a plain RBM on the CPU: a few kernel calls, on buffers that are bound once."""

from dataclasses import replace
from typing import final

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference.chains import steady
from boltzkit.inference.compiled import CompiledChains
from boltzkit.inference.gibbs import start_hidden
from boltzkit.inference.rounding import TRAINING_FIELD_ERROR
from boltzkit.inference.samplers import GIBBS
from boltzkit.kernels.compiler import aligned_zeros
from boltzkit.kernels.gather import gather
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.product import multiply
from boltzkit.kernels.statistics import GROUP, contrast_bits, count_groups
from boltzkit.learning import bags
from boltzkit.learning.gaps import GapFiller
from boltzkit.learning.stirring import Stirrer
from boltzkit.machine import HIDDEN, VISIBLE
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import HIDDEN_BIAS, LOG_SCALE, VISIBLE_BIAS, WEIGHTS, WORD_BIAS, Restricted
from boltzkit.storage.rows import Batch
from boltzkit.units import Bernoulli

# With no more weights than this, a product of floats is quicker than adding rounded rows.
_SMALL = 4096


@final
class FusedContrast:
    """Without `n_chains`, the chains restart at the data. Data `is_binary` if it is all 0 or 1."""

    def __init__(
        self,
        model: Restricted,
        parameters: Parameters,
        batch_size: int,
        n_chains: int | None,
        is_binary: bool,
        has_gaps: bool,
        sampler: str = "auto",
    ) -> None:
        self.n_sweeps, self._betas = 1, steady(0)
        self._model, self._parameters = model, parameters
        self._has_bits = isinstance(model.hidden, Bernoulli)
        self._is_binary = is_binary and self._has_bits
        self._sweeps_bits = self._has_bits and (is_binary or isinstance(model.visible, Bernoulli))
        self._fill_gaps, self._restarts = GapFiller() if has_gaps else None, n_chains is None
        n_chains = n_chains or batch_size
        # A word bias enters as a hidden bias for each row, which saves a pass over the weights.
        self._machine = machine = replace(model, has_word_bias=False).machine(parameters.named())
        self._has_totals = machine.layers[VISIBLE].totals is not None
        if model.has_word_bias:
            hidden_layer = machine.layers[HIDDEN]
            hidden_layer = replace(hidden_layer, bias=hidden_layer.bias.repeat(n_chains, 1))
            machine = replace(machine, layers=(machine.layers[VISIBLE], hidden_layer))
        self._chains = chains = CompiledChains(
            machine, n_chains, True, None, batch_size, TRAINING_FIELD_ERROR
        )
        self._stirrer = Stirrer(chains, GIBBS if self._restarts else sampler)
        self._weights, self._bias = parameters[WEIGHTS].numpy(), parameters[HIDDEN_BIAS].numpy()
        self._visible = chains.state_rows(VISIBLE, model.n_visible)[:batch_size]
        self._hidden = chains.mean_rows(HIDDEN, model.n_hidden)[:batch_size]
        self._hidden_states = chains.states[HIDDEN].numpy()

        visible = chains.state_rows(VISIBLE, parameters.specs[VISIBLE_BIAS].width)
        hidden = chains.mean_rows(HIDDEN, parameters.specs[HIDDEN_BIAS].width)
        shares = np.repeat([1 / batch_size, -1 / n_chains], [batch_size, n_chains])
        slope = parameters.padded_view(parameters.gradient, WEIGHTS).numpy()
        moments = parameters.moments.numpy()
        self._rows = visible, hidden, batch_size, shares.astype(np.float32), slope, moments
        n_groups = count_groups(batch_size, n_chains)
        self._memory = (
            self._is_binary,
            aligned_zeros((n_groups * GROUP * hidden.shape[1],), np.int16),
            aligned_zeros((n_groups, visible.shape[1]), np.int32),
            aligned_zeros((2 * n_groups, parameters.n_centred), np.float32),
        )
        self._both_shares = np.stack([shares, shares.clip(min=0)]).astype(np.float32)
        self._moments = {
            name: parameters.padded_view(parameters.moments, name)[:, 0].numpy()
            for name in parameters.specs.keys() - {WEIGHTS}
        }

    def tensors(self) -> dict[str, Tensor]:
        own = {f"chains{k}": state for k, state in enumerate(self._chains.states)}
        return own | self._stirrer.tensors()

    def __call__(self, batch: Batch, key: int) -> None:
        chains, visible, machine = self._chains, self._visible, self._machine
        gather(*crew(16 * visible.size), *batch, visible)
        if self._fill_gaps:
            visible[...] = self._fill_gaps(machine, torch.from_numpy(visible), key).numpy()
        if machine.whitening is not None:
            visible[...] = machine.encode(torch.from_numpy(visible)).numpy()
        if self._has_totals or not self._has_bits:
            self._infer_by_fields(key)
        else:
            chains.refresh()
            if self._is_binary and self._weights.size > _SMALL:
                chains.infer_data()
            else:
                multiply(visible, self._weights, self._hidden, self._bias, True, rough=True)
            if self._restarts:
                self._hidden_states[...] = self._hidden
        if len(self._betas) != self.n_sweeps + 1:
            self._betas = steady(self.n_sweeps)
        if self._stirrer.is_due(key, self.n_sweeps):
            self._stirrer([*map(torch.from_numpy, (visible, self._hidden))], key, self.n_sweeps)
        chains.run(key, self._betas, HIDDEN)
        if not self._sweeps_bits:
            return self._contrast_values()
        contrast_bits(*crew(len(visible) * self._weights.size), *self._rows, *self._memory)
        if not self._is_binary:
            (_, hidden, n_data, shares, slope, _) = self._rows
            multiply(visible.T, hidden[:n_data], slope, slope, scale=shares[:n_data], rough=True)

    def _infer_by_fields(self, key: int) -> None:
        """The data's hidden means, and the chains' start, where both need the fields first."""
        chains, parameters, bias = self._chains, self._parameters, self._parameters[HIDDEN_BIAS]
        totals = self._machine.sized_like(torch.from_numpy(self._visible)).layers[VISIBLE].totals
        if totals is not None:
            n_chains = len(self._hidden_states)
            rows = torch.arange(n_chains) if self._restarts else bags.deal(totals, n_chains)
            self._totals = torch.cat([totals, totals[rows]])
            if self._model.has_word_bias:
                bias = torch.addcmul(bias, totals, parameters[WORD_BIAS])
                chains.machine.layers[HIDDEN].bias.copy_(bias[rows])
            chains.load(chains.machine.with_totals(totals[rows]))
        chains.refresh()
        multiply(self._visible, self._weights, self._hidden, bias.numpy())
        fields = torch.from_numpy(self._hidden)
        if self._restarts:
            start_hidden(chains, fields, key)
        elif totals is not None and bags.is_due(key, self.n_sweeps):
            bags.scout(chains, self._model.machine(parameters.named()), fields[rows], key)
        fields.copy_(self._model.hidden.mean(fields))

    def _contrast_values(self) -> None:
        (visible, hidden, _, shares, slope, _), moments = self._rows, self._moments
        multiply(visible.T[: len(slope)], hidden, slope, scale=shares, rough=True)
        multiply(self._both_shares, visible, moments[VISIBLE_BIAS])
        multiply(self._both_shares, hidden, moments[HIDDEN_BIAS])
        if self._model.has_word_bias:
            multiply(shares * self._totals.numpy().T, hidden, moments[WORD_BIAS][:1])
            bags.centre_on_words(self._parameters)
        if n_reals := self._model.n_reals:
            # The contrast of x (x - field), whose field term is in the other gradients already.
            reals, gradient = self._model.reals, moments[LOG_SCALE][:1, :n_reals]
            multiply(shares[None], np.square(visible[:, reals]), gradient)
            gradient -= np.einsum("ij,ij->i", self._weights[reals], slope[reals, : self._bias.size])
            gradient -= (
                self._parameters[VISIBLE_BIAS].numpy() * moments[VISIBLE_BIAS][0, : len(slope)]
            )[:, reals]
