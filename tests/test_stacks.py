"""Stacks of sequence models as users meet them."""

import functools
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import boltzkit as bk
from boltzkit.cli import thesis
from boltzkit.learning.momentum import Momentum
from tests.test_stack_laws import scrambled

MODELS = {
    "causal": bk.Stack([bk.TRBM(12, order=2), bk.CRBM(10, order=2)]),
    "mixed": bk.Stack([bk.WRBM(12, order=2, stride=Fraction(3, 2)), bk.RNNRBM(10)]),
    "windowed": bk.Stack([bk.CRBM(12, order=1), bk.WRBM(10, order=2)], fine_tune="wake-sleep"),
    "recursive": bk.RecursiveStack(shared=bk.WRBM(12, order=2, stride=2), batch_size=16),
}


def laps(n_sequences, n_frames=24, seed=0):
    """Three lights in a row go round a ring of eight, a step a frame."""
    starts = np.random.default_rng(seed).integers(8, size=(n_sequences, 1, 1))
    return ((starts + np.arange(n_frames)[:, None] - np.arange(8)) % 8 < 3).astype(np.float32)


@functools.cache
def fitted(kind):
    return (
        clone(MODELS[kind])
        .set_params(n_iter=80 if kind == "recursive" else 25, random_state=0)
        .fit(laps(100))
    )


@pytest.mark.parametrize("kind", MODELS)
def test_a_stack_learns_denoises_and_fills(kind):
    model, clean = fitted(kind), laps(10, seed=1)
    independent = 8 * (3 / 8 * np.log(3 / 8) + 5 / 8 * np.log(5 / 8))
    assert independent / 2 < model.score(clean) < 0
    assert np.mean(model.sample(20, 24).sum(2) == 3) > 0.6
    chosen = np.random.default_rng(0).random(clean.shape) < 0.1
    noisy = np.maximum(clean, chosen)
    for layer in (1, -1):
        left = np.square(model.denoise(noisy, layer) - clean).sum()
        assert left < 0.5 * np.square(noisy - clean).sum()
    chosen[:, 12] = True
    filled = model.impute(np.where(chosen, np.nan, clean))
    assert np.array_equal(filled[~chosen], clean[~chosen])
    assert np.square(filled - clean)[:, 12].mean() < 0.1


@pytest.mark.parametrize("kind", MODELS)
def test_ragged_sequences_score_the_same_alone_and_after_saving(kind, tmp_path):
    model = fitted(kind)
    ragged = [laps(1, n, seed=n)[0] for n in (0, 1, 3, 7, 7, 40)]
    scores = model.score_samples(ragged)
    assert scores == pytest.approx([model.score_samples([one])[0] for one in ragged], abs=1e-4)
    assert scores[0] == 0
    model.save(tmp_path / "model")
    for copy in (bk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.score_samples(ragged), scores)
    tops = {"mixed": [0, 1, 2, 5, 5, 27], "recursive": [0, 1, 1, 1, 1, 2]}
    lengths = [len(part) for part in model.transform(ragged)]
    assert lengths == tops.get(kind, [len(one) for one in ragged])
    again = clone(model).set_params(n_iter=2).fit(ragged)
    assert np.isfinite(again.partial_fit(ragged).score(ragged))


def test_a_recursive_stack_deepens_with_the_log_of_the_length():
    model = fitted("recursive")
    assert [len(model._model.route(n)) for n in (6, 12, 24, 6 * 2**10)] == [2, 3, 4, 12]
    assert np.isin(model.sample(1, 500), (0, 1)).all()
    with pytest.raises(ValueError, match="4 hidden layer"):
        model.transform(laps(1), layer=5)


def test_a_causal_stack_predicts_forecasts_and_streams():
    model, video = fitted("causal"), laps(1, 30, seed=3)[0]
    predictions = model.predict_next(video)
    assert np.square(predictions - video)[3:].mean() < 0.03
    assert np.square(model.forecast(video[:20], 3) - video[20:23]).mean() < 0.06
    video[10, :4] = video[15] = np.nan
    live = model.stream()
    steps = [live.step(frame) for frame in video]
    close = functools.partial(np.testing.assert_allclose, atol=1e-4)
    close([step.features for step in steps], model.transform(video))
    close([step.prediction for step in steps[:-1]], model.predict_next(video)[1:])
    close([step.log_likelihood for step in steps], model.score_frames(video))
    assert model.score_frames(video).sum() == pytest.approx(model.score_samples(video)[0])


