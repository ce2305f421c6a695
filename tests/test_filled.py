"""`impute` changes the gaps of a file, and nothing else in it."""

import re
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from openpyxl.styles import Font

from boltzkit import io
from boltzkit.io.filled import write_filled

GUESSES = {"size": 2.5, "kind": "=b; <&>", "on": True}


def fill(source, output):
    data = io.read_data(source, drop=["note"])
    write_filled(output, data, data.values.astype(object).fillna(GUESSES).infer_objects())


@pytest.mark.parametrize(
    "template",
    [
        '\ufeffTitle\r\n\r\nnote;size;kind\r\n"a\r\nb";1,50;x\r\n;;\r\n'
        ' "q""" ;{};"x"\r\n007; 3,0;{}',
        "note;size;kind\ra;1,5;x\r\rb;{};{}\r",
    ],
)
@pytest.mark.parametrize("gap", ["", "NA", '""'])
def test_a_text_table_keeps_every_other_byte(template, gap, tmp_path):
    (tmp_path / "in.csv").write_bytes(template.format(gap, gap).encode())
    fill(tmp_path / "in.csv", tmp_path / "out.csv")
    expected = template.format("2,5", '"\'=b; <&>"')
    assert (tmp_path / "out.csv").read_bytes() == expected.encode()


def test_short_rows_are_filled_and_other_formats_keep_the_order(tmp_path):
    (tmp_path / "in.csv").write_text("size,note,kind\n1.5,a,x\n,b,x\n3,c\n")
    for name in ("out.csv", "out.parquet", "out.xlsx"):
        fill(tmp_path / "in.csv", tmp_path / name)
        assert io.read(tmp_path / name).to_numpy().tolist() == [
            [1.5, "a", "x"], [2.5, "b", "x"], [3, "c", "=b; <&>"],
        ]  # fmt: skip


def with_results(path, change):
    """As a spreadsheet saves it: openpyxl leaves formulas without their results."""
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    name = "xl/worksheets/sheet1.xml"
    parts[name] = change(
        re.sub(r"</f><v ?(/>|></v>)", "</f><v>7</v>", parts[name].decode())
    ).encode()
    with zipfile.ZipFile(path, "w") as new:
        for name, content in parts.items():
            new.writestr(name, content)
    return parts


def prefixed(xml):
    return re.sub(r"<(/?)(?=[a-z])", r"<\1x:", xml).replace("xmlns=", "xmlns:x=")


@pytest.mark.parametrize("change", [str, prefixed])
def test_a_workbook_keeps_its_styles_formulas_and_other_sheets(change, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    book = openpyxl.Workbook()
    rows = [["Title"], [], ["note", "size", "kind", "on"], ["a", "=3+4", "x", False],
            ["b", None, None, None], [None, 1, "x", False]]  # fmt: skip
    for row in rows:
        book.active.append(row)
    book.active["B4"].number_format, book.active["C5"].font = "0.00", Font(bold=True)
    book.create_sheet("other").append(["kept"])
    book.save("in.xlsx")
    before = with_results(Path("in.xlsx"), change)
    fill("in.xlsx:Sheet", Path("out.xlsx"))
    rows[4][1:] = GUESSES.values()
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert list(sheet.values) == [(*row, *[None] * (4 - len(row))) for row in rows]
    assert (sheet["B5"].number_format, sheet["C5"].font.b, sheet["C5"].data_type) == (
        "0.00",
        True,
        "s",
    )
    assert pd.read_excel("out.xlsx", header=2)["size"].tolist() == [7, 2.5, 1]
    with zipfile.ZipFile("out.xlsx") as after:
        changed = {name for name, content in before.items() if after.read(name) != content}
    assert changed <= {"xl/worksheets/sheet1.xml", "xl/workbook.xml"}
