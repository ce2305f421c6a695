"""One set of laws for every unit type, in PyTorch and in the sweep kernel."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from boltzkit.inference.chains import steady
from boltzkit.inference.compiled import CompiledChains
from boltzkit.kernels.draws import NEVER
from boltzkit.units import HIDDEN_UNITS, Bernoulli, Categorical, Counts, Gaussian, Mixed, ReLU, Spin
from tests.oracle import rbm_machine

WIDTH = 6
BAG = Counts(WIDTH, torch.tensor([[4.0]]))
TABLE = Mixed((Bernoulli(), Spin(), Gaussian(), Categorical((3,))), (1, 1, 1, 3))
LISTED = [
    Bernoulli(), Spin(), Categorical((3, 3)), Categorical((1, 2, 3)),
    Mixed((Spin(), Categorical((4,))), (2, 4)),
]  # fmt: skip
EVERY = [*dict.fromkeys([*LISTED, *HIDDEN_UNITS.values()]), BAG, TABLE]


def name(units):
    return type(units).__name__


def fields(scale, n_frames=1, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return scale * torch.randn(3, n_frames * WIDTH, generator=generator, dtype=torch.float64)


def kernel_draws(units, field, n_draws, key=0):
    """With no weights, a sweep draws from the biases alone."""
    if not units.runs(size := field.shape[1]):
        pytest.skip("PyTorch sweeps this type")
    machine = rbm_machine(torch.zeros(size, 1), field.float(), torch.zeros(1, 1), units)
    chains = CompiledChains(machine, n_draws)
    chains.run(key, steady(3), mean_of=0, n_averaged=2)
    return chains.states[0].double(), chains.means[0].double()


def draws_by(path, units, field, n_draws):
    if path == "kernel":
        return kernel_draws(units, field, n_draws)[0]
    return units.sample(field.expand(n_draws, -1), torch.Generator().manual_seed(0))


@pytest.mark.parametrize("units", EVERY, ids=name)
class TestUnitLaws:
    @given(st.sampled_from([0.1, 3, 30, 200]), st.integers(1, 3), st.integers(0, 99))
    def test_mean_is_the_gradient_of_the_log_normalizer(self, units, scale, n_frames, seed):
        field = fields(scale, n_frames, seed).requires_grad_()
        (gradient,) = torch.autograd.grad(units.log_normalizer(field).sum(), field)
        torch.testing.assert_close(gradient, units.mean(field), rtol=1e-4, atol=1e-7)

    def test_variance_is_the_slope_of_the_mean(self, units):
        field = fields(1.5)[:1]
        slopes = torch.autograd.functional.jacobian(units.mean, field)[0, :, 0].diagonal()
        torch.testing.assert_close(units.variance(units.mean(field))[0], slopes)

    def test_frames_are_independent(self, units):
        field = fields(2, n_frames=2)
        apart = [units.log_normalizer(frame) for frame in field.chunk(2, 1)]
        torch.testing.assert_close(units.log_normalizer(field), sum(apart))

    @pytest.mark.parametrize("path", ["torch", "kernel"])
    def test_draws_have_the_mean_and_the_variance(self, units, path):
        field = fields(1.5)[:1]
        mean, draws = units.mean(field), draws_by(path, units, field, 100_000)
        for values, expected in [(draws, mean), ((draws - mean) ** 2, units.variance(mean))]:
            errors = (values.mean(0) - expected) / (values.std(0) / len(values) ** 0.5 + 1e-6)
            assert errors.abs().max() < 5

    @given(st.sampled_from([0.1, 3, 30, 200]), st.integers(0, 99))
    def test_the_kernel_has_the_same_means(self, units, scale, seed):
        field = fields(scale, seed=seed).float().double()
        torch.testing.assert_close(
            kernel_draws(units, field, 3)[1], units.mean(field), rtol=1e-5, atol=1e-4
        )

    def test_field_for_inverts_the_mean(self, units):
        mean = units.mean(fields(2))
        torch.testing.assert_close(units.mean(units.field_for(mean)), mean)

    def test_smoothing_leaves_a_finite_field(self, units):
        mean = units.mean(fields(1000))
        assert units.field_for(units.smooth(mean, 10)).abs().max() < 1e4

    @pytest.mark.parametrize("path", ["torch", "kernel"])
    def test_absent_units_count_for_nothing(self, units, path):
        present, absent = fields(2)[:1], torch.full((1, WIDTH), NEVER, dtype=torch.float64)
        both = torch.cat([absent, present], 1)
        torch.testing.assert_close(units.log_normalizer(both), units.log_normalizer(present))
        assert not units.mean(absent).any()
        assert not draws_by(path, units, absent, 10).any()


@pytest.mark.parametrize("units", LISTED, ids=name)
def test_log_normalizer_sums_over_the_states(units):
    field = fields(2, n_frames=2)
    states = units.states(torch.arange(int(units.count_states(12))), 12).double()
    assert len(states.unique(dim=0)) == len(states)
    torch.testing.assert_close(units.log_normalizer(field), (states @ field.T).logsumexp(0))


@pytest.mark.parametrize("field", [-40.0, -3.0, 0.0, 2.0])
@pytest.mark.parametrize(
    ("units", "low"), [(Gaussian(), -60), (ReLU(), 0)], ids=["gaussian", "relu"]
)
def test_log_normalizer_integrates_over_the_states(units, low, field):
    peak = max(field, low)
    top = field * peak - peak**2 / 2
    mass = integrate.quad(
        lambda x: math.exp(field * x - x**2 / 2 - top), low, 20, points=[peak + 0.1]
    )[0]
    found = units.log_normalizer(torch.tensor([[field]], dtype=torch.float64))
    assert found.item() == pytest.approx(math.log(mass) + top)


def test_log_normalizer_sums_over_the_texts():
    field = fields(2)
    texts = torch.tensor(list(itertools.product(range(WIDTH), repeat=4)))
    torch.testing.assert_close(BAG.log_normalizer(field), field[:, texts].sum(2).logsumexp(1))


@pytest.mark.parametrize("path", ["torch", "kernel"])
@pytest.mark.parametrize("field", [-200.0, -4.0, 0.4, 0.5, 6.0])
@pytest.mark.parametrize("units", [Gaussian(), ReLU()], ids=name)
def test_real_draws_follow_their_law_and_are_independent(units, field, path):
    draws = draws_by(path, units, torch.full((1, 20), field, dtype=torch.float64), 20_000).numpy()
    cut = special.log_ndtr(field) if isinstance(units, ReLU) else 0
    tails = np.exp(special.log_ndtr(field - draws) - cut)
    assert stats.kstest(tails.ravel(), "uniform").pvalue > 1e-4
    assert np.abs(np.corrcoef(tails.T) - np.eye(20)).max() < 5 / len(draws) ** 0.5


@pytest.mark.parametrize("path", ["torch", "kernel"])
def test_a_large_bag_draws_its_rare_words(path):
    chances = torch.tensor([[1e-6, *[0.01] * 50, 1e-6, *[0.01] * 50, 1e-6]], dtype=torch.float64)
    draws = draws_by(path, Counts(103, torch.tensor([[10_000.0]])), chances.log(), 3000)
    assert (draws.sum(1) == 10_000).all()
    expected = 3e7 * chances[0] / chances.sum()
    assert ((draws.sum(0) - expected) / expected.sqrt()).abs().max() < 5


@pytest.mark.parametrize("path", ["torch", "kernel"])
def test_sites_of_any_size(path):
    units = Categorical((16, 17, 32, 33, 100, *[2] * 20))
    field = torch.randn(1, 238, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    mean, draws = units.mean(field), draws_by(path, units, field, 50_000)
    assert (draws.sum(1) == 25).all()
    assert ((draws.mean(0) - mean) / (units.variance(mean) / 50_000).sqrt()).abs().max() < 5
    torch.testing.assert_close(kernel_draws(units, field, 1)[1], mean, rtol=0, atol=1e-6)


@pytest.mark.parametrize("path", ["torch", "kernel"])
def test_a_basis_confines_gaussian_units(path):
    generator = torch.Generator().manual_seed(0)
    basis = (
        torch.linalg.qr(torch.randn(40, 20, generator=generator)).Q.T
        * (torch.arange(20) < 18)[:, None]
    )
    field, projector = torch.randn(1, 40, generator=generator), (basis.T @ basis).double()
    draws = draws_by(path, Gaussian(basis[None, None]), field, 50_000).double()
    assert (draws.mean(0) - field.double() @ projector).abs().max() < 5 / 50_000**0.5
    assert (draws.T.cov() - projector).abs().max() < 5 * (2 / 50_000) ** 0.5
