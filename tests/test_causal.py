"""Causal models against the thesis's equations, written out frame by frame and enumerated."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import boltzkit as bk
from boltzkit.estimators import causal
from boltzkit.evaluation import frames as frames_module
from boltzkit.fitting.sequence_tasks import CausalTask
from boltzkit.inference import enumeration
from boltzkit.inference.partition import Effort
from boltzkit.learning.negative import Restarted
from boltzkit.learning.unrolling import Unrolling
from boltzkit.models import arrays, histories
from boltzkit.models.parameters import Parameters
from boltzkit.storage.lanes import Windows
from tests.oracle import all_states, assert_frequencies

KINDS = {
    "trbm": lambda n: bk.TRBM(n, order=2),
    "trbm-hh": lambda n: bk.TRBM(n, order=3, connections=("hh",)),
    "trbm-vv": lambda n: bk.TRBM(n, order=1, connections=("vv",)),
    "crbm": lambda n: bk.CRBM(n, order=2),
    "rtrbm": lambda n: bk.RTRBM(n),
    "gru": lambda n: bk.RNNRBM(n, n_recurrent=4, dropout=0),
    "lstm": lambda n: bk.RNNRBM(n, n_recurrent=4, dropout=0, cell="lstm"),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def bits(*shape, seed=0):
    return (np.random.default_rng(seed).random(shape) < 0.5).astype(np.float32)


def random_model(kind, n_visible=3, n_hidden=2, n_inputs=0, scale=0.7):
    generator = np.random.default_rng(1)
    model = KINDS[kind](n_hidden).set_params(n_iter=1, random_state=0)
    model.fit(
        bits(8, n_visible), inputs=np.tile([[1.0], [-1.0]], (4, n_inputs)) if n_inputs else None
    )
    for name, array in model.parameters_.items():
        if name != "mean":
            array[...] = scale * generator.normal(size=array.shape)
    return model


def oracle(model, sequence, inputs=None, leaves=None):
    """Each frame's log-likelihood, hidden means and predicted mean, in float64."""
    p = leaves or {
        name: torch.tensor(a, dtype=torch.float64) for name, a in model.parameters_.items()
    }
    sequence, states = torch.tensor(sequence).double(), torch.tensor(all_states(sequence.shape[1]))
    results, hidden_means = [], []
    output = memory = torch.zeros(len(p.get("cell_state", [0])), dtype=torch.float64)
    for t, frame in enumerate(sequence):
        b, c = p["visible_bias"][0], p["hidden_bias"][0]
        known = torch.zeros(0).double() if inputs is None else torch.tensor(inputs[t]).double()
        if t < len(p["start_visible"]):
            b, c = b + p["start_visible"][-1 - t], c + p["start_hidden"][-1 - t]
        if inputs is not None:
            b, c = b + known @ p["inputs_visible"], c + known @ p["inputs_hidden"]
        for lag in range(1, len(p["start_visible"]) + 1):
            past = sequence[t - lag] if t >= lag else p["mean"][0].detach()
            b = b + (past @ p["past_visible_visible"][-lag] if "past_visible_visible" in p else 0)
            b = b + (past * p["past_visible_itself"][-lag] if "past_visible_itself" in p else 0)
            c = c + (past @ p["past_visible_hidden"][-lag] if "past_visible_hidden" in p else 0)
            if "past_hidden_hidden" in p and t >= lag:
                c = c + hidden_means[t - lag] @ p["past_hidden_hidden"][-lag]
        if "cell_state" in p:
            b, c = b + output @ p["recurrent_visible"], c + output @ p["recurrent_hidden"]
            x, r = (
                torch.cat([frame, known]) @ p["cell_input"] + p["cell_bias"][0],
                output @ p["cell_state"],
            )
            if model.cell == "gru":
                reset, keep, _ = torch.sigmoid(x + r).chunk(3)
                output = keep * output + (1 - keep) * torch.tanh(
                    x.chunk(3)[2] + reset * r.chunk(3)[2]
                )
            else:
                write, keep, read, _ = torch.sigmoid(x + r).chunk(4)
                memory = keep * memory + write * torch.tanh((x + r).chunk(4)[3])
                output = read * torch.tanh(memory)
        every = torch.cat([frame[None], states])
        weights = every @ b + torch.nn.functional.softplus(every @ p["weights"] + c).sum(1)
        hidden_means.append(torch.sigmoid(frame @ p["weights"] + c))
        results.append(
            (
                weights[0] - weights[1:].logsumexp(0),
                hidden_means[-1],
                weights[1:].softmax(0) @ states,
            )
        )
    return [torch.stack(column) for column in zip(*results, strict=True)]


