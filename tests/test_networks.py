"""The mathematics of the unrolled networks, against closed forms and plain autograd."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, sparse, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.metrics import adjusted_rand_score

from boltzkit.estimators import documents
from boltzkit.inference.keys import generator_on
from boltzkit.learning.backpropagation import Backpropagation, Noise, dropped
from boltzkit.models import gaussian_process, hierarchy, rotation
from boltzkit.models.gaussian_process import GaussianProcess
from boltzkit.models.heads import LOG_SHARPNESS, Classes, Neighbours, Prototypes, Reconstruction
from boltzkit.models.hierarchy import NormalGamma, Tally
from boltzkit.models.network import Network
from boltzkit.models.parameters import Parameters
from boltzkit.storage import hamming
from boltzkit.storage.joined import below, beside
from boltzkit.storage.rows import Rows
from boltzkit.units import Bernoulli, Categorical, Gaussian, Mixed

CPU = torch.device("cpu")


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=generator_on(CPU, seed), dtype=torch.float64)


def scrambled(network, dtype):
    parameters = Parameters(network.specs(), CPU, dtype)
    for seed, part in enumerate(parameters.named().values()):
        part.copy_(normal(*part.shape, seed=seed) / len(part) ** 0.5)
    return parameters


NETWORKS = {
    "classes": Network(Gaussian(), (6, 5, 3), 1, Classes(), code=1),
    "wide": Network(Gaussian(), (300, 200, 3), 1, Classes(), code=1),
    "marginals": Network(Gaussian(), (6, 5, 4, 5, 3), 3, Classes(), 3, has_marginals=True),
    "prototypes": Network(Gaussian(), (6, 5, 4), 1, Prototypes(4, 3), 2, is_spherical=True),
    "neighbours": Network(Gaussian(), (6, 5, 2), 1, Neighbours(), code=2),
    "mirrored": Network(
        Bernoulli(), (6, 5, 2, 5, 6), 2, Reconstruction(Bernoulli(), None), 2, False, True
    ),
}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("noise", [Noise(), Noise(push=0.5), Noise(dropout=0.25)], ids=repr)
@pytest.mark.parametrize("name", NETWORKS)
def test_the_rule_gives_autograd_s_gradient_at_the_worst_nearby_input(name, noise, dtype):
    network, n_rows = NETWORKS[name], 100
    parameters, rows = scrambled(network, dtype), normal(n_rows, network.widths[0])
    rows = rows.sigmoid() if network.is_mirrored else rows
    targets = rows if network.is_mirrored else (torch.arange(n_rows) % 3).double()[:, None]
    block = np.column_stack([rows, targets][: 2 - network.is_mirrored])
    Backpropagation(network, parameters, noise)((block, np.arange(n_rows)), 0)

    own = {name: part.double().requires_grad_() for name, part in parameters.named().items()}
    generator, layers = generator_on(CPU, 0), range(1, network.depth + 1)

    def value(inputs, *marginals, dropout=0):
        def finish(state, k):
            if k in network.sigmoids:
                return state * dropped(torch.ones_like(state), dropout, generator)
            return network.shaped(state, k)

        outputs = network.ascend(own, inputs, layers, marginals, finish)[-1]
        return network.head.log_likelihoods(own, outputs, targets).mean()

    heard = [dropped(m.detach(), noise.dropout, generator) for m in network.marginals(own, rows)]
    parts = [part.clone().requires_grad_() for part in (rows, *heard)]
    slopes = torch.autograd.grad(value(*parts), parts)
    steps = noise.push / torch.cat(slopes, 1).norm(dim=1, keepdim=True)
    moved = (part.detach() - steps * slope for part, slope in zip(parts, slopes, strict=True))
    leaves = [own[name] for name in parameters.specs]
    exact = torch.autograd.grad(
        value(*moved, dropout=noise.dropout), leaves, materialize_grads=True
    )
    # Large products are rough in float32.
    tolerance = 1e-6 if dtype == torch.float64 else 5e-3 if name == "wide" else 1e-4
    for part, slope in zip(parameters.specs, exact, strict=True):
        assert (parameters.slope(part) - slope).norm() <= tolerance * (slope.norm() + 1e-2), part


def test_dropout_drops_its_share_and_keeps_the_mean():
    states = dropped(torch.ones(999, 101), 0.25, generator_on(CPU, 0))
    assert set(states.unique().tolist()) == {0, np.float32(4 / 3)}
    assert abs((states == 0).double().mean() - 0.25) < 5 * (0.25 * 0.75 / states.numel()) ** 0.5


def test_neighbours_score_the_chance_of_picking_a_classmate():
    codes, classes = normal(7, 3), torch.tensor([0, 0, 1, 1, 1, 2, 0.0])
    weights = (-torch.cdist(codes, codes).square()).exp().fill_diagonal_(0)
    chances = (weights * (classes == classes[:, None])).sum(1) / weights.sum(1)
    found = Neighbours().log_likelihoods({}, codes, classes[:, None])
    torch.testing.assert_close(found, chances.log().nan_to_num(neginf=0))


def test_reconstruction_scores_each_type_and_skips_gaps():
    head = Reconstruction(Mixed((Bernoulli(), Gaussian(), Categorical((3,))), (1, 1, 3)), None)
    fields, nan = normal(2, 5), torch.nan
    states = torch.tensor([[1, 0.3, 0, 0, 1], [0, nan, nan, nan, nan]]).double()
    first = fields[0, 0].sigmoid().log() + stats.norm.logpdf(0.3, fields[0, 1])
    expected = [first + fields[0, 2:].log_softmax(0)[2], (-fields[1, 0]).sigmoid().log()]
    torch.testing.assert_close(head.log_likelihoods({}, fields, states), torch.stack(expected))


def test_calibration_undoes_a_known_overconfidence():
    logits, parameters = 2 * normal(5000, 4), {LOG_SHARPNESS: torch.zeros(1, 1)}
    classes = torch.multinomial(logits.softmax(1), 1, generator=generator_on(CPU, 1))
    Classes().judge(parameters, [], [(3 * logits, classes)])
    assert parameters[LOG_SHARPNESS].exp().item() == pytest.approx(1 / 3, rel=0.1)


@pytest.mark.parametrize(("n_points", "tolerance"), [(200, 1e-3), (60, 0.03)])
def test_the_process_matches_scikit_learn(n_points, tolerance):
    features, queries = normal(200, 2).float(), normal(30, 2, seed=1).float().clamp(-1.5, 1.5)
    targets = features[:, :1].sin() + 0.3 * normal(200, 1, seed=2).float()
    values = {"log_length": 1.5, "log_signal": 2.0, "log_noise": 0.1, "log_widening": 1.0}
    parameters = {name: torch.tensor([[value]]).log() for name, value in values.items()}
    exact = GaussianProcessRegressor(2 * RBF(1.5) + WhiteKernel(0.1001), optimizer=None)
    exact.fit(features.double(), targets[:, 0].double())

    head = GaussianProcess(n_points)
    evidence = 200 * head.log_likelihoods(parameters, features, targets).item()
    assert evidence == pytest.approx(exact.log_marginal_likelihood(), abs=0.01)
    blocks = list(zip(features.split(70), targets.split(70), strict=True))
    predict = gaussian_process.predictor(parameters | head.conclude(parameters, blocks))
    with torch.no_grad():
        mean, variance = predict(queries, True).T
    expected = exact.predict(queries.double(), return_std=True)
    np.testing.assert_allclose([mean, variance.sqrt()], expected, atol=tolerance)


def test_a_class_s_evidence_and_predictions_match_quadrature():
    prior = NormalGamma(*torch.tensor([0.5, 2.0, 3.0, 1.5]).double().view(4, 1, 1))

    def evidence(values):
        def density(precision):
            covariance = (np.eye(len(values)) + 1 / 2.0) / precision
            given = stats.multivariate_normal.pdf(values, np.full(len(values), 0.5), covariance)
            return given * stats.gamma.pdf(precision, 3.0, scale=1 / 1.5)

        return np.log(integrate.quad(density, 1e-6, 40)[0])

    seen = Tally.of([(torch.tensor([[0.25], [1.5]]), torch.zeros(2, 1))], 1, 1)
    assert prior.log_evidence(seen).item() == pytest.approx(evidence([0.25, 1.5]))
    predicted = prior.given(seen).predictor()(torch.tensor([[-1.0]]).double()).item()
    assert predicted == pytest.approx(evidence([0.25, 1.5, -1]) - evidence([0.25, 1.5]))


def test_the_hierarchy_finds_planted_groups_and_lends_their_variances():
    groups, classes = torch.arange(80) % 2, torch.arange(800) % 80
    deviations = torch.tensor([[0.2, 1.0, 0.5], [1.0, 0.2, 0.5]])[groups]
    means = 8 * groups[:, None] + normal(80, 3)
    rows = means[classes] + deviations[classes] * normal(800, 3, seed=1)
    seen = Tally.of([(rows, classes[:, None])], 80, 3)
    found = hierarchy.learn(seen, None)
    assert adjusted_rand_score(groups, found.log_joints(seen).argmax(1)) == 1

    one = Tally.of([(torch.full((1, 3), 8.0), torch.zeros(1, 1))], 1, 3)
    prior = found.place(one)[1]
    # The pull toward all classes, and the hedge between groups, even out the directions.
    np.testing.assert_allclose((prior.rates / prior.shapes).sqrt()[0], [1, 0.3, 0.5], atol=0.12)


def test_the_rotation_finds_the_corners_of_a_turned_cube():
    corners = torch.tensor(list(itertools.product([-1.0, 1], repeat=3))).repeat(50, 1)
    turn = torch.linalg.qr(normal(3, 3))[0]
    codes = ((corners + 0.1 * normal(400, 3, seed=1)) @ turn + 5).float()
    signs = 2.0 * rotation.bits(rotation.learn(codes), codes) - 1
    torch.testing.assert_close(signs @ signs.T, corners @ corners.T)


@given(st.sampled_from([1, 7, 12, 64, 70]), st.lists(st.integers(1, 700), min_size=1, max_size=4),
       st.integers(0, 3), st.integers(0, 99))  # fmt: skip
def test_the_index_agrees_with_comparing_all_bits(n_bits, sizes, radius, seed):
    bits = np.random.default_rng(seed).random((sum(sizes), n_bits)) < min(0.5, 2 / n_bits)
    index, queries = hamming.HammingIndex(n_bits), hamming.pack(bits[:3])
    for part in np.split(bits, np.cumsum(sizes)[:-1]):
        index.add(hamming.pack(part))
    np.testing.assert_array_equal(index.packed(), hamming.pack(bits))
    distances = (bits[:3, None] != bits).sum(2)
    order, n = distances.argsort(1, kind="stable"), min(9, len(bits))
    ranked = np.take_along_axis(distances, order, 1)
    np.testing.assert_array_equal(index.nearest(queries, n), (ranked[:, :n], order[:, :n]))
    for found, own, numbers in zip(index.within(queries, radius), ranked, order, strict=True):
        np.testing.assert_array_equal(found, (own[own <= radius], numbers[own <= radius]))


def test_a_lookup_touches_only_its_hits(monkeypatch):
    bits, index = np.random.default_rng(0).random((50_000, 20)) < 0.5, hamming.HammingIndex(20)
    index.add(hamming.pack(bits))
    compared, count = [], np.bitwise_count
    monkeypatch.setattr(np, "bitwise_count", lambda w: compared.append(len(w)) or count(w))
    ((_, hits),) = index.within(hamming.pack(bits[:1]), 2)
    assert sum(compared) == len(hits) == ((bits != bits[0]).sum(1) <= 2).sum()


def test_joined_rows_are_the_joined_matrix():
    matrix, order = np.arange(24.0).reshape(8, 3), np.array([7, 0, 4, 5, 0])
    rows = beside(
        below(Rows(sparse.csr_array(matrix[:5, :2])), Rows(matrix[5:, :2])), matrix[:, 2:]
    )
    np.testing.assert_array_equal(rows.take(order), matrix[order])
    np.testing.assert_array_equal(rows.take(slice(3, 99)), matrix[3:])


def test_a_document_blends_with_related_ones_only():
    counts = np.array([[1, 1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]])
    expected = [[0.75, 0.25, 0, 0], [0.75, 0.25, 0, 0], [0, 0, 0.5, 0.5], [0, 0, 0, 0]]
    np.testing.assert_allclose(documents.blends(Rows(counts), 2)[np.arange(4)], expected)
