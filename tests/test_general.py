import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import logsumexp, softmax
from sklearn.base import clone

import boltzkit as bk
from boltzkit.couplings.sparse import Edges, Sparse
from boltzkit.inference import graphs
from boltzkit.inference.chains import steady
from boltzkit.inference.gibbs import open_chains
from boltzkit.inference.graphs import colour_graph
from tests.graph_oracle import TinyGraph, kaufman, quadratic, torus
from tests.oracle import TinyRBM, all_states

KINDS = ["spin", "bernoulli", "categorical"]
every_graph = pytest.mark.parametrize(
    ("kind", "is_sparse"), [(kind, is_sparse) for kind in KINDS for is_sparse in (False, True)]
)


@given(st.sampled_from(KINDS), st.booleans(), st.integers(2, 5), st.integers(0, 99))
def test_scores_and_parameters_match_enumeration(kind, is_sparse, n_sites, seed):
    truth = TinyGraph(kind, n_sites, 0.7, seed=seed)
    model = truth.estimator(is_sparse)
    np.testing.assert_allclose(model.score_samples(truth.rows), np.log(truth.law), atol=1e-4)
    assert sparse.issparse(model.couplings_) == is_sparse
    np.testing.assert_allclose(sparse.csr_array(model.couplings_).toarray(), truth.couplings)
    np.testing.assert_allclose(model.fields_, truth.fields)


@every_graph
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "torch"])
def test_sweeps_reach_the_law_and_leave_its_means(kind, is_sparse, dtype):
    truth, n = TinyGraph(kind, 4, 0.7), 6000
    machine = truth.estimator(is_sparse)._machine().map_parameters(lambda t: t.to(dtype))
    chains = open_chains(machine, n)
    chains.run(1, steady(60), 0, 3)
    states = chains.states[0].cpu().numpy()
    truth.assert_law(states.reshape(n, -1, 3).argmax(2) if kind == "categorical" else states)
    means = chains.means[0].cpu().numpy()
    errors = means.std(0) / n**0.5 + 1e-6
    assert (np.abs(means.mean(0) - truth.law @ truth.units) < 5 * errors).all()


@pytest.mark.parametrize("kind", ["spin", "bernoulli"])
@pytest.mark.parametrize("is_abreast", [False, True])
def test_each_chain_of_a_sparse_graph_follows_its_own_schedule(kind, is_abreast, monkeypatch):
    monkeypatch.setattr(graphs, "_FEWEST_ABREAST", 0 if is_abreast else np.inf)
    truth, betas = TinyGraph(kind, 4, 0.7), np.resize([0.3, 1.0, 0.6], 9001)
    machine = truth.estimator(is_sparse=True)._machine()
    chains = open_chains(machine, len(betas))
    chains.load(machine, [torch.zeros(1, 4)])
    weights = chains.run(1, betas[:, None].repeat(40, 1), toward=betas + 1)
    states = chains.states[0].numpy()
    np.testing.assert_allclose(weights, quadratic(states, truth.couplings, truth.fields), atol=1e-4)
    for beta in betas[:3]:
        truth.assert_law(states[betas == beta], softmax(beta * truth.log_weights))


def test_named_chains_of_a_sparse_graph_ignore_their_companions():
    machine = bk.BoltzmannMachine.from_weights(torus(25, 0.4), np.zeros(625))._machine()
    few, many = (open_chains(machine, 40 - n, streams=np.arange(n, 40)) for n in (38, 0))
    for chains in few, many:
        chains.run(0, steady(5))
    assert torch.equal(few.states[0], many.states[0][38:])


