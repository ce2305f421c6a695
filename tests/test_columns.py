"""The names, labels and types of columns: they are matched, and come back as they went in."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import boltzkit as bk
from tests.test_kinds import REALS, people, quick

GROUPS = np.arange(60) % 3
LARGE = 2**60 + 1
DAYS = [datetime.date(2020, 1, day) for day in (1, 2, 3)]


def with_reals(column):
    return pd.DataFrame({"c": column, "x": REALS[:, 0] + 3 * GROUPS})


def reloaded(model, tmp_path):
    model.save(tmp_path / "model")
    return bk.load(tmp_path / "model")


@pytest.mark.parametrize("names", [[2020, 2021, 2019], ["a", 1, 2.5], [2, 0, 1], [0, 1, 2]])
def test_names_of_any_type_are_matched_and_kept(names, tmp_path):
    rows = pd.DataFrame(REALS * [1, 10, 100], columns=names).mask(np.eye(60, 3, dtype=bool))
    model = reloaded(quick(rows), tmp_path)
    for order in (names[::-1], sorted(names, key=str)):
        np.testing.assert_array_equal(model.score_samples(rows[order]), model.score_samples(rows))
        pd.testing.assert_frame_equal(model.impute(rows[order]), model.impute(rows)[order])
    assert list(model.sample(2).columns) == names
    assert not hasattr(model, "feature_names_in_")
    with pytest.raises(ValueError, match="lacks"):
        model.score(rows.rename(columns={names[0]: 7}))


@pytest.mark.parametrize(
    ("learned", "later"),
    [
        ([1, 2, 30], ["1", "2", "30"]), (["007", "010", "120"], [7, 10, 120]),
        ([0.1, 0.5, 0.7], np.float32([0.1, 0.5, 0.7])), (list("AC-"), list("ac-")),
        (["True", "False", "?"], np.array([True, False, "?"], object)),
    ],
)  # fmt: skip
def test_a_label_is_known_in_another_type_or_spelling(learned, later):
    rows, others = (with_reals(np.asarray(labels)[GROUPS]) for labels in (learned, later))
    model = quick(rows, visible={"c": "categorical"}, n_iter=100)
    np.testing.assert_array_equal(model.score_samples(others), model.score_samples(rows))
    assert set(model.impute(others.mask(np.eye(60, 2, dtype=bool)))["c"]) == set(others["c"])


def test_codes_in_place_of_names_are_refused():
    with pytest.raises(ValueError, match=r"'job' has labels such as \d, .* such as 'baker'"):
        quick(people(60)).score(people(60).assign(job=GROUPS))


@pytest.mark.parametrize(
    "column",
    [
        pd.cut(GROUPS / 7, 3), pd.Categorical.from_codes(GROUPS, ["S", "M", "L"], ordered=True),
        pd.to_datetime(DAYS)[GROUPS], np.array(DAYS)[GROUPS], pd.Categorical(GROUPS),
        pd.to_datetime(DAYS, utc=True)[GROUPS], pd.to_datetime(DAYS).to_period("D")[GROUPS],
        pd.array(GROUPS > 0), pd.array(LARGE + GROUPS), pd.array(GROUPS, "UInt8"),
    ],
    ids=lambda column: str(column.dtype),
)  # fmt: skip
def test_labels_come_back_in_their_own_type(column, tmp_path):
    rows = with_reals(column)
    kind = "auto" if rows["c"].dtype.kind == "b" else "categorical"
    model = reloaded(quick(rows, visible={"c": kind}), tmp_path)
    filled = model.impute(rows.assign(c=rows["c"].where(rows.index > 5)))
    pd.testing.assert_frame_equal(filled[6:], rows[6:])
    for result in (filled, model.sample(200)):
        assert result["c"].dtype == rows["c"].dtype
        assert set(result["c"]) == set(rows["c"])


def test_polars_types_come_back():
    rows = pl.DataFrame({
        "size": pl.Series(np.array(["S", "M", "L"])[GROUPS], dtype=pl.Enum(["S", "M", "L", "XL"])),
        "job": pl.Series(np.array(["a", "b", "c"])[GROUPS], dtype=pl.Categorical),
        "on": GROUPS > 0, "code": LARGE + GROUPS, "day": [DAYS[k] for k in GROUPS],
        "x": REALS[:, 0].astype(np.float32),
    })  # fmt: skip
    gappy = pl.DataFrame([column.clone().scatter(k, None) for k, column in enumerate(rows)])
    model = quick(gappy, visible={"code": "categorical", "day": "categorical"})
    filled, samples = model.impute(gappy), model.sample(50)
    assert filled[6:].equals(rows[6:])
    assert filled.schema == rows.schema
    assert samples.drop("x").schema == rows.drop("x").schema
    assert set(samples["code"]) == set(rows["code"])


def test_large_measurements_are_not_rounded_by_impute():
    values = LARGE + (REALS * 1e6).astype(np.int64)
    gaps = np.eye(60, 3, dtype=bool)
    for X in (np.ma.array(values, mask=gaps), pd.DataFrame(values, dtype="Int64").mask(gaps)):
        filled = np.asarray(quick(X).impute(X), np.int64)
        np.testing.assert_array_equal(filled[~gaps], values[~gaps])
        assert np.abs(filled - LARGE).max() < 1e7


@pytest.mark.parametrize("weight", [0, 1e-30])
def test_rows_without_weight_do_not_set_the_scale(weight):
    model = bk.RBM(4, n_iter=20, random_state=0, validation_fraction=0)
    clean = model.fit(REALS).score(REALS)
    model.fit(np.r_[REALS, [[1e9] * 3]], sample_weight=[1] * 60 + [weight])
    assert model.score(REALS) == pytest.approx(clean, abs=0.1)


def test_integer_categories_survive_joining():
    parts = [with_reals(pd.Categorical(GROUPS + shift)) for shift in (0, 5)]
    whole = bk.CRBM(2, n_iter=1).fit(parts)
    chunked = bk.RBM(2).partial_fit(parts[0]).partial_fit(parts[1])
    assert whole.categories_ == chunked.categories_ == {"c": [0, 1, 2, 5, 6, 7]}


def test_a_column_of_words_is_no_alignment_but_one_of_sequences_is():
    with pytest.raises(ValueError, match="to_frame"):
        quick(pd.Series(["cat", "dog"] * 20))
    assert quick(pd.Series(["ACGTACGT", "ACGTACGA"])).n_features_in_ == 8
    sequences = ["ACGTA", "ACGTC", "TTTTT"]
    for form in (pd.Series(sequences), pd.DataFrame(sequences), pl.DataFrame({"s": sequences})):
        assert list(bk.similarity_weights(form)) == [0.5, 0.5, 1]


def test_only_true_identifiers_are_refused():
    quick(pd.DataFrame({"age": [20, 35, 41], "job": ["baker", "clerk", "pilot"]}))
    quick(with_reals(np.sort(REALS[:, 1] * 1e6).astype(int)))
    assert quick(with_reals(np.arange(60)), visible="gaussian").visible_ == "gaussian"
    for column in (np.arange(60) * 10, np.delete(np.arange(63), [3, 9, 20]), [None, *range(59)]):
        with pytest.raises(ValueError, match="'c' numbers or names"):
            quick(with_reals(column))
    with pytest.raises(ValueError, match="'user_id' numbers or names"):
        quick(pd.DataFrame({"user_id": [9, 4, 70], "x": REALS[:3, 0]}))


def test_grey_levels_can_be_named_and_may_later_be_brighter():
    pixels = np.random.default_rng(0).integers(16, size=(60, 5), dtype=np.uint8)
    model = quick(pixels)
    assert quick(pixels.astype(float), visible=model.visible_).score(pixels) == model.score(pixels)
    with pytest.warns(UserWarning, match="count as 15"):
        brighter = model.transform(pixels + 1)
    np.testing.assert_array_equal(brighter, model.transform((pixels + 1).clip(max=15)))


def test_a_third_value_is_missing_unless_its_own_column_was_named():
    rows = people(60).assign(on=GROUPS % 2)
    model = quick(rows, visible={"on": "bernoulli"})
    with pytest.warns(UserWarning, match="counts as missing"):
        assert model.score(rows.assign(flies=3)) == model.score(rows.assign(flies=None))
    with pytest.raises(ValueError, match="'on'] is 3"):
        model.score(rows.assign(on=3))


def test_a_model_of_spins_takes_its_own_imputations():
    spins = np.sign(REALS)
    model = quick(spins, n_iter=50)
    filled = model.impute(np.where(np.eye(60, 3), np.nan, spins))
    fields = filled @ model.components_.T + model.intercept_hidden_
    np.testing.assert_allclose(model.transform(filled), 1 / (1 + np.exp(-fields)), atol=1e-5)
    assert np.isfinite(model.score(filled))
    with pytest.raises(ValueError, match="is 0"):
        model.score(spins > 0)


@pytest.mark.parametrize(
    "X", [np.c_[GROUPS > 0, np.full(60, np.nan)], with_reals(None)[["x", "c"]]]
)
def test_a_column_with_no_values_is_refused(X):
    with pytest.raises(ValueError, match=r"column (1|'c') is missing"):
        quick(X)


@pytest.mark.parametrize("model", [bk.RBM(4), bk.CRBM(4, order=1)])
@pytest.mark.parametrize("first", [[0, 1, 1], [0.0] * 3, [None] * 3])
def test_partial_fit_changes_its_mind_about_a_first_chunk(model, first):
    rows = people(60)[["job", "pay"]]
    model = clone(model).partial_fit(pd.DataFrame({"job": [None] * 3, "pay": first}))
    for start in range(0, 60, 3):
        model.partial_fit(rows[start : start + 3])
    assert model.visible_ == {"job": "categorical", "pay": "gaussian"}
    assert model.categories_ == {"job": ["baker", "clerk", "pilot"]}


@pytest.mark.parametrize("name", ["job", "flies"])
def test_partial_fit_on_sorted_rows_adapts_early_and_refuses_late(name):
    def learn(n_rows):
        rows, model = people(n_rows).sort_values(name)[[name, "pay"]], bk.RBM(4, random_state=0)
        for start in range(0, n_rows, 100):
            model.partial_fit(rows[start : start + 100])
        return model

    assert learn(900).sample(200)[name].nunique() == people(60)[name].nunique()
    with pytest.raises(ValueError, match=rf"'{name}' has had .* shuffled"):
        learn(4000)


def test_partial_fit_takes_a_rare_late_label_as_missing():
    model = bk.RBM(4).partial_fit(people(1000)).partial_fit(people(3).assign(job="poet"))
    assert model.categories_["job"] == ["baker", "clerk", "pilot"]
