"""The Triton sweep: on a GPU where there is one, and otherwise under Triton's interpreter."""

import itertools

import numpy as np
import pytest
import torch
from scipy.special import logsumexp

from boltzkit.couplings import Dense
from boltzkit.inference import annealing, tiled
from boltzkit.inference.chains import steady
from boltzkit.inference.reference import ReferenceChains
from boltzkit.inference.tiled import Tile, TiledChains
from boltzkit.machine import Layer, Machine
from tests.oracle import BITS, TinyRBM, assert_frequencies

pytest.importorskip("triton")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        if torch.cuda.is_available():
            pytest.skip("the interpreter is off")
        # The interpreter's time goes by the number of tiles.
        monkeypatch.setattr(
            tiled, "_tile_for", lambda n, *_: Tile(max(n // 4000 * 4096, 32), 32, 32, 4, 1)
        )
    return torch.device(request.param)


def random_machine(sizes, device, n_rows=1):
    generator = torch.Generator().manual_seed(0)

    def noise(*shape):
        return torch.randn(shape, generator=generator).half().to(device, torch.float32)

    layers = tuple(Layer(BITS, noise(n_rows, size)) for size in sizes)
    pairs = enumerate(itertools.pairwise(sizes))
    return Machine(layers, tuple(Dense(noise(a, b) / 4, k, k + 1) for k, (a, b) in pairs))


@pytest.mark.parametrize("visible_first", [False, True])
def test_sweeps_reach_the_law_and_average_its_means(device, visible_first):
    truth, n = TinyRBM(), 4000
    chains = TiledChains(truth.machine().map_parameters(lambda t: t.to(device)), n, visible_first)
    chains.run(1, steady(12), 1, 3)
    assert_frequencies(chains.states[0].cpu().numpy(), truth.marginal)
    means, expected = chains.means[1].cpu().numpy(), truth.joint.sum(0) @ truth.hidden
    assert (np.abs(means.mean(0) - expected) < 5 * means.std(0) / n**0.5).all()


def test_annealing_gives_log_z(device):
    truth, n = TinyRBM(), 4000
    machine = truth.machine().map_parameters(lambda t: t.to(device))
    chains = TiledChains(machine, n)
    chains.load(machine, [torch.zeros_like(layer.bias) for layer in machine.layers])
    weights = chains.run(0, annealing.schedule(10)) + 9 * np.log(2)
    error = np.exp(weights - truth.log_z).std() / n**0.5
    assert abs(logsumexp(weights) - np.log(n) - truth.log_z) < 5 * error < 0.15


@pytest.mark.parametrize(("sizes", "n_rows"), [((37, 20), 1), ((30, 17, 9, 5), 6), ((150, 70), 2)])
def test_fields_and_weights_match_the_reference(device, sizes, n_rows):
    machine, generator = random_machine(sizes, device, n_rows), np.random.default_rng(0)
    base = [layer.bias / 3 for layer in machine.layers]
    ours, reference = TiledChains(machine, 42), ReferenceChains(machine, 42)
    for chains in ours, reference:
        chains.load(machine, base)
        for state in chains.states:
            state.copy_(torch.arange(state.numel()).view(state.shape) % 5 < 2)
    betas, toward = generator.random((42, 2)), generator.random(42)
    # The first move and the first means depend on the start alone, and the last move on the end.
    first, both = reference.run(0, betas, 1), ours.run(0, betas, 1, toward=toward)
    torch.testing.assert_close(ours.means[1], reference.means[1], atol=1e-5, rtol=0)
    for state, end in zip(reference.states, ours.states, strict=True):
        state.copy_(end)
    np.testing.assert_allclose(
        both, first + reference.run(0, betas[:, 1:], toward=toward), atol=1e-3
    )


def test_a_chains_noise_follows_its_stream(device):
    machine, streams = random_machine((20, 10), device), np.array([5, 2**40 + 5, 6, 5])
    chains = TiledChains(machine, 4, streams=streams)
    chains.run(3, steady(2))
    assert [torch.equal(chains.states[0][0], row) for row in chains.states[0]] == [1, 0, 0, 1]


@pytest.mark.gpu
def test_programs_that_share_a_chain_agree_with_one_alone():
    machine, ends = random_machine((784, 500), torch.device("cuda")), []
    for n_parts in (None, 1):
        chains = TiledChains(machine, 100)
        chains._n_parts = n_parts or chains._n_parts
        chains.run(0, steady(2000))
        ends.append(chains.states[0])
    assert torch.equal(*ends)


def test_a_kernel_is_trusted_only_if_it_matches_the_reference(device, monkeypatch):
    check, run = tiled.matches_reference.__wrapped__, TiledChains.run
    if device.type == "cpu":
        monkeypatch.setattr(tiled, "_TRIED_CHAINS", [30])
        monkeypatch.setattr(tiled, "_tile_for", lambda *_: Tile(32, 256, 256, 4, 1))
    assert check(device)
    monkeypatch.setattr(TiledChains, "run", lambda *a, **k: run(*a, **k) + 0.1)
    with pytest.warns(UserWarning, match="plain PyTorch"):
        assert not check(device)
