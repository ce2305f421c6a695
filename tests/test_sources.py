import itertools
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from torch.utils.data import DataLoader, TensorDataset

import boltzkit as bk
from boltzkit.estimators import sources
from boltzkit.storage import rows as storage
from boltzkit.storage.rows import Rows
from boltzkit.storage.shards import Shards
from tests.oracle import digits

TRAIN, TEST, LABELS = digits()


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(storage, "_RUN_BYTES", 2**10)
    monkeypatch.setattr(storage, "_WINDOW_BYTES", 2**16)
    monkeypatch.setattr(storage, "_FEWEST_RUNS", 16)


def source(kind, rows, folder):
    pieces = np.array_split(rows.reshape(-1, 8, 8), 12)
    if kind == "folder":
        for number, piece in enumerate(pieces):
            np.save(folder / f"part{number}.npy", piece)
        return folder
    if kind in ("hdf5", "dataset"):
        with h5py.File(folder / "rows.h5", "w") as file:
            file.create_dataset("x", data=rows, chunks=(16, 64), compression="gzip")
        return str(folder / "rows.h5") if kind == "hdf5" else h5py.File(folder / "rows.h5")["x"]
    if kind == "map":
        np.save(folder / "rows.npy", rows)
        return np.load(folder / "rows.npy", mmap_mode="r")
    if kind == "loader":
        return DataLoader(TensorDataset(torch.tensor(rows), torch.zeros(len(rows))), 50)
    convert = {"generator": np.array, "frames": pd.DataFrame, "sparse": sparse.csr_array}[kind]
    return (convert(piece.reshape(-1, 64)) for piece in pieces)


KINDS = ["folder", "hdf5", "dataset", "map", "loader", "generator", "frames", "sparse"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_source_fits_and_scores_as_an_array(kind, tmp_path, small_windows, digits_model):
    ordered = source(kind, TRAIN[LABELS.argsort()], tmp_path)
    model = bk.RBM(12, n_iter=60, random_state=0).fit(ordered)
    assert model.score(TEST) == pytest.approx(digits_model.score(TEST), abs=0.3)
    gappy = np.where(np.arange(64) == 20, np.nan, TEST[:60])
    for number, method in enumerate([model.transform, model.score_samples, model.impute]):
        (folder := tmp_path / str(number)).mkdir()
        found, expected = np.asarray(method(source(kind, gappy, folder))), method(gappy)
        np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=1e-5)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=5), st.data())
def test_shards_index_as_their_concatenation(sizes, data):
    whole = np.arange((sum(sizes) + 1) * 6).reshape(-1, 2, 3)
    shards = Shards(np.split(whole, np.cumsum(sizes))).reshape(len(whole), -1)
    rows = np.array(data.draw(st.lists(st.integers(-len(whole), len(whole) - 1))), int)
    for index in rows, data.draw(st.slices(len(whole))), (slice(None), [4, 1]), -1:
        np.testing.assert_array_equal(shards[index], whole.reshape(-1, 6)[index])


@pytest.mark.parametrize("start", [0, 7, 130, 333])
def test_an_epoch_from_disk_has_every_row_once_and_resumes(start, small_windows):
    numbers = np.arange(20_000, dtype=np.float32)[:, None].repeat(8, 1)
    rows = Rows(Shards(np.array_split(numbers, 7))).subset(np.flatnonzero(np.arange(20_000) % 50))

    def taken(first, n):
        return np.array([m[r, 0] for m, r in itertools.islice(rows.batches(100, 5, first), n)])

    unbroken = taken(0, 400)
    np.testing.assert_array_equal(np.sort(unbroken[:196].ravel()), rows.chosen)
    np.testing.assert_array_equal(taken(start, 400 - start), unbroken[start:])
    assert np.abs(unbroken.mean(1) - 10_000).mean() < 1500


def test_memory_follows_the_window_and_not_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_WINDOW_BYTES", 2**21)
    monkeypatch.setattr(storage, "_RUN_BYTES", 2**13)
    for number in range(10):
        rows = np.random.default_rng(number).integers(256, size=(4000, 1600), dtype=np.uint8)
        np.save(tmp_path / f"{number}.npy", rows)
    model = bk.RBM(2, n_iter=1, n_gibbs_steps=1, n_chains=2).fit(rows[:100])
    tracemalloc.start()
    model.fit(tmp_path).score(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * rows.nbytes / 2


def test_bits_from_a_loader_are_kept_as_bytes_and_other_values_as_they_are():
    shards = sources.opened(iter([TRAIN, TRAIN / 3, TRAIN]))
    assert [part.dtype for part in shards._parts] == [np.uint8, np.float32]
    np.testing.assert_array_equal(shards[:], np.concatenate([TRAIN, TRAIN / 3, TRAIN]))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (iter([]), "no batches"),
        (iter(TRAIN), "rows of one shape"),
        (iter([TRAIN, TRAIN[:, :5]]), "rows of one shape"),
        (__file__, "neither a .npy"),
    ],
    ids=["empty", "rows", "widths", "file"],
)
def test_bad_sources_are_refused(data, words):
    with pytest.raises(ValueError, match=words):
        bk.RBM().fit(data)


def test_sequences_stay_on_disk_and_give_the_same_model(tmp_path):
    videos = bk.datasets.bouncing_balls(8, n_frames=12, size=5, random_state=0)
    with h5py.File(tmp_path / "0.h5", "w") as file:
        file["videos"] = videos[:3]
    np.save(tmp_path / "1.npy", videos[3:])
    ours, plain = (bk.CRBM(4, n_iter=2, random_state=0).fit(x) for x in (tmp_path, videos))
    np.testing.assert_array_equal(ours.predict_next(tmp_path), plain.predict_next(videos))
