"""What holds for every sequence model: learning, forms of input, files and bad input."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import boltzkit as bk
from boltzkit.datasets import add_ball_noise, bouncing_balls, endless_balls
from boltzkit.storage.lanes import Lanes
from boltzkit.storage.rows import Rows
from boltzkit.storage.sequences import Sequences

MODELS = [
    bk.TRBM(8, order=2), bk.CRBM(8, order=2), bk.RTRBM(8), bk.RNNRBM(8, cell="lstm"),
    bk.WRBM(8, order=2, stride=Fraction(3, 2)),
]  # fmt: skip
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def rings(*lengths):
    """One of 5 lights is on, and it moves one place each frame."""
    return [np.eye(5, dtype=np.float32)[(np.arange(n) + k) % 5] for k, n in enumerate(lengths)]


def quick(model, **options):
    return clone(model).set_params(**{"n_iter": 2, "random_state": 0} | options)


@each_model
def test_defaults_learn_denoise_and_impute(model):
    fitted, test = quick(model, n_iter="auto").fit(rings(*[30] * 40)), np.stack(rings(*[30] * 5))
    # Independent lights have -2.5, and a model that ignores time cannot beat -1.6.
    assert fitted.score(test) > -0.8
    assert fitted.history_[-1]["log_likelihood"] > -0.8
    many = np.stack(rings(*[30] * 50))  # A filter that loses its track spoils a whole sequence.
    noisy = np.maximum(many, np.random.default_rng(0).random(many.shape) < 0.1)
    assert np.square(fitted.denoise(noisy) - many).sum() < 0.3 * np.square(noisy - many).sum()
    assert np.abs(fitted.denoise(test) - test).max() < 0.1
    gappy = test.copy()
    gappy[:, 10] = gappy[:, 20, :2] = np.nan
    assert np.abs(fitted.impute(gappy) - test).max() < 0.5


@each_model
def test_partial_fit_learns(model):
    learner = quick(model)
    for _ in range(150):
        learner.partial_fit(rings(*[32] * 16))
    assert learner.score(rings(30, 30)) > -1.4


@each_model
def test_ragged_sequences_with_gaps_and_flat_stretches(model):
    sequences = rings(0, 1, 3, 400)
    sequences[3][50:100], sequences[3][200, 1] = 0, np.nan
    fitted = quick(model).fit(sequences)
    totals = fitted.score_samples(sequences)
    assert totals[0] == 0
    np.testing.assert_allclose(totals, [fitted.score_samples([s])[0] for s in sequences], atol=1e-3)
    assert fitted.score(sequences) == pytest.approx(totals.sum() / 404)
    stride = getattr(model, "stride", 1)
    assert [len(part) for part in fitted.transform(sequences)] == [
        -(-n // stride) for n in (0, 1, 3, 400)
    ]
    assert [part.shape for part in fitted.denoise(sequences)] == [s.shape for s in sequences]


@each_model
def test_every_form_gives_the_same_model_and_comes_back_alike(model):
    stacked = np.stack(rings(*[12] * 4))[..., :4]
    expected = quick(model).fit(stacked).denoise(stacked).reshape(-1, 4)
    table = pd.DataFrame(stacked.reshape(-1, 4), columns=list("abcd"))
    for data, options in [
        (list(stacked), {}), (stacked.reshape(4, 12, 2, 2), {}),
        (stacked.reshape(-1, 4), {"lengths": [12] * 4}),
        (table, {"lengths": [12] * 4}), ([table[k : k + 12] for k in range(0, 48, 12)], {}),
    ]:  # fmt: skip
        result = quick(model).fit(data, **options).denoise(data, **options)
        assert (type(result), np.shape(result)) == (type(data), np.shape(data))
        np.testing.assert_array_equal(np.reshape(np.asarray(result), (-1, 4)), expected)


@each_model
def test_saving_threads_and_resuming_change_nothing(model, tmp_path, interrupt_at):
    data, options = rings(*range(20, 60)), {"n_iter": 8, "augment": bk.augment.Transpose(1)}
    unbroken = quick(model, n_jobs=1, **options).fit(data)
    resumed = quick(model, n_jobs=2, checkpoint=tmp_path / "model", **options)
    with interrupt_at(unbroken.n_updates_ // 2):
        resumed.fit(data)
    resumed.fit(data, resume=True).save(tmp_path / "model")
    loaded = bk.load(tmp_path / "model")
    np.testing.assert_equal(loaded.parameters_, unbroken.parameters_)
    assert loaded.score(data[:2]) == unbroken.score(data[:2])
    assert loaded.get_params() == unbroken.get_params() | {"augment": None, "n_jobs": None}


@pytest.mark.parametrize("name", ["trbm", "rnnrbm", "wrbm"])
def test_format_1_still_opens(name):
    folder = Path(__file__).parent / "fixtures"
    expected = pd.read_json(folder / "sequences-format-1.json", typ="series")[name]
    assert bk.load(folder / f"{name}-format-1.safetensors").score(rings(2)) == pytest.approx(
        expected, abs=1e-5
    )


def test_known_inputs_are_used_whatever_their_units():
    switch = np.random.default_rng(0).random(2000) < 0.5
    frames = np.column_stack([switch, ~switch])
    model = bk.CRBM(2, order=1, random_state=0).fit(frames, inputs=5000 + 0.01 * switch)
    assert model.score(frames, inputs=5000 + 0.01 * switch) > -0.1
    future = model.forecast(frames[:5], 2, inputs=np.full(5, 5000), future_inputs=[5000.01, 5000])
    np.testing.assert_allclose(future, [[1, 0], [0, 1]], atol=0.1)


def test_mistakes_are_named():
    model = quick(MODELS[0]).fit([np.zeros((6, 3, 4))])
    for call, message in [
        (lambda: model.transform(np.zeros((6, 3, 4))), r"Pass it as \[X\]"),
        (lambda: model.transform([np.zeros((6, 4, 3))]), "learned"),
        (lambda: model.fit([np.zeros((2, 3)), np.zeros((2, 4))]), r"X\[1\] has frames"),
        (lambda: model.fit(np.zeros((5, 3)), lengths=[2, 2]), "add up to 4"),
        (lambda: model.fit(np.zeros((5, 3)), inputs=np.zeros((4, 1))), "a row for each frame"),
        (lambda: bk.TRBM(connections=("hv",)).fit(rings(5)), "'hv'"),
        (lambda: model.fit(np.zeros((5, 3)), [2, 3]), "Pass it by name"),
        (lambda: model.fit([np.zeros(6), np.zeros(6)]), "frames or series"),
        (lambda: model.fit([np.zeros((2, 3)), np.full((2, 3), np.inf)]), r"X\[1\]\[0, 0\] is inf"),
        (lambda: bk.WRBM(order=1, stride=3).fit(rings(5)), "stride"),
        (lambda: bk.TRBM(order=10**9).fit(rings(5)), "GiB"),
        (lambda: bk.CRBM(augment=lambda x, _: 2 * x).fit(rings(5)), r"augment\(X\)\[0, \d+\] is 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@given(st.lists(st.integers(1, 90), min_size=1, max_size=6), st.integers(1, 9), st.integers(1, 4))
def test_lanes_reach_every_frame_and_never_cross_a_boundary(lengths, window, n_lanes):
    lengths = np.array(lengths)
    places = np.column_stack(
        [np.repeat(np.arange(len(lengths)), lengths), np.arange(lengths.sum())]
    )
    data = Sequences(
        Rows(places), np.zeros((len(places), 0), np.float32), np.cumsum(lengths) - lengths, lengths
    )
    lanes, seen, last = Lanes(data, window, 4 * window), set(), {}
    for _, batch in zip(range(20 * len(lanes)), lanes.batches(n_lanes, 0, 0), strict=False):
        for lane, (frames, length) in enumerate(zip(batch.frames, batch.lengths, strict=True)):
            run_ = (
                frames[:length]
                if batch.is_start[lane]
                else np.vstack([last[lane], frames[:length]])
            )
            assert (np.diff(run_, axis=0) == [0, 1]).all()
            last[lane] = run_[-1]
            seen.update(run_[:, 1])
    assert len(seen) == len(places)


def test_transposition_keeps_every_note_and_interval():
    roll, generator = np.zeros((2, 88)), np.random.default_rng(0)
    roll[0, 2] = roll[1, 40] = 1
    notes = {tuple(bk.augment.Transpose()(roll, generator).argmax(1)) for _ in range(200)}
    assert notes == {(2 + shift, 40 + shift) for shift in range(-2, 7)}


@pytest.mark.parametrize(("kind", "copy_error"), [((2, 20, 2.0), 5.46), ((3, 30, 1.2), 11.8)])
def test_balls_move_as_published(kind, copy_error):
    videos = bouncing_balls(200, 100, *kind, random_state=0)
    assert np.square(np.diff(videos, axis=1)).sum(-1).mean() == pytest.approx(copy_error, rel=0.02)


def test_the_noise_is_steady_and_of_the_right_size():
    videos = bouncing_balls(300, 20, random_state=0)
    errors = np.square(add_ball_noise(videos, random_state=0) - videos).sum(-1).mean(0)
    np.testing.assert_allclose(errors, 56, rtol=0.08)


def test_fresh_videos_can_feed_a_fit():
    model = bk.CRBM(16, order=2, random_state=0).fit(
        endless_balls(50, n_frames=20, size=5, random_state=0),
    )
    test = bouncing_balls(10, 20, size=5, random_state=1)
    assert (
        np.square(model.predict_next(test) - test)[:, 2:].mean()
        < np.square(np.diff(test, axis=1)).mean()
    )


def test_cuts_in_long_sequences_are_not_learned_as_beginnings():
    sequences = np.zeros((30, 400, 2))
    sequences[:, 0, 0] = 1
    model = bk.CRBM(2, order=1, n_iter=15, weight_decay=0, random_state=0).fit(sequences)
    assert model.predict_next(sequences[:1])[0, 0, 0] > 0.8


@given(st.lists(st.integers(1, 200), min_size=1, max_size=6), st.integers(1, 9), st.integers(0, 12))
def test_one_pass_learns_from_every_frame(lengths, window, n_context):
    lengths = np.array(lengths)
    places = np.arange(lengths.sum())[:, None]
    data = Sequences(Rows(places), places[:, :0], np.cumsum(lengths) - lengths, lengths)
    lanes, seen = Lanes(data, window, 4 * window, n_context, stagger=False), set()
    n_lanes, n_batches = lanes.one_pass(3, 0)
    for _, batch in zip(range(n_batches), lanes.batches(n_lanes, 0, 0), strict=False):
        for frames, length, skipped in zip(
            batch.frames, batch.lengths, batch.n_context, strict=True
        ):
            seen.update(frames[max(skipped, 0) : length, 0])
    assert len(seen) == len(places)


def test_a_short_first_chunk_does_not_shorten_the_window():
    model = quick(MODELS[-1]).partial_fit(rings(1))
    assert model._online.task.lanes(None).window == 12


def test_a_file_holds_the_model_that_was_fitted(tmp_path):
    model = quick(bk.TRBM(2, connections=frozenset(["vv", "hh"]))).fit(rings(9))
    model.set_params(order=1).save(tmp_path / "model")
    assert bk.load(tmp_path / "model").score(rings(9)) == model.score(rings(9))


def test_frames_keep_their_names_beside_empty_sequences_and_arrays_stay_arrays():
    table = pd.DataFrame(rings(9)[0], columns=list("abcde"))
    model, turned = quick(MODELS[1]).fit([table, []]), table[list("edcba")]
    np.testing.assert_array_equal(
        model.score_samples([turned, []]), [model.score_samples(table)[0], 0]
    )
    pd.testing.assert_frame_equal(
        model.forecast(turned, 2), model.forecast(table, 2)[list("edcba")]
    )
    np.testing.assert_array_equal(model.impute(np.stack(rings(9))), np.stack(rings(9)))
    assert model.stream().step(dict(turned.iloc[0])).log_likelihood == pytest.approx(
        model.score(table[:1])
    )
    assert list(model.set_output(transform="pandas").transform(table))[:1] == ["crbm0"]


def test_blank_frames_do_not_raise_the_score():
    model, (sequence,) = quick(MODELS[1]).fit(rings(9)), rings(9)
    assert model.score(np.vstack([sequence, sequence * np.nan])) == pytest.approx(
        model.score(sequence)
    )


def test_inputs_keep_their_precision_and_their_masks():
    inputs = pd.DataFrame({"time": 1_700_000_000 + np.arange(9), "level": np.ones(9)})
    assert quick(MODELS[1]).fit(rings(9), inputs=inputs)._coding.input_scales[0] == pytest.approx(
        np.arange(9).std()
    )
    with pytest.raises(ValueError, match="must be known"):
        quick(MODELS[1]).fit(rings(9), inputs=np.ma.masked_equal(np.arange(9), 3))
