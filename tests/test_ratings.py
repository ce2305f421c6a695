"""The rating model's numbers against enumeration, autograd and closed forms."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from boltzkit.estimators.rating_fit import gather_rows
from boltzkit.fitting.rating_task import RatingTask
from boltzkit.learning import newcomer
from boltzkit.learning.ratings import SHOWN, HiddenRatings, deal_hand
from boltzkit.models.ratings import BIAS_PRECISION, level_basis
from boltzkit.storage.ratings import RatingRows


def random_rows(lengths, n_columns, n_levels, seed=0):
    generator = np.random.default_rng(seed)
    columns = np.concatenate([generator.permutation(n_columns)[:n] for n in lengths])
    levels = generator.integers(n_levels, size=len(columns), dtype=np.uint8)
    return RatingRows(np.append(0, np.cumsum(lengths)), columns.astype(np.int32), levels)


def random_task(data, n_columns, n_levels, n_hidden, dtype=torch.float32, spread=0.3):
    values = np.arange(n_levels) ** 1.5
    task = RatingTask(data, n_columns, values, n_hidden, torch.device("cpu"), dtype)
    generator = torch.Generator().manual_seed(0)
    for parameter in task.parameters.named().values():
        parameter.copy_(spread * torch.randn(parameter.shape, generator=generator))
    return task


def enumerated(machine, row, n_copies, column):
    """E[h | row] and p(level of `column` | row), summed over the states of every copy."""
    weights = np.einsum("itj,tk->ikj", machine.weights.double(), machine.basis.double())
    weights = np.tile(weights, n_copies) / n_copies
    spins = np.array(list(itertools.product([-1.0, 1.0], repeat=weights.shape[-1])))
    field = np.tile(machine.hidden_bias, n_copies) + weights[row.columns, row.levels].sum(0)
    posterior = softmax(spins @ field)
    bias = (machine.visible_bias[column] + machine.visible_bias[-1]).numpy()
    chances = posterior @ softmax(bias + spins @ (weights[column] + weights[-1]).T, 1)
    return (posterior @ spins)[: len(machine.hidden_bias)], chances


@pytest.mark.parametrize(("length", "n_copies"), [(0, 1), (27, 2), (72, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_hidden_means_match_enumeration(length, n_copies, dtype):
    row = random_rows([length], 80, 5)
    machine = random_task(row, 80, 5, 3, dtype, spread=0.1).machine
    means, _ = enumerated(machine, row, n_copies, 0)
    np.testing.assert_allclose(machine.means(row)[0], means, atol=2e-6)


def test_predictions_match_enumeration_to_second_order_in_the_columns_weights():
    row, errors = random_rows([27], 30, 5), []
    machine = random_task(row, 31, 5, 4, torch.float64).machine
    for _ in range(2):
        machine.weights[30:] *= 0.1
        predicted = machine.logits(machine.means(row), torch.tensor([30])).softmax(1)[0].numpy()
        errors.append(np.abs(predicted - enumerated(machine, row, 2, 30)[1]).max())
    assert errors[0] < 2e-3
    assert errors[0] / errors[1] == pytest.approx(100, rel=0.2)


@given(
    lengths=st.lists(st.integers(0, 40), min_size=1, max_size=8).filter(any),
    n_levels=st.sampled_from([1, 2, 5, 10, 32]),
    n_hidden=st.sampled_from([1, 7, 32, 70]),
    key=st.integers(0, 2**61),
)
def test_the_kernels_match_autograd(lengths, n_levels, n_hidden, key):
    data, results = random_rows(lengths, 40, n_levels, key), []
    for dtype in (torch.float32, torch.float64):
        task = random_task(data, 40, n_levels, n_hidden, dtype)
        task.parameters.gradient.fill_(dtype == torch.float32)  # Nothing stale may be left.
        HiddenRatings(task.parameters, task.machine.basis)((data, np.arange(len(data))), key)
        results.append((task.parameters.gradient.double(), task.machine.features(data).double()))
    torch.testing.assert_close(*results, atol=3e-5, rtol=1e-4)


def test_the_gradient_is_finite_and_right_at_huge_fields():
    data, slopes = random_rows([30, 20], 40, 5), []
    for dtype in (torch.float32, torch.float64):
        task = random_task(data, 40, 5, 8, dtype, spread=200)
        HiddenRatings(task.parameters, task.machine.basis)((data, np.arange(2)), 0)
        slopes.append(task.parameters.gradient.double())
    torch.testing.assert_close(*slopes, atol=1e-3, rtol=1e-4)


def test_dealing_keeps_every_rating_and_shows_each_at_the_stated_rate():
    data, n_deals = random_rows([0, 1, 37], 40, 5), 4000
    hand = deal_hand(data, np.tile([2, 0], n_deals), 1)
    columns, levels = (a.reshape(n_deals, 37) for a in (hand.ratings.columns, hand.ratings.levels))
    expected = np.sort(data.columns[1:] * 5 + data.levels[1:])
    assert (np.sort(columns * 5 + levels) == expected).all()
    n_shown = (hand.splits - hand.ratings.starts[:-1])[::2]
    counts = np.bincount(columns[np.arange(37) < n_shown[:, None]])[data.columns[1:]]
    variance = SHOWN * (1 - SHOWN)
    assert np.abs(counts - n_deals * SHOWN).max() < 5 * np.sqrt(n_deals * variance)
    # The binomial variance shows that the draws of a row are independent.
    assert abs(n_shown.var() / (37 * variance) - 1) < 5 * np.sqrt(2 / n_deals)


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=40), st.randoms())
def test_rows_hold_the_last_rating_of_each_pair_and_part_cleanly(triples, random):
    def as_dict(rows, columns, levels):
        assert len(set(zip(rows, columns, strict=True))) == len(levels)
        return {(r, c): k for r, c, k in zip(rows, columns, levels, strict=True)}

    rows, columns, levels = np.array(triples, np.int32).T.copy()
    data, _ = gather_rows(rows, columns, levels.astype(np.uint8), (5, 5))
    whole = as_dict(data.owners(), data.columns, data.levels)
    assert whole == {(r, c): k for r, c, k in triples}
    rest, held = data.part(np.array([random.random() < 0.4 for _ in whole]))
    assert rest.n_ratings + len(held) == len(whole)
    kept = as_dict(rest.owners(), rest.columns, rest.levels)
    assert kept | as_dict(held.rows, held.columns, held.levels) == whole
    blocks = list(data.blocks(3))
    assert sum(map(len, blocks)) == 5
    assert (np.concatenate([block.columns for block in blocks]) == data.columns).all()


def test_the_basis_is_orthogonal_and_ignores_the_units_of_ratings():
    values, shares = np.array([0.5, 1, 3, 4.5]), np.array([0.1, 0.2, 0.3, 0.4])
    basis = level_basis(values, shares)
    np.testing.assert_allclose(basis * shares @ basis.T, np.diag([4, 1, 0.25]), atol=1e-6)
    np.testing.assert_allclose(level_basis(1e9 + 1000 * values, shares), basis, atol=1e-6)
    assert (np.diff(basis[1]) > 0).all()


def test_a_new_column_is_at_the_peak_of_its_posterior():
    data, precision = random_rows([5] * 12, 9, 4), 2.0
    machine = random_task(data, 9, 4, 3, torch.float64).machine
    features, rows, levels = machine.means(data), np.arange(7), data.levels[:7]
    logits = newcomer.new_column_logits(machine, features, rows, levels, precision)
    errors = np.eye(4)[levels] - np.exp(log_softmax(logits[rows], 1))
    means, basis = features.numpy(), machine.basis[1:].numpy()
    # There, each parameter is the likelihood's slope over the prior's precision.
    own = (
        errors.sum(0) / BIAS_PRECISION
        + means @ means[rows].T @ errors @ basis.T @ basis / precision
    )
    average = machine.logits(features, torch.full((12,), 9)).numpy()
    np.testing.assert_allclose(logits, average + own, atol=1e-3)
