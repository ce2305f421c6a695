import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from sklearn.model_selection import GridSearchCV

import boltzkit as bk
from tests.oracle import all_states, assert_frequencies, digits

TRAIN, TEST, _ = digits()
SHARES, MEANS = [0.3, 0.7], np.array([[0.9, 0.8, 0.9, 0.1, 0.2], [0.2, 0.1, 0.3, 0.8, 0.9]])


def draw(n):
    generator = np.random.default_rng(0)
    return 1.0 * (generator.random((n, 5)) < generator.choice(MEANS, n, p=SHARES))


def log_joints(model, rows):
    each = np.log(np.where(rows[:, None] == 1, model.means_, 1 - model.means_))
    return np.where(np.isnan(rows[:, None]), 0, each).sum(2) + np.log(model.weights_)


@pytest.mark.parametrize("has_gaps", [False, True])
def test_em_finds_the_components(has_gaps):
    rows = draw(20_000)
    rows[has_gaps & (np.random.default_rng(1).random(rows.shape) < 0.2)] = np.nan
    model = bk.BernoulliMixture(2, random_state=0).fit(rows)
    order = model.weights_.argsort()
    np.testing.assert_allclose(model.weights_[order], SHARES, atol=0.02)
    np.testing.assert_allclose(model.means_[order], MEANS, atol=0.03)


def test_weights_count_as_repeated_rows():
    rows, weights = draw(4000), np.repeat([1, 3], 2000)
    rows[2000:, 0] = 1
    model = bk.BernoulliMixture(1, validation_fraction=0).fit(rows, sample_weight=weights)
    np.testing.assert_allclose(model.means_[0], np.average(rows, 0, weights), atol=1e-3)


def test_a_mixture_matches_its_closed_forms(tmp_path):
    bk.BernoulliMixture(3, n_iter=5, random_state=0).fit(draw(300)).save(tmp_path / "model")
    model, rows = bk.load(tmp_path / "model"), all_states(5)
    assert_frequencies(model.sample(5000), np.exp(logsumexp(log_joints(model, rows), 1)))
    rows[::3, 1:3] = np.nan
    logs = log_joints(model, rows)
    np.testing.assert_allclose(model.score_samples(rows), logsumexp(logs, 1), atol=1e-4)
    np.testing.assert_allclose(model.transform(rows), softmax(logs, 1), atol=1e-4)
    filled = np.where(np.isnan(rows), softmax(logs, 1) @ model.means_, rows)
    np.testing.assert_allclose(model.impute(rows), filled, atol=1e-4)
    assert (model.predict(rows) == logs.argmax(1)).all()
    assert model.log_likelihood(rows).method == "exact"


def test_em_never_loses_likelihood():
    options = {"weight_decay": 0, "validation_fraction": 0, "random_state": 0}
    scores = [
        bk.BernoulliMixture(5, n_iter=n, **options).fit(TRAIN).score(TRAIN) for n in range(1, 8)
    ]
    assert (np.diff(scores) > 0).all()


def test_compare_ranks_and_marks_each_figure(digits_model):
    models = {
        "independent": bk.BernoulliMixture(1).fit(TRAIN),
        "small": digits_model,
        "large": bk.RBM(40, n_iter=60, random_state=0).fit(TRAIN),
        "deep": bk.DBM((12, 6), n_iter=3, random_state=0).fit(TRAIN),
    }
    table = bk.compare(models, TEST)
    assert list(table.index) == sorted(models, key=lambda name: -models[name].score(TEST))
    assert list(table.kind[list(models)]) == ["exact", "exact", "estimate", "bound"]
    gaps = models["small"].score_samples(TEST) - models["large"].score_samples(TEST)
    error = np.hypot(gaps.std(ddof=1) / len(gaps) ** 0.5, table.stderr["large"])
    assert (table.gap["small"], table.gap_stderr["small"]) == pytest.approx((gaps.mean(), error))


def test_compare_scores_each_model_once_and_passes_on_its_options(monkeypatch):
    rows, calls, marginals = np.eye(6), [], bk.DBN._marginals
    models = [bk.DBN((3, 2), n_iter=1, random_state=seed).fit(rows) for seed in (0, 1)]
    monkeypatch.setattr(bk.DBN, "_marginals", lambda *a: calls.append(a[-1]) or marginals(*a))
    assert bk.compare(models, rows, tight=True).method.str.startswith("importance").all()
    assert calls == [True, True]


def test_compare_refuses_a_density_beside_a_probability(digits_model):
    real = bk.RBM(2, visible="gaussian", n_iter=1).fit(TRAIN)
    with pytest.raises(ValueError, match="does not compare"):
        bk.compare([digits_model, real], TEST)


@pytest.mark.parametrize("model", [bk.RBM(n_iter=30), bk.BernoulliMixture(n_iter=10)], ids=repr)
def test_grid_search_needs_no_scorer(model):
    search = GridSearchCV(model, {"n_components": [1, 12, 2]}, cv=2).fit(TRAIN)
    assert list(search.cv_results_["rank_test_score"]) == [3, 1, 2]
