"""The WRBM against the Boltzmann machine that it unrolls to."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

import boltzkit as bk
from boltzkit.fitting.sequence_tasks import WindowedTask
from boltzkit.inference import annealing, partition
from boltzkit.inference.chains import steady
from boltzkit.inference.gibbs import open_chains
from boltzkit.storage.lanes import Windows
from tests.oracle import all_states, assert_frequencies

shapes = pytest.mark.parametrize(
    ("stride", "lateral_order"), [(1, 0), (1, 1), (1, 2), (2, 1), (3, 2), (Fraction(3, 2), 1)]
)


def random_model(stride, lateral_order, n_visible=2, order=2):
    model = bk.WRBM(
        2, order=order, lateral_order=lateral_order, stride=stride, n_iter=1, random_state=0
    )
    generator = np.random.default_rng(0)
    for array in model.fit(np.eye(4, n_visible)).parameters_.values():
        array[...] = 0.6 * generator.normal(size=array.shape)
    return model


def unrolled(model, visible, leaves=None):
    """The log weight of whole sequences, and their hidden means (thesis 5.3)."""
    p = leaves or {
        name: torch.tensor(a, dtype=torch.float64) for name, a in model.parameters_.items()
    }
    visible = torch.tensor(visible).double()
    n_frames, total, means = visible.shape[1], (visible @ p["visible_bias"][0]).sum(1), []
    for t in range(n_frames):
        for lag in range(1, model.lateral_order + 1):
            field = (
                visible[:, t - lag] @ p["lateral"][lag - 1]
                if t >= lag
                else p["lateral_edge"][lag - 1]
            )
            total = total + (field * visible[:, t]).sum(1)
    for j in range(math.ceil(n_frames / model.stride)):
        field = p["hidden_bias"].expand(len(visible), -1)
        for lag in range(model.order + 1):
            t = math.ceil((j + 1) * model.stride) - 1 - lag
            field = field + (
                visible[:, t] @ p["weights"][lag] if 0 <= t < n_frames else p["weights_edge"][lag]
            )
        total = total + torch.nn.functional.softplus(field).sum(1)
        means.append(torch.sigmoid(field))
    return total, torch.stack(means, 1)


def every_sequence(n_frames, n_visible=2):
    return all_states(n_frames * n_visible).reshape(-1, n_frames, n_visible)


@shapes
@pytest.mark.parametrize("n_frames", [1, 2, 5])
def test_scores_and_features(stride, lateral_order, n_frames):
    model, sequences = random_model(stride, lateral_order), every_sequence(n_frames)
    weights, means = unrolled(model, sequences)
    np.testing.assert_allclose(model.score_samples(sequences), weights.log_softmax(0), atol=1e-4)
    np.testing.assert_allclose(model.transform(sequences), means, atol=1e-5)


@shapes
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "torch"])
def test_sweeps_and_ais(stride, lateral_order, dtype):
    model = random_model(stride, lateral_order)
    weights, _ = unrolled(model, every_sequence(4))
    machine = model._model.machine(model._tensors(), 4).map_parameters(lambda part: part.to(dtype))
    chains = open_chains(machine, 20_000)
    chains.run(0, steady(25))
    assert_frequencies(chains.states[0], weights.softmax(0).numpy())
    estimate = partition.annealed(machine, annealing.fit_base(machine, 0, 20, 50), 0, 5, 10_000)
    assert abs(estimate.value - weights.logsumexp(0)) < 4 * estimate.stderr < 0.1


@shapes
def test_samples_gaps_and_gradients(stride, lateral_order):
    model, sequences = random_model(stride, lateral_order), every_sequence(4)
    leaves = {
        k: torch.tensor(a, dtype=torch.float64, requires_grad=True)
        for k, a in model.parameters_.items()
    }
    log_law = unrolled(model, sequences, leaves)[0].log_softmax(0)
    law = log_law.exp().detach().numpy()
    assert_frequencies(model.sample(20_000, 4, n_steps=100).reshape(-1, 8), law)

    gappy = sequences[77].copy()
    gappy[1] = gappy[3, 0] = np.nan
    matching = law * ((sequences == gappy) | np.isnan(gappy)).all((1, 2))
    assert model.score_samples(gappy)[0] == pytest.approx(np.log(matching.sum()), abs=1e-4)
    np.testing.assert_allclose(
        model.impute(gappy), np.tensordot(matching, sequences, 1) / matching.sum(), atol=1e-4
    )

    task = WindowedTask(model._model, 4, None, torch.device("cpu"))
    for name, array in model.parameters_.items():
        task.parameters[name].copy_(torch.tensor(array))
    rule, chosen, runs = task.learner(None, 200, 0)[0], np.tile([77, 200], 100), []
    rule.n_sweeps = 25
    for key in range(50):
        rule(Windows(sequences[chosen], sequences[chosen, :, :0], np.full(200, 4), None), key)
        runs.append(torch.cat([task.parameters.slope(name).flatten() for name in leaves]))
    expected = torch.autograd.grad(log_law[chosen].mean() / 4, list(leaves.values()))
    errors = torch.stack(runs).mean(0) - torch.cat([part.flatten() for part in expected])
    assert (errors.abs() < 5 * torch.stack(runs).std(0) / 50**0.5 + 1e-5).all()


@pytest.mark.parametrize("stride", [1, Fraction(3, 2)])
def test_the_extrapolated_log_z_matches_enumeration(stride):
    model = random_model(stride, 1, n_visible=1, order=1)
    sequence = np.ones((19, 1))
    exact = partition.exact(model._model.machine(model._tensors(), 19)).value
    result = model.log_likelihood(sequence)
    assert result.method == "exact, extrapolated"
    assert 19 * result.value == pytest.approx(
        unrolled(model, sequence[None])[0].item() - exact, abs=1e-3
    )