@pytest.mark.parametrize(("n_rows", "n_biases"), [(1, 1), (17, 1), (150, 150)])
def test_sparse_products_are_dense_ones(n_rows, n_biases):
    generator = np.random.default_rng(0)
    pairs = np.argwhere(np.triu(generator.random((37, 37)) < 0.2, 1)).T
    shapes = (1, pairs.shape[1]), (n_rows, 37), (n_rows, 37), (n_biases, 37)
    weights, lower, upper, bias = (torch.tensor(generator.normal(size=s)).float() for s in shapes)
    graph, matrix = Sparse(weights, 0, 0, Edges(pairs, 37)), torch.zeros(37, 37)
    matrix[*pairs] = weights[0]
    torch.testing.assert_close(graph.up(lower, bias), lower @ matrix + bias)
    torch.testing.assert_close(graph.down(upper), upper @ matrix.T)
    exact = (lower.T @ upper)[*pairs][None]
    torch.testing.assert_close(graph.statistics(lower, upper), exact, atol=1e-4, rtol=0)


@every_graph
def test_ais_both_ways_and_annealed_samples(kind, is_sparse):
    truth = TinyGraph(kind, 4, 0.8, scale=1.2)
    model = truth.estimator(is_sparse)
    for z in (
        model.log_partition("ais", n_steps=50),
        model.log_partition("reverse-ais", n_steps=50, X=truth.draw(200)),
    ):
        assert abs(z.value - truth.log_z) < 5 * z.stderr < 0.5
    truth.assert_law(model.sample(4000, n_steps=100))
    truth.assert_law(model.sample(4000, 0.5), softmax(truth.log_weights / 2))


@given(st.integers(2, 30), st.floats(0.05, 1), st.integers(0, 99))
def test_joined_sites_differ_in_colour(n, density, seed):
    half = np.triu(np.random.default_rng(seed).random((n, n)) < density, 1) * 1.0
    model = bk.BoltzmannMachine.from_weights(sparse.csr_array(half + half.T), np.zeros(n))
    colours, (first, second) = colour_graph(model._machine()), half.nonzero()
    assert (colours[first] != colours[second]).all()


def test_ais_on_a_critical_torus_matches_kaufman():
    critical = np.log(1 + 2**0.5) / 2
    small, large = (
        bk.BoltzmannMachine.from_weights(torus(n, critical), np.zeros(n * n), random_state=0)
        for n in (4, 8)
    )
    assert small.log_partition().value == pytest.approx(kaufman(4, critical), abs=1e-4)
    z = large.log_partition()
    assert abs(z.value - kaufman(8, critical)) < 4 * z.stderr < 0.2


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("kind", ["spin", "bernoulli"])
def test_hidden_units_and_gaps_are_summed_out(kind, is_sparse):
    truth = TinyGraph(kind, 6, 0.8)
    model, rows = truth.estimator(is_sparse, n_hidden=2), truth.draw(12)[:, :4]
    rows[::2, 1] = rows[::4, 3] = np.nan
    masks = np.array([truth.matching(row) for row in rows])
    posteriors = masks * truth.law / (masks @ truth.law)[:, None]
    np.testing.assert_allclose(model.score_samples(rows), np.log(masks @ truth.law), atol=1e-4)
    np.testing.assert_allclose(model.transform(rows), posteriors @ truth.rows[:, 4:], atol=1e-4)
    np.testing.assert_allclose(model.impute(rows), posteriors @ truth.rows[:, :4], atol=1e-4)
    held = np.array([True, False, False, True])
    moved = model.gibbs(np.tile(rows[1], (4000, 1)), 40, clamp=held)
    mask = truth.matching(np.where(held, rows[1], np.nan))
    expected = (mask * truth.law) @ truth.rows[:, :4] / (mask @ truth.law)
    np.testing.assert_allclose(moved.mean(0), expected, atol=5 / 4000**0.5)


def test_hidden_units_that_are_not_joined_are_summed_as_an_rbm_s():
    generator = np.random.default_rng(0)
    weights, fields = generator.normal(size=(40, 5)), generator.normal(size=45)
    rbm, rows = bk.RBM.from_weights(weights, fields[:5], fields[5:]), all_states(5)
    couplings = sparse.block_array([[None, sparse.csr_array(weights.T)], [weights, None]])
    model = bk.BoltzmannMachine.from_weights(couplings, fields, "bernoulli", n_hidden=40)
    np.testing.assert_allclose(model.free_energy(rows), rbm.free_energy(rows), atol=1e-4)
    np.testing.assert_allclose(model.transform(rows), rbm.transform(rows), atol=1e-5)


