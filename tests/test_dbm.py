"""The deep Boltzmann machine against the enumeration of a tiny one."""

import functools
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import boltzkit as bk
from boltzkit.inference import mean_field
from boltzkit.learning import contrast
from boltzkit.learning.doubled import DoubledContrast
from boltzkit.learning.negative import Persistent
from boltzkit.models.deep import Deep
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import Restricted, bias_name, numbered
from tests.oracle import all_states, assert_frequencies

SIZES = [(4, 3, 2), (4, 2, 3, 2), (3, 2, 2, 2, 2)]


class TinyDBM:
    def __init__(self, sizes, scale=0.8, seed=0):
        generator = np.random.default_rng(seed)
        data = generator.random((10, sizes[0])) < 0.5
        self.model = bk.DBM(sizes[1:], n_iter=1, random_state=0).fit(data)
        for part in self.model.parameters_.values():
            part[...] = scale * generator.normal(size=part.shape)
        arrays = self.model.parameters_.items()
        self.leaves = {name: torch.tensor(part).double().requires_grad_() for name, part in arrays}
        self.states = torch.tensor(all_states(sum(sizes))).split(sizes, 1)
        weights = self.log_weight(self.states)
        self.log_z = weights.logsumexp(0)
        self.joint = (weights - self.log_z).view(2 ** sizes[0], -1)
        self.likelihood, self.visible = (
            self.joint.logsumexp(1).detach().numpy(),
            all_states(sizes[0]),
        )

    def log_weight(self, states):
        total = sum(state @ self.leaves[bias_name(k)][0] for k, state in enumerate(states))
        for k, (lower, upper) in enumerate(itertools.pairwise(states), 1):
            total = total + (lower @ self.leaves[numbered("weights", k)] * upper).sum(1)
        return total


tiny = functools.cache(TinyDBM)


@pytest.mark.parametrize("sizes", SIZES)
def test_log_z_by_enumeration_and_by_ais(sizes):
    truth = tiny(sizes)
    assert truth.model.log_partition().value == pytest.approx(truth.log_z.item(), abs=1e-5)
    for options in ({"method": "ais"}, {"method": "reverse-ais", "X": truth.visible}):
        estimate = truth.model.log_partition(n_steps=300, **options)
        assert abs(estimate.value - truth.log_z.item()) < 4 * estimate.stderr < 0.1


@pytest.mark.parametrize("sizes", SIZES)
def test_the_bound_is_below_the_likelihood_and_near_it(sizes):
    truth = tiny(sizes)
    gaps = truth.likelihood - truth.model.score_samples(truth.visible)
    assert -1e-5 < gaps.min() <= gaps.max() < 0.3
    tight = truth.model.log_likelihood(truth.visible, tight=True)
    assert tight.value == pytest.approx(truth.likelihood.mean(), abs=1e-4)


@given(st.integers(0, 10**6), st.sampled_from(SIZES), st.floats(0.1, 5))
def test_mean_field_never_lowers_its_bound(seed, sizes, scale):
    model, generator = Deep(Restricted(*sizes[:2]), sizes[2:]), torch.Generator().manual_seed(seed)
    draw = functools.partial(torch.randn, generator=generator, dtype=torch.float64)
    named = {name: scale * draw(spec.shape) for name, spec in model.specs().items()}
    machine, visible = model.machine(named), torch.tensor(all_states(sizes[0]))
    drive, means = machine.drive(visible), model.guess(named, visible)
    bounds = []
    for _ in range(8):
        bounds.append(mean_field.bound(machine, visible, means))
        means = mean_field.settle(machine, drive, means, 1)
    assert torch.stack(bounds).diff(dim=0).min() > -1e-9


@pytest.mark.parametrize("n_steps", [None, 100], ids=["exact", "annealed"])
@pytest.mark.parametrize("sizes", SIZES)
def test_samples_follow_the_enumerated_law(sizes, n_steps):
    samples = tiny(sizes).model.sample(5000, n_steps=n_steps, random_state=0)
    assert_frequencies(samples, np.exp(tiny(sizes).likelihood))


