"""Gradients against autograd on the enumerated likelihood, and the optimiser against PyTorch's."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from boltzkit.learning.adam import Adam
from boltzkit.learning.contrast import Contrast
from boltzkit.learning.fused import FusedContrast
from boltzkit.learning.negative import Persistent
from boltzkit.models import rbm
from boltzkit.models.parameters import Parameters, Spec
from boltzkit.storage.order import shuffled_epochs
from tests.oracle import TinyRBM

CPU = torch.device("cpu")
NAMES = rbm.WEIGHTS, rbm.VISIBLE_BIAS, rbm.HIDDEN_BIAS


def exact_gradient(tiny, rows):
    parts = tiny.weights, tiny.visible_bias, tiny.hidden_bias
    weights, b, c = leaves = [torch.tensor(part, requires_grad=True) for part in parts]

    def log_weight(visible):
        visible = torch.tensor(visible, dtype=torch.float64)
        return visible @ b + torch.nn.functional.softplus(visible @ weights + c).sum(1)

    completions = [tiny.visible[tiny.matching(r)] if np.isnan(r).any() else r[None] for r in rows]
    data = torch.stack([log_weight(states).logsumexp(0) for states in completions]).mean()
    return torch.autograd.grad(data - log_weight(tiny.visible).logsumexp(0), leaves)


@pytest.mark.parametrize("persistent", [True, False], ids=["pcd", "cd"])
@pytest.mark.parametrize("kind", ["binary", "grey", "gaps"])
@pytest.mark.parametrize("path", ["fused", "general", "torch"])
def test_gradient_matches_autograd(path, kind, persistent):
    tiny, generator = TinyRBM(5, 4, 0.7), np.random.default_rng(0)
    rows = generator.random((70, 5)).astype(np.float32)
    rows = rows if kind == "grey" else rows.round()
    if kind == "gaps":
        rows[generator.random(rows.shape) < 0.3] = np.nan
    model = rbm.Restricted(5, 4)
    dtype = torch.float64 if path == "torch" else torch.float32
    parameters = Parameters(model.specs(), CPU, dtype)
    for name, value in zip(NAMES, (tiny.weights, tiny.visible_bias, tiny.hidden_bias), strict=True):
        parameters[name].copy_(torch.tensor(value))
    n_chains = 1100 if persistent else None
    if path == "fused":
        rule = FusedContrast(model, parameters, 70, n_chains, kind != "grey", kind == "gaps")
    else:
        chains = n_chains and Persistent(model.machine(parameters.named()), n_chains)
        rule = Contrast(
            parameters, lambda p, *_: (model.machine(p), torch.tensor(rows, dtype=dtype)), chains
        )
    rule.n_sweeps, runs = 20, []
    for key in range(60):
        rule((rows, np.arange(70)), key)
        runs.append(torch.cat([parameters.slope(name).flatten() for name in NAMES]))
    expected = torch.cat([part.flatten() for part in exact_gradient(tiny, rows)])
    errors = (torch.stack(runs).mean(0) - expected) / (torch.stack(runs).std(0) / 60**0.5)
    assert errors.abs().max() < 5
    if kind != "gaps":
        means = parameters.view(parameters.means, rbm.VISIBLE_BIAS)[0]
        np.testing.assert_allclose(means, rows.mean(0), atol=1e-5)


@given(st.integers(1, 150), st.integers(1, 700), st.integers(1, 90), st.integers(1, 300))
def test_binary_statistics_match_the_product(batch_size, n_chains, n_visible, n_hidden):
    model = rbm.Restricted(n_visible, n_hidden)
    parameters = Parameters(model.specs(), CPU)
    model.initialise(parameters, torch.full((n_visible,), 0.9), 100, 0)
    parameters[rbm.HIDDEN_BIAS].add_(5)
    rows = (np.random.default_rng(0).random((batch_size, n_visible)) < 0.5).astype(np.float32)
    results = []
    for is_binary in (True, False):
        FusedContrast(model, parameters, batch_size, n_chains, is_binary, False)(
            (rows, np.arange(batch_size)), 0
        )
        results.append(parameters.moments.clone())
    rounding = max(batch_size, n_chains) / min(batch_size, n_chains) / 2000
    torch.testing.assert_close(*results, rtol=0, atol=rounding + 1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "torch"])
@pytest.mark.parametrize("shape", [(45, 37), (3, 45, 37)])
def test_adam_is_adam_on_the_centred_parameters(dtype, shape):
    specs = rbm.Restricted(45, 37).specs() | {"free": Spec((40, 3))}
    specs[rbm.WEIGHTS] = Spec(shape, True, (rbm.VISIBLE_BIAS, rbm.HIDDEN_BIAS))
    parameters, generator = Parameters(specs, CPU, dtype), torch.Generator().manual_seed(0)
    adam = Adam(parameters)
    adam.set_decay(0.3)
    for name in NAMES[1:]:
        parameters.view(parameters.means, name).uniform_(generator=generator)
    adam.centres.copy_(parameters.means)
    left, right = (parameters.view(adam.centres, name).double() for name in NAMES[1:])
    own = {
        k: torch.zeros(s.shape, dtype=torch.float64, requires_grad=True) for k, s in specs.items()
    }
    oracle = torch.optim.Adam(own.values(), 0.01, (0.5, 0.999), maximize=True)

    def uncentred():
        summed = own[rbm.WEIGHTS].reshape(-1, 45, 37).sum(0)
        return own | {
            rbm.VISIBLE_BIAS: own[rbm.VISIBLE_BIAS] - right @ summed.T,
            rbm.HIDDEN_BIAS: own[rbm.HIDDEN_BIAS] - left @ summed,
        }

    for _ in range(5):
        for name in specs:
            parameters.slope(name).copy_(torch.randn(specs[name].shape, generator=generator))
        oracle.zero_grad()
        gain = sum((value * parameters.slope(name)).sum() for name, value in uncentred().items())
        (gain - 0.3 * own[rbm.WEIGHTS].square().sum() / 2).backward()
        oracle.step()
        adam.step(0.01)
    for name, value in uncentred().items():
        torch.testing.assert_close(parameters[name].double(), value.detach(), rtol=0, atol=1e-4)


def first_batches(n, *arguments):
    epochs, batches = shuffled_epochs(*arguments), []
    while len(batches) < n:
        batches.extend(next(epochs))
    return np.array(batches[:n])


@given(st.integers(1, 5000), st.integers(1, 130), st.integers(0, 200))
def test_every_item_counts_and_the_order_resumes(n_items, batch_size, start):
    n_batches = -(-n_items // batch_size)
    whole = first_batches(start + n_batches, n_items, batch_size, 7, 0)
    assert set(whole[:n_batches].ravel()) == set(range(n_items))
    np.testing.assert_array_equal(
        first_batches(n_batches, n_items, batch_size, 7, start), whole[start:]
    )


def test_items_appear_in_proportion_to_their_weights():
    weights = np.random.default_rng(0).exponential(size=50)
    counts = np.bincount(first_batches(1, 50, 50, 0, 0, weights)[0], minlength=50)
    assert np.abs(counts - 50 * weights / weights.sum()).max() < 1
