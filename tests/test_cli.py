import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import boltzkit as bk
from tests.oracle import digits

TRAIN, TEST, _ = digits()


@pytest.fixture(autouse=True)
def _digits(run):
    np.savez("digits.npz", train=TRAIN.reshape(-1, 8, 8), test=TEST.reshape(-1, 8, 8))


def test_the_commands_agree_with_python(run, tmp_path):
    run("fit digits.npz:train --hidden 8 --epochs 20 -o m.safetensors")
    model = bk.RBM(8, n_iter=20, random_state=0).fit(TRAIN)
    result = json.loads(run("score m.safetensors digits.npz:test --json").out)
    assert (result["log_likelihood"], result["stderr"], result["n"]) == (
        model.score(TEST),
        0,
        len(TEST),
    )
    run("transform m.safetensors digits.npz:test -o features.npy")
    np.testing.assert_array_equal(np.load("features.npy"), model.transform(TEST))
    run("sample m.safetensors -n 9 --seed 4 -o samples.csv")
    np.testing.assert_array_equal(bk.io.read("samples.csv"), model.sample(9, random_state=4))
    assert json.loads(run("info m.safetensors --json").out)["shape"] == [8, 8]
    for line in ("sample m.safetensors", "plot m.safetensors", "plot m.safetensors --kind curve"):
        run(f"{line} -o picture.png")
        with Image.open("picture.png") as picture:
            assert np.asarray(picture).std() > 5
    assert not list(tmp_path.glob("*checkpoint"))


def test_ids_pass_through_and_labels_stay_text(run):
    table = pd.DataFrame(TRAIN[:, 20:23], columns=["$x", "$\\nosuch$", "=A1"])
    table.insert(0, "id", [f"case {k}" for k in range(len(table))])
    table.to_csv("table.csv", sep=";", decimal=",")
    assert "'id'" in run("fit table.csv --hidden 2 --epochs 2 -o m.safetensors").err
    run("transform m.safetensors table.csv -o features.csv")
    assert list(pd.read_csv("features.csv")["id"]) == list(table["id"])
    run("plot m.safetensors -o filters.png")
    run("sample m.safetensors -o samples.csv")
    assert np.isfinite(
        json.loads(run("score m.safetensors samples.csv --json").out)["log_likelihood"]
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit digits.npz:train -o digits.npz", "also an input"),
        ("fit digits.npz:train -o nowhere/m.safetensors", "does not exist"),
        ("fit digits.npz -o m.safetensors", "from train, test"),
        ("fit missing.csv -o m.safetensors", "no data file"),
        ("fit digits.npz:train --hidden many -o m.safetensors", "--hidden"),
        ("fit digits.npz:train --learning-rate 100 -o m.safetensors", "diverge"),
        ("score digits.npz digits.npz:test", "not a boltzkit model"),
        ("fitt", "fitt"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(run, line, message):
    (error,) = run(line, 2).err.splitlines()
    assert message in error


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "boltzkit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numba", "numpy", "sklearn", "pandas", "matplotlib"}


def test_a_process_that_leaves_early_keeps_its_output_its_status_and_its_exit_handlers():
    script = """
import atexit
from boltzkit.cli.process import run_alone

def work():
    atexit.register(print, "last", end="")
    print("first", end=" ")
    return 3

run_alone(work)
"""
    env = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=env)
    assert (done.returncode, done.stdout, done.stderr) == (3, "first last", "")


@pytest.mark.parametrize(
    "kind", ["trbm --connections vv,hh", "rnnrbm --transpose", "wrbm --stride 3/2"]
)
def test_sequence_commands(run, kind):
    frames = bk.datasets.bouncing_balls(1, 30, size=8, random_state=0)[0]
    np.savez("balls.npz", train_frames=frames, train_lengths=[20, 10], other=[0])
    videos = [frames[:20], frames[20:]]
    report = run(f"fit balls.npz:train --model {kind} --hidden 3 --epochs 2 -o m.safetensors").err
    assert "2 sequence(s) of 10 to 20 frames" in report
    model = bk.load("m.safetensors")
    run("denoise m.safetensors balls.npz:train_frames -o clean.npz")
    clean, lengths = bk.io.read_sequences("clean.npz")
    np.testing.assert_array_equal(clean, np.concatenate(model.denoise(videos)))
    assert list(lengths) == [20, 10]
    run("transform m.safetensors balls.npz -o features.csv")
    np.testing.assert_allclose(
        pd.read_csv("features.csv").iloc[:, 1:], np.concatenate(model.transform(videos)), 1e-6
    )
    run("sample m.safetensors -n 2 --frames 7 -o samples.csv")
    assert json.loads(run("score m.safetensors samples.csv --json").out)["n"] == 14
    run("denoise m.safetensors balls.npz -o clean.gif")
    with Image.open("clean.gif") as video:
        assert video.n_frames == 20
    run("plot m.safetensors --kind links -o links.png", 2 if "rnn" in kind else 0)
    run("forecast m.safetensors balls.npz --frames 4 -o future.npy", 2 if "wrbm" in kind else 0)
    if "wrbm" not in kind:
        np.testing.assert_array_equal(np.load("future.npy"), model.forecast(videos, 4))


