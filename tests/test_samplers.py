import numpy as np
import pytest
import torch
from scipy import signal
from scipy.special import softmax

import boltzkit as bk
from boltzkit.evaluation.mixing import autocorrelation_time, split_r_hat
from boltzkit.inference import partition, strata
from boltzkit.inference.gibbs import open_chains
from boltzkit.inference.samplers import SAMPLERS
from boltzkit.learning import balancing, stirring
from boltzkit.learning.negative import Persistent
from tests.graph_oracle import TinyGraph, quadratic
from tests.oracle import TinyRBM, all_states, digits

BLOCKS = ["pseudo-likelihood", "composite-likelihood"]


def two_modes(name):
    """A model whose columns are nearly all on or all off, and the share of the first."""
    if name == "graph":
        couplings, fields = 0.5 * (1 - np.eye(10)), np.full(10, 0.07)
        spins = 2 * all_states(10) - 1
        share = softmax(quadratic(spins, couplings, fields)) @ (spins.sum(1) > 0)
        return bk.BoltzmannMachine.from_weights(couplings, fields, random_state=0), share
    weights, bias = np.full((6, 10), 3.0), np.full(10, -8.86)
    model = bk.RBM.from_weights(weights, bias, np.full(6, -15.0), random_state=0)
    if name == "dbm":
        rbm, model = model, bk.DBM((6, 2), n_iter=1, random_state=0).fit(all_states(10)[::50])
        model.parameters_ = {
            k: v * 0 for k, v in model.parameters_.items() if "base" not in k and k != "anchors"
        } | rbm.parameters_
        model.parameters_["weights2"] += np.float32([[0.1, -0.2]])
    rows = all_states(10)
    machine, hidden = model._machine(), all_states(2) if name == "dbm" else np.zeros((1, 0))
    states = [np.repeat(rows, len(hidden), 0), None, np.tile(hidden, (len(rows), 1))]
    even = [s if s is None else model._tensor(s) for s in states[: len(machine.layers)]]
    return model, softmax(machine.log_weight(even).cpu().numpy()) @ (states[0].sum(1) > 5)


def errors_off(samples, share):
    found = (np.asarray(samples).clip(0).sum(1) > 5).mean()
    return abs(found - share) / np.sqrt(share * (1 - share) / len(samples))


@pytest.mark.parametrize("name", ["rbm", "dbm", "graph"])
@pytest.mark.parametrize("sampler", [*SAMPLERS, "auto", "gibbs"])
def test_every_sampler_but_gibbs_weighs_two_modes(name, sampler):
    model, share = two_modes(name)
    samples = model.sample(1000, sampler=sampler, n_steps=500 if sampler == "auto" else None)
    assert 0.7 < share < 0.9
    assert errors_off(samples, share) > 6 if sampler == "gibbs" else errors_off(samples, share) < 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "torch"])
@pytest.mark.parametrize("name", ["rbm", "spin", "categorical"])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_move_keeps_the_whole_law(sampler, name, dtype):
    if name == "rbm":
        truth = TinyRBM(4, 3, scale=2)
        machine, states, law = truth.machine(dtype), truth.visible, truth.marginal
    else:
        truth = TinyGraph(name, 3, scale=1.5)
        machine = truth.estimator()._machine().map_parameters(lambda t: t.to(dtype))
        states, law = truth.units, truth.law
    n, base = 2000, [torch.zeros_like(layer.bias) for layer in machine.layers]
    mover, chains = SAMPLERS[sampler](machine, base, n, 3), open_chains(machine, n)
    chains.states[0].copy_(torch.tensor(np.random.default_rng(0).choice(states, n, p=law)))
    mover.start(0)
    for key in range(60):
        mover.advance(chains.states, key + 1, 1, False)
    counts = (chains.states[0].cpu().numpy()[:, None] == states).all(2).sum(0)
    assert (np.abs(counts - n * law) / np.sqrt(n * law * (1 - law) + 1)).max() < 5
    assert mover.n_trips[0] > n


def test_diagnostics_of_known_series():
    noise = np.random.default_rng(0).normal(size=(40, 5000))
    series = signal.lfilter([1], [1, -0.8], noise)
    assert autocorrelation_time(series) == pytest.approx(1.8 / 0.2, rel=0.1)
    assert split_r_hat(noise) == pytest.approx(1, abs=0.002)
    assert split_r_hat(noise + np.arange(40)[:, None] % 2 * 2) == pytest.approx(2**0.5, abs=0.02)


@pytest.mark.parametrize("name", ["rbm", "graph"])
def test_mixing_tells_stuck_chains_from_tempered_ones(name):
    model, _ = two_modes(name)
    plain, tempered = model.mixing(n_steps=1000), model.mixing("parallel-tempering", n_steps=1000)
    assert plain.r_hat > 1.5 > 1.05 > tempered.r_hat
    assert plain.autocorrelation_time > 10 * tempered.autocorrelation_time
    assert tempered.round_trips > 3
    assert np.ptp(tempered.swap_rates) < 0.25