@each_kind
@pytest.mark.parametrize("n_inputs", [0, 2])
def test_scores_features_and_predictions(kind, n_inputs):
    model, sequence = random_model(kind, n_inputs=n_inputs), bits(7, 3)
    inputs = np.random.default_rng(0).normal(size=(7, 2)) if n_inputs else None
    scores, features, means = (part.numpy() for part in oracle(model, sequence, inputs))
    close = np.testing.assert_allclose
    close(model.score_frames(sequence, inputs=inputs), scores, atol=1e-5)
    close(model.score(sequence, inputs=inputs), scores.mean(), atol=1e-5)
    close(model.transform(sequence, inputs=inputs), features, atol=1e-5)
    close(model.predict_next(sequence, inputs=inputs), means, atol=1e-5)
    close(
        model.residuals(sequence, inputs=inputs),
        (sequence - means) / np.sqrt(means * (1 - means)),
        1e-3,
    )


def test_estimated_scores_and_predictions_match_enumeration(monkeypatch):
    model, sequences = random_model("trbm", 8, 6), bits(20, 10, 8)
    exact, means = model.score_frames(sequences), model.predict_next(sequences)
    monkeypatch.setattr(enumeration, "CHEAP_FOR_A_ROW", 0)
    estimate = model.log_likelihood(sequences)
    assert estimate.method == "ais"
    assert abs(estimate.value - exact.mean()) < 4 * estimate.stderr < 0.04
    assert np.abs(model.score_frames(sequences) - exact).max() < 0.3
    assert np.square(model.predict_next(sequences) - means).mean() < 0.03**2


@each_kind
def test_gradient_matches_autograd(kind):
    model, sequences, lengths = random_model(kind, n_inputs=1), bits(2, 5, 3), [5, 3]
    inputs = np.random.default_rng(0).normal(size=(2, 5, 1)).astype(np.float32)
    task = CausalTask(model._model, 5, 100, torch.device("cpu"))
    for name, array in model.parameters_.items():
        task.parameters[name].copy_(torch.tensor(array))
    rule, _ = task.learner(None, 100, 0)
    batch = Windows(
        np.tile(sequences, (50, 1, 1)),
        np.tile(inputs, (50, 1, 1)),
        np.tile(lengths, 50),
        np.ones(100, bool),
    )
    rule.n_sweeps, runs = 25, []
    for key in range(50):
        rule(batch, key)
        runs.append(
            torch.cat([task.parameters.slope(name).flatten() for name in model.parameters_])
        )
    leaves = {
        k: torch.tensor(a, dtype=torch.float64, requires_grad=True)
        for k, a in model.parameters_.items()
    }
    total = sum(
        oracle(model, sequences[k, :n], inputs[k], leaves)[0].sum() for k, n in enumerate(lengths)
    )
    expected = torch.autograd.grad(total / 10, list(leaves.values()), materialize_grads=True)
    errors = torch.stack(runs).mean(0) - torch.cat([part.flatten() for part in expected])
    assert (errors.abs() < 5 * torch.stack(runs).std(0) / 50**0.5 + 1e-5).all()