@every_graph
def test_mean_field_is_a_fixed_point_under_log_z(kind, is_sparse):
    truth = TinyGraph(kind, 5, 0.8, scale=0.4)
    (means,), (bound,) = truth.estimator(is_sparse).mean_field()
    fields = truth.fields + truth.couplings @ means
    wanted = {
        "spin": np.tanh,
        "bernoulli": lambda f: 1 / (1 + np.exp(-f)),
        "categorical": lambda f: softmax(f.reshape(-1, 3), 1).ravel(),
    }
    np.testing.assert_allclose(means, wanted[kind](fields), atol=1e-3)
    assert truth.log_z - 1 < bound < truth.log_z
    whole = truth.estimator(is_sparse).mean_field(truth.rows[:3])
    np.testing.assert_allclose(whole.log_bound, truth.log_weights[:3], atol=1e-4)


def test_mean_field_gives_a_row_the_same_with_others_as_alone():
    truth = TinyGraph("spin", 8, 0.8)
    model, rows = truth.estimator(is_sparse=True), truth.draw(9)
    rows[np.arange(8) < np.arange(9)[:, None]] = np.nan
    alone = zip(*(model.mean_field(row[None]) for row in rows), strict=True)
    for together, parts in zip(model.mean_field(rows), alone, strict=True):
        np.testing.assert_allclose(together, np.concatenate(parts), atol=1e-3)


@every_graph
@pytest.mark.parametrize(
    "solver", ["pcd", "cd", "mcmc-mle", "pseudo-likelihood", "composite-likelihood"]
)
def test_every_solver_finds_the_law(kind, is_sparse, solver):
    truth = TinyGraph(kind, 4, 0.7)
    edges, n_rows = np.argwhere(truth.joined) if is_sparse else None, 8000
    model = bk.BoltzmannMachine(
        edges=edges, visible=kind, solver=solver, n_iter=12, validation_fraction=0, random_state=0,
        learning_rate=0.05,
    ).fit(truth.draw(n_rows))  # fmt: skip
    # Maximum likelihood loses half a nat a free parameter over all rows, and there are 32 at most.
    assert -truth.law @ (model.score_samples(truth.rows) - np.log(truth.law)) < 100 / n_rows


@pytest.mark.parametrize("is_sparse", [False, True])
def test_hidden_units_learn_the_law_of_an_rbm(is_sparse):
    truth = TinyRBM(5, 2, scale=3, seed=4)
    rows = np.random.default_rng(0).choice(truth.visible, 5000, p=truth.marginal)
    edges = [(i, j) for i in range(5) for j in range(5, 8)] if is_sparse else None
    model = bk.BoltzmannMachine(3, edges=edges, n_iter=20, random_state=0).fit(rows)
    assert truth.marginal @ (np.log(truth.marginal) - model.score_samples(truth.visible)) < 0.02


