import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import boltzkit as bk
from boltzkit.estimators.saving import summary
from boltzkit.storage import model_file
from tests.oracle import all_states, digits

FIXTURES = Path(__file__).parent / "fixtures"
TRAIN, TEST, _ = digits()


def test_a_saved_model_comes_back_whole(tmp_path):
    frame = pd.DataFrame(TRAIN).add_prefix("é")
    model = bk.RBM(30, n_iter=5, random_state=np.random.default_rng(0)).fit(frame)
    model.save(tmp_path / "model")
    loaded = bk.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.components_, model.components_)
    assert loaded.score(frame) == model.score(frame)
    assert loaded.history_ == model.history_
    assert list(loaded.feature_names_in_) == list(frame.columns)
    assert loaded.get_params() == model.get_params() | {"random_state": None}


def test_format_1_still_opens():
    model = bk.load(FIXTURES / "rbm-format-1.safetensors")
    expected = json.loads((FIXTURES / "rbm-format-1.json").read_text())
    np.testing.assert_allclose(model.components_, expected["components"], 1e-6)
    np.testing.assert_allclose(model.score_samples(all_states(4)), expected["log_p"], atol=1e-5)
    assert list(model.sample(1).columns) == ["a", "b", "c", "d"]
    assert model.history_


@pytest.mark.parametrize("name", ["dbn", "dbm", "stack", "recursive"])
def test_deep_models_of_format_1_still_open(name):
    expected = json.loads((FIXTURES / "deep-format-1.json").read_text())[name]
    model = bk.load(FIXTURES / f"{name}-format-1.safetensors")
    np.testing.assert_allclose(model.transform(all_states(3)), expected["features"], atol=1e-5)
    assert model.score(all_states(3)) == pytest.approx(expected["score"], abs=0.2)


def test_the_device_stays_out_of_the_file(tmp_path, digits_model):
    model = bk.RBM.from_weights(np.ones((2, 3)), np.ones(3), np.ones(2), device="cuda:3")
    model.save(tmp_path / "model")
    assert bk.load(tmp_path / "model").device == "auto"


def _same_model(one, other):
    arrays = one._arrays(), other._arrays()
    is_alike = summary(one) == summary(other) and arrays[0].keys() == arrays[1].keys()
    return is_alike and all(np.array_equal(a, arrays[1][name]) for name, a in arrays[0].items())


def _damaged(whole, attempt, generator):
    """Cut, with a bit flipped, or with a stretch zeroed, scrambled, dropped or doubled."""
    place = int(generator.integers(len(whole) if attempt % 5 else 12))
    end = place + int(generator.integers(1, 64))
    head, stretch, tail = whole[:place], whole[place:end], whole[end:]
    return [
        head,
        head + bytes([stretch[0] ^ 1 << attempt % 8]) + stretch[1:] + tail,
        head + bytes(len(stretch)) + tail,
        head + generator.bytes(len(stretch)) + tail,
        head + tail,
        head + 2 * stretch + tail,
    ][attempt % 6]


def test_a_thousand_damaged_files_are_refused_or_load_unchanged(tmp_path):
    path, generator, n_refused = tmp_path / "model", np.random.default_rng(0), 0
    sources = [(p.read_bytes(), bk.load(p)) for p in sorted(FIXTURES.glob("*.safetensors"))]
    for attempt in range(1000):
        whole, model = sources[generator.integers(len(sources))]
        path.write_bytes(_damaged(whole, attempt, generator))
        try:
            assert _same_model(bk.load(path), model)
        except model_file.ModelFileError:
            n_refused += 1
    assert n_refused > 950


def test_foreign_newer_and_inconsistent_files_are_refused(tmp_path, digits_model, monkeypatch):
    path = tmp_path / "model"
    safetensors.numpy.save_file({"x": np.ones(3)}, path)
    with pytest.raises(ValueError, match="not a boltzkit model"):
        bk.load(path)
    digits_model.save(path)
    description, arrays = model_file.read(path)
    description["coding"]["shape"] = [10**12]
    model_file.write(path, description, arrays)
    with pytest.raises(ValueError, match="shape"):
        bk.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 99)
        digits_model.save(path)
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        bk.load(path)


def test_a_full_disk_leaves_the_old_file(tmp_path, digits_model, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    (tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        digits_model.save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("share", [0.05, 0.2, 0.6, 0.95])
def test_ctrl_c_then_resume_gives_the_unbroken_fit(share, tmp_path, interrupt_at):
    unbroken = bk.RBM(6, random_state=0).fit(TRAIN[:60])
    model = bk.RBM(6, random_state=0, checkpoint=tmp_path / "checkpoint")
    with interrupt_at(int(share * unbroken.n_updates_)):
        model.fit(TRAIN[:60])
    assert bk.load(model.checkpoint).score(TEST) == model.score(TEST)
    assert model.n_updates_ < unbroken.n_updates_
    for _ in range(2):
        model.fit(TRAIN[:60], resume=True)
        np.testing.assert_array_equal(model.components_, unbroken.components_)
        assert (model.n_updates_, len(model.history_)) == (
            unbroken.n_updates_,
            len(unbroken.history_),
        )


def test_resume_refuses_other_data_and_other_options(tmp_path):
    model = bk.RBM(4, n_iter=2, checkpoint=tmp_path / "checkpoint").fit(TRAIN)
    with pytest.raises(ValueError, match="other data"):
        model.fit(TRAIN[::-1], resume=True)
    with pytest.raises(ValueError, match="n_iter=3: that fit had n_iter=2"):
        model.set_params(n_iter=3).fit(TRAIN, resume=True)


@pytest.mark.parametrize("name", ["dense", "sparse", "mixture"])
def test_general_models_of_format_1_still_open(name):
    expected = json.loads((FIXTURES / "general-format-1.json").read_text())[name]
    model = bk.load(FIXTURES / f"{name}-format-1.safetensors")
    np.testing.assert_allclose(model.score_samples(all_states(3)), expected, atol=1e-5)
