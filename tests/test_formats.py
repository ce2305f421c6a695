"""Each format in and out, and as users really save it."""

import sys
import wave
from pathlib import Path

import h5py
import mido
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import sparse

from boltzkit import io
from boltzkit.io import formats

TABLE = pd.DataFrame({
    "id": ["007", "010", "=A1", "+3"], "$x$": [0.5, np.nan, -1e-9, 2.25], "n": [1, 2, 3, 2**53 + 1],
    "label": ["a b", "é;ü", None, 'say "hi",\nthen go'], "on": [True, False, True, True],
})  # fmt: skip
FASTA = ">one first\nACDEFGHIKL\n>two\nAC-EFGHIKW\n"


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cells(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


def saved(name, text):
    Path(name).write_bytes(text.encode())
    return name


@pytest.mark.parametrize("suffix", formats.writable(formats.TABLES))
def test_a_table_comes_back_as_it_went(suffix):
    io.write(f"table{suffix}", TABLE)
    assert cells(io.read(f"table{suffix}")) == cells(TABLE)


def test_a_formula_stays_text_in_a_workbook():
    io.write("table.xlsx", TABLE.rename(columns={"n": "=SUM(A1)"}))
    sheet = openpyxl.load_workbook("table.xlsx").active
    assert [(sheet[place].value, sheet[place].data_type) for place in ("A4", "C1")] == [
        ("=A1", "s"),
        ("=SUM(A1)", "s"),
    ]


def test_sheets_titles_and_formulas_with_no_result():
    book = openpyxl.Workbook()
    for row in (["Survey"], [], [None, "a", "b"], [None, 1.5, "x"], [], [None, 2.5, "y"]):
        book.active.append(row)
    book.create_sheet("sums").append(["=1+1", 2])
    book.save("book.xlsx")
    assert cells(io.read("book.xlsx:Sheet")) == {"a": [1.5, 2.5], "b": ["x", "y"]}
    with pytest.raises(ValueError, match="from 'Sheet', 'sums'"):
        io.read("book.xlsx")
    with pytest.raises(ValueError, match=r"formula in A1 .* no saved result"):
        io.read("book.xlsx:sums")


@pytest.mark.parametrize("suffix", formats.writable(formats.ARRAYS))
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_matrix_comes_back_as_it_went(suffix, form):
    matrix = np.array([[0, 3, 1], [3, 0, 0], [1, 0, 7]])
    io.write(f"matrix{suffix}", form(matrix))
    back = io.read(f"matrix{suffix}")
    assert sparse.issparse(back) == (
        suffix == ".mtx" or (suffix, form) == (".npz", sparse.csr_array)
    )
    np.testing.assert_array_equal(back.toarray() if sparse.issparse(back) else back, matrix)


@pytest.mark.parametrize("name", ["s.npz", "s.h5", "s.csv", "s.parquet"])
def test_sequences_keep_their_lengths(name):
    sequences = [np.arange(6.0).reshape(3, 2) / 4, np.full((1, 2), 0.3)]
    io.write(name, sequences)
    back = io.read(name, purpose="sequences")
    assert [np.asarray(part).tolist() for part in back] == [part.tolist() for part in sequences]


def test_hdf5_datasets_are_named_by_their_paths():
    with h5py.File("data.h5", "w") as file:
        file["train/x"], file["test/x"] = np.eye(2), np.ones((1, 2))
    np.testing.assert_array_equal(io.read("data.h5:/train/x"), np.eye(2))
    with pytest.raises(ValueError, match="from test/x, train/x"):
        io.read("data.h5")


@pytest.mark.parametrize(
    "text",
    [
        FASTA, FASTA.replace("\n", "\r\n"), FASTA.replace("\n", "\r"), "\ufeff" + FASTA,
        FASTA.replace("EFG", "\nEF\nG"), FASTA.replace("\n", "\n\n"), "\nMy family\n" + FASTA,
        FASTA.replace("FGHI", "fghi"), FASTA.replace("-", "."), FASTA.replace("FG", "F G"),
        FASTA.rstrip(), ";a comment\n" + FASTA, FASTA.replace("L\n", "L*\n").replace("W\n", "W*\n"),
        FASTA.replace("\n", " \n"),
    ],
)  # fmt: skip
def test_variants_of_fasta_read_as_the_clean_file(text):
    io.write("out.fa", io.read_data(saved("in.fasta", text)))
    assert Path("out.fa").read_text() == FASTA


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ACDE\nACDF\n", "no sequences"), (FASTA + ">three\nACD\n", "'three'.* 3 sites"),
        (FASTA.replace("H", "7"), "'7' at site 7"), (FASTA + ">three\n", "'three'.* 0 sites"),
    ],
)  # fmt: skip
def test_unclear_alignments_are_refused_with_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        io.read(saved("in.fasta", text))


