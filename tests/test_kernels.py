import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

from boltzkit.inference.chains import steady
from boltzkit.inference.compiled import CompiledChains
from boltzkit.kernels.parallel import threads
from boltzkit.kernels.tensors import product, softplus_sums
from tests.oracle import rbm_machine

sizes = st.integers(1, 300)


@given(sizes, sizes, sizes, st.sampled_from([0.05, 1.0]), st.booleans(), st.booleans())
def test_product_matches_float64(n_rows, depth, n_columns, density, turn_left, turn_right):
    generator = torch.Generator().manual_seed(n_rows)
    left, right, bias = (
        torch.randn(shape, generator=generator)
        for shape in [(n_rows, depth), (depth, n_columns), (n_rows if turn_left else 1, n_columns)]
    )
    left *= torch.rand(left.shape, generator=generator) < density
    left = left.T.contiguous().T if turn_left else left
    right = right.T.contiguous().T if turn_right else right
    with threads(-1):
        result, squashed = product(left, right, bias), product(left, right, bias, squash=True)
    expected = left.double() @ right.double() + bias
    torch.testing.assert_close(result.double(), expected, rtol=0, atol=1e-4)
    torch.testing.assert_close(squashed.double(), expected.sigmoid(), rtol=0, atol=1e-5)
    assert torch.equal(product(left[-1:], right, bias[-1:]), result[-1:])


@pytest.mark.parametrize("bias_rows", [1, 7])
def test_product_gradients_match_autograd(bias_rows):
    generator = torch.Generator().manual_seed(0)
    parts = [torch.randn(s, generator=generator) for s in [(7, 20), (20, 33), (bias_rows, 33)]]
    gradients = []
    for dtype in (torch.float32, torch.float64):
        leaves = [part.to(dtype).requires_grad_() for part in parts]
        gradients.append(torch.autograd.grad(product(*leaves).sin().sum(), leaves))
    torch.testing.assert_close(*gradients, check_dtype=False, rtol=0, atol=1e-4)


def test_softplus_is_accurate_far_into_both_tails():
    fields = torch.cat([torch.linspace(-60, 60, 2001), torch.tensor([200.0, 1e6])])[:, None]
    np.testing.assert_allclose(
        softplus_sums(fields), np.logaddexp(0, fields[:, 0].double().numpy()), 1e-5
    )


def free_units(field, n_units, n_chains):
    bias = torch.full((1, n_units), float(field))
    return CompiledChains(rbm_machine(torch.zeros(n_units, 1), bias, torch.zeros(1, 1)), n_chains)


@pytest.mark.parametrize("field", [-13.8, 13.8, -200, 200])
@pytest.mark.usefixtures("all_cores")
def test_rare_draws_fall_within_binomial_bounds(field):
    chains, n_rare, n_runs = free_units(field, 2000, 1000), 0, 60
    for key in range(n_runs):
        chains.run(key, steady(1))
        n_rare += int((chains.states[0] != float(field > 0)).sum())
    assert stats.binomtest(n_rare, n_runs * 2000 * 1000, expit(-abs(field))).pvalue > 1e-4


def test_draws_are_independent_across_units_chains_and_keys():
    chains, draws = free_units(0, 256, 256), []
    for key in range(40):
        chains.run(key, steady(1))
        draws.append(2 * chains.states[0].numpy() - 1)
    spins = np.stack(draws)
    for axis in range(3):
        for lag in (1, 2, 16, 32):
            assert abs((spins * np.roll(spins, lag, axis)).mean()) < 5 / np.sqrt(spins.size)
    assert (
        stats.kstest(
            spins.sum(2).ravel() / 16 + np.random.default_rng(0).uniform(-1, 1, 10240) / 16, "norm"
        ).pvalue
        > 1e-4
    )
