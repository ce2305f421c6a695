"""What a user would write in place of each command: `scripts NAME MODEL DATA OUT [NUMBERS]`.

Each imports only what it needs, and does the work of its command with none of the checks.
"""

import sys

import numpy as np

# The sweeps and chains that boltzkit takes by default.
_FILLING, _PREDICTING, _FORECASTING = (8, 200, 100), (4, 10, 30), (32, 50)
_GAINS = 1.0, 0.8, 0.6, 0.45, 0.3, 0.2
ORDER = 4


def _read(path):
    if path.endswith(".npy"):
        return np.load(path).astype(np.float32, copy=False)
    import pandas as pd

    return pd.read_csv(path).to_numpy(np.float32, copy=True)


def _write(path, values):
    if path.endswith(".npy"):
        return np.save(path, np.asarray(values))
    import pandas as pd

    pd.DataFrame(np.asarray(values)).to_csv(path, index=False)


def _estimator(model):
    import joblib

    return joblib.load(f"{model}.joblib")


def _tensors(model, data):
    """Rows, then the weights, the visible and the hidden biases, and the links from the past."""
    import torch

    return torch.from_numpy(_read(data)), *torch.load(f"{model}.pt")


def _draw(field):
    return field.new_empty(field.shape).uniform_().lt_(field.sigmoid())


def fit(_, data, out, n_hidden, n_epochs):
    import joblib
    from sklearn.neural_network import BernoulliRBM

    joblib.dump(BernoulliRBM(n_hidden, batch_size=100, n_iter=n_epochs).fit(_read(data)), out)


def info(model, *_):
    rbm = _estimator(model)
    print(rbm.get_params(), rbm.components_.shape)


def transform(model, data, out):
    _write(out, _estimator(model).transform(_read(data)))


def sample(model, _, out, n_rows, n_sweeps):
    rbm = _estimator(model)
    rows = np.zeros((n_rows, rbm.n_features_in_), np.float32)
    for _ in range(n_sweeps):
        rows = rbm.gibbs(rows).astype(np.float32)
    _write(out, rows.astype(np.uint8))


def search(model, data, out, n_queries):
    from sklearn.neighbors import NearestNeighbors

    codes = _estimator(model).transform(_read(data))
    _write(
        out, np.hstack(NearestNeighbors(n_neighbors=10).fit(codes).kneighbors(codes[:n_queries]))
    )


def plot(model, _, out):
    from matplotlib.figure import Figure

    ax = Figure(figsize=(7, 7), layout="constrained").add_subplot()
    ax.imshow(_estimator(model).components_[:200], aspect="auto", cmap="RdBu_r")
    ax.figure.savefig(out, dpi=120)


def score(model, data, _, n_models=1):
    """Exact, by a sum over the hidden states."""
    import torch
    from torch.nn.functional import softplus

    rows, weights, b, c, _ = _tensors(model, data)
    states = (torch.arange(2 ** len(c))[:, None] >> torch.arange(len(c)) & 1).float()
    for _ in range(n_models):
        parts = [h @ c + softplus(b.addmm(h, weights.T)).sum(1) for h in states.split(2048)]
        scores = rows @ b + softplus(c.addmm(rows, weights)).sum(1) - torch.cat(parts).logsumexp(0)
        print(scores.mean(), scores.std() / len(rows) ** 0.5)


def impute(model, data, out):
    rows, weights, b, c, _ = _tensors(model, data)
    n_chains, n_settling, n_averaged = _FILLING
    for chosen in rows.sum(1).isnan().nonzero()[:, 0].split(256):
        known = rows[chosen].repeat_interleave(n_chains, 0)
        is_gap, visible, total = known.isnan(), known.nan_to_num(), 0
        for sweep in range(n_settling + n_averaged):
            field = b.addmm(_draw(c.addmm(visible, weights)), weights.T)
            visible = _draw(field).where(is_gap, known)
            total = total + field.sigmoid_() if sweep >= n_settling else 0
        means = (total / n_averaged).where(is_gap, known)
        rows[chosen] = means.unflatten(0, (-1, n_chains)).mean(1)
    _write(out, rows)


def _biases(past, b, c, links):
    own, hidden = (past @ links).split([len(b), len(c)], 1)
    return own + b, hidden + c


def _real_sweep(hidden_field, weights, b, c):
    """The visible mean, and the next hidden field."""
    mean = b.addmm(_draw(hidden_field), weights.T)
    return mean, c.addmm(mean.new_empty(mean.shape).normal_().add_(mean), weights)


def _expected(past, weights, *rest):
    n_chains, n_settling, n_averaged = _PREDICTING
    b, c = (bias.repeat_interleave(n_chains, 0) for bias in _biases(past, *rest))
    field, total = c, 0
    for sweep in range(n_settling + n_averaged):
        mean, field = _real_sweep(field, weights, b, c)
        total = total + mean if sweep >= n_settling else 0
    return total.unflatten(0, (-1, n_chains)).mean(1) / n_averaged


def predict(model, data, out):
    from torch.nn.functional import pad

    frames, *arrays = _tensors(model, data)
    pasts = pad(frames[:-1], (0, 0, ORDER, 0)).unfold(0, ORDER, 1).mT.flatten(1)
    _write(out, np.concatenate([_expected(past, *arrays) for past in pasts.split(1024)]))


def forecast(model, data, out, n_frames):
    import torch

    frames, weights, *rest = _tensors(model, data)
    n_futures, n_sweeps = _FORECASTING
    past, means = frames[-ORDER:].flatten().expand(n_futures, -1), []
    for _ in range(n_frames):
        b, c = _biases(past, *rest)
        field = c
        for _ in range(n_sweeps):
            mean, field = _real_sweep(field, weights, b, c)
        past = torch.cat([past[:, len(weights) :], mean + torch.randn_like(mean)], 1)
        means.append(mean.mean(0))
    _write(out, torch.stack(means))


def denoise(model, data, out):
    """Move each prediction toward its frame, by the gain that predicts best. All run at once."""
    import torch

    frames, *arrays = _tensors(model, data)
    gains, width = torch.tensor(_GAINS)[:, None], frames.shape[1]
    past, errors, cleaned = torch.zeros(len(gains), ORDER * width), 0, []
    for frame in frames:
        expected = _expected(past, *arrays)
        errors = errors + (frame - expected).square().sum(1)
        cleaned.append(expected.lerp(frame, gains))
        past = torch.cat([past[:, width:], cleaned[-1]], 1)
    _write(out, torch.stack(cleaned, 1)[errors.argmin()])


def recommend(model, _, out):
    """Ten unrated items for every user, from the users' features and the items' weights."""
    import pandas as pd
    import torch

    features, weights, biases, is_rated = torch.load(f"{model}.pt")
    stars, tables = torch.arange(1.0, len(biases) + 1), []
    for users in torch.arange(len(features)).split(256):
        logits = (features[users] @ weights).unflatten(1, biases.shape).add_(biases)
        best = (stars @ logits.softmax(1)).masked_fill_(is_rated[users], 0).topk(10)
        columns = users.repeat_interleave(10), best.indices.ravel(), best.values.ravel()
        tables.append(pd.DataFrame(dict(zip(("user", "item", "expected"), columns, strict=True))))
    pd.concat(tables).to_csv(out, index=False)


if __name__ == "__main__":
    name, *paths = sys.argv[1:5]
    globals()[name](*paths, *map(int, sys.argv[5:]))