def test_unknown_letters_are_gaps_and_insertions_are_dropped():
    dna = io.read(saved("in.fa", ">a\nACGTN\n>b\nacgt-\n"))
    assert dna.tolist() == [[*"ACGT", None], [*"ACGT-"]]
    assert io.read(saved("in.a3m", ">a\nMKwwL\n>b\nM-X\n")).tolist() == [[*"MKL"], ["M", "-", None]]


@given(st.integers(0, 2**32 - 1), st.sampled_from([4.0, 8.0, 12.5]))
def test_a_piano_roll_survives_midi(tmp_path_factory, seed, rate):
    roll = np.random.default_rng(seed).random((30, 88)) < 0.05
    roll[[0, -1], 40] = True
    io.write(path := tmp_path_factory.mktemp("midi") / "tune.mid", roll, rate=rate)
    np.testing.assert_array_equal(io.read(path, rate=rate)[0], roll)
    assert mido.MidiFile(path).length == pytest.approx(30 / rate, abs=2e-3)


def test_midi_follows_the_tempo_across_tracks_and_leaves_out_drums():
    note = mido.Message
    tracks = [
        [mido.MetaMessage("set_tempo", tempo=250_000, time=480)],
        [note("note_on", note=60), note("note_on", note=60, velocity=0, time=960)],
        [note("note_on", channel=9, note=36), note("note_on", channel=1, note=21, time=480),
         note("note_off", channel=1, note=21, time=240)],
    ]  # fmt: skip
    mido.MidiFile(tracks=list(map(mido.MidiTrack, tracks))).save("band.mid")
    found = np.argwhere(io.read("band.mid")[0]).tolist()
    assert found == sorted([[frame, 39] for frame in range(6)] + [[4, 0]])


def test_images_come_in_counting_order_upright_and_on_white(tmp_path):
    (tmp_path / "pets/cat").mkdir(parents=True)
    ramp = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
    turned = Image.Exif()
    turned[0x0112] = 3
    Image.fromarray(ramp).save("pets/cat/2.png")
    Image.fromarray(ramp[::-1, ::-1]).save("pets/cat/3.png", exif=turned)
    Image.fromarray(ramp.astype(np.uint16) * 257).save("pets/cat/4.png")
    Image.new("RGBA", (12, 8)).save("pets/cat/10.png")
    saved("pets/README.txt", "Cats"), saved("pets/.DS_Store", "")
    data = io.read_data("pets")
    np.testing.assert_array_equal(data.values, [ramp] * 3 + [np.full((4, 6), 255)])
    assert set(data.passed["folder"]) == {"cat"}
    io.write("copy", data)
    np.testing.assert_array_equal(io.read("copy"), data.values)
    with pytest.raises(ValueError, match="new or empty"):
        io.write("copy", data)