@each_kind
def test_samples_and_forecasts_follow_the_scored_model(kind):
    model, sequences = random_model(kind, 2), all_states(6).reshape(-1, 3, 2)
    law = np.exp(model.score_samples(sequences))
    assert law.sum() == pytest.approx(1, abs=1e-4)
    assert_frequencies(model.sample(20_000, 3).reshape(-1, 6), law)
    given_first = law[32:48] / law[32:48].sum()
    prefix = sequences[32, :1]
    assert_frequencies(model.forecast(prefix, 2, n_samples=10_000).reshape(-1, 4), given_first)
    # The mean of 32 futures has a standard error of at most 0.09.
    assert np.abs(model.forecast(prefix, 2).ravel() - given_first @ all_states(4)).max() < 0.27


@each_kind
def test_answers_follow_parameters_that_are_edited_replaced_or_copied(kind):
    model, sequence = random_model(kind), bits(7, 3)
    model.transform(sequence)
    for own in model, pickle.loads(pickle.dumps(model)):
        own.components_ *= 2
        np.testing.assert_allclose(own.transform(sequence), oracle(own, sequence)[1], atol=1e-5)
        own.parameters_["hidden_bias"] = own.parameters_["hidden_bias"] + 1
        np.testing.assert_allclose(own.transform(sequence), oracle(own, sequence)[1], atol=1e-5)


def test_a_sampled_history_is_another_model():
    model = random_model("trbm-hh", 2, scale=2)
    filtered, sampled = (
        model.sample(20_000, 4, history=h).mean(0) for h in ("filtered", "sampled")
    )
    assert np.abs(filtered - sampled)[0].max() < 0.025 < np.abs(filtered - sampled)[1:].max()


@pytest.fixture(scope="module", params=["trbm", "crbm", "rtrbm", "gru", "lstm"])
def wide(request):
    """Too wide to enumerate, so every result comes from the sampler."""
    return random_model(request.param, 24, 20, scale=0.25)


METHODS = "transform", "predict_next", "score_frames", "residuals", "impute"


def test_no_method_looks_ahead(wide):
    sequence = bits(12, 24)
    sequence[3, :5] = np.nan
    changed = np.concatenate([sequence[:8], bits(4, 24, seed=1)])
    for method in METHODS:
        before, after = (getattr(wide, method)(frames) for frames in (sequence, changed))
        n_same = 9 if method == "predict_next" else 8
        np.testing.assert_array_equal(before[:n_same], after[:n_same])
        assert not np.array_equal(before[n_same:], after[n_same:])


def test_a_sequence_gets_the_same_alone_and_in_a_batch(wide, monkeypatch):
    """Alone, the longest is also cut into several blocks."""
    sequences = [bits(n, 24, seed=n) for n in (0, 1, 3, 40, 30)]
    together = {method: getattr(wide, method)(sequences) for method in METHODS[:3]}
    monkeypatch.setattr(frames_module, "_BLOCK_CELLS", 44 * 16)
    for method, results in together.items():
        for sequence, result in zip(sequences[:4], results, strict=False):
            np.testing.assert_allclose(getattr(wide, method)([sequence])[0], result, atol=1e-4)
    totals = [scores.sum() for scores in together["score_frames"]]
    joined = wide.score_samples(np.concatenate(sequences[:3]), lengths=[0, 1, 3])
    np.testing.assert_allclose(joined, totals[:3], atol=1e-3)


def test_a_stream_equals_the_batch(wide):
    sequence, live = bits(9, 24), wide.stream()
    sequence[2, :7] = sequence[5] = np.nan
    steps = [live.step(frame) for frame in sequence]
    close = np.testing.assert_allclose
    close([step.features for step in steps], wide.transform(sequence), atol=1e-5)
    close([step.prediction for step in steps[:-1]], wide.predict_next(sequence)[1:], atol=1e-5)
    close([step.log_likelihood for step in steps], wide.score_frames(sequence), atol=1e-4)


def test_a_stream_takes_known_inputs():
    model, sequence, inputs = random_model("gru", n_inputs=2), bits(5, 3), bits(6, 2) * 3
    live = model.stream()
    steps = [live.step(sequence[t], inputs[t], inputs[t + 1]) for t in range(5)]
    expected = model.predict_next(sequence, inputs=inputs[:5])[1:]
    np.testing.assert_allclose([step.prediction for step in steps[:-1]], expected, atol=1e-5)
    assert live.step(sequence[0], inputs[5]).prediction is None
    with pytest.raises(ValueError, match="needs inputs="):
        live.step(sequence[0])