def test_predictions_are_near_the_enumerated_means():
    model, tiny = scrambled("hidden links")
    data, shares = tiny.data.numpy(), np.exp(tiny.likelihood).reshape(-1, 4)
    exact = shares @ data[:4, -1] / shares.sum(1, keepdims=True)
    # A prediction is the mean of 16 draws, given recognition's means in place of the posterior.
    assert np.abs(model.predict_next(data)[::4, -1] - exact).max() < 0.15


@pytest.mark.parametrize(
    "name", ["transform", "predict_next", "score_frames", "residuals", "impute"]
)
def test_a_causal_stack_never_looks_ahead(name):
    method, videos = getattr(fitted("causal"), name), laps(2)
    videos[:, 8, 2:] = np.nan
    changed = videos.copy()
    changed[:, 12:] = 1 - changed[:, 12:]
    np.testing.assert_array_equal(method(videos)[:, :12], method(changed)[:, :12])


def test_a_stack_with_a_wrbm_does_not_forecast():
    with pytest.raises(ValueError, match="a WRBM looks ahead"):
        fitted("mixed").forecast(laps(1))


def test_a_learning_stream_and_known_inputs():
    generator = np.random.default_rng(0)
    switch = generator.random((60, 20, 1)) < 0.5
    frames = switch ^ (generator.random((60, 20, 4)) < 0.02)
    model = clone(MODELS["causal"]).set_params(n_iter=30, random_state=0)
    model.fit(frames, inputs=switch)
    assert np.square(model.predict_next(frames, inputs=switch) - frames).mean() < 0.06
    assert np.mean(model.sample(60, 20, inputs=switch) == switch) > 0.85
    assert (
        np.mean(
            (model.forecast(frames[:2], 20, inputs=switch[:2], future_inputs=switch[2:4]) > 0.5)
            == switch[2:4]
        )
        > 0.9
    )
    live, before = model.stream(learn=True), model.n_updates_
    for frame, known in zip(frames[:4].reshape(-1, 4), switch[:4].reshape(-1, 1), strict=True):
        live.step(frame, known)
    assert model.n_updates_ > before


@pytest.mark.parametrize("kind", ["reals", "labels", "counts"])
@pytest.mark.parametrize("layer", [bk.CRBM(8, order=1), bk.WRBM(8, order=1)], ids=["crbm", "wrbm"])
def test_every_visible_type(layer, kind):
    """Each sequence stays in one of two states, which every column tells."""
    generator = np.random.default_rng(0)
    state = np.arange(60).repeat(8)[:, None] % 2 == 1
    chances = np.where(state, [8, 8, 1, 1], [1, 1, 8, 8]) / 18
    data = {
        "reals": 100 * (3 * state + generator.normal(size=(480, 4))),
        "labels": pd.DataFrame(np.where(state ^ (generator.random((480, 4)) < 0.1), "a", "b")),
        "counts": sparse.csr_array(generator.multinomial(generator.integers(3, 8, 480), chances)),
    }[kind]
    model = bk.Stack([layer, bk.CRBM(6, order=1)], n_iter=60, random_state=0)
    model.fit(data, lengths=[8] * 60)
    mixed = generator.permutation(96)
    shuffled = data.iloc[mixed] if kind == "labels" else data[mixed]
    score = model.score(data[:96], lengths=[8] * 12)
    assert score > model.score(shuffled, lengths=[8] * 12) + 0.2
    assert model.score(model.sample(12, 8)) == pytest.approx(score, abs=1.5)
    assert np.shape(model.denoise(data[:8], layer=2)) == (8, 4)


def test_fine_tuning_raises_the_bound_and_works_from_a_random_start():
    model = clone(MODELS["causal"]).set_params(n_iter=25, random_state=0, fine_tune=None)
    greedy = model.fit(laps(100)).score(laps(10, seed=1))
    model.set_params(fine_tune="contrastive-wake-sleep", warm_start=True).fit(laps(100))
    assert model.score(laps(10, seed=1)) > greedy + 0.02
    fresh = clone(model).set_params(pretrain=False).fit(laps(100))
    assert fresh.score(laps(10, seed=1)) > -2.5