@pytest.mark.parametrize(("suffix", "error"), [(".gif", 0), (".mp4", 3)])
def test_a_video_keeps_its_frames_and_its_rate(suffix, error):
    video = (np.arange(12)[:, None, None] * 15 + np.arange(16) * 4 + np.zeros((8, 1))).astype("u1")
    io.write(f"clip{suffix}", video, rate=10)
    data = io.read_data(f"clip{suffix}")
    np.testing.assert_allclose(data.values.astype(int), video, atol=error)
    np.testing.assert_allclose(data.times, np.arange(12) / 10)
    assert io.read(f"clip{suffix}", size=8, rate=5)[0].shape == (6, 4, 8)


@pytest.mark.parametrize(("rate", "n_channels"), [(16_000, 1), (44_100, 2)])
def test_a_tone_lands_in_its_mel_band(rate, n_channels):
    tone = 16_000 * np.sin(2 * np.pi * 1000 * np.arange(rate) / rate)
    with wave.open("tone.wav", "wb") as file:
        file.setparams((n_channels, 2, rate, 0, "NONE", ""))
        file.writeframes(tone.astype("<i2").repeat(n_channels).tobytes())
    (frames,) = io.read("tone.wav")
    band = 41 * np.log(1 + 1000 / 700) / np.log(1 + 8000 / 700) - 1
    assert (frames.shape, set(frames.argmax(1))) == ((98, 40), {round(band)})
    # Parseval: the bands share out a half spectrum of the tapered frame.
    energy = 512 / 2 * (3 / 8 * 400) * (16_000 / 32_768) ** 2 / 2
    np.testing.assert_allclose(np.exp(frames[5:-5]).sum(1), energy, 0.01)


def test_text_is_counted_in_the_first_file_s_words():
    first = io.read_data(saved("a.txt", "\ufeffThe Café, the OVEN.\r\n\r\noven 42 oven\r\nthe\r\n"))
    assert first.recipe.vocabulary == ["café", "oven"]
    assert first.values.toarray().tolist() == [[1, 1], [0, 2], [0, 0]]
    assert first.passed["line"].tolist() == [1, 3, 4]
    assert io.read(saved("b.txt", "cafe\u0301 wing\n"), like=first).toarray().tolist() == [[1, 0]]
    with pytest.raises(ValueError, match=r"name it \.csv"):
        io.read(saved("c.txt", "1 2\n3 4\n"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.csv", "userId,movieId,rating,timestamp\n1,10,4.5,978\n2,20,3,979\n"),
        ("r.csv", "Stars;Film;User\n4,5;10;1\n3;20;2\n"),
        ("u.data", "1\t10\t4.5\t978\n2\t20\t3\t979\n"),
        ("r.dat", "1::10::4.5::978\n2::20::3::979\n"),
    ],
)
def test_rating_triples(name, text):
    data = io.read_data(saved(name, text), purpose="ratings")
    assert (data.values.to_numpy().tolist(), data.target.tolist()) == ([[1, 10], [2, 20]], [4.5, 3])


@pytest.mark.parametrize("suffix", sorted(formats.FORMATS))
@pytest.mark.parametrize("content", [b"", b"\x89\xff\x00junk" * 40], ids=["empty", "junk"])
def test_a_damaged_file_is_named(suffix, content, tmp_path):
    (tmp_path / f"bad{suffix}").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad{suffix}"):
        io.read(f"bad{suffix}")


@pytest.mark.parametrize(("suffix", "own"), [i for i in formats.FORMATS.items() if i[1].extra])
def test_a_missing_extra_gets_its_command(suffix, own, monkeypatch):
    monkeypatch.setitem(sys.modules, own.library, None)
    with pytest.raises(ImportError, match=rf"pip install '\.\[{own.extra}\]'"):
        io.read(saved(f"file{suffix}", ""))


def test_endless_recordings_are_refused_quickly():
    notes = [mido.Message("note_on", note=60), mido.Message("note_off", note=60, time=2**28 - 1)]
    mido.MidiFile(ticks_per_beat=1, tracks=[mido.MidiTrack(notes)]).save("long.mid")
    with pytest.raises(ValueError, match="which is the limit"):
        io.read("long.mid")