def two_clusters(n_rows=1000, width=40):
    generator = np.random.default_rng(0)
    is_large = np.arange(n_rows) % 5 > 0
    return (generator.random((n_rows, width)) < 0.05) ^ is_large[:, None]


@pytest.mark.parametrize("model", [bk.RBM(16), bk.BoltzmannMachine(n_iter=1000)], ids=repr)
def test_default_samplers_keep_the_shares_of_far_clusters(model):
    model.set_params(random_state=0).fit(two_clusters())
    assert (model.sample(1000).mean(1) > 0.5).mean() == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_tempered_training_learns_and_resumes(sampler, tmp_path, interrupt_at):
    rows, options = two_clusters(width=16), {"n_iter": 80, "sampler": sampler, "random_state": 0}
    unbroken = bk.RBM(8, **options).fit(rows)
    # The truth scores -3.7, and independent columns -8.6.
    # Now and then so short a fit ends with the clusters' shares far off.
    others = (bk.RBM(8, **options | {"random_state": seed}).fit(rows) for seed in (1, 2))
    assert np.median([model.score(rows) for model in (unbroken, *others)]) > -4.3
    model = bk.RBM(8, checkpoint=tmp_path / "checkpoint", **options)
    with interrupt_at(330):
        model.fit(rows)
    np.testing.assert_array_equal(model.fit(rows, resume=True).components_, unbroken.components_)


@pytest.mark.parametrize(
    ("beta", "rate", "is_worth_it"), [(2.0, 0.3, True), (0.2, 0.3, False), (2.0, 0.0, False)]
)
def test_stuck_chains_are_tempered_while_that_moves_them(beta, rate, is_worth_it, monkeypatch):
    machine, calls = two_modes("rbm")[0]._machine().tempered(beta), []

    def temper(stirrer, *_):
        calls.append(1)
        stirrer._facts[stirring._RATE] = rate
        return 0.0

    monkeypatch.setattr(stirring.jumps, "jump_layers", lambda *_: None)
    monkeypatch.setattr(stirring.Stirrer, "_temper", temper)
    negative, rows = Persistent(machine, 100), torch.tensor(two_clusters(100, 10)).float()
    data = [rows, machine.infer(rows)]
    negative.chains.states[1].copy_(data[1])
    for key in range(5000):
        negative(machine, data, None, key, 1)
    assert (len(calls) > 40) == is_worth_it


def test_clusters_that_one_annealing_run_misses_get_their_weights():
    weight, odds = 2 * np.log(19), np.log(4)
    arrays = np.full((1, 100), weight), np.full(100, -weight / 2), [odds - 50 * weight]
    model = bk.RBM.from_weights(*arrays, random_state=0)
    model.parameters_ |= {
        "anchors": np.float32(np.arange(200)[:, None] % 5 > 0),
        "visible_base": np.full((1, 100), 1.2, "f4"),
        "hidden_base": np.full((1, 1), odds, "f4"),
    }
    machine, exact = model._machine(), model.log_partition("exact").value
    assert len(strata.find(machine, model._tensors()["anchors"], 0).bases) == 2
    assert partition.annealed(machine, model._base(machine), 0, 500).value < exact - 0.1
    z = model.log_partition("ais", n_steps=500)
    assert abs(z.value - exact) < 4 * z.stderr + 0.005 < 0.1

    def share(**options):
        return (model.sample(4000, **options).mean(1) > 0.5).mean()

    assert share(n_steps=200) == pytest.approx(share(), abs=0.04)
    model.intercept_visible_ += 0.05
    assert share() > 0.97
    clusters = strata.find(model._machine(), model._tensors()["anchors"], 0)
    rows = torch.tensor(two_clusters(width=100)).float()
    balancing.balance(clusters, rows, rows.mean(0, keepdim=True), 0, 0.0)
    assert share() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("solver", ["mcmc-mle", *BLOCKS])
def test_the_other_solvers_fit_an_rbm(solver):
    truth = TinyRBM(5, 3, scale=1.5)
    rows = np.random.default_rng(0).choice(truth.visible, 5000, p=truth.marginal)
    model = bk.RBM(4, solver=solver, n_iter=20, random_state=0).fit(rows)
    assert truth.marginal @ (np.log(truth.marginal) - model.score_samples(truth.visible)) < 0.01


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (bk.DBM((4, 4), solver="pseudo-likelihood"), "cannot be summed out"),
        (bk.DBM((4, 4), solver="mcmc-mle"), "a DBM does not allow"),
        (bk.RBM(4, solver="cd", sampler="adaptive"), "keeps no chains"),
        (bk.RBM(4, solver="composite-likelihood", visible="gaussian"), "cannot be listed"),
        (bk.RBM(4, sampler="adaptive", visible="counts"), "cannot serve counts"),
        (bk.RBM(4, solver="mcmc-mle", visible="counts"), "every length"),
        (bk.RBM(4, sampler="slice"), "sampler must be one of"),
    ],
)
def test_pairings_that_cannot_work_are_refused(model, words):
    with pytest.raises(ValueError, match=words):
        model.fit(digits()[0])
