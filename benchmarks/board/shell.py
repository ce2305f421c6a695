"""The commands as processes, beside the scripts that would stand in for them; and model files."""

import contextlib
import functools
import io
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import torch
from sklearn.neural_network import BernoulliRBM

import boltzkit as bk
from benchmarks.board import scripts
from benchmarks.board.line import EAGER, SKLEARN, Line, ProcessPeak
from boltzkit import cli

_SCRATCH = tempfile.TemporaryDirectory()
_FOLDER = Path(_SCRATCH.name)
_RATINGS_A_USER = 30


@dataclass(frozen=True)
class Case:
    """A file of `bits`, of bits with `gaps`, of a real `series` or of `ratings`, and its models."""

    kind: str
    n_rows: int
    width: int
    n_hidden: int
    suffix: str

    def __str__(self) -> str:
        return f"{self.kind} {self.n_rows:,} x {self.width:,} {self.suffix}, {self.n_hidden} hidden"


def _values(case: Case) -> np.ndarray:
    generator, shape = np.random.default_rng(0), (case.n_rows, case.width)
    if case.kind == "series":
        waves = np.sin(np.arange(case.n_rows)[:, None] / generator.uniform(3, 30, case.width))
        return (waves + generator.normal(0, 0.2, shape)).round(3)
    if case.kind == "ratings":
        users = np.arange(case.n_rows).repeat(_RATINGS_A_USER)
        items = generator.integers(case.width, size=len(users))
        stars = 1 + 2 * ((users + items) % 2) + generator.integers(3, size=len(users))
        return np.column_stack([users, items, stars])
    patterns = generator.random((20, case.width)) < 0.2
    bits = patterns[generator.integers(20, size=case.n_rows)] ^ (generator.random(shape) < 0.05)
    if case.kind == "bits":
        return bits.astype(np.uint8)
    bits = bits.astype(np.float32)
    bits[::100, : case.width // 4] = np.nan
    return bits


@functools.cache
def _data(case: Case) -> str:
    path, values = _FOLDER / f"{case}{case.suffix}", _values(case)
    if case.suffix == ".npy":
        np.save(path, values)
    else:
        names = ["user", "item", "stars"] if case.kind == "ratings" else None
        table = pd.DataFrame(values, columns=names or [f"x{k}" for k in range(case.width)])
        table.to_csv(path, index=False, float_format="%g")
    return str(path)


@functools.cache
def _model(case: Case) -> str:
    """The stem of our model's file and of the scripts', whose work does not depend on weights."""
    stem, width, n_hidden = str(_FOLDER / str(case)), case.width, case.n_hidden
    options = {"series": f"--model crbm --order {scripts.ORDER}", "ratings": "--model ratings"}
    words = f"{options.get(case.kind, '--rows :2000')} --hidden {n_hidden} --max-time 1".split()
    with contextlib.redirect_stderr(said := io.StringIO()):
        status = cli.run(["fit", _data(case), *words, "-o", f"{stem}.safetensors"])
    assert status == 0, said.getvalue()
    shapes = (width, n_hidden), (width,), (n_hidden,), (scripts.ORDER * width, width + n_hidden)
    rated = []
    if case.kind == "ratings":
        shapes = (case.n_rows, n_hidden), (n_hidden, 5 * width), (5, width)
        rated = [torch.rand(case.n_rows, width) < _RATINGS_A_USER / width]
    torch.save([0.01 * torch.randn(shape) for shape in shapes] + rated, f"{stem}.pt")
    peer = BernoulliRBM(n_hidden, n_iter=1).fit(np.eye(10, width, dtype=np.float32))
    joblib.dump(peer, f"{stem}.joblib")
    return stem


def _process(*words: str) -> ProcessPeak:
    """Its peak is read as it runs, since that of `getrusage` starts from the parent's."""
    environment, peak = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}, 0
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(
            [sys.executable, "-m", *words], stdout=log, stderr=log, env=environment
        )
        while child.poll() is None:
            found = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            peak = max([peak, *map(int, found)])
            time.sleep(0.01)
        log.seek(0)
        assert child.returncode == 0, log.read().decode()
    return ProcessPeak(1024 * peak)


def _ours(words: str, case: Case, fitted: Case) -> ProcessPeak:
    files = {
        "DATA": _data(case),
        "MODEL": f"{_model(fitted)}.safetensors",
        "TWIN": f"{_FOLDER}/twin.safetensors",
        "OUT": f"{_FOLDER}/out{case.suffix}",
        "OUT.csv": f"{_FOLDER}/out.csv",
        "OUT.png": f"{_FOLDER}/out.png",
        "NEW": f"{_FOLDER}/new.safetensors",
    }
    Path(files["TWIN"]).write_bytes(Path(files["MODEL"]).read_bytes())
    return _process("boltzkit", *(files.get(word, word) for word in words.split()))


