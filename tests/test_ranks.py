import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import boltzkit as bk
from boltzkit.storage import model_file
from tests.oracle import digits

TRAIN, TEST, _ = digits()
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


def launch(job, folder, *options):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command += ["--local-addr=127.0.0.1", *options, "-m", "tests.ranked", job, str(folder)]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], env=env, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in (0, 1)]


def test_two_ranks_fit_every_kind_of_model(tmp_path, digits_model):
    (models, log_z, refusals), (twins, twin_log_z, _) = launch("everything", tmp_path)
    for name, model in models.items():
        for key, array in model._arrays().items():
            np.testing.assert_array_equal(array, twins[name]._arrays()[key], f"{name}: {key}")
    for name in "dealt", "uneven":
        assert models[name].score(TEST) == pytest.approx(digits_model.score(TEST), abs=0.3)
        assert models[name].n_updates_ == digits_model.n_updates_
    np.testing.assert_allclose(models["mixture"].means_[0], TRAIN.mean(0), atol=1e-3)
    assert models["table"].categories_["digit"] == list("0123456789")

    state = model_file.read(tmp_path / "checkpoint")[1]
    assert (state["fit/chains0"] != state["fit/rank1/chains0"]).mean() > 0.1
    assert [path.name for path in tmp_path.glob("saved*")] == ["saved by 0"]
    assert bk.load(tmp_path / "alone 1").n_components == 4
    assert log_z == twin_log_z
    assert log_z.ess > 64
    assert abs(log_z.value - models["dealt"].log_partition().value) < 5 * log_z.stderr
    for refusal, words in zip(refusals, ["n_components", "columns differ", "one way"], strict=True):
        assert words in refusal


def test_a_killed_worker_costs_only_the_updates_since_the_checkpoint(tmp_path):
    (n_kept, n_made, resumed, unbroken), _ = launch("killed", tmp_path, "--max-restarts=1")
    assert 0 < n_kept == unbroken.n_updates_ - n_made
    np.testing.assert_array_equal(resumed.components_, unbroken.components_)