def test_a_learning_stream_follows_a_change():
    ring = np.eye(4, dtype=np.float32)[np.arange(3000) % 4]
    live = bk.CRBM(4, order=1, random_state=0).fit(ring[:200]).stream(learn=True)
    steps = [live.step(frame) for frame in ring[::-1]]
    assert steps[10].log_likelihood < steps[-1].log_likelihood - 1


@given(
    st.sampled_from(list(KINDS)), st.integers(0, 5), st.lists(st.booleans(), min_size=3, max_size=3)
)
def test_a_gap_is_summed_over_and_filled_with_its_mean(kind, time, is_missing):
    model, sequence = random_model(kind), bits(time + 1, 3)
    options = all_states(3)[((all_states(3) == sequence[-1]) | is_missing).all(1)]
    law = np.array(
        [oracle(model, np.vstack([sequence[:-1], last]))[0][-1].exp() for last in options]
    )
    sequence[-1, is_missing] = np.nan
    assert model.score_frames(sequence)[-1] == pytest.approx(np.log(law.sum()), abs=1e-4)
    np.testing.assert_allclose(model.impute(sequence)[-1], law @ options / law.sum(), atol=1e-4)


def test_the_error_bar_takes_in_what_short_runs_miss(monkeypatch):
    model, sequences = random_model("crbm", 8, 6, scale=2), bits(20, 16, 8)
    exact = model.score(sequences)
    monkeypatch.setattr(enumeration, "CHEAP_FOR_A_ROW", 0)
    for module in (frames_module, causal):
        monkeypatch.setattr(module, "Effort", lambda: Effort(n_chains=2, n_steps=(4,)))
    estimate = model.log_likelihood(sequences)
    assert 0.1 < estimate.value - exact < 4 * estimate.stderr


@pytest.mark.parametrize(
    "model",
    [
        bk.TRBM(70, order=3),
        bk.TRBM(5, through_time=False),
        bk.CRBM(5, hidden="relu"),
        bk.RTRBM(19, dropout=0.3),
        bk.RNNRBM(5, n_recurrent=37, dropout=0.3),
        bk.RNNRBM(5, n_recurrent=21, dropout=0, cell="lstm"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("n_lanes", [1, 6, 9])
def test_gradients_by_hand_are_those_of_autograd_in_float64(model, n_lanes):
    generator = np.random.default_rng(0)
    frames, inputs = generator.normal(size=(2, 2, n_lanes, 6, 5)).astype(np.float32)
    frames[..., 2:] = frames[..., 2:] > 0
    model.set_params(n_iter=1, visible={0: "gaussian", 1: "gaussian"})
    model.fit(np.concatenate(frames), inputs=np.concatenate(inputs))
    lengths, found = 6 - np.arange(n_lanes) % 3, []
    for dtype in torch.float32, torch.float64:
        parameters = Parameters(model._model.specs(), torch.device("cpu"), dtype)
        parameters.assign(model._tensors())
        noise = np.random.default_rng(1).normal(size=len(parameters.values))
        parameters.values += 0.2 * torch.from_numpy(noise)
        rule = Unrolling(model._model, parameters, n_lanes, 6)
        with pytest.MonkeyPatch.context() as patch:
            # Both get the same noise: states that are a function of the data, and one mask.
            patch.setattr(Restarted, "__call__", lambda _, m, data, *r: [s.cos() for s in data])
            patch.setattr(
                histories, "dropout_mask", lambda like, *_: arrays.zeros(like, 1) + (like > 0.3)
            )
            for window in range(2):
                is_start = np.arange(n_lanes) >= window
                rule(Windows(frames[window], inputs[window], lengths, is_start, window), 0)
        slopes = [parameters.slope(name).flatten() for name in parameters.specs]
        found.append(torch.cat([*slopes, parameters.means]).numpy())
    np.testing.assert_allclose(*found, rtol=1e-3, atol=1e-4)