def _script(name: str, words: str, case: Case, numbers: tuple[int, ...]) -> ProcessPeak:
    out = f"{_FOLDER}/out{Path(words.split()[-1]).suffix or case.suffix}"
    return _process(scripts.__name__, name, _model(case), _data(case), out, *map(str, numbers))


def _command(words: str, case: Case, *numbers: int, grows: bool = False) -> Line:
    """`numbers` go into `words`, and to the script."""
    command, words = words.split()[0], words.format(*numbers)
    name = "score" if command == "compare" else command
    tenfold = replace(case, n_rows=10 * case.n_rows)

    def ours() -> ProcessPeak:
        if grows:
            _data(tenfold)  # During the warm-up.
        return _ours(words, case, case)

    return Line(
        f"boltzkit {command}", str(case), ours,
        functools.partial(_script, name, words, case, numbers),
        f"a script, {SKLEARN if command in _IN_SKLEARN else EAGER}",
        tenfold=functools.partial(_ours, words, tenfold, case) if grows else None,
    )  # fmt: skip


_IN_SKLEARN = "fit", "info", "transform", "sample", "search", "plot"
_FIT = "fit DATA --hidden {} --epochs {} --gibbs-steps 1 --set validation_fraction=0 -o NEW"
_SMALL, _LARGE = Case("bits", 1500, 60, 16, ".csv"), Case("bits", 60_000, 600, 300, ".npy")
_TABLE = Case("bits", 50_000, 100, 16, ".csv")
_SHORT, _LONG = Case("series", 600, 6, 40, ".csv"), Case("series", 30_000, 12, 100, ".csv")


def _commands() -> Iterator[Line]:
    yield _command(_FIT, _SMALL, 16, 100)
    yield _command(_FIT, _LARGE, 300, 2)
    yield _command(_FIT, _TABLE, 16, 2, grows=True)
    yield _command("info MODEL", _SMALL)
    yield _command("plot MODEL -o OUT.png", _LARGE)
    for case in _SMALL, _LARGE, _TABLE:
        yield _command("transform MODEL DATA -o OUT", case, grows=case == _TABLE)
    for case, n_rows in (_SMALL, 100), (_LARGE, 1000):
        yield _command("sample MODEL -n {} --steps {} -o OUT", case, n_rows, 300)
        yield _command("search MODEL DATA --in DATA --rows :{} -o OUT.csv", case, n_rows)
    for case in _SMALL, replace(_LARGE, n_hidden=16):
        yield _command("score MODEL DATA", case)
    for case in _SMALL, _TABLE:
        yield _command("compare MODEL TWIN DATA", case, 2)
    for case in _SMALL, replace(_TABLE, n_hidden=100):
        yield _command("impute MODEL DATA -o OUT", replace(case, kind="gaps"))
    for case, n_frames in (_SHORT, 50), (_LONG, 500):
        yield _command("predict MODEL DATA -o OUT", case)
        yield _command("forecast MODEL DATA --frames {} -o OUT", case, n_frames)
    for case in _SHORT, replace(_LONG, n_rows=5000):  # Both sides go frame by frame.
        yield _command("denoise MODEL DATA -o OUT", case)
    for n_users, n_items in (100, 80), (6000, 3000):
        yield _command("recommend MODEL -o OUT", Case("ratings", n_users, n_items, 50, ".csv"))


def _files(width: int, n_hidden: int) -> Iterator[Line]:
    """All models save and load through the same two functions."""
    shapes, generator = [(n_hidden, width), width, n_hidden], np.random.default_rng(0)
    arrays = [generator.standard_normal(shape, np.float32) for shape in shapes]
    rbm, case = bk.RBM.from_weights(*arrays), f"{width:,} x {n_hidden:,}"
    ours, theirs = _FOLDER / "saved.safetensors", _FOLDER / "saved.joblib"

    def dump() -> None:
        """As durable as ours."""
        with theirs.open("wb") as file:
            joblib.dump(arrays, file)
            file.flush()
            os.fsync(file.fileno())

    rbm.save(ours), dump()
    yield Line("RBM.save", case, lambda: rbm.save(ours), dump, "joblib")
    yield Line("boltzkit.load", case, lambda: bk.load(ours), lambda: joblib.load(theirs), "joblib")


def lines() -> Iterator[Line]:
    yield from _files(64, 16)
    yield from _files(4000, 2000)
    yield from _commands()
