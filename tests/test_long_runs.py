"""Ctrl-C and kills during `boltzkit fit`."""

import multiprocessing
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import boltzkit as bk
from boltzkit import cli
from boltzkit.fitting import run as fitting
from tests.oracle import digits

MODEL, CHECKPOINT = Path("m.safetensors"), Path("m.safetensors.checkpoint")


def is_same(one, other):
    return all(
        np.array_equal(array, other._arrays()[name]) for name, array in one._arrays().items()
    )


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_hundred_kills_lose_no_model(run, monkeypatch):
    """A checkpoint follows every update, so that most kills come while a file is being written."""
    monkeypatch.setattr(fitting, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(fitting, "_CHORE_SECONDS", 0)
    np.save("digits.npy", digits()[0][:200])
    line = f"fit digits.npy --hidden 6 --epochs 6 --resume -o {MODEL}"

    def start():
        child = multiprocessing.get_context("fork").Process(
            target=lambda: sys.exit(cli.run(line.split()))
        )
        child.start()
        return child

    run(line)
    unbroken, generator, started = bk.load(MODEL), np.random.default_rng(0), time.monotonic()
    start().join()
    span, n_kills, n_saved, n_resumed = time.monotonic() - started, 0, 0, 0
    while n_kills < 100:
        (child := start()).join(generator.uniform(0, span))
        child.kill()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL)
        assert is_same(bk.load(MODEL), unbroken)
        n_kills += child.exitcode != 0
        n_before, n_saved = n_saved, bk.load(CHECKPOINT).n_updates_ if CHECKPOINT.exists() else 0
        assert n_saved >= n_before or not CHECKPOINT.exists()
        n_resumed += n_before > 0
    run(line)
    assert n_resumed > 0
    assert is_same(bk.load(MODEL), unbroken)


@pytest.mark.parametrize(
    ("options", "use"),
    [
        ("people.xlsx --hidden 3 --alarm 0.1", "impute {} people.csv -o out.csv"),
        ("pump.csv --time time --hidden 3", "forecast {} pump.csv --frames 2 -o out.csv"),
        ("ratings.csv --model ratings --hidden 3", "recommend {} --user 1"),
        ("news.txt --hidden 3", "sample {} -n 1 -o out.txt"),
        ("spins.npy --model machine", "sample {} -n 1 -o out.csv"),
        ("digits.npz:test --model mixture --hidden 2", "sample {} -n 1 -o out.csv"),
        ("people.csv --model dbn --hidden 3,2", "impute {} people.csv -o out.csv"),
        ("people.csv --model dbm --hidden 3,2", "impute {} people.csv -o out.csv"),
        ("people.csv --target job --model dbm-classifier --hidden 3,2", "predict {} people.csv"),
        ("people.csv --target pay --hidden 3", "predict {} people.csv"),
        ("news.txt --model hashing --hidden 3 --bits 2", "search {} queries.txt --in news.txt"),
        ("pump.csv --model stack --layers wrbm:3:2,trbm:2", "denoise {} pump.csv -o out.csv"),
    ],
)
def test_ctrl_c_leaves_a_usable_model_and_resume_ends_alike(
    options, use, run, examples, monkeypatch
):
    line, chores = f"fit {options} --epochs 4 -o {MODEL}", fitting.Fit._chores
    run(line)
    unbroken = bk.load(MODEL)

    def interrupting(fit, position):
        if position.update == 2:
            signal.raise_signal(signal.SIGINT)
        chores(fit, position)

    with monkeypatch.context() as patch:
        patch.setattr(fitting, "_CHORE_SECONDS", 0)
        patch.setattr(fitting.Fit, "_chores", interrupting)
        assert "add --resume" in run(line, 130).err
    assert 2 <= bk.load(CHECKPOINT).n_updates_ < unbroken.n_updates_
    run(use.format(CHECKPOINT))
    assert "that fit had random_state=0" in run(f"{line} --resume --seed 1", 2).err
    MODEL.unlink()
    run(f"{line} --resume")
    assert is_same(bk.load(MODEL), unbroken)
    assert bk.io.Recipe.of(bk.load(MODEL)) == bk.io.Recipe.of(unbroken)
