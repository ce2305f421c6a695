"""What each rank runs for tests/test_ranks.py: `ranked.py JOB FOLDER`."""

import os
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import boltzkit as bk
from boltzkit.fitting import run
from boltzkit.learning.adam import Adam
from boltzkit.storage import model_file, ranks
from tests.oracle import digits

TRAIN, TEST, LABELS = digits()


def refusal(model, *data):
    try:
        model.fit(*data)
    except ValueError as error:
        return str(error)


def everything(folder, rank):
    videos = list(bk.datasets.bouncing_balls(12, n_frames=20, size=6, random_state=0))
    pairs = np.random.default_rng(0).integers(30, size=(500, 2))
    mine = (LABELS < 3) == (rank == 0)
    table = pd.DataFrame({"digit": LABELS.astype(str), "ink": TRAIN.sum(1)})[mine]
    halves = {"batch_size": 50, "n_iter": 60, "random_state": 0}
    models = {
        "dealt": bk.RBM(12, checkpoint=folder / "checkpoint", **halves).fit(TRAIN),
        "uneven": bk.RBM(12, **halves).fit(TRAIN[mine]),
        "timed": bk.RBM(30, max_time=1).fit(TRAIN[mine]),
        "table": bk.RBM(4, n_iter=3).fit(table),
        "dbm": bk.DBM((8, 4), n_iter=2).fit(TRAIN),
        "dbn": bk.DBN((8, 4), n_iter=2).fit(TRAIN[mine]),
        "classifier": bk.DBNClassifier(8, n_iter=2).fit(TRAIN[:200], LABELS[:200], TRAIN[200:]),
        "graph": bk.BoltzmannMachine(n_iter=2).fit(TRAIN),
        "mixture": bk.BernoulliMixture(1, n_iter=2, validation_fraction=0).fit(TRAIN[mine]),
        "rnnrbm": bk.RNNRBM(4, n_iter=2).fit(videos[: 9 + 3 * rank]),
        "stack": bk.Stack([bk.WRBM(4), bk.TRBM(4)], n_iter=1).fit(videos),
        "ratings": bk.RatingRBM(4, n_iter=2).fit(pairs, pairs.sum(1) % 3),
    }
    models["dealt"].save(folder / f"saved by {rank}")
    with ranks.together():
        log_z = models["dealt"].log_partition("ais", n_steps=300)
    with ranks.alone():
        bk.RBM(3 + rank, n_iter=1).fit(TRAIN).save(folder / f"alone {rank}")
    refusals = [
        refusal(bk.RBM(3 + rank), TRAIN),
        refusal(bk.RBM(3), TRAIN[:, rank:]),
        refusal(bk.RatingRBM(3), pairs[rank::2], pairs[rank::2, 0] % 2),
    ]
    return models, log_z, refusals


def killed(folder, rank):
    step, steps = Adam.step, []

    def deadly(self, rate):
        steps.append(rate)
        if self.n_steps == 200 and rank == 1 and not ranks.n_restarts():
            os.kill(os.getpid(), signal.SIGKILL)
        step(self, rate)

    run.CHECKPOINT_SECONDS, run._CHORE_SECONDS, Adam.step = 0.05, 0, deadly
    path, options = folder / "checkpoint", {"n_iter": 50, "random_state": 0}
    n_kept = model_file.read(path)[0]["n_updates"] if ranks.n_restarts() else 0
    resumed = bk.RBM(12, checkpoint=path, **options).fit(TRAIN)
    return n_kept, len(steps), resumed, bk.RBM(12, **options).fit(TRAIN)


if __name__ == "__main__":
    place, number = Path(sys.argv[2]), int(os.environ["RANK"])
    result = globals()[sys.argv[1]](place, number)
    (place / f"{number}.pickle").write_bytes(pickle.dumps(result))