def test_a_table_sorted_by_time_keeps_its_sequences_and_their_names(run):
    table = pd.DataFrame({"sequence": [7, 3] * 6, "time": np.arange(12) // 2, "on": [0, 1] * 6})
    table.to_csv("log.csv", index=False)
    assert (
        "2 sequence(s) of 6 frames"
        in run("fit log.csv --model crbm --hidden 2 -o m.safetensors").err
    )
    run("forecast m.safetensors log.csv --frames 2 -o future.csv")
    assert pd.read_csv("future.csv").round().to_numpy().tolist() == [[7, 0], [7, 0], [3, 1], [3, 1]]


@pytest.mark.parametrize("model", ["rbm", "crbm"])
def test_a_mixed_table_with_gaps_comes_back_in_its_own_labels(run, model):
    from tests.test_kinds import people

    table = people(120)[["job", "pay", "grade"]].astype({"grade": int})
    table.insert(0, "id", [f"case {k}" for k in range(120)])
    table.mask(np.eye(120, 4, 1, dtype=bool)).to_csv("table.csv", index=False)
    run(
        f"fit table.csv --model {model} --hidden 4 --epochs 3 --visible grade=categorical "
        "-o m.safetensors"
    )
    visible = json.loads(run("info m.safetensors --json").out)["visible"]
    assert visible == {"job": "categorical", "pay": "gaussian", "grade": "categorical"}
    run("impute m.safetensors table.csv -o filled.csv")
    filled = pd.read_csv("filled.csv")
    pd.testing.assert_frame_equal(filled[3:], table[3:], check_dtype=False)
    assert filled.notna().all(axis=None)
    run("sample m.safetensors -n 3 -o samples.csv")
    assert set(pd.read_csv("samples.csv")["job"]) <= set(table["job"])
    assert "Use .csv" in run("sample m.safetensors -n 1 -o samples.npy", 2).err
    for line in ("sample m.safetensors -n 3", "plot m.safetensors"):
        run(f"{line} -o picture.png")


@pytest.mark.parametrize("kind", ["dbn", "dbm"])
def test_deep_models_agree_with_python(run, kind):
    run(f"fit digits.npz:train --model {kind} --hidden 8,6 --epochs 3 -o m.safetensors")
    model = getattr(bk, kind.upper())((8, 6), n_iter=3, random_state=0).fit(TRAIN)
    result = json.loads(run("score m.safetensors digits.npz:test --json").out)
    assert result["log_likelihood"] == model.score(TEST)
    run("transform m.safetensors digits.npz:test --layer 1 -o h.npy")
    assert np.array_equal(np.load("h.npy"), model.transform(TEST, layer=1))
    for line in (
        "sample m.safetensors -o s.png",
        "plot m.safetensors -o f.png",
        "info m.safetensors",
    ):
        run(line)


@pytest.mark.parametrize(
    ("options", "model"),
    [
        (
            "stack --layers wrbm:6:2,trbm --hidden 4 --order 2",
            bk.Stack([bk.WRBM(6, order=2, stride=2), bk.TRBM(4, order=2)]),
        ),
        ("stack --hidden 4 --fine-tune none", bk.Stack([bk.TRBM(4)] * 2, fine_tune=None)),
        ("recursive --hidden 4", bk.RecursiveStack(shared=bk.WRBM(4, stride=2))),
    ],
)
def test_stacks_agree_with_python(run, options, model):
    videos = bk.datasets.bouncing_balls(4, 24, size=8, random_state=0)
    np.save("videos.npy", videos)
    run(f"fit videos.npy --model {options} --epochs 2 -o m.safetensors")
    model.set_params(n_iter=2, random_state=0).fit(videos)
    run("transform m.safetensors videos.npy -o h.npy")
    assert np.array_equal(np.load("h.npy"), model.transform(videos))
    run("denoise m.safetensors videos.npy --layer 2 -o clean.npy")
    assert np.array_equal(np.load("clean.npy"), model.denoise(videos, layer=2))
    run("sample m.safetensors --frames 10 -o s.gif")
    run("forecast m.safetensors videos.npy --frames 3 -o f.npy", 0 if "none" in options else 2)
    assert (
        "does not apply"
        in run(f"fit videos.npy --model {options} --cell gru -o n.safetensors", 2).err
    )


@pytest.mark.parametrize("model", ["rbm", "crbm"])
def test_impute_changes_no_cell_that_was_there(run, tmp_path, model):
    lines = ["id,kids,pain,code,on,notes"] + [
        f"{2**60 + k},{['1', '2', '3+'][k % 3]},{['None', 'Mild'][k % 2]},"
        f"{['007', '120'][k % 2]},{k % 2 == 0},"
        for k in range(30)
    ]
    lines[1] = ",,,,True,"
    lines[2] = f"{2**60 + 1},1,None,007,,"
    (tmp_path / "table.csv").write_text("\n".join(lines))
    line = f"fit table.csv --model {model} --hidden 2 --epochs 2 -o m.safetensors"
    assert "'3+'" in run(line, 2).err
    assert "'id', 'notes'" in run(f"{line} --visible kids=categorical").err
    run("impute m.safetensors table.csv -o filled.csv")
    before, after = (
        pd.read_csv(n, dtype=str, na_filter=False) for n in ("table.csv", "filled.csv")
    )
    pd.testing.assert_frame_equal(after[before.columns].mask(before == "", ""), before)
    assert all(set(after[name]) == set(before[name]) - {""} for name in ("kids", "code", "on"))
