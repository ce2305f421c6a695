import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from boltzkit import io
from boltzkit.io import columns, pieces

VALUES = [[0.5, 1, 0], [0.25, 0, 1], [1, np.nan, 0.125], [0, 1, 1]]
BODY = "0.5,1,0\n0.25,0,1\n1,,0.125\n0,1,1\n"
CLEAN = "a,b,c\n" + BODY
SEMICOLONS = CLEAN.replace(",", ";")


def read(text, tmp_path):
    (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return io.read(tmp_path / "table.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN, SEMICOLONS, SEMICOLONS.replace(".", ","), CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "), CLEAN.replace("\n", "\r\n"), CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN, CLEAN.replace("\n", "\n\n"), CLEAN.replace("\n", "\n,,\n"),
        CLEAN.replace("\n", ",\n"), CLEAN.rstrip(), "My results\n\n" + CLEAN,
        "My results,,\n,,\n" + CLEAN, "Results, March\n" + SEMICOLONS, "Date:,2020\n" + CLEAN,
        "sep=;\n" + SEMICOLONS, "# " + CLEAN, CLEAN.replace(",,", ",NA,"),
        CLEAN.replace("0.5", '"0,5"').replace("0.25", '"0,25"'),
    ],
)  # fmt: skip
def test_variants_read_as_the_clean_file(text, tmp_path):
    frame = read(text, tmp_path)
    assert list(frame.columns) == ["a", "b", "c"]
    np.testing.assert_array_equal(frame.to_numpy(float), VALUES)


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        "\ufeff" + BODY,
        "A title\n" + BODY,
        "0,1,2\n" + BODY,
        BODY.replace(",,", ",nan,").replace(",", " "),
    ],
)
def test_a_table_with_no_names_keeps_every_row(text, tmp_path):
    np.testing.assert_array_equal(read(text, tmp_path).to_numpy(float), VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"), ("a,b\n", "no rows"), ("a,a\n1,0\n", "2 columns named 'a'"),
        (CLEAN + "1,1,1,1\n", "line 6"), (CLEAN + "Total,1,1\n", "line 6 has 'Total'"),
        ("id,a\nann,0\nbob,1\nTotal,1\n", "labelled 'Total'"),
        ("a;b\n1,250;0\n", "decimals or thousands"), ("x\n0,5\n0,25\n", "decimal commas"),
        ('a,b\n"20,000.5",0\n', "no grouping"), ("a;b\n1;0\n20.000,5;0\n", "line 3"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)  # fmt: skip
def test_unclear_tables_are_refused_with_the_cause(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(text, tmp_path)


def test_codes_keep_their_zeros(tmp_path):
    assert list(read("id,a\n007,1\n010,0\n", tmp_path)["id"]) == ["007", "010"]


def test_formulas_stay_text(tmp_path):
    io.write(tmp_path / "out.csv", pd.DataFrame({"=A1": ["=SUM(A1)", "-1"], "b": [-1, 2]}))
    assert (tmp_path / "out.csv").read_text() == "'=A1,b\n'=SUM(A1),-1\n-1,2\n"


@pytest.mark.parametrize(
    "labels",
    [["None", "Mild", None], ["NA", "FR", None], ["+A", "'+A", "-"], [2**60 + 1, None, 3],
     [str(10**25 + 1), "4", "5"], [True, None, False], [0.1 + 0.2, 1e-300, None]],
)  # fmt: skip
def test_cells_are_read_as_they_were_written(labels, tmp_path):
    io.write(tmp_path / "out.csv", pd.DataFrame({"a": pd.Series(labels, dtype=object), "b": 1}))
    assert [None if pd.isna(x) else x for x in io.read(tmp_path / "out.csv")["a"]] == labels


def test_words_for_a_gap_are_gaps_where_they_cannot_be_labels(tmp_path):
    frame = read("a,b,c\n1,red,0\nNone,NA,0\n3,blue,0\n", tmp_path)[["a", "b"]]
    assert frame.isna().to_numpy().tolist() == [[False] * 2, [True] * 2, [False] * 2]


@pytest.mark.parametrize("header", ["", "colour,size\n"])
def test_a_table_of_text_keeps_every_row(header, tmp_path):
    frame = read(header + "red,big\nblue,big\nred,small\n", tmp_path)
    assert frame.to_numpy().tolist() == [["red", "big"], ["blue", "big"], ["red", "small"]]


def test_numpy_files(tmp_path):
    np.savez(tmp_path / "two.npz", x=np.eye(2), y=np.ones(2))
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.testing.assert_array_equal(io.read(f"{tmp_path}/two.npz:x"), np.eye(2))
    with pytest.raises(ValueError, match="from x, y"):
        io.read(tmp_path / "two.npz")
    with pytest.raises(ValueError, match="plain numbers"):
        io.read(tmp_path / "objects.npy")


@pytest.fixture
def small_pieces(monkeypatch):
    """A table of two columns is then read 250 rows at a time."""
    monkeypatch.setattr(pieces, "_FEWEST_ROWS", 250)
    monkeypatch.setattr(pieces, "_PIECE_CELLS", 0)


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1", "0.5", [1, 0.5]), ("0.5", "1", [0.5, 1]), ("1", "", [1, None]), ("", "1", [None, 1]),
        (str(2**60 + 1), "", [2**60 + 1, None]), ("1", str(2**63 + 1), [1, 2**63 + 1]),
        ("true", "", [True, None]), ("", "x", [None, "x"]), ("x ", "", ["x", None]),
        ("1", '"0,5"', [1, 0.5]), ("1", "true", [1, 1]), ("NA", "2.5", [None, 2.5]),
    ],
)  # fmt: skip
def test_a_column_may_change_its_type_far_down(early, late, expected, tmp_path, small_pieces):
    cells = read("a,b\n" + f"{early},0\n" * 500 + f"{late},1\n" * 250, tmp_path)["a"].tolist()
    assert [None if pd.isna(x) else x for x in cells] == [expected[0]] * 500 + [expected[1]] * 250