@pytest.mark.parametrize("sizes", SIZES)
def test_gaps_are_summed_out(sizes):
    truth = tiny(sizes)
    gappy = truth.visible[::2].copy()
    gappy[:, -1] = np.nan
    marginals = np.logaddexp(truth.likelihood[::2], truth.likelihood[1::2])
    assert truth.model.score_samples(gappy) == pytest.approx(marginals, abs=1e-4)
    chances = np.exp(truth.likelihood[1::2] - marginals)
    assert truth.model.impute(gappy)[:, -1] == pytest.approx(chances, abs=1e-4)


@pytest.mark.parametrize("sizes", SIZES)
def test_features_are_near_the_posterior_means_at_each_layer(sizes):
    truth = tiny(sizes)
    shares = truth.joint.detach().softmax(1)
    for layer in range(1, len(sizes)):
        exact = shares @ truth.states[layer][: shares.shape[1]]
        found = truth.model.transform(truth.visible, layer=layer)
        assert found == pytest.approx(exact.numpy(), abs=0.08)


@pytest.mark.parametrize("sizes", SIZES[:2])
def test_the_gradient_is_the_bounds_and_recognition_learns_mean_field(sizes, monkeypatch):
    monkeypatch.setattr(contrast, "_MEAN_FIELD_ROUNDS", 30)
    truth, n_chains = tiny(sizes), 20_000
    model, data = truth.model._model, torch.tensor(truth.visible[[1, 6, 6, 11]]).float()
    parameters = Parameters(model.specs(), torch.device("cpu"))
    parameters.assign({name: leaf.detach() for name, leaf in truth.leaves.items()})
    chains = Persistent(model.machine(parameters.named()), n_chains)
    rule = contrast.Contrast(
        parameters, lambda leaves, *_: (model.machine(leaves), data), chains,
        recognise=model.guess_fields,
    )  # fmt: skip
    rule.n_sweeps = 30
    rule(None, 0)
    means = [torch.tensor(truth.model.transform(data, k)).double() for k in range(1, len(sizes))]
    gain = truth.log_weight([data.double(), *means]).mean() - truth.log_z
    for field, mean in zip(model.guess_fields(truth.leaves, data.double()), means, strict=True):
        gain = gain + (mean * field - torch.nn.functional.softplus(field)).sum(1).mean()
    leaves = [truth.leaves[name] for name in parameters.specs]
    for name, exact in zip(
        parameters.specs, torch.autograd.grad(gain, leaves, retain_graph=True), strict=True
    ):
        tolerance = 1e-4 if name.startswith("recognition") else 5 * 0.5 / n_chains**0.5
        assert (parameters.slope(name) - exact).abs().max() < tolerance, name


@pytest.mark.parametrize("gains", [(1, 2), (2, 2), (2, 1)])
def test_pretraining_doubles_the_input_to_inner_layers(gains):
    model, n_rows = Restricted(3, 2), 40_000
    parameters = Parameters(model.specs(), torch.device("cpu"))
    generator = np.random.default_rng(0)
    own = {name: generator.normal(size=spec.shape) for name, spec in model.specs().items()}
    parameters.assign({name: torch.tensor(part) for name, part in own.items()})
    row = np.array([[1, 0, 1]], np.float32)
    DoubledContrast(model, parameters, gains)((row, np.zeros(n_rows, int)), 0)

    def up(visible):
        return 1 / (1 + np.exp(-gains[1] * (visible @ own["weights"] + own["hidden_bias"])))

    def law(chances, states):
        return np.where(states, chances[:, None], 1 - chances[:, None]).prod(2)

    visible, hidden = all_states(3), all_states(2)
    down = 1 / (1 + np.exp(-gains[0] * (hidden @ own["weights"].T + own["visible_bias"])))
    echoes = (law(up(row), hidden) @ law(down, visible))[0]
    exact = row.T @ up(row) - (visible.T * echoes) @ up(visible)
    assert parameters.slope("weights").numpy() == pytest.approx(exact, abs=5 * 0.5 / n_rows**0.5)
