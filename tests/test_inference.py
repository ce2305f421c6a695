"""The kernel (float32) and its PyTorch reference (float64) against enumeration."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from boltzkit.inference import annealing, conditional, enumeration, partition, rounding, sampling
from boltzkit.inference.chains import steady
from boltzkit.inference.compiled import CompiledChains
from boltzkit.inference.gibbs import open_chains
from tests.oracle import TinyRBM, assert_frequencies, rbm_machine

pytestmark = pytest.mark.usefixtures("all_cores")
both_paths = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64], ids=["kernel", "torch"]
)


def flat_base(machine):
    return [torch.zeros_like(layer.bias) for layer in machine.layers]


def wide_machine(n_visible, n_hidden, scale, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = (n_visible, n_hidden), (1, n_visible), (1, n_hidden)
    weights, *biases = (torch.randn(shape, generator=generator) for shape in shapes)
    return rbm_machine(weights * scale, *biases)


@given(st.integers(1, 6), st.integers(1, 6), st.sampled_from([0.1, 2, 60]), st.integers(0, 99))
def test_exact_log_partition(n_visible, n_hidden, scale, seed):
    tiny = TinyRBM(n_visible, n_hidden, scale, seed)
    assert partition.exact(tiny.machine()).value == pytest.approx(tiny.log_z, rel=1e-6, abs=1e-5)


@both_paths
@pytest.mark.parametrize("visible_first", [False, True])
def test_stationary_distribution(dtype, visible_first):
    tiny = TinyRBM(4, 3)
    chains = open_chains(tiny.machine(dtype), 100_000, visible_first)
    chains.run(1, steady(40))
    assert_frequencies(torch.cat(chains.states, 1), tiny.joint.ravel())


@pytest.mark.parametrize(
    ("n_visible", "n_hidden", "scale"),
    [(1, 1, 1), (784, 500, 0.2), (2100, 65, 0.1), (300, 100, 40)],
)
def test_kept_fields_stay_true_over_many_sweeps(n_visible, n_hidden, scale):
    machine = wide_machine(n_visible, n_hidden, scale)
    chains = CompiledChains(machine, 6, visible_first=True)
    chains.run(0, steady(300), mean_of=1)
    visible = chains.states[0].double()
    rounded, real = (
        m.map_parameters(torch.Tensor.double) for m in (chains.sampled_machine(), machine)
    )
    torch.testing.assert_close(
        chains.means[1].double(),
        rounded.mean(1, [visible, None]),
        rtol=0,
        atol=2e-3 if scale > 1 else 1e-6,
    )
    error = rounded.field(1, [visible, None]) - real.field(1, [visible, None])
    assert error.square().mean().sqrt() < rounding.FIELD_ERROR


def test_equal_weights_do_not_overflow_the_sums():
    machine = rbm_machine(
        torch.full((3000, 40), 1.9), torch.full((1, 3000), 50.0), torch.full((1, 40), -5700.0)
    )
    chains = CompiledChains(machine, 2, visible_first=True)
    chains.run(0, steady(2), mean_of=1)
    expected = chains.sampled_machine().mean(1, [torch.ones(2, 3000), None])
    torch.testing.assert_close(chains.means[1], expected, rtol=0, atol=1e-3)


@both_paths
@pytest.mark.parametrize("n_steps", [1, 5, 100])
def test_ais_lies_within_its_own_error_bar(dtype, n_steps):
    tiny = TinyRBM(6, 5)
    machine = tiny.machine(dtype)
    base = [0.5 * layer.bias for layer in machine.layers]
    estimate = partition.annealed(machine, base, 0, n_steps, 20_000)
    assert abs(estimate.value - tiny.log_z) < 4 * estimate.stderr < 0.3


def test_error_bars_have_the_right_size():
    machine = wide_machine(40, 12, 0.7)
    runs = [partition.annealed(machine, flat_base(machine), key, 100) for key in range(100)]
    errors = [(run.value - partition.exact(machine).value) / run.stderr for run in runs]
    assert 0.7 < np.std(errors) < 1.4
    assert abs(np.mean(errors)) < 0.5


def test_ais_answers_for_the_real_weights_however_coarse_the_rounding(monkeypatch):
    pack, step, headroom = rounding.pack, 0.5, 1e9
    monkeypatch.setattr(
        rounding, "pack", lambda *given: pack(*given[:3], step, headroom, *given[5:])
    )
    tiny = TinyRBM(6, 5, seed=3)
    machine = tiny.machine()
    rounded = partition.exact(CompiledChains(machine, 1).sampled_machine()).value
    estimate = partition.annealed(machine, flat_base(machine), 0, 50, 50_000)
    assert abs(estimate.value - tiny.log_z) < 4 * estimate.stderr < abs(rounded - tiny.log_z) / 2


@both_paths
def test_reverse_ais_from_true_samples(dtype):
    tiny = TinyRBM(6, 5)
    machine = tiny.machine(dtype)
    starts = np.random.default_rng(0).choice(tiny.visible, 20_000, p=tiny.marginal)
    estimate = partition.annealed(
        machine, flat_base(machine), 0, 30, starts=torch.tensor(starts).to(dtype)
    )
    assert abs(estimate.value - tiny.log_z) < 4 * estimate.stderr < 0.1


def test_annealed_samples_weigh_far_apart_modes():
    # Plain Gibbs never crosses between all off and all on here.
    machine = rbm_machine(
        torch.full((12, 10), 2.0), torch.full((1, 12), -9.9), torch.full((1, 10), -12.0)
    )
    share = conditional.means(machine, 0, 0, np.zeros(1, int)).mean().item()
    samples = sampling.sample(machine, flat_base(machine), 4000, 0, n_steps=250)
    assert 0.7 < share < 0.85
    assert samples.mean().item() == pytest.approx(share, abs=5 * (2 * 0.18 / 4000) ** 0.5)


@both_paths
@pytest.mark.parametrize("limit", [0, np.inf], ids=["sampled", "exact"])
def test_clamped_rows(dtype, limit, monkeypatch):
    monkeypatch.setattr(enumeration, "CHEAP_FOR_A_ROW", limit)
    tiny, nan = TinyRBM(4, 5), np.nan
    rows = np.array([[1, nan, 0, nan], [nan, nan, nan, nan], [nan, 1, 1, 0]])
    values = torch.tensor(rows, dtype=dtype)
    clamped, _, own = tiny.machine(dtype).clamp(values, ~values.isnan())
    streams = np.arange(3) * 10**6
    log_z, errors = partition.of_each_row(clamped, 0, streams, partition.Effort(n_chains=500))
    means = conditional.means(clamped, 1, 0, streams, conditional.Filling(n_sweeps=6000))
    for k, row in enumerate(rows):
        assert (
            abs(own[k] + log_z[k] - logsumexp(tiny.log_joint[tiny.matching(row)]))
            < 4 * errors[k] + 1e-4
        )
        posterior = tiny.joint[tiny.matching(row)].sum(0)
        # 500 independent chains have a standard error of at most 0.022, even with no averaging.
        np.testing.assert_allclose(
            means[k], posterior @ tiny.hidden / posterior.sum(), atol=1e-5 if limit else 0.022
        )


def test_jackknife_error_matches_its_definition():
    log = np.random.default_rng(0).normal(size=(1, 9))
    without = [logsumexp(np.delete(log, k)) for k in range(9)]
    assert annealing.Weights(log).stderr[0] == pytest.approx(np.sqrt(8 * np.var(without)))
