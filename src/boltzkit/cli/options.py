"""The options that several commands share, and the values that their text stands for."""

import csv
import json
import re
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

_SOURCES = "Files or a folder. Pick an array or a sheet as file.npz:KEY or file.xlsx:SHEET."
_OUTPUT = Option("--output", "-o", help="The extension gives the format. It can be repeated.")

Sources = Annotated[list[str], Argument(metavar="DATA", help=_SOURCES)]
OptionalSources = Annotated[list[str] | None, Argument(metavar="DATA", help=_SOURCES)]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file that `fit` wrote.")]
Outputs = Annotated[list[Path], _OUTPUT]
OptionalOutputs = Annotated[list[Path] | None, _OUTPUT]
NewModel = Annotated[Path, Option("--output", "-o", help="The model file, a .safetensors.")]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Jobs = Annotated[int | None, Option(help="Threads.", show_default="every core")]
Device = Annotated[str, Option(help="cpu, cuda or cuda:1. auto takes a GPU if there is one.")]
Seed = Annotated[int | None, Option(show_default="the model's")]
Layer = Annotated[
    int | None, Option(help="A deep model's hidden layer, from 1, or -1 for the top.")
]
Rows = Annotated[
    str | None, Option(help="Some rows or frames, as in Python: :400 is the first 400.")
]
Target = Annotated[
    str | None,
    Option(help="A column to predict; `folder` for images; or a file with a value for each row."),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Any argument by its Python name, as JSON or text."),
]
FalseAlarms = Annotated[
    float | None, Option("--alarm", help="The share of normal cases that may raise an alarm.")
]
Smooth = Annotated[
    int | None, Option(min=1, help="Average the surprise over this many rows or frames.")
]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def names(texts: list[str] | None) -> list[str] | None:
    """Joined by commas, or in repeated options. A name that holds a comma is in double quotes."""
    return texts and [name for row in csv.reader(texts, skipinitialspace=True) for name in row]


def span(text: str | None) -> slice | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(-?\d+)?:(-?\d+)?", text)):
        raise ValueError(f"Rows must be given as START:STOP, such as :400 or 400:, not {text!r}.")
    return slice(*(bound and int(bound) for bound in match.groups()))


def fraction(text: str) -> Fraction:
    if not re.fullmatch(r"\d{1,4}(/[1-9]\d{0,3}|\.\d{1,4})?", text):
        raise ValueError(f"A stride must be a number such as 2 or 3/2, not {text!r}.")
    return Fraction(text)


def sizes(text: str) -> int | tuple[int, ...]:
    if not re.fullmatch(r"\d{1,15}(,\d{1,15})*", text):
        raise ValueError(f"--hidden must be a number, or numbers such as 500,1000, not {text!r}.")
    numbers = tuple(map(int, text.split(",")))
    return numbers if len(numbers) > 1 else numbers[0]


def frame_size(text: str) -> int | list[int]:
    """The longer side, or the height and the width."""
    if not (match := re.fullmatch(r"(\d+)(?:x(\d+))?", text)):
        raise ValueError(f"--size must be the longer side or WIDTHxHEIGHT, not {text!r}.")
    return [int(match[2]), int(match[1])] if match[2] else int(match[1])


def types(text: str) -> str | dict[str | int, str]:
    if "=" not in text:
        return text
    pairs = (item.rpartition("=") for item in names([text]) or ())
    return {int(name) if name.isdecimal() else name: kind for name, _, kind in pairs}


def pairs(texts: list[str] | None) -> dict[str, str]:
    if odd := [text for text in texts or () if "=" not in text]:
        raise ValueError(f"Expected NAME=VALUE, not {odd[0]!r}.")
    return dict(text.split("=", 1) for text in texts or ())


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return {"True": True, "False": False, "None": None}.get(text, text)


def settings(texts: list[str] | None) -> dict[str, Any]:
    return {name: _value(text) for name, text in pairs(texts).items()}