def test_a_run_of_codes_among_labels_keeps_its_zeros(tmp_path, small_pieces):
    cells = read("a,b\n" + "x,0\n" * 750 + "007,1\n" * 250, tmp_path)["a"].tolist()
    assert cells == ["x"] * 750 + ["007"] * 250


@pytest.mark.parametrize("n_before", [249, 250, 251, 500])
def test_a_long_row_is_refused_wherever_it_lies(n_before, tmp_path, small_pieces):
    with pytest.raises(ValueError, match="not a regular table"):
        read("a,b\n" + "1,0\n" * n_before + "1,5,0\n" + "1,0\n" * 9, tmp_path)


def test_memory_follows_the_result(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE_CELLS", 0)
    (tmp_path / "big.csv").write_text("a,b,c,d\n" + "0.5,1,,2\n0.25,3,1.5,4\n" * 100_000)
    tracemalloc.start()
    frame = io.read(tmp_path / "big.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert frame.sum().tolist() == [75_000, 400_000, 150_000, 600_000]
    assert peak < 1.6 * frame.memory_usage().sum()


@pytest.mark.parametrize(
    ("cell", "message"),
    [("12%", "plain numbers"), ("$5", "plain numbers"), ("1 234", "no grouping"), ("?", "line 4")],
)
def test_dressed_numbers_are_refused(cell, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(f"a;b\n1;0\n2;0\n{cell};1\n", tmp_path)


def test_roles_order_frames_and_keep_the_rest(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(
        "Run,when,x,u,note\nb,13/01/2024,3.5,1,z\na,02/01/2024,2.5,0,y\n"
        "b,12/01/2024,4.5,1,x\na,01/01/2024,1.5,0,w\n"
    )
    roles = {"sequence": "run", "time": "when", "inputs": ["u"], "drop": ["note"]}
    data = io.read_data(path, purpose="sequences", **roles)
    assert [part["x"].tolist() for part in data.sequences()] == [[4.5, 3.5], [1.5, 2.5]]
    assert (data.times.dt.day.tolist(), data.inputs["u"].tolist()) == ([12, 13, 1, 2], [1, 1, 0, 0])
    io.write(tmp_path / "out.csv", data)
    pd.testing.assert_frame_equal(
        io.read(tmp_path / "out.csv")[["x", "note"]], io.read(path)[["x", "note"]]
    )
    path.write_text("U;X;run\n1;0,5;c\n")
    assert io.read_data(path, data).values.to_dict("list") == {"x": [0.5]}
    path.write_text("u,y\n1,0.5\n")
    with pytest.raises(ValueError, match="lacks the column 'x'"):
        io.read_data(path, data)


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%y %H:%M", "%d.%m.%Y %H:%M",
                 "%Y/%m/%d %H:%M", "%d %b %Y %H:%M", "%B %d, %Y %I:%M %p"],
)  # fmt: skip
def test_a_log_that_runs_backwards_is_put_in_order_however_it_spells_dates(spelling, tmp_path):
    times = pd.date_range("2024-03-09 22:00", periods=4, freq="h")
    table = pd.DataFrame({"when": times.strftime(spelling), "x": [0.5, 0.25, 1.5, 2]})
    table[::-1].to_csv(tmp_path / "log.csv", index=False)
    data = io.read_data(tmp_path / "log.csv", purpose="sequences")
    assert (data.values.to_dict("list"), list(data.times)) == (
        {"x": [0.5, 0.25, 1.5, 2]},
        list(times),
    )
    assert any("two ways" in note for note in data.notes) == (
        spelling[2] in "/." and spelling[1] != "Y"
    )


def test_a_clock_is_not_modelled_and_twin_labels_are_named(tmp_path):
    (tmp_path / "t.csv").write_text("Time (s),job\n0.1,Pilot\n0.25,pilot\n0.3,nurse\n")
    data = io.read_data(tmp_path / "t.csv")
    assert list(data.values) == ["job"]
    assert "In 'job', 'Pilot', 'pilot' count as different labels" in data.notes


def test_a_column_of_trailing_minus_signs_is_not_taken_as_labels(tmp_path):
    with pytest.raises(ValueError, match=r"'0\.6-' on line 2\. Save it as plain numbers"):
        read("a,b\n0.6-,1\n2.5-,0\n0.1,1\n", tmp_path)


@pytest.mark.parametrize(("cell", "is_said"), [("{} kg", 1), ("EUR {}", 1), ("room {}", 0)])
def test_amounts_with_a_unit_are_not_taken_as_labels_in_silence(cell, is_said, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{cell.format(k)},1\n" for k in (7, 9, 7)))
    notes = io.read_data(tmp_path / "t.csv").notes
    assert sum(note.startswith("'x' is taken as labels") for note in notes) == is_said


@pytest.mark.parametrize("below", ["\nFrom the census\n", "Source: the census,\n", "```\n"])
def test_a_note_below_a_table_is_not_taken_as_a_row(below, tmp_path):
    table = "job,pay\nbaker,1.5\nnurse,2.5\n"
    with pytest.raises(ValueError, match=r"Line [45] .* a note below the table"):
        read(table + below, tmp_path)
    assert list(read(table + "pilot\n", tmp_path)["job"]) == ["baker", "nurse", "pilot"]


def test_finding_roles_makes_no_python_object_for_each_cell(tmp_path):
    (tmp_path / "log.csv").write_text(
        "time,state,x\n" + "2024-01-31 14:00:00,running,0.5\n" * 200_000
    )
    whole = io.read_data(tmp_path / "log.csv")
    tracemalloc.start()
    data = columns.assign_roles(replace(whole, values=whole.table.frame, recipe=io.Recipe()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(data.values) == ["state", "x"]
    assert peak < 40 * len(data)  # A string takes more than that.
