"""The RBM's public methods, against enumeration."""

import pickle

import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from boltzkit import RBM
from boltzkit.inference import enumeration
from tests.oracle import TinyRBM, assert_frequencies, digits, numbers_of

TINY = TinyRBM()
nan = np.nan


def test_conditionals_energies_and_scores():
    model, joint = TINY.estimator(), TINY.joint
    close = np.testing.assert_allclose
    close(model.transform(TINY.visible), joint @ TINY.hidden / joint.sum(1)[:, None], atol=1e-6)
    close(
        model.inverse_transform(TINY.hidden),
        joint.T @ TINY.visible / joint.sum(0)[:, None],
        atol=1e-6,
    )
    close(model.energy(TINY.visible[:16], TINY.hidden), -TINY.log_joint.diagonal(), atol=1e-5)
    close(model.free_energy(TINY.visible), -logsumexp(TINY.log_joint, 1), atol=1e-5)
    close(model.score_samples(TINY.visible), np.log(TINY.marginal), atol=1e-5)
    result = model.log_likelihood(TINY.visible)
    assert (result.stderr, result.method, result.n) == (0, "exact", 32)
    assert result.data_stderr == pytest.approx(np.log(TINY.marginal).std(ddof=1) / 32**0.5)
    entropy = -TINY.marginal @ np.log(TINY.marginal)
    assert model.score(TINY.visible, sample_weight=TINY.marginal) == pytest.approx(
        -entropy, abs=1e-5
    )


def test_free_energy_with_fields_of_200():
    tiny = TinyRBM(scale=100)
    np.testing.assert_allclose(
        tiny.estimator().free_energy(tiny.visible), -logsumexp(tiny.log_joint, 1), 1e-6, 1e-5
    )


def test_a_grey_score_bounds_that_of_its_binarisations():
    grey = np.random.default_rng(0).random((20, 1, 5))
    chances = np.where(TINY.visible, grey, 1 - grey).prod(2)
    assert (TINY.estimator().score_samples(grey) <= chances @ np.log(TINY.marginal)).all()


@pytest.mark.parametrize("n_steps", [None, 100], ids=["exact", "annealed"])
@pytest.mark.parametrize("beta", [1.0, 0.4])
@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_samples_follow_the_model(n_steps, beta, shape):
    tiny = TinyRBM(*shape)
    tempered = (tiny.joint**beta).sum(1)
    assert_frequencies(
        tiny.estimator().sample(30_000, beta, n_steps=n_steps), tempered / tempered.sum()
    )


def test_one_gibbs_step_has_the_right_transition():
    start = TINY.joint[9] / TINY.marginal[9]
    states = TINY.estimator().gibbs(np.tile(TINY.visible[9], (50_000, 1)))
    assert_frequencies(states, (TINY.joint / TINY.joint.sum(0)) @ start)


def test_clamped_gibbs_and_imputation_follow_the_conditional():
    model, row = TINY.estimator(), np.array([1, nan, nan, 0, nan])
    law = TINY.marginal * TINY.matching(row)
    rows = np.tile(row, (20_000, 1))
    assert_frequencies(model.gibbs(np.nan_to_num(rows), 50, clamp=~np.isnan(row)), law / law.sum())
    assert_frequencies(model.impute(rows[:5000], draw=True), law / law.sum())
    np.testing.assert_allclose(model.impute(rows[:2])[0], law @ TINY.visible / law.sum(), atol=1e-5)
    assert model.score(rows[:1]) == pytest.approx(np.log(law.sum()), abs=1e-5)


def test_calls_differ_but_a_seed_repeats_them():
    first, second, start = TINY.estimator(), TINY.estimator(), np.zeros((50, 5))
    assert np.array_equal(first.gibbs(start), second.gibbs(start))
    assert not np.array_equal(first.gibbs(start), first.gibbs(start))
    assert np.array_equal(first.sample(50, random_state=3), second.sample(50, random_state=3))


def test_ais_and_reverse_ais_agree_with_the_exact_value(digits_model):
    exact = digits_model.log_partition()
    assert exact.method == "exact"
    for estimate in (
        digits_model.log_partition("ais"),
        digits_model.log_partition("reverse-ais", X=digits()[1]),
    ):
        assert abs(estimate.value - exact.value) < 4 * estimate.stderr <= 0.2
        assert 32 < estimate.ess <= 128


def test_an_estimated_score_repeats_and_follows_the_weights(monkeypatch):
    monkeypatch.setattr(enumeration, "MODERATE", 0)
    model = TINY.estimator(random_state=None)
    first = model.log_likelihood(TINY.visible)
    assert first.method == "ais"
    assert model.score(TINY.visible) == first.value
    assert pickle.loads(pickle.dumps(model)).score(TINY.visible) == first.value
    model.components_ *= 2
    assert logsumexp(model.score_samples(TINY.visible)) == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize("solver", ["pcd", "cd"])
