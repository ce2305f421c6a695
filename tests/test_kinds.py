"""Every kind of data through the estimators: what is chosen, what comes back, what is refused."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import boltzkit as bk
from boltzkit.inference import jumps
from boltzkit.inference.annealing import Weights

GENERATOR = np.random.default_rng(0)
BITS = GENERATOR.integers(2, size=(60, 3))
REALS = GENERATOR.normal(size=(60, 3))


def quick(X, n_components=4, **options):
    return bk.RBM(n_components, **{"n_iter": 2, "random_state": 0} | options).fit(X)


def people(n_rows, seed=0):
    generator = np.random.default_rng(seed)
    kind = generator.integers(3, size=n_rows)
    return pd.DataFrame({
        "job": np.array(["baker", "clerk", "pilot"])[kind],
        "pay": 1e4 * (2 + 3 * kind + 0.4 * generator.normal(size=n_rows)),
        "flies": (kind == 2) ^ (generator.random(n_rows) < 0.05),
        "size": pd.Categorical.from_codes(kind % 2, ["S", "M", "XL"]),
        "grade": pd.Categorical(10 * kind),
    })  # fmt: skip


@pytest.mark.parametrize(
    ("X", "expected"),
    [
        (BITS, "bernoulli"), (BITS > 0, "bernoulli"), (special.expit(REALS), "bernoulli"),
        ((BITS * 200).astype(np.uint8), "grey"), (2 * BITS - 1, "spin"), (REALS, "gaussian"),
        (BITS * 200, "gaussian"), (sparse.csr_array(3 * BITS), "counts"),
        (sparse.csr_array(BITS), "bernoulli"), (sparse.csr_array(BITS * 2.5), "gaussian"),
        (pd.DataFrame(special.expit(REALS)), "gaussian"), (BITS.astype(str), "categorical"),
        (["ACGT", "AC-T", "TCGT"], "categorical"),
        (np.c_[REALS[:, 0], BITS[:, 0], 2 * BITS[:, 1] - 1],
         {0: "gaussian", 1: "bernoulli", 2: "spin"}),
        ([[1.5, "a"], [2.5, "b"], [0.1, "a"]], {0: "gaussian", 1: "categorical"}),
    ],
)  # fmt: skip
def test_auto_chooses_by_the_table_and_samples_come_back_alike(X, expected):
    model = quick(X)
    assert model.visible_ == expected
    assert np.isfinite(model.score_samples(model.sample(5))).all()


@pytest.mark.parametrize(
    ("X", "visible", "message"),
    [
        (BITS * 2 - 1 + np.eye(60, 3, -7), "spin", r"-1 or 1, but X\[7, 0\] is [02]"),
        (BITS - 2 * np.eye(60, 3, -7), "counts", r"X\[7, 0\] is -"),
        (sparse.csr_array(BITS + 0.5 * np.eye(60, 3, -7)), "counts", r"X\[7, 0\] is [01].5"),
        (np.where(np.eye(60, 3, -7), np.nan, BITS), "counts", r"no gaps, but X\[7, 0\] is nan"),
        (BITS * 10**6, "counts", "the limit is 1,000,000"),
        (np.where(np.eye(60, 3, -7), np.inf, REALS), "auto", r"X\[7, 0\] is inf"),
        (np.where(np.eye(60, 3, -7), np.inf, BITS), "categorical", "infinity"),
        (REALS * 1e200, "auto", "too large"),
        (np.c_[REALS, GENERATOR.permutation(60)], "auto", "Column 3 numbers or names the rows"),
        (people(30), "gaussian", "Column 'job' must hold numbers"),
        (people(30), {"age": "gaussian"}, "'age', which X does not have"),
        (people(30), {"pay": "normal"}, "visible must be one of"),
        (np.arange(20_000.0)[:, None] / 3, "categorical", "the limit is 10,000"),
        (["one text", "and another"], "auto", "CountVectorizer"),
    ],
)  # fmt: skip
def test_bad_values_are_named(X, visible, message):
    with pytest.raises(ValueError, match=message):
        quick(X, visible=visible)


@given(st.lists(st.sampled_from([1e-3, 1, 1e3]), min_size=3, max_size=3), st.sampled_from([0, 1e6]))
def test_units_of_measure_change_only_the_density(scales, offset):
    plain, scaled = quick(REALS), quick(REALS * scales + offset)
    np.testing.assert_allclose(
        scaled.score_samples(REALS * scales + offset) + np.log(scales).sum(),
        plain.score_samples(REALS),
        atol=1e-2,
    )


def test_spins_learn_as_well_as_bits():
    from tests.oracle import digits

    train, test, _ = digits()
    bits = quick(train, 12, n_iter=60).score(test)
    assert quick(2 * train - 1, 12, n_iter=60).score(2 * test - 1) > bits - 0.3


@pytest.mark.parametrize("hidden", ["bernoulli", "spin", "gaussian", "relu"])
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_gaussian_data_gets_near_its_true_density(hidden, covariance):
    truth = stats.multivariate_normal(np.arange(4), 0.5 + 0.5 * np.eye(4), seed=0)
    train, test = truth.rvs(3000), truth.rvs(3000)
    model = quick(train, 8, hidden=hidden, covariance=covariance, n_iter=40)
    assert model.score(test) == pytest.approx(truth.logpdf(test).mean(), abs=0.1)


def test_unbounded_units_stay_proper_however_hard_they_are_pushed():
    X = REALS[:, :1] + 1e-4 * REALS
    model = quick(X, hidden="gaussian", covariance="diagonal", learning_rate=0.5, n_iter=200)
    assert np.linalg.norm(model.parameters_["weights"], 2) < 1
    assert np.isfinite(model.sample(10)).all()


@pytest.fixture(scope="module")
def people_model():
    rows = people(600)
    return quick(rows.mask(GENERATOR.random(rows.shape) < 0.2), 8, n_iter=100)


def test_a_table_with_gaps_is_learned_and_filled(people_model):
    rows = people(200, seed=1)
    for name in ("job", "size", "grade"):
        filled = people_model.impute(rows.assign(**{name: rows[name].where(rows.index < 5)}))
        assert (filled[name] == rows[name]).mean() > 0.95
        assert filled[name].dtype == rows[name].dtype
    filled = people_model.impute(rows.assign(pay=np.nan))
    assert (filled["pay"] - rows["pay"]).std() < 5000
    samples = people_model.sample(500)
    assert samples["grade"].dtype == rows["grade"].dtype
    assert samples.groupby("job")["pay"].mean().to_numpy() == pytest.approx(
        [2e4, 5e4, 8e4], abs=5e3
    )
    assert people_model.categories_["size"] == ["S", "M", "XL"]
    assert np.isfinite(people_model.score(rows.assign(size="XL")))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_clusters_far_apart_get_their_shares_in_training_sampling_and_log_z(method):
    rows, test = people(600), people(1000, seed=1)
    model = bk.RBM(64, n_iter=300, random_state=1)
    for _ in range(1 if method == "fit" else 300):
        getattr(model, method)(rows)
    kind = test["job"].map({"baker": 0, "clerk": 1, "pilot": 2})
    pay = stats.norm.logpdf(test["pay"], 1e4 * (2 + 3 * kind), 4e3)
    truth = np.mean(pay + np.log(np.where(test["flies"] == (kind == 2), 0.95, 0.05) / 3))
    assert truth - 0.3 < model.score(test) < truth + 0.02
    shares = model.sample(1000)["job"].value_counts(normalize=True)
    assert shares.to_numpy() == pytest.approx([1 / 3] * 3, abs=0.1)


@pytest.mark.parametrize("hidden", ["bernoulli", "spin", "gaussian", "relu"])
def test_jumps_keep_the_distribution_and_their_weights_average_to_z(hidden):
    model = quick(
        pd.DataFrame(BITS + BITS[::-1]), 3, visible="categorical", hidden=hidden, n_iter=1
    )
    model.components_ = 0.4 * np.random.default_rng(0).normal(size=model.components_.shape)
    machine, anchors = model._machine(), model._tensors()["anchors"]
    weights = Weights(jumps.log_weights(machine, anchors, 4000, 0).double().numpy()[None])
    assert weights.log_mean[0] == pytest.approx(
        model.log_partition().value, abs=4 * weights.stderr[0]
    )
    states = [torch.zeros(4000, 9), anchors[:1].repeat(4000, 1)]
    jumps.share_out(machine, states, anchors, 0)
    exact = model._rows(model.sample(40_000)).mean
    assert states[0].mean(0).numpy() == pytest.approx(exact, abs=0.035)


def test_a_topic_leaves_out_a_stray_word():
    themes = np.repeat(np.eye(2), 3, axis=1).repeat(3, axis=0)
    themes[0, 5] = 1.1
    model = bk.RBM.from_weights(themes, np.zeros(6), np.zeros(6), visible="counts")
    assert set(model.top_features(3)[0]) == {0, 1, 2}


def test_an_unseen_category_is_missing_and_is_left_as_it_is(people_model):
    rows = people(5)
    unseen, missing = rows.assign(job="poet"), rows.assign(job=None)
    np.testing.assert_array_equal(people_model.transform(unseen), people_model.transform(missing))
    assert people_model.score(unseen) == people_model.score(missing)
    assert (people_model.impute(unseen)["job"] == "poet").all()
    with pytest.warns(UserWarning, match=r"X\[0, 'flies'\] is 3"):
        assert people_model.score(rows.assign(flies=3)) == people_model.score(
            rows.assign(flies=None)
        )


def test_a_table_survives_saving_pickling_polars_and_reordering(people_model, tmp_path):
    rows = people(20).mask(np.eye(20, 5, dtype=bool))
    expected = people_model.score_samples(rows)
    people_model.save(tmp_path / "model")
    for model in (bk.load(tmp_path / "model"), pickle.loads(pickle.dumps(people_model))):
        np.testing.assert_array_equal(model.score_samples(rows[rows.columns[::-1]]), expected)
        assert model.visible_ == people_model.visible_
    polars = pl.DataFrame({name: [None if pd.isna(x) else x for x in rows[name]] for name in rows})
    np.testing.assert_array_equal(people_model.score_samples(polars), expected)
    assert people_model.impute(polars)["job"].to_list() == list(people_model.impute(rows)["job"])


def test_types_named_by_column_are_kept(tmp_path):
    rows = pd.DataFrame(
        {"code": BITS.sum(1), "n": BITS[:, 0], "m": 3 * BITS[:, 1], "x": REALS[:, 0]}
    )
    visible = {"code": "categorical", "n": "counts", 2: "counts"}
    quick(rows, visible=visible).save(tmp_path / "model")
    model = bk.load(tmp_path / "model")
    assert model.visible == visible
    assert list(model.visible_.values()) == ["categorical", "counts", "counts", "gaussian"]
    assert set(model.sample(50)[["n", "m"]].sum(axis=1)) == {0, 1, 3, 4}
    assert np.isfinite(model.score(rows.assign(x=np.nan)))


@pytest.mark.parametrize("n_rows", [1, 2, 7, 60])
def test_constant_and_scarce_real_columns_stay_finite(n_rows):
    X = np.c_[REALS, np.full(60, 7.0), np.zeros(60), REALS[:, 0]][:n_rows]
    model = bk.RBM(4, n_iter=50, random_state=0).fit(X)
    assert np.isfinite(model.score_samples(X + 1)).all()
    if n_rows > 2:
        assert model.sample(100)[:, 3] == pytest.approx(7, abs=0.5)


@pytest.mark.parametrize(("size", "n_passes"), [(3, 1), (250, 15)])
def test_partial_fit_learns_a_table_as_fit_does(size, n_passes):
    train, test = people(1500), people(300, seed=1)
    model = bk.RBM(8, random_state=0)
    for _, start in itertools.product(range(n_passes), range(0, len(train), size)):
        model.partial_fit(train[start : start + size])
    assert model.categories_["job"] == ["baker", "clerk", "pilot"]
    assert model.score(test) > quick(train, 8, n_iter=n_passes).score(test) - 0.5


def test_a_seed_repeats_at_any_thread_count():
    rows = people(300).mask(np.eye(300, 5, dtype=bool))
    one, two = (quick(rows, 300, n_jobs=n).parameters_ for n in (1, 2))
    for name in one:
        np.testing.assert_array_equal(one[name], two[name])


def test_topics_and_perplexity_in_a_pipeline():
    themes = [["oven", "bread", "flour", "yeast"], ["wing", "flight", "runway", "cloud"]]
    texts = [" ".join(GENERATOR.choice(themes[n % 2], n % 17)) for n in range(600)]
    pipeline = make_pipeline(CountVectorizer(), bk.RBM(4, n_iter=300, random_state=0)).fit(texts)
    model, counts = pipeline[-1], pipeline[0].transform(texts)
    assert 4 < model.perplexity(counts) < 4.7  # One bit a text, and two a word.
    assert model.score_samples(counts)[0] == pytest.approx(0, abs=1e-5)
    topics = model.top_features(4, pipeline[0].get_feature_names_out())
    assert set(topics[model.components_.std(1).argmax()]) in map(set, themes)
    np.testing.assert_array_equal(model.gibbs(counts, 3).sum(1), counts.toarray().sum(1))
    samples = model.sample(400, totals=9)
    is_pure = samples[:, [pipeline[0].vocabulary_[word] for word in themes[0]]].sum(1)
    assert (samples.sum(1) == 9).all()
    assert np.isin(is_pure, (0, 9)).mean() > 0.8
    assert pickle.loads(pickle.dumps(model)).score(counts) == pipeline.score(texts)


def test_the_texts_of_one_length_have_probabilities_that_add_up_to_one():
    weights = GENERATOR.normal(size=(3, 4))
    model = bk.RBM.from_weights(weights, weights[0], weights[:, 0], visible="counts")
    texts = np.eye(4)[list(itertools.product(range(4), repeat=5))].sum(1)
    assert special.logsumexp(model.score_samples(texts)) == pytest.approx(0, abs=1e-5)
    log_z = special.logsumexp(-model.free_energy(texts))
    assert model.log_partition(total=5).value == pytest.approx(log_z)


@pytest.mark.parametrize("labels", ["ACGT-", [0, 1], [-1, 1]], ids=["text", "bits", "spins"])
def test_mutation_effects_are_differences_of_scores(labels):
    alignment = GENERATOR.choice(list(labels), (80, 9))
    model, labels = quick(alignment, n_iter=30), sorted(labels)
    mutants = np.tile(alignment[0], (9, len(labels), 1))
    for site in range(9):
        mutants[site, :, site] = labels
    expected = model.score_samples(mutants.reshape(-1, 9)) - model.score_samples(alignment[:1])
    sequence = "".join(alignment[0]) if len(labels) > 2 else alignment[0]
    np.testing.assert_allclose(model.mutation_effects(sequence).ravel(), expected, atol=1e-4)
    np.testing.assert_array_equal(
        model.mutation_effects(alignment)[0], model.mutation_effects(sequence)
    )


@given(st.integers(1, 40), st.integers(1, 150), st.sampled_from([0.5, 0.8, 1]), st.integers(0, 9))
def test_similarity_weights_and_groups(n_rows, n_sites, identity, seed):
    generator = np.random.default_rng(seed)
    changed = generator.random((n_rows, n_sites)) < generator.random((n_rows, 1)) / 2
    alignment = changed * generator.integers(21, size=changed.shape)
    close = (alignment[:, None] == alignment).sum(2) >= identity * n_sites - 1e-9
    np.testing.assert_allclose(bk.similarity_weights(alignment, identity), 1 / close.sum(1))
    groups, expected = (
        bk.similarity_groups(alignment, identity),
        sparse.csgraph.connected_components(close)[1],
    )
    np.testing.assert_array_equal(groups[:, None] == groups, expected[:, None] == expected)


def known_exceptions(_):
    reason = "weights set how often a row is drawn, so the fit is the same only in distribution"
    return {
        f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")
    }


@parametrize_with_checks([bk.RBM(4, n_iter=2)], expected_failed_checks=known_exceptions)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
