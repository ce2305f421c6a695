"""Small made-up files of every kind, for the manual's examples."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from sklearn.datasets import load_digits

from boltzkit import datasets, io
from boltzkit.cli.printing import say
from boltzkit.io import formats
from boltzkit.io.folders import check_folder

_THEMES = (
    "flour yeast oven dough crust butter sugar knead",
    "wing cloud runway pilot engine cabin radar altitude",
    "goal keeper striker league referee penalty pitch season",
)
_CHORDS = (39, 43, 46), (44, 48, 51), (46, 50, 53), (36, 39, 43)


def _people(path: Path, generator: Generator) -> None:
    jobs = generator.integers(3, size=300)
    age = generator.integers(20, 65, size=300)
    table = pd.DataFrame({
        "job": np.array(["baker", "nurse", "pilot"])[jobs],
        "age": age,
        "pay": (20 + 15 * jobs + 0.4 * age + generator.normal(0, 2, 300)).round(1),
        "shifts": np.where(generator.random(300) < np.array([0.1, 0.9, 0.5])[jobs], "yes", "no"),
    })  # fmt: skip
    table = table.astype(object).mask(generator.random(table.shape) < 0.08)
    table.insert(0, "id", [f"P{number:03}" for number in range(300)])
    io.write(path, table)


def _pump(path: Path, generator: Generator) -> None:
    """The flow turns unsteady from row 500 to row 550."""
    load = np.sin(np.arange(600) / 8)
    values = load[:, None] * (0.2, 3, 0.5) + generator.normal(0, (0.02, 0.3, 0.05), (600, 3))
    values[500:550, 1] += generator.normal(0, 3, 50)
    table = pd.DataFrame((values + np.array((2, 30, 5))).round(3))
    table = table.set_axis(["pressure", "flow", "current"], axis=1)
    table.insert(0, "time", pd.date_range("2024-03-01", periods=600, freq="min").astype(str))
    io.write(path, table)
    lines = (json.dumps(row) + "\n" for row in table[490:505].to_dict("records"))
    path.with_name("frames.jsonl").write_text("".join(lines))


def _news(path: Path, generator: Generator) -> None:
    lines = (" ".join(generator.choice(_THEMES[k % 3].split(), 12)) + "\n" for k in range(300))
    path.write_text("".join(lines))
    path.with_name("queries.txt").write_text("Knead the dough\nThe pilot saw the runway\n")


def _ratings(path: Path, generator: Generator) -> None:
    """Even users like even films, and odd users like odd ones."""
    users, films = np.divmod(generator.permutation(100 * 50)[:3000], 50)
    stars = np.where(users % 2 == films % 2, 4, 1) + generator.integers(2, size=3000)
    io.write(path, pd.DataFrame({"user": users, "film": films, "stars": stars}))


def _family(path: Path, generator: Generator) -> None:
    ancestors = np.array([list("LPPGWEKRMSRSSGRVYYFN"), list("LPEGWTMAVDPNGREYFIDH")])
    letters = ancestors[generator.integers(2, size=300)]
    is_changed = generator.random(letters.shape) < 0.2
    letters[is_changed] = generator.choice(list("ACDEFGHIKLMNPQRSTVWY-"), is_changed.sum())
    io.write(path, letters)


def _spins(path: Path, generator: Generator) -> None:
    """An open Ising chain of 12 with couplings of 0.5."""
    bonds = np.where(generator.random((2000, 12)) < 1 / (1 + np.exp(-1)), 1, -1)
    bonds[:, 0] = generator.choice((-1, 1), 2000)
    io.write(path, bonds.cumprod(axis=1))
    io.write(path.with_name("couplings.npy"), 0.5 * (np.eye(12, k=1) + np.eye(12, k=-1)))
    io.write(path.with_name("fields.npy"), np.zeros(12))


def _digits(path: Path, generator: Generator) -> None:
    digits = load_digits()
    bits = generator.permutation(digits.images >= 8)
    np.savez_compressed(path.with_suffix(".npz"), train=bits[:1400], test=bits[1400:])
    path.mkdir()
    for digit in range(10):
        io.write(path / str(digit), digits.images[digits.target == digit][:30] / 16)


def _tunes(path: Path, generator: Generator) -> None:
    """Broken chords over a bass note."""
    rolls = np.zeros((8, 128, 88), bool)
    for roll in rolls:
        for bar, chord in enumerate(generator.choice(_CHORDS, 16)):
            roll[8 * bar : 8 * bar + 7, chord[0] - 12] = True
            roll[8 * bar + np.arange(8), chord[[0, 1, 2, 1] * 2]] = True
    io.write(path, list(rolls), kind=formats.MUSIC)


def _balls(path: Path, _: Generator) -> None:
    video = datasets.bouncing_balls(1, 300, n_balls=1, size=12, random_state=0)
    io.write(path, video.reshape(-1, 12, 12))


_WRITERS: dict[str, Callable[[Path, Any], None]] = {
    "people.xlsx": _people, "people.csv": _people, "pump.csv": _pump, "news.txt": _news,
    "ratings.csv": _ratings, "family.fasta": _family, "spins.npy": _spins, "digits": _digits,
    "tunes": _tunes, "balls.gif": _balls,
}  # fmt: skip


def write_examples(folder: Path) -> None:
    check_folder(folder)
    folder.mkdir(exist_ok=True)
    for name, write in _WRITERS.items():
        try:
            write(folder / name, np.random.default_rng(0))
        except ImportError as error:
            say(f"Left out {name}: {error}")
    say(f"Wrote {', '.join(sorted(path.name for path in folder.iterdir()))} to {folder}")