@pytest.mark.parametrize("kind", ["spin", "categorical"])
def test_l1_reaches_the_optimum_of_the_lasso(kind):
    truth, l1, n = TinyGraph(kind, 6, 0.3, scale=0.4, seed=3), 0.04, 6
    rows, options = truth.draw(10_000), {"weight_decay": 0, "validation_fraction": 0}
    model = bk.BoltzmannMachine(l1=l1, visible=kind, n_iter=60, random_state=0, **options).fit(rows)
    seen = (rows[:, None] == truth.rows).all(2).mean(0)
    gradient = truth.units.T * (seen - np.exp(model.score_samples(truth.rows))) @ truth.units
    slopes, norms = (
        np.linalg.norm(part.reshape(n, -1, n, len(part) // n), axis=(1, 3))
        for part in (gradient, model.couplings_)
    )
    np.testing.assert_allclose(slopes[norms > 0], l1, atol=0.01)
    assert slopes[norms == 0].max() < l1 + 0.01
    assert (norms[np.triu(~truth.joined, 1)] == 0).mean() > 0.6


@pytest.mark.parametrize("is_sparse", [False, True])
def test_strengths_and_mutations_of_a_potts_model(is_sparse):
    truth = TinyGraph("categorical", 4, 0.8)
    model, blocks = truth.estimator(is_sparse), truth.couplings.reshape(4, 3, 4, 3)
    blocks = blocks - blocks.mean(1, keepdims=True)
    norms = np.linalg.norm(blocks - blocks.mean(3, keepdims=True), axis=(1, 3))
    found = sparse.csr_array(model.coupling_strengths(False)).toarray()
    np.testing.assert_allclose(found, norms, atol=1e-5)
    average = np.outer(norms.sum(1), norms.sum(1)) / norms.sum() * 4 / 3
    np.testing.assert_allclose(
        model.coupling_strengths(True), (norms - average) * (1 - np.eye(4)), atol=1e-5
    )
    mutants = 3 ** np.arange(4)[::-1, None] * np.arange(3)
    expected = truth.log_weights[mutants] - truth.log_weights[0]
    np.testing.assert_allclose(model.mutation_effects(truth.rows[0]), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["rbm", "dense", "sparse", "spin"])
def test_the_ising_form_has_the_same_law(name):
    if name == "rbm":
        model, law = TinyRBM().estimator(), TinyRBM().joint.ravel()
    else:
        truth = TinyGraph("spin" if name == "spin" else "bernoulli", 5, 0.7)
        model, law = truth.estimator(name == "sparse"), truth.law
    couplings, fields = model.to_ising()
    logs = quadratic(2 * all_states(len(fields)) - 1, couplings, fields)
    np.testing.assert_allclose(logs - logsumexp(logs), np.log(law), atol=1e-5)


def mixed_frame(n=3000):
    generator = np.random.default_rng(0)
    colour = generator.choice(["red", "green", "blue"], n)
    is_red = (colour == "red") ^ (generator.random(n) < 0.1)
    return pd.DataFrame({"colour": colour, "spin": generator.choice([-1, 1], n), "bit": is_red})


@pytest.mark.parametrize("edges", [None, [("bit", "colour"), ("spin", 3)]])
def test_a_mixed_frame_keeps_its_order_and_comes_back_from_a_file(edges, tmp_path):
    frame = mixed_frame()
    model = bk.BoltzmannMachine(1, edges=edges, n_iter=20, random_state=0).fit(frame)
    strengths = sparse.csr_array(model.coupling_strengths()).toarray()
    assert strengths[0, 2] > 1 > 0.3 > strengths[0, 1]
    assert list(model.sample(2).columns) == list(frame.columns)
    model.save(tmp_path / "model")
    loaded = bk.load(tmp_path / "model")
    refitted = clone(loaded).fit(frame)
    for twin in loaded, pickle.loads(pickle.dumps(model)), refitted:
        np.testing.assert_array_equal(twin.score_samples(frame), model.score_samples(frame))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"edges": [("bit", "size")]}, "'size', which is no column"),
        ({"edges": [(0, 3)]}, "numbered from 0 to 2"),
        ({"edges": [(1, 1)]}, "to itself"),
        ({"edges": []}, "pairs of columns"),
        ({"edges": sparse.eye_array(4)}, r"shape \(3, 3\)"),
        ({"visible": {"spin": "gaussian"}}, "'spin' is gaussian"),
        ({"n_hidden": 2, "solver": "pseudo-likelihood"}, "cannot be summed out"),
        ({"l1": -1}, "l1 must be"),
    ],
)
def test_bad_graphs_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        bk.BoltzmannMachine(**options).fit(mixed_frame(50))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("couplings", "words"),
    [([[0, 1], [0, 0]], "symmetric"), ([[1, 0], [0, 0]], "itself"), (np.ones((3, 3)), "shape")],
)
def test_bad_couplings_are_refused(form, couplings, words):
    with pytest.raises(ValueError, match=words):
        bk.BoltzmannMachine.from_weights(form(np.array(couplings, float)), [0, 0])


def test_a_fitted_machine_lists_its_attributes():
    names = dir(bk.BoltzmannMachine.from_weights(np.zeros((2, 2)), np.zeros(2)))
    assert "couplings_" in names
    assert "intercept_hidden_" not in names
