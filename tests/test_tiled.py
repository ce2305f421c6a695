"""The Triton sweep: on a GPU where there is one, and otherwise under Triton's interpreter."""

import itertools

import numpy as np
import pytest
import torch
from scipy.special import logsumexp

from boltzkit import RBM
from boltzkit.couplings import Dense
from boltzkit.fitting import rbm_task
from boltzkit.inference import annealing, gibbs, tiled
from boltzkit.inference.chains import steady
from boltzkit.inference.reference import ReferenceChains
from boltzkit.inference.tiled import Tile, TiledChains
from boltzkit.kernels.gpu.launch import launch
from boltzkit.kernels.gpu.replay import recordable
from boltzkit.learning import adam, stepping
from boltzkit.learning import tiled as tiled_rule
from boltzkit.machine import Layer, Machine
from boltzkit.models.parameters import Parameters, Spec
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


def test_noise_is_independent_across_units_chains_and_sweeps(device):
    machine = random_machine((100, 28), device).map_parameters(torch.zeros_like)
    chains, n = TiledChains(machine, 4000), 4000
    draws = []
    for n_sweeps in 1, 2:
        chains.run(0, steady(n_sweeps))
        draws += [2 * state.cpu().numpy() - 1 for state in chains.states]
    spins = np.column_stack([*draws, np.roll(draws[0], 1, 0), np.ones(n)])
    errors = (spins.T @ spins / n**0.5)[np.triu_indices(spins.shape[1], 1)]
    assert np.abs(errors).max() < 5.5
    assert abs(errors.var() - 1) < 5 * (2 / len(errors)) ** 0.5


@pytest.mark.parametrize("module", [tiled_rule, stepping])
def test_an_update_is_trusted_only_if_it_matches_the_reference(device, module, monkeypatch):
    monkeypatch.setattr(gibbs, "has_tiles", lambda *_: True)
    assert module.matches_reference.__wrapped__(device)

    def all_but_the_last(kernel, *arguments, **constants):
        if kernel.__name__ not in ("contrast", "recentre"):
            launch(kernel, *arguments, **constants)

    monkeypatch.setattr(module, "launch", all_but_the_last)
    with pytest.warns(UserWarning, match="plain PyTorch"):
        assert not module.matches_reference.__wrapped__(device)


@pytest.mark.parametrize("is_centred", [True, False])
def test_adam_steps_as_on_the_cpu(device, is_centred, monkeypatch):
    specs = {"a": Spec((1, 37)), "b": Spec((1, 150), rate=0.5), "free": Spec((20, 5), decays=2)}
    if is_centred:
        specs["w"] = Spec((37, 150), True, ("a", "b"))
        specs["lags"] = Spec((2, 150, 37), True, ("b", "a"), directed=True, rate=2)
    there = adam.Adam(Parameters(specs, torch.device("cpu")))
    monkeypatch.setattr(adam, "is_compiled", lambda _: False)
    monkeypatch.setattr(stepping, "has_triton", lambda _: True)
    here = adam.Adam(Parameters(specs, device))
    for optimiser in there, here:
        parameters, generator = optimiser.parameters, torch.Generator().manual_seed(0)
        optimiser.set_decay(0.1)
        with recordable(device):
            for _ in range(4):
                for name in specs:
                    moments = parameters.view(parameters.moments, name)
                    moments.copy_(torch.randn(moments.shape, generator=generator))
                optimiser.step(0.01)
    torch.testing.assert_close(here.centres.cpu(), there.centres)
    for name in specs:
        found = here.parameters[name].cpu()
        torch.testing.assert_close(found, there.parameters[name], atol=1e-4, rtol=0)


@pytest.mark.parametrize("solver", ["pcd", "cd"])
def test_a_fit_ends_as_under_the_general_rule(device, solver, monkeypatch):
    monkeypatch.setattr(gibbs, "has_tiles", lambda *_: True)
    monkeypatch.setattr(rbm_task, "has_kernel", lambda _: False)
    rows, ends = np.random.default_rng(0).random((20, 9)) < 0.3, []
    model = RBM(5, solver=solver, n_iter=3, n_gibbs_steps=1, validation_fraction=0, device=device)
    for is_tiled in True, False:
        monkeypatch.setattr(rbm_task, "has_tiled_contrast", lambda _, answer=is_tiled: answer)
        ends.append(model.set_params(n_chains=30, random_state=0).fit(rows).components_)
    assert 0 < np.median(np.abs(ends[0] - ends[1])) < 1e-4