@pytest.mark.parametrize("share_missing", [0, 0.3])
def test_fit_recovers_a_known_law(solver, share_missing):
    generator, tiny = np.random.default_rng(0), TinyRBM(6, 3, 2, seed=9)
    rows = generator.choice(tiny.visible, 10_000, p=tiny.marginal)
    rows[generator.random(rows.shape) < share_missing] = nan
    model = RBM(6, solver=solver, n_iter=15, random_state=0).fit(rows)
    means = tiny.marginal @ tiny.visible
    independent = np.where(tiny.visible, means, 1 - means).prod(1)
    assert tiny.marginal @ np.log(tiny.marginal / independent) > 0.1
    assert tiny.marginal @ (np.log(tiny.marginal) - model.score_samples(tiny.visible)) < 0.01


def test_weights_act_as_repeats():
    weights = TINY.marginal * (numbers_of(TINY.visible) != 0)
    model = RBM(8, n_iter=3000, validation_fraction=0, weight_decay=0, random_state=0)
    model.fit(TINY.visible, sample_weight=weights)
    law = weights[1:] / weights.sum()
    assert law @ (np.log(law) - model.score_samples(TINY.visible[1:])) < 0.02


def test_defaults_learn_the_digits():
    train, test, _ = digits()
    assert RBM(16, random_state=0).fit(train).score(test) > -18.5


def test_defaults_do_not_overfit_fifty_rows():
    train, test, _ = digits()
    mean = (train[:50].sum(0) + 0.5) / 51
    independent = np.log(np.where(test, mean, 1 - mean)).sum(1).mean()
    assert RBM(100, random_state=0).fit(train[:50]).score(test) > independent + 1


@pytest.mark.parametrize("method", ["exact", "ais"])
def test_the_curve_is_the_held_out_likelihood(method, monkeypatch):
    from boltzkit.fitting.rbm_task import RBMTask
    from boltzkit.inference import partition

    train, test, _ = digits()
    truths, score = [], RBMTask.score

    def spy(task, *arguments):
        weights = task.machine.log_weight([task._tensor(test), None])
        with monkeypatch.context() as patch:
            truths.append(weights.mean().item() - partition.exact(task.machine).value)
            if method == "ais":
                patch.setattr(enumeration, "cost", lambda _: np.inf)
            return score(task, *arguments)

    monkeypatch.setattr(RBMTask, "score", spy)
    model = RBM(10, n_iter=500, random_state=0).fit(train, X_valid=test)
    assert len(model.history_) > 2
    assert model.history_[-1]["update"] == model.n_updates_ == 500 * 15
    assert truths[-1] == pytest.approx(model.score(test), abs=1e-4)
    for point, truth in zip(model.history_, truths, strict=True):
        assert (point["stderr"] > 0) == (method == "ais")
        assert abs(point["log_likelihood"] - truth) < 4.5 * point["stderr"] + 1e-4


@pytest.mark.parametrize("is_inverted", [False, True])
def test_given_weights_get_the_mode_that_annealing_from_noise_misses(is_inverted):
    # Nearly all the weight is on blank rows, but warm chains fall into a broad mode of noise.
    weights, visible, hidden = np.full((10, 100), 0.4), np.full(100, -4.0), np.full(10, -7.5)
    if is_inverted:
        weights, visible, hidden = -weights, -visible, hidden + weights.sum(1)
    model = RBM.from_weights(weights, visible, hidden, random_state=0)
    found, exact = model.log_partition("ais"), model.log_partition("exact")
    assert found.value == pytest.approx(exact.value, abs=4 * found.stderr + 0.01)


def test_groups_are_never_split():
    from boltzkit.estimators.splitting import choose_held_out

    groups = np.random.default_rng(0).integers(40, size=500)
    held = choose_held_out(500, 50, groups, 0)
    assert 50 <= held.sum() < 80
    assert not set(groups[held]) & set(groups[~held])
    assert not choose_held_out(500, 50, np.zeros(500, int), 0).any()


def test_it_works_as_a_scikit_learn_estimator():
    train, _, labels = digits()
    model = RBM(32, n_iter=20, random_state=0)
    pipeline = make_pipeline(model, LogisticRegression(max_iter=500)).set_output(transform="pandas")
    assert pipeline.fit(train, labels).score(train, labels) > 0.85
    assert list(model.transform(train).columns[:2]) == ["rbm0", "rbm1"]
    search = GridSearchCV(clone(model), {"n_components": [1, 10]}, cv=2).fit(train)
    assert search.best_params_ == {"n_components": 10}


def test_imputation_does_not_fall_into_a_mode_far_from_the_data():
    """All units on is e^-20 times as likely as all off, but as near to units that are half on."""
    model = RBM.from_weights(np.full((20, 60), 0.5), np.full(60, -5), np.full(20, -16))
    model.parameters_ |= {
        "visible_base": np.full((1, 60), -3, np.float32),
        "hidden_base": np.full((1, 20), -3, np.float32),
    }
    gappy = np.full((5, 60), np.nan)
    gappy[:, 0] = 0
    assert model.impute(gappy)[:, 1:] == pytest.approx(1 / (1 + np.exp(5)), abs=1e-3)
    assert model.impute(gappy, draw=True).mean() < 0.05
    assert model.transform(gappy).max() < 1e-3
