"""What a model keeps between calls must follow its weights."""

import pickle

import numpy as np
import pytest

from boltzkit import RBM


def fresh(model):
    arrays = model.components_, model.intercept_visible_, model.intercept_hidden_
    return RBM.from_weights(*arrays, random_state=0)


def answers(model, rows):
    model._n_draws = 0
    gappy = np.where(np.arange(rows.shape[1]) % 3, rows, np.nan)
    return [
        model.gibbs(rows, 2),
        model.score_samples(rows),
        model.transform(rows),
        model.impute(gappy),
        model.sample(5, n_steps=10, random_state=0),
    ]


def in_place(model):
    model.components_[3] *= -1


def through_an_old_view(model):
    model.held[0, 0] += 2


def by_assignment(model):
    model.intercept_visible_ = model.intercept_visible_ - 1


def by_another_array(model):
    model.parameters_["hidden_bias"] = model.parameters_["hidden_bias"] + 1


@pytest.mark.parametrize("change", [in_place, through_an_old_view, by_assignment, by_another_array])
def test_changed_weights_change_every_answer(change):
    generator = np.random.default_rng(0)
    arrays = (generator.normal(size=shape) for shape in [(10, 12), 12, 10])
    model, rows = RBM.from_weights(*arrays, random_state=0), generator.random((6, 12)) < 0.5
    model.held, before = model.components_, answers(model, rows)
    change(model)
    after = answers(model, rows)
    assert not np.allclose(before[1], after[1])
    for twin in fresh(model), pickle.loads(pickle.dumps(model)):
        for found, expected in zip(after, answers(twin, rows), strict=True):
            np.testing.assert_array_equal(found, expected)


def test_results_and_input_do_not_share_memory(digits_model):
    rows = (np.random.default_rng(0).random((9, 64)) < 0.3).astype(np.float32)
    original, first = rows.copy(), digits_model.gibbs(rows)
    kept = first.copy()
    digits_model.gibbs(rows), digits_model.impute(rows).fill(7)
    np.testing.assert_array_equal(rows, original)
    np.testing.assert_array_equal(first, kept)