def test_an_endless_supply_feeds_every_stage():
    supply = (laps(20, seed=seed) for seed in range(10**6))
    model = clone(MODELS["causal"]).set_params(max_time=2, random_state=0).fit(supply)
    assert model.score(laps(5)) > -5.3


@pytest.mark.parametrize("stop", [5, 25, 45])
def test_an_interrupted_fit_resumes_to_the_same_weights(stop, tmp_path, interrupt_at):
    path = tmp_path / "checkpoint"
    model = bk.Stack([bk.WRBM(4, order=1)] * 2, n_iter=2, random_state=0, batch_size=16)
    model.set_params(window=8, checkpoint=path)
    whole = clone(model).set_params(checkpoint=None).fit(laps(50))
    with interrupt_at(stop):
        model.fit(laps(50))
    resumed = clone(model).fit(laps(50), resume=True)
    for name, part in whole.parameters_.items():
        assert np.array_equal(resumed.parameters_[name], part), name


def test_the_thesis_optimiser_follows_its_equations(monkeypatch):
    seen, step = [], Momentum.step

    def watched(self, rate):
        parameters = self._parameters
        before = parameters["weights"].clone()
        step(self, rate)
        seen.append((parameters.slope("weights").clone(), parameters["weights"] - before))
        if self.n_steps == 210:
            raise InterruptedError

    monkeypatch.setattr(Momentum, "step", watched)
    with pytest.raises(InterruptedError):
        bk.Stack([bk.CRBM(3, order=1)] * 2, optimiser="thesis").fit(laps(4))
    velocity = 0
    for number, (slope, change) in enumerate(seen, 1):
        velocity = 0.9 * velocity + 0.005 * slope
        speed = 1 if number <= 100 else 2 if number <= 200 else 4
        assert change.numpy() == pytest.approx((speed * velocity).numpy(), abs=1e-6)


def test_motion_gives_the_balls_in_the_videos():
    videos, motion = bk.datasets.bouncing_balls(
        3, 50, n_balls=1, random_state=0, return_motion=True
    )
    ink, centres = videos.reshape(3, 50, 20, 20), (np.arange(20) + 0.5) / 2
    found = np.stack([ink.sum(axis) @ centres for axis in (3, 2)], 2) / videos.sum(2)[..., None]
    assert found == pytest.approx(motion[:, :, 0, :2], abs=0.15)
    assert np.median(np.abs(np.diff(motion[..., :2], axis=1) - motion[:, :-1, :, 2:])) < 1e-9


def test_chapter_7_writes_its_table_and_pictures(tmp_path, monkeypatch):
    small = [bk.CRBM(4, order=1)] * 3
    monkeypatch.setitem(thesis.MODELS, "crbm", small)
    thesis.rerun(tmp_path, ["crbm"], None, thesis.Sizes(10, 1, 1, 8), n_iter=3)
    rows = [line.split("|")[1:-1] for line in (tmp_path / "table.md").read_text().splitlines()[4:]]
    assert [row[1].strip() for row in rows] == ["one layer", "three layers", "fine-tuned"]
    assert all(400 * np.log(0.5) < float(row[3].split()[0]) < 0 for row in rows)
    assert {"crbm.gif", "crbm-denoising.png"} < {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (bk.Stack([bk.TRBM()]), "two or more"),
        (bk.Stack([bk.RBM(), bk.RBM()]), "use DBN"),
        (bk.Stack([bk.RNNRBM(), bk.TRBM()]), "layer 1 is RNNRBM"),
        (bk.Stack([bk.TRBM(visible="spin"), bk.TRBM()]), "Give visible= to the stack"),
        (bk.Stack([bk.TRBM(order=0), bk.TRBM()]), "order must be"),
        (bk.Stack(pretrain=False, fine_tune=None), "nothing would be learned"),
        (bk.RecursiveStack(shared=bk.WRBM()), "stride above 1"),
        (bk.RecursiveStack([bk.WRBM(5)], bk.WRBM(6, stride=2)), "6, not 5"),
    ],
)
def test_bad_arguments_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(laps(2))
