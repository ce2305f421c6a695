"""Likelihood against training time on binarised MNIST, beside the peers. It needs their extra.

Each peer gets the better of two settings at each time, and is scored as our model is.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from learnergy.models.bernoulli import RBM as LearnergyRBM
from matplotlib.figure import Figure
from sklearn.neural_network import BernoulliRBM

import boltzkit as bk
from benchmarks.common import flat, run, seconds
from benchmarks.peers import BBRBM, Rbms

TIMES = 3, 10, 30, 60
PICTURE = Path(__file__).parents[1] / "docs/images/likelihood.png"
# Learning from some rows, and the arrays so far in scikit-learn's shapes.
type Peer = tuple[Callable[[Any], object], Callable[[], tuple[Any, Any, Any]]]


def _arrays(model: Any) -> tuple[Any, Any, Any]:
    return model.components_, model.intercept_visible_, model.intercept_hidden_


def _scikit_learn(rate: float, batch_size: int) -> Peer:
    model = BernoulliRBM(500, learning_rate=rate, batch_size=batch_size, random_state=0)

    def learn(rows: Any) -> None:
        for batch in np.split(rows, len(rows) // batch_size):
            model.partial_fit(batch)

    return learn, lambda: _arrays(model)


def _rbms(means: Any, rate: float, n_sweeps: int) -> Peer:
    """Its own training starts from the data's means too. It normalises its gradient."""
    peer = Rbms(BBRBM, (784, 500), n_sweeps, rate)
    peer.model.vbias.data.copy_(torch.from_numpy(means).logit(1e-4))
    arrays = peer.model.weight_matrix.T, peer.model.vbias, peer.model.hbias
    return lambda rows: peer.learn(torch.from_numpy(rows)), lambda: arrays


def _learnergy(rate: float, n_sweeps: int) -> Peer:
    model = LearnergyRBM(784, 500, steps=n_sweeps, learning_rate=rate)

    def learn(rows: Any) -> None:
        data = torch.utils.data.TensorDataset(torch.from_numpy(rows), torch.zeros(len(rows)))
        model.fit(data, batch_size=100, epochs=1)

    return learn, lambda: (model.W.T, model.a, model.b)


def _score(arrays: tuple[Any, Any, Any], train: Any, valid: Any) -> float:
    """Briefly trained models have modes that AIS misses, so log Z is the highest of three runs."""
    alone = bk.RBM.from_weights(*arrays, random_state=0)
    # This one anneals from the data's means, and the first from the model's own.
    fitted = bk.RBM(500, n_iter=1, random_state=0).fit(train[:2000])
    fitted.components_, fitted.intercept_visible_, fitted.intercept_hidden_ = _arrays(alone)
    runs = [model.log_partition("ais", n_steps=3000) for model in (alone, fitted)]
    runs.append(fitted.log_partition("reverse-ais", n_steps=3000, X=valid))
    scores = -alone.free_energy(valid).mean() - np.array([z.value for z in runs])
    print(f"  {scores.round(1)}", flush=True)
    return float(scores.min())


def _curve(peer: Peer, train: Any, valid: Any) -> list[float]:
    (learn, arrays), spent, scores, generator = peer, 0.0, [], np.random.default_rng(0)
    for limit in TIMES:
        while spent < limit:
            rows = train[generator.integers(len(train), size=1000)]
            spent += seconds(lambda rows=rows: learn(rows))
        scores.append(_score(arrays(), train, valid))
    return scores


def draw(curves: dict[str, Any]) -> None:
    axes = (figure := Figure((6, 3.4), dpi=130, layout="constrained")).subplots()
    for name, scores in curves.items():
        axes.plot(TIMES, scores, "o-", label=name)
    axes.set(xscale="log", xlabel="Seconds of training", ylabel="Validation nats an image")
    axes.set_xticks(TIMES, map(str, TIMES))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(PICTURE)


def chart(folder: Path) -> None:
    train, valid = (flat(folder, "mnist_binarized", s).astype("f4") for s in ("train", "valid"))
    torch.manual_seed(0)
    fits = (bk.RBM(500, max_time=limit, random_state=0).fit(train) for limit in TIMES)
    curves = {"boltzkit": [_score(_arrays(model), train, valid) for model in fits]}
    print("boltzkit", np.round(curves["boltzkit"], 1), flush=True)
    for name, make, settings in [
        ("scikit-learn", _scikit_learn, [(0.05, 100), (0.01, 20)]),
        ("rbms", partial(_rbms, train.mean(0)), [(0.1, 1), (0.5, 5)]),
        ("learnergy", _learnergy, [(0.1, 1), (0.1, 10)]),
    ]:
        tried = [_curve(make(*setting), train, valid) for setting in settings]
        print(name, dict(zip(settings, np.round(tried, 1).tolist(), strict=True)), flush=True)
        curves[name] = np.max(tried, 0)
    draw(curves)


if __name__ == "__main__":
    run({"chart": chart}, __doc__)
