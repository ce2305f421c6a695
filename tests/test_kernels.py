from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.special import expit

from boltzkit.inference.chains import steady
from boltzkit.inference.compiled import CompiledChains
from boltzkit.kernels.parallel import threads
from boltzkit.kernels.sparse_product import multiply_sparse
from boltzkit.kernels.tensors import array_product, dot, product, softplus_sums
from boltzkit.units import Spin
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


@given(st.integers(18, 200), st.integers(100, 700), st.integers(280, 400), st.booleans())
def test_a_rough_product_errs_by_its_rounding_alone(n_rows, depth, n_columns, is_turned):
    generator = np.random.default_rng(depth)
    left, right = (
        generator.uniform(-1, 1, shape) for shape in [(n_rows, depth), (depth, n_columns)]
    )
    left[0], right[:, 0] = 1, 1  # The largest sum that there can be.
    of_rows, of_columns = (10 ** generator.uniform(-6, 6, n) for n in [(n_rows, 1), n_columns])
    factors = (left * of_rows).astype("f4"), (right * of_columns).astype("f4", "CF"[is_turned])
    with threads(-1):
        found = array_product(*factors, rough=True)
    errors = (found / of_rows / of_columns - left @ right)[1:, 1:]
    expected = np.sqrt(depth / 3 / 12 * (4095**-2 + 2047**-2))
    assert 0.8 * expected < errors.std() < 1.1 * expected
    assert found[0, 0] / of_rows[0, 0] / of_columns[0] == pytest.approx(depth, 1e-5)
    np.testing.assert_array_equal(array_product(*factors, rough=True), found)


@given(sizes, st.integers(1, 900), sizes, st.booleans())
def test_sparse_rows_give_the_very_sums_of_dense_ones(n_rows, depth, n_columns, squash):
    generator = np.random.default_rng(depth)
    left = sparse.random_array((n_rows, depth), density=0.05, format="csr", dtype="f4", rng=0)
    right, bias = (generator.standard_normal((n, n_columns), "f4") for n in (depth, 1))
    rows = slice(n_rows // 3, n_rows)
    found = np.empty((n_rows - rows.start, n_columns), "f4")
    with threads(-1):
        multiply_sparse(left, rows, right, found, bias, squash)
    np.testing.assert_array_equal(found, array_product(left.toarray()[rows], right, bias, squash))


@given(st.integers(1, 1200), st.integers(1, 500), st.integers(1, 70), st.booleans())
def test_a_sweep_keeps_every_input_at_any_shape(n_visible, n_hidden, n_chains, has_spins):
    generator = torch.Generator().manual_seed(n_hidden)
    shapes = (n_visible, n_hidden), (1, n_visible), (1, n_hidden)
    machine = rbm_machine(*(0.1 * torch.randn(shape, generator=generator) for shape in shapes))
    if has_spins:
        layers = replace(machine.layers[0], units=Spin()), machine.layers[1]
        machine = replace(machine, layers=layers)
    chains = CompiledChains(machine, n_chains, visible_first=True)
    with threads(-1):
        chains.run(0, steady(3), mean_of=1)
    expected = chains.sampled_machine().mean(1, [chains.states[0], None])
    torch.testing.assert_close(chains.means[1], expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("bias_rows", [1, 7])
def test_product_gradients_match_autograd(bias_rows):
    generator = torch.Generator().manual_seed(0)
    parts = [torch.randn(s, generator=generator) for s in [(7, 20), (20, 33), (bias_rows, 33)]]
    gradients = []
    for dtype in (torch.float32, torch.float64):
        leaves = [part.to(dtype).requires_grad_() for part in parts]
        gradients.append(torch.autograd.grad(product(*leaves).sin().sum(), leaves))
    torch.testing.assert_close(*gradients, check_dtype=False, rtol=0, atol=1e-4)


@given(sizes, st.integers(1, 3000), st.booleans())
def test_dots_match_float64(n_rows, width, is_shared):
    generator = torch.Generator().manual_seed(width)
    left, right = (
        torch.randn(n, width, generator=generator) for n in (n_rows, n_rows ** (not is_shared))
    )
    expected = (left.double() * right).sum(1)
    torch.testing.assert_close(dot(left, right), expected, rtol=0, atol=1e-6 * width**0.5)


def test_a_plain_product_s_gradients_cancel_where_they_should():
    """As in distances between codes that lie far from zero."""
    generator = torch.Generator().manual_seed(0)
    codes, gradients = 20 + torch.randn(300, 30, generator=generator), []
    for dtype in (torch.float32, torch.float64):
        own = codes.to(dtype).requires_grad_()
        shares = product(2 * own, own.T, -own.square().sum(1)[None]).mul(0.01).softmax(1)
        gradients += torch.autograd.grad(shares.diagonal(1).log().sum(), own)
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
